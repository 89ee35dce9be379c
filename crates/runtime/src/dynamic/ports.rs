//! Connects groups through a port, or through a socket of the program's.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use ferry_settings::table;
use ferry_transport::{Hotline, Port};

use super::meeting::Line;
use crate::{Comm, Error, ErrorClass, Group, Result, Runtime};

/// The open ports, by name. A name is a secret, so no message quotes one.
#[derive(Default)]
pub(crate) struct Ports(Mutex<BTreeMap<String, Arc<Port>>>);

impl Runtime {
    /// Gives its name. A job on one host takes calls only from that host, unless the user has said otherwise.
    pub fn open_port(&self) -> Result<String> {
        let is_one_host = self.host().size() == self.size() as usize;
        let outward = !is_one_host || self.settings().value(&table::REMOTE_PORTS).is_on();
        let port =
            Port::open(self.settings(), outward).map_err(failure(ErrorClass::Port, "cannot open a port"))?;
        let name = port.name().to_owned();
        self.platform().ports.open().insert(name.clone(), port.into());
        Ok(name)
    }

    pub fn close_port(&self, name: &str) -> Result<()> {
        self.platform().ports.open().remove(name.trim()).map(drop).ok_or_else(not_open)
    }

    /// An intercommunicator with the process at the other end of a stream socket, which calls this too.
    pub fn join_over(&self, socket: OwnedFd) -> Result<Comm> {
        let alone = Comm::new(self, self.contexts().mint(), Group::from_iter([self.rank()]), 0)?;
        alone.meet_over(0, Some(Ok(Hotline::new(socket))), ErrorClass::Other)
    }

    /// What to do between naps, for a wait that may have a limit.
    pub(super) fn idle_for(&self, limit: Option<Duration>) -> impl FnMut() -> io::Result<()> {
        let (start, mut idle) = (Instant::now(), self.idle());
        move || match limit.filter(|limit| start.elapsed() > *limit) {
            Some(limit) => Err(io::Error::other(format!("the other side did not come within {limit:?}"))),
            None => idle(),
        }
    }
}

/// Only `root` has a port, or the reason why its arguments name none. The duration limits the wait for the other side.
impl Comm {
    pub fn accept(&self, root: u32, port: Option<Result<(String, Option<Duration>)>>) -> Result<Self> {
        self.require_intra()?;
        let runtime = self.runtime();
        let hotline = port.map(|port| {
            let (name, limit) = port?;
            let port = runtime.platform().ports.open().get(name.trim()).cloned().ok_or_else(not_open)?;
            let mut idle = runtime.idle_for(limit);
            let mut idle = || {
                match runtime.platform().ports.open().contains_key(port.name()) {
                    true => Ok(()),
                    false => Err(io::Error::other("another thread has closed it")),
                }
                .and_then(|()| idle())
            };
            port.accept(&mut idle).map_err(failure(ErrorClass::Port, "cannot accept at port_name"))
        });
        self.meet_over(root, hotline, ErrorClass::Port)
    }

    pub fn connect(&self, root: u32, port: Option<Result<(String, Option<Duration>)>>) -> Result<Self> {
        self.require_intra()?;
        let hotline = port.map(|port| {
            let (name, limit) = port?;
            let (runtime, settings) = (self.runtime(), self.runtime().settings());
            let seconds = settings.value(&table::CONNECT_TIMEOUT).number().filter(|seconds| *seconds > 0);
            let default = seconds.map(|seconds| Duration::from_secs(seconds as u64));
            let (mut idle, key) =
                (runtime.idle_for(limit.or(default)), limit.map(|_| "the info key timeout"));
            let advice =
                format!("call MPI_Comm_accept there, or raise {}", key.unwrap_or("FERRY_CONNECT_TIMEOUT"));
            let mut idle = || idle().map_err(|error| io::Error::other(format!("{error}; {advice}")));
            Port::connect(&name, settings, &mut idle)
                .map_err(failure(ErrorClass::Port, "cannot connect to port_name"))
        });
        self.meet_over(root, hotline, ErrorClass::Port)
    }

    pub(super) fn meet_over(
        &self,
        root: u32,
        hotline: Option<Result<Hotline>>,
        class: ErrorClass,
    ) -> Result<Self> {
        let line = |hotline: Hotline| -> Line<'_> {
            Box::new(move |own| {
                hotline
                    .swap(own, &mut self.runtime().idle())
                    .map_err(failure(class, "cannot meet the other side"))
            })
        };
        let inter = self.meet(root, hotline.map(|hotline| hotline.map(line)), class)?;
        // This connects the two sides, so that each will notice the other's death.
        inter.barrier().map(|()| inter)
    }
}

impl Ports {
    fn open(&self) -> MutexGuard<'_, BTreeMap<String, Arc<Port>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) fn failure(class: ErrorClass, what: &str) -> impl Fn(io::Error) -> Error {
    move |error| Error::new(class, format!("{what}: {error}"))
}

fn not_open() -> Error {
    Error::new(ErrorClass::Port, "port_name is not a port that this process has open")
}
