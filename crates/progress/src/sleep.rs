//! The one place where a rank sleeps.
//!
//! The first application thread to sleep watches the descriptors, and any others are parked behind it. All of
//! them wake whenever it does, so one of them always takes the watch over.

use std::sync::Arc;
use std::time::Duration;

use ferry_transport::Sleeper;

use crate::{Doorbell, Gate, Platform, Progress, State, WaitableLink, Watched};

/// The application threads that sleep, or are about to.
#[derive(Default)]
pub(crate) struct Sleepers<G> {
    /// How many have asked to be rung.
    armed: usize,
    watch: Watch,
    parked: Option<Arc<G>>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Watch {
    #[default]
    Vacant,
    Asleep,
    Rung,
}

/// Naps grow from this to the longest. Their timer is for noticing deadlocks and stalls, and for the networks'
/// retries. No wake-up within a host depends on it.
pub(crate) const FIRST_NAP: Duration = Duration::from_millis(1);
const LONGEST_NAP: Duration = Duration::from_millis(250);
/// A network may have room again with no event to show it.
const LONGEST_NAP_WITH_OUTPUT: Duration = Duration::from_millis(8);
/// A nap with no timer.
const UNTIMED: Duration = Duration::from_secs(365 * 24 * 3600);

impl<G: Gate> Sleepers<G> {
    #[inline(always)]
    pub fn any(&self) -> bool {
        self.watch == Watch::Asleep || self.parked.is_some()
    }

    pub fn wake(&mut self, doorbell: &impl Doorbell) {
        if self.watch == Watch::Asleep {
            self.watch = Watch::Rung;
            doorbell.ring_own(Sleeper::Application);
        }
        if let Some(gate) = self.parked.take() {
            gate.open();
        }
    }
}

impl<P: Platform> Progress<P> {
    /// Asks to be woken, and gives the epoch. The caller looks for work once more, then naps.
    pub(crate) fn arm(&self, already_armed: bool, nap: &mut Duration) -> u32 {
        let mut state = self.lock();
        state.sleepers.armed += usize::from(!already_armed);
        if !self.doorbell().is_armed(Sleeper::Application) {
            *nap = FIRST_NAP;
        }
        self.arm_as(Sleeper::Application, &mut state);
        // An epoch that is already over makes the nap end at once.
        state.epoch.wrapping_sub(u32::from(!state.engine.link().arm()))
    }

    pub(crate) fn arm_as(&self, sleeper: Sleeper, state: &mut State<P>) {
        self.doorbell().arm(sleeper, state.engine.has_output());
        state.nudge_stalled();
    }

    pub(crate) fn disarm(&self) {
        let mut state = self.lock();
        state.sleepers.armed -= 1;
        if state.sleepers.armed == 0 {
            self.doorbell().disarm(Sleeper::Application);
        }
    }

    /// Sleeps until it is woken, or with `is_timed` for up to `length`, unless something has changed since `epoch`.
    /// Gives the next nap's length.
    pub(crate) fn nap(&self, epoch: u32, length: Duration, is_timed: bool) -> Duration {
        let mut state = self.lock();
        if state.epoch != epoch {
            return FIRST_NAP;
        }
        let longer = self.longer_nap(length, &state);
        let timed = |length| if is_timed { length } else { UNTIMED };
        if state.sleepers.watch != Watch::Vacant {
            let gate = state.sleepers.parked.get_or_insert_default().clone();
            drop(state);
            gate.wait(timed(LONGEST_NAP));
            return length;
        }
        state.sleepers.watch = Watch::Asleep;
        drop(state);
        let rung = P::watch(self, Sleeper::Application, Watched::Networks, timed(length));
        let mut state = self.lock();
        state.sleepers.watch = Watch::Vacant;
        self.notify_waiters(&mut state);
        if rung { FIRST_NAP } else { longer }
    }

    /// The length of the nap after one of `length` that ended by its timer.
    pub(crate) fn longer_nap(&self, length: Duration, state: &State<P>) -> Duration {
        let may_retry = state.engine.has_output() && self.platform().has_networks();
        (length * 4).min(if may_retry { LONGEST_NAP_WITH_OUTPUT } else { LONGEST_NAP })
    }
}
