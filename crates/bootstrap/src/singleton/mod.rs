//! A singleton: a job of one process, started with no launcher.

mod launcher;

pub use launcher::ferry_command;

use std::collections::BTreeMap;
use std::os::unix::net::UnixStream;
use std::sync::Mutex;

use self::launcher::Launcher;
use crate::client::{Bootstrap, Error, Identity, announce, never_put, new_key};
use crate::sys::lock;
use crate::{ferry, proof, sys, wire};

pub struct Singleton {
    identity: Identity,
    values: Mutex<BTreeMap<String, Vec<u8>>>,
    launcher: Mutex<Option<Launcher>>,
}

impl Singleton {
    pub fn new() -> Result<Self, Error> {
        let key = new_key()?;
        let name = proof::job_name(&key);
        let universe_size = std::thread::available_parallelism().map_or(1, |count| count.get() as u32);
        let identity = Identity {
            rank: 0,
            size: 1,
            app_number: 0,
            universe_size,
            key,
            name,
            launcher_pid: None,
            parent: None,
            tolerates_failures: false,
        };
        Ok(Self { identity, values: Mutex::default(), launcher: Mutex::default() })
    }
}

impl Bootstrap for Singleton {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn put(&self, key: &str, value: &[u8]) {
        lock(&self.values).insert(key.into(), value.into());
    }

    fn fence(&self) {}

    fn get(&self, key: &str, _owner: u32) -> Vec<u8> {
        let value = lock(&self.values).get(key).cloned();
        value.unwrap_or_else(|| self.abort(1, &never_put(key)))
    }

    fn finalize(&self) {
        lock(&self.launcher).iter().for_each(|launcher| launcher.may_exit(true));
    }

    fn pause(&self) {
        self.finalize();
    }

    fn resume(&self) {
        lock(&self.launcher).iter().for_each(|launcher| launcher.may_exit(false));
    }

    fn close(&self) {
        lock(&self.launcher).take().into_iter().for_each(Launcher::finish);
    }

    fn call_launcher(&self) -> Result<UnixStream, Error> {
        let _stdio = crate::stdio::reserve();
        let (mut launcher, key) = (lock(&self.launcher), &self.identity.key);
        if launcher.is_none() {
            *launcher = Some(Launcher::start(key)?);
        }
        ferry::call(key, &wire::server_name(key, 0))
    }

    fn abort(&self, code: i32, message: &str) -> ! {
        sys::flush_streams();
        announce(0, message);
        sys::exit(code)
    }
}
