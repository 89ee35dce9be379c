//! The real links, doorbells and threads, as the core sees them.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use ferry_protocol::PeerId;
use ferry_transport::{Host, Links, Sleeper};

use crate::{Doorbell, Gate, WaitableLink};

/// A `Thread` would do, but valgrind takes the main thread's for a leak.
#[derive(Default)]
pub struct ThreadGate {
    is_open: Mutex<bool>,
    opened: Condvar,
}

impl Gate for ThreadGate {
    fn open(&self) {
        *self.is_open.lock().unwrap_or_else(PoisonError::into_inner) = true;
        self.opened.notify_all();
    }

    fn wait(&self, longest: Duration) {
        let is_open = self.is_open.lock().unwrap_or_else(PoisonError::into_inner);
        drop(self.opened.wait_timeout_while(is_open, longest, |is_open| !*is_open));
    }
}

impl WaitableLink for Links {
    fn arm(&mut self) -> bool {
        Links::arm(self)
    }

    fn nudge(&mut self, peer: PeerId) {
        Links::nudge(self, peer);
    }

    fn unconfirmed(&mut self) -> Vec<PeerId> {
        Links::unconfirmed(self)
    }
}

impl Doorbell for Host {
    fn arm(&self, sleeper: Sleeper, wants_room: bool) {
        Host::arm(self, sleeper, wants_room);
    }

    fn is_armed(&self, sleeper: Sleeper) -> bool {
        Host::is_armed(self, sleeper)
    }

    fn disarm(&self, sleeper: Sleeper) {
        Host::disarm(self, sleeper);
    }

    fn ring_own(&self, sleeper: Sleeper) {
        Host::ring_own(self, sleeper);
    }

    fn clear_nudge(&self) {
        self.take_nudge();
    }

    fn enter_wait(&self) {
        Host::enter_wait(self);
    }

    fn leave_wait(&self) {
        Host::leave_wait(self);
    }

    fn is_waiting(&self) -> bool {
        Host::is_waiting(self)
    }

    #[inline(always)]
    fn assist(&self) -> bool {
        self.serve_assisted_copy()
    }

    fn end_turn(&self, length: Duration) -> impl FnOnce() -> Duration {
        Host::end_turn(self, length)
    }
}
