//! The one place where a rank sleeps.
//!
//! The first application thread to sleep watches the descriptors, and any others are parked behind it. All of
//! them wake whenever it does, so one of them always takes the watch over.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use ferry_transport::{Host, Sleeper};
use rustix::event::{PollFd, PollFlags, Timespec};

use super::State;
use crate::Runtime;

/// Descriptors to sleep on. More are added when a rank first meets another job.
pub(crate) struct Watchlist(Mutex<Arc<[OwnedFd]>>);

#[derive(Default)]
pub(super) struct Sleepers {
    /// Application threads that have asked to be rung.
    armed: usize,
    watch: Watch,
    parked: Option<Arc<Gate>>,
}

/// Opens once, for all who wait at it. A `Thread` would do, but valgrind takes the main thread's for a leak.
#[derive(Default)]
struct Gate {
    is_open: Mutex<bool>,
    opened: Condvar,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Watch {
    #[default]
    Vacant,
    Asleep,
    Rung,
}

/// A sender has no fence, so it can miss a sleeper's flag just as it goes up. This bounds what that costs.
pub(super) const FIRST_NAP: Duration = Duration::from_millis(1);
const LONGEST_NAP: Duration = Duration::from_millis(250);
/// A reader wakes only the writers whose packets it takes, which one that found an inbox full may not be.
const LONGEST_NAP_WITH_OUTPUT: Duration = Duration::from_millis(8);

impl From<Vec<OwnedFd>> for Watchlist {
    fn from(descriptors: Vec<OwnedFd>) -> Self {
        Self(Mutex::new(descriptors.into()))
    }
}

impl Watchlist {
    pub fn get(&self) -> Arc<[OwnedFd]> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn replace(&self, descriptors: Vec<OwnedFd>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = descriptors.into();
    }
}

impl Sleepers {
    #[inline(always)]
    pub fn any(&self) -> bool {
        self.watch == Watch::Asleep || self.parked.is_some()
    }

    pub fn wake(&mut self, host: &Host) {
        if self.watch == Watch::Asleep {
            self.watch = Watch::Rung;
            host.ring_own(Sleeper::Application);
        }
        if let Some(gate) = self.parked.take() {
            gate.open();
        }
    }
}

impl Gate {
    fn open(&self) {
        *self.is_open.lock().unwrap_or_else(PoisonError::into_inner) = true;
        self.opened.notify_all();
    }

    fn wait(&self, longest: Duration) {
        let is_open = self.is_open.lock().unwrap_or_else(PoisonError::into_inner);
        drop(self.opened.wait_timeout_while(is_open, longest, |is_open| !*is_open));
    }
}

impl Runtime {
    /// Asks to be woken, and gives the epoch. The caller looks for work once more, then naps.
    pub(super) fn arm(&self, already_armed: bool, nap: &mut Duration) -> u32 {
        let mut state = self.lock();
        state.sleepers.armed += usize::from(!already_armed);
        if !self.host().is_armed(Sleeper::Application) {
            *nap = FIRST_NAP;
        }
        self.arm_as(Sleeper::Application, &mut state);
        // An epoch that is already over makes the nap end at once.
        state.epoch.wrapping_sub(u32::from(!state.engine.link().arm()))
    }

    pub(super) fn arm_as(&self, sleeper: Sleeper, state: &mut State) {
        self.host().arm(sleeper, state.engine.has_output());
        state.nudge_stalled();
    }

    pub(super) fn disarm(&self) {
        let mut state = self.lock();
        state.sleepers.armed -= 1;
        if state.sleepers.armed == 0 {
            self.host().disarm(Sleeper::Application);
        }
    }

    /// Sleeps for up to `length`, unless something has changed since `epoch`. Gives the next nap's length.
    pub(super) fn nap(&self, epoch: u32, length: Duration) -> Duration {
        let mut state = self.lock();
        if state.epoch != epoch {
            return FIRST_NAP;
        }
        let longer = longer_nap(length, &state);
        if state.sleepers.watch != Watch::Vacant {
            let gate = state.sleepers.parked.get_or_insert_default().clone();
            drop(state);
            gate.wait(LONGEST_NAP);
            return length;
        }
        state.sleepers.watch = Watch::Asleep;
        drop(state);
        let rung = self.watch(Sleeper::Application, &self.shared.networks.get(), length);
        let mut state = self.lock();
        state.sleepers.watch = Watch::Vacant;
        self.stir(&mut state);
        if rung { FIRST_NAP } else { longer }
    }

    /// Tells whether its bell, one of the `others` or a signal woke it before `length` had passed.
    pub(super) fn watch(&self, sleeper: Sleeper, others: &[OwnedFd], length: Duration) -> bool {
        let desk = self.shared.diagnosis.desk.descriptor().filter(|_| sleeper == Sleeper::Helper);
        let descriptors =
            [self.host().bell(sleeper)].into_iter().chain(desk).chain(others.iter().map(AsFd::as_fd));
        let mut watched: Vec<_> = descriptors.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let timeout = Timespec::try_from(length).expect("a short nap");
        let woken = rustix::event::poll(&mut watched, Some(&timeout)) != Ok(0);
        if !watched[0].revents().is_empty() {
            self.host().silence(sleeper);
        }
        if desk.is_some() && !watched[1].revents().is_empty() {
            self.answer_status();
        }
        woken
    }
}

pub(super) fn longer_nap(length: Duration, state: &State) -> Duration {
    (length * 4).min(if state.engine.has_output() { LONGEST_NAP_WITH_OUTPUT } else { LONGEST_NAP })
}
