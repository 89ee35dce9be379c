//! A job of one, with no launcher.

use std::collections::HashMap;
use std::sync::Mutex;

use crate::{Bootstrap, Error, Identity, announce, lock, never_put, new_key, proof, sys};

pub struct Alone {
    identity: Identity,
    values: Mutex<HashMap<String, Vec<u8>>>,
}

impl Alone {
    pub fn new() -> Result<Self, Error> {
        let key = new_key()?;
        let name = proof::job_name(&key);
        let identity =
            Identity { rank: 0, size: 1, app_number: 0, universe_size: 1, key, name, launcher_pid: None };
        Ok(Self { identity, values: Mutex::default() })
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

    fn finalize(&self) {}

    fn abort(&self, code: i32, message: &str) -> ! {
        sys::flush_streams();
        announce(0, message);
        sys::exit(code)
    }
}
