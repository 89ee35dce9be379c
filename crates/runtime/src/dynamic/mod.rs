//! Other jobs: starting them, connecting to them, and noticing their ends. `docs/processes.md` is the manual.

mod meeting;
mod names;
mod ports;
mod spawn;

use std::io::{self, Write};
use std::os::fd::AsFd;

use ferry_bootstrap::frame;
pub use ferry_bootstrap::wire::MOST_RANKS;
use ferry_bootstrap::wire::{Reply, Request, Service};
use ferry_protocol::{Aim, Operation, PeerId, Presence};
pub(crate) use meeting::Line;
pub(crate) use ports::Ports;
use rustix::event::PollFlags;
pub use spawn::Command;

use crate::process::{Awaited, State, Subject};
use crate::{Comm, Error, ErrorClass, Result, Runtime};

impl Comm {
    /// Waits for this communicator's messages, on every rank. Drop it then, and its processes may end apart.
    pub fn disconnect(&self) -> Result<()> {
        let is_pending = |it: Operation| !it.ended && it.aim.context() & !1 == self.context();
        let is_quiet = |state: &mut State| (!state.engine.operations().any(is_pending)).then_some(());
        self.runtime().wait_locked(Awaited::Anything, is_quiet);
        self.barrier()
    }
}

impl Runtime {
    /// Unlike a peer id, it means the same to the processes of every job.
    pub fn name_of(&self, peer: PeerId) -> u64 {
        self.platform().register.name_of(peer)
    }

    /// Whether some communicator has a member of this foreign peer's job.
    pub(crate) fn is_connected_to_job_of(&self, peer: PeerId) -> bool {
        let job = |peer| self.platform().register.origin(peer).0;
        self.contexts().has_member(self.size(), |member| job(member) == job(peer))
    }

    pub(crate) fn describe(&self, peer: PeerId) -> String {
        let whose = if self.is_foreign(peer) { " of a connected job" } else { "" };
        format!("rank {}{whose}", self.platform().register.origin(peer).1)
    }

    /// Whether another job could end a wait here. The waves see only this job, so the rank is then not blocked.
    pub(crate) fn may_hear_from_abroad(&self, state: &State) -> bool {
        // Nothing says any longer who was in a communicator that has been freed.
        let is_orphan = |it: Operation| !it.ended && !self.contexts().is_live(it.aim.context() & !1);
        self.platform().register.knows_any()
            && (self.contexts().has_member(self.size(), |_| true) || state.engine.operations().any(is_orphan))
    }

    /// For a long wait. A message from a process that has ended would be awaited for ever, and its end shows only
    /// on a connection to it.
    pub(crate) fn check_on_sender(&self, state: &mut State, subject: Subject) {
        if !self.platform().register.knows_any() {
            return;
        }
        let pattern = match subject {
            Subject::Probe(pattern) if state.engine.probe(pattern).is_none() => pattern,
            Subject::Op(op) => match state.engine.operations().find(|it| it.op == op && !it.ended) {
                Some(Operation { aim: Aim::Receive(pattern), .. }) => pattern,
                _ => return,
            },
            _ => return,
        };
        let source = pattern.source().filter(|_| self.contexts().is_live(pattern.context()));
        let sender = source.map(|rank| self.contexts().peer(pattern.context(), rank));
        let Some(sender) = sender.filter(|sender| self.is_foreign(*sender)) else { return };
        match state.engine.presence(sender) {
            None => state.engine.announce(sender, false),
            Some(Presence::Gone) => {
                self.abort(1, &format!("waits for a message from {}, which has ended", self.describe(sender)))
            }
            Some(Presence::Here | Presence::Leaving) => {}
        }
    }

    /// What a thread does between naps on a socket of its own. The helper cannot run the user's callbacks.
    fn idle(&self) -> impl FnMut() -> io::Result<()> {
        || {
            self.progress();
            Ok(())
        }
    }

    /// Each request has a connection of its own, so a slow one holds up no other thread.
    fn ask_launcher(&self, service: Service, class: ErrorClass) -> Result<String> {
        let ask = || {
            let mut socket = self.bootstrap().call_launcher().map_err(io::Error::other)?;
            let lost = |error| io::Error::other(format!("lost the launcher: {error}"));
            socket.write_all(&frame::encode(&Request::Serve(service))).map_err(lost)?;
            while ferry_transport::nap([(socket.as_fd(), PollFlags::IN)], &mut self.idle())? == [false] {}
            match frame::read(&mut socket).map_err(lost)? {
                Reply::Served(answer) => answer.map_err(io::Error::other),
                _ => Err(lost(io::ErrorKind::InvalidData.into())),
            }
        };
        ask().map_err(|error: io::Error| Error::new(class, error.to_string()))
    }
}
