//! Connects groups through a port or through a socket of the program's, and disconnects them.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use ferry_protocol::Operation;
use ferry_settings::table;
use ferry_transport::{OobChannel, Port};

use super::intercomm::Exchange;
use super::launcher::idle;
use crate::process::Awaited;
use crate::{Comm, Error, ErrorClass, Group, Result, Runtime};

/// Opens a port, and gives its name. A job on one host listens only on loopback, unless the user has said otherwise.
pub fn open_port(runtime: &Runtime) -> Result<String> {
    let is_one_host = runtime.host().size() == runtime.size() as usize;
    let outward = !is_one_host || runtime.settings().value(&table::REMOTE_PORTS).is_on();
    let port =
        Port::open(runtime.settings(), outward).map_err(failure(ErrorClass::Port, "cannot open a port"))?;
    Ok(runtime.platform().ports.add(port))
}

pub fn close_port(runtime: &Runtime, name: &str) -> Result<()> {
    runtime.platform().ports.remove(name)
}

/// Only `root` gives a `port`: its name and a limit on the wait, or the reason why its arguments name none.
impl Comm {
    /// Makes an intercommunicator with the next group that connects to the port.
    pub fn accept(&self, root: u32, port: Option<Result<(String, Option<Duration>)>>) -> Result<Self> {
        self.require_intra()?;
        let (runtime, ports) = (self.runtime(), &self.runtime().platform().ports);
        let channel = port.map(|port| {
            let (name, limit) = port?;
            let (port, mut idle) = (ports.find(&name)?, idle(runtime, limit));
            let mut idle = || match ports.find(&name) {
                Ok(_) => idle(),
                Err(_) => Err(io::Error::other("another thread has closed it")),
            };
            port.accept(&mut idle).map_err(failure(ErrorClass::Port, "cannot accept at port_name"))
        });
        self.connect_over(root, channel, ErrorClass::Port)
    }

    /// Makes an intercommunicator with the group that accepts at the port.
    pub fn connect(&self, root: u32, port: Option<Result<(String, Option<Duration>)>>) -> Result<Self> {
        self.require_intra()?;
        let channel = port.map(|port| {
            let ((name, limit), settings) = (port?, self.runtime().settings());
            let seconds = settings.value(&table::CONNECT_TIMEOUT).number().filter(|seconds| *seconds > 0);
            let mut idle = idle(self.runtime(), limit.or(seconds.map(|it| Duration::from_secs(it as u64))));
            let origin = if limit.is_some() { "the info key timeout" } else { "FERRY_CONNECT_TIMEOUT" };
            let advise = |error| format!("{error}; call MPI_Comm_accept there, or raise {origin}");
            Port::connect(&name, settings, &mut || idle().map_err(|error| io::Error::other(advise(error))))
                .map_err(failure(ErrorClass::Port, "cannot connect to port_name"))
        });
        self.connect_over(root, channel, ErrorClass::Port)
    }

    /// Makes an intercommunicator with the process at the other end of a stream socket, which calls this too.
    pub fn join_over(runtime: &Runtime, socket: OwnedFd) -> Result<Self> {
        let alone = Self::new(runtime, runtime.contexts().mint(), Group::from_iter([runtime.rank()]), 0)?;
        alone.connect_over(0, Some(Ok(OobChannel::new(socket))), ErrorClass::Other)
    }

    /// Waits for this communicator's messages, on every rank. Drop it then, and its processes may end apart.
    pub fn disconnect(&self) -> Result<()> {
        let runtime = self.runtime();
        let is_pending = |it: &Operation| !it.ended && it.aim.context() & !1 == self.context();
        let first_pending = || runtime.lock().engine.operations().find(is_pending);
        // Naming one at a time lets a long wait find out that its peer has ended.
        while let Some(Operation { op, .. }) = first_pending() {
            runtime.wait_locked(Awaited::Op(op), |state| {
                state.engine.operations().filter(is_pending).all(|it| it.op != op).then_some(())
            });
        }
        self.barrier()
    }

    /// Makes an intercommunicator with the group at the other end of the root's out-of-band channel.
    pub(super) fn connect_over(
        &self,
        root: u32,
        channel: Option<Result<OobChannel>>,
        class: ErrorClass,
    ) -> Result<Self> {
        let exchange = |channel: OobChannel| -> Exchange<'_> {
            Box::new(move |own| {
                let theirs = channel.swap(own, &mut idle(self.runtime(), None));
                theirs.map_err(failure(class, "cannot reach the other side"))
            })
        };
        let inter = self.intercomm(root, channel.map(|channel| channel.map(exchange)), class, Ok(()))?;
        // This connects the two sides, so that each will notice the other's death.
        inter.barrier().map(|()| inter)
    }
}

/// Turns an I/O error into one of `class`, whose message starts with `what`.
pub(super) fn failure(class: ErrorClass, what: &str) -> impl Fn(io::Error) -> Error {
    move |error| Error::new(class, format!("{what}: {error}"))
}
