//! Info objects.

use std::ffi::{OsStr, OsString};
use std::sync::{Mutex, MutexGuard};

use super::object::kind;
use super::ordered::OrderedMap;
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
pub struct Hints(OrderedMap<OsString, OsString>);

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
        let mut fitting = Hints::default();
        hints
            .iter()
            .filter(|(_, value)| value.len() < abi::info_value_room())
            .for_each(|(key, value)| fitting.set(key, value));
        fitting
    }

    pub fn get(&self, key: impl AsRef<OsStr>) -> Option<&OsStr> {
        self.0.get(key.as_ref()).map(OsString::as_os_str)
    }

    pub fn nth_key(&self, place: usize) -> Option<&OsString> {
        self.0.nth_key(place)
    }

    /// The value without surrounding blanks, if it is UTF-8.
    pub fn text(&self, key: &str) -> Option<&str> {
        self.get(key)?.to_str().map(str::trim)
    }

    pub fn set(&mut self, key: impl AsRef<OsStr>, value: impl Into<OsString>) {
        self.0.insert(key.as_ref().into(), value.into());
    }

    /// Says which kinds of memory a buffer may lie in.
    pub fn set_memory_kinds(&mut self) {
        self.set("mpi_memory_alloc_kinds", "mpi,system");
    }

    pub fn remove(&mut self, key: impl AsRef<OsStr>) -> Option<OsString> {
        self.0.remove(key.as_ref())
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&OsStr, &OsStr)> {
        self.0.iter().map(|(key, value)| (key.as_os_str(), value.as_os_str()))
    }
}
