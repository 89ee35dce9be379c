//! Info objects.

use std::ffi::{OsStr, OsString};
use std::sync::{Mutex, MutexGuard};

use super::object::kind;
use super::{Object, lock};
use crate::abi;

pub struct Info(Mutex<Hints>);

kind!(Info, "info object", 7, INFO_NULL, ERR_INFO, {
    fn predefine() {
        Object::predefine(abi::INFO_ENV, "MPI_INFO_ENV", Info::from(Hints::environment(std::env::args_os())));
    }
});

/// Keys and values, in the order in which the keys were first set.
#[derive(Clone, Default)]
pub struct Hints(Vec<(OsString, OsString)>);

impl Info {
    pub fn hints(&self) -> MutexGuard<'_, Hints> {
        lock(&self.0)
    }
}

impl From<Hints> for Info {
    fn from(hints: Hints) -> Info {
        Info(Mutex::new(hints))
    }
}

impl Hints {
    /// Describes how this process was started, given its command and arguments.
    pub fn environment(words: impl IntoIterator<Item = OsString>) -> Hints {
        let mut hints = Hints::default();
        let mut words = words.into_iter();
        if let Some(command) = words.next() {
            hints.set("command", command);
            hints.set("argv", words.collect::<Vec<_>>().join(OsStr::new(" ")));
        }
        hints.set("host", crate::calls::environment::host_name());
        hints.set("arch", std::env::consts::ARCH);
        if let Ok(directory) = std::env::current_dir() {
            hints.set("wdir", directory);
        }
        // Programs read values into buffers of this size.
        hints.0.retain(|(_, value)| value.len() < abi::MAX_INFO_VAL as usize);
        hints
    }

    pub fn get(&self, key: impl AsRef<OsStr>) -> Option<&OsStr> {
        self.iter().find(|(known, _)| *known == key.as_ref()).map(|(_, value)| value)
    }

    /// The value without surrounding blanks, if it is UTF-8.
    pub fn text(&self, key: &str) -> Option<&str> {
        self.get(key)?.to_str().map(str::trim)
    }

    pub fn set(&mut self, key: impl AsRef<OsStr>, value: impl Into<OsString>) {
        match self.0.iter_mut().find(|(known, _)| known == key.as_ref()) {
            Some((_, old)) => *old = value.into(),
            None => self.0.push((key.as_ref().into(), value.into())),
        }
    }

    /// Says which kinds of memory a buffer may lie in.
    pub fn set_memory_kinds(&mut self) {
        self.set("mpi_memory_alloc_kinds", "mpi,system");
    }

    pub fn remove(&mut self, key: impl AsRef<OsStr>) -> Option<OsString> {
        let place = self.0.iter().position(|(known, _)| known == key.as_ref())?;
        Some(self.0.remove(place).1)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&OsStr, &OsStr)> {
        self.0.iter().map(|(key, value)| (key.as_os_str(), value.as_os_str()))
    }
}
