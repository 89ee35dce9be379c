//! A job of one, with no launcher.

use std::collections::BTreeMap;
use std::os::unix::net::UnixStream;
use std::sync::Mutex;

use crate::adoption::Adoption;
use crate::{Bootstrap, Error, Identity, announce, ferry, lock, never_put, new_key, proof, sys, wire};

pub struct Alone {
    identity: Identity,
    values: Mutex<BTreeMap<String, Vec<u8>>>,
    adoption: Mutex<Option<Adoption>>,
}

impl Alone {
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
        };
        Ok(Self { identity, values: Mutex::default(), adoption: Mutex::default() })
    }
}

impl Bootstrap for Alone {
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
        lock(&self.adoption).iter().for_each(|adoption| adoption.may_exit(true));
    }

    fn pause(&self) {
        self.finalize();
    }

    fn resume(&self) {
        lock(&self.adoption).iter().for_each(|adoption| adoption.may_exit(false));
    }

    fn close(&self) {
        lock(&self.adoption).take().into_iter().for_each(Adoption::finish);
    }

    fn call_launcher(&self) -> Result<UnixStream, Error> {
        let _stdio = crate::stdio::reserve();
        let (mut adoption, key) = (lock(&self.adoption), &self.identity.key);
        if adoption.is_none() {
            *adoption = Some(Adoption::start(key)?);
        }
        ferry::call(key, &wire::server_name(key, 0))
    }

    fn abort(&self, code: i32, message: &str) -> ! {
        sys::flush_streams();
        announce(0, message);
        sys::exit(code)
    }
}
