//! The ports that this process has open.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ferry_transport::Port;

use crate::{Error, ErrorClass, Result};

/// The open ports, by name. A name is a secret, so no message quotes one.
#[derive(Default)]
pub(crate) struct Ports(Mutex<BTreeMap<String, Arc<Port>>>);

impl Ports {
    /// Keeps a port, and gives its name.
    pub(super) fn add(&self, port: Port) -> String {
        let name = port.name().to_owned();
        self.all().insert(name.clone(), port.into());
        name
    }

    pub(super) fn find(&self, name: &str) -> Result<Arc<Port>> {
        self.all().get(name.trim()).cloned().ok_or_else(not_open)
    }

    pub(super) fn remove(&self, name: &str) -> Result<()> {
        self.all().remove(name.trim()).map(drop).ok_or_else(not_open)
    }

    fn all(&self) -> MutexGuard<'_, BTreeMap<String, Arc<Port>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn not_open() -> Error {
    Error::new(ErrorClass::Port, "port_name is not a port that this process has open")
}
