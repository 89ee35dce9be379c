//! The thread that makes progress while the application computes.
//!
//! It wakes when a stalled peer nudges it, and on a coarse timer. It works only if the application has not
//! looked for work since it last woke, and stands down as soon as the application does. No nudge comes from
//! another host, so for as long as it stands in, it watches the networks itself.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use ferry_transport::Sleeper;

use crate::sleep::FIRST_NAP;
use crate::{Doorbell, Platform, Progress, Runner, WaitableLink, Watched};

/// The timer while the application comes and goes. Each tick costs it a few microseconds.
const TICK: Duration = Duration::from_millis(10);
/// The timer while the application is in one long wait, where every peer can nudge.
const SLOW_TICK: Duration = Duration::from_millis(100);
/// How long it looks for more before it sleeps: several times the gap between two pieces of a copy.
const LINGER: Duration = Duration::from_micros(50);

pub(crate) struct Helper<P: Platform> {
    thread: Mutex<Option<P::Thread>>,
    stopping: AtomicBool,
    /// Raised while it makes progress, when it may hold work that no queue shows.
    pub is_at_work: AtomicBool,
}

impl<P: Platform> Default for Helper<P> {
    fn default() -> Self {
        Self { thread: None.into(), stopping: false.into(), is_at_work: false.into() }
    }
}

impl<P: Platform> Progress<P> {
    pub fn start_helper(&self) -> io::Result<()> {
        let (helper, progress) = (&self.shared.helper, self.clone());
        helper.stopping.store(false, Relaxed);
        let thread = self.platform().spawn_helper(move || progress.help())?;
        *helper.thread.lock().unwrap_or_else(PoisonError::into_inner) = Some(thread);
        Ok(())
    }

    pub fn stop_helper(&self) {
        self.shared.helper.stopping.store(true, Relaxed);
        self.summon_helper();
        let thread = self.shared.helper.thread.lock().unwrap_or_else(PoisonError::into_inner).take();
        thread.into_iter().for_each(|thread| self.platform().join(thread));
    }

    /// Has the helper stand in now, for an application that is about to sleep somewhere else.
    pub fn summon_helper(&self) {
        self.doorbell().ring_own(Sleeper::Helper);
    }

    fn help(&self) {
        let (doorbell, mut tick, mut heeds_alarms) = (self.doorbell(), TICK, true);
        while !self.shared.helper.stopping.load(Relaxed) {
            let looks = self.shared.looks.read();
            let slowest = if self.platform().has_networks() { 2 * TICK } else { SLOW_TICK };
            let watched = if heeds_alarms { Watched::Alarms } else { Watched::Nothing };
            let rung = P::watch(self, Sleeper::Helper, watched, tick);
            doorbell.clear_nudge();
            let is_waiting = doorbell.is_waiting();
            // An alarm stays readable until the waiting thread has polled.
            heeds_alarms = !(rung && is_waiting);
            if is_waiting {
                // A nudge may have come just before the wait, and the wait may end before it is answered.
                tick = if rung { FIRST_NAP } else { slowest.min(tick * 2) };
                continue;
            }
            if rung || looks == self.shared.looks.read() {
                self.stand_in();
            }
            tick = if rung { FIRST_NAP } else { TICK };
        }
    }

    /// Serves until the application looks for work again.
    fn stand_in(&self) {
        let (doorbell, looks) = (self.doorbell(), self.shared.looks.read());
        let is_needed = || {
            looks == self.shared.looks.read()
                && !doorbell.is_waiting()
                && !self.shared.helper.stopping.load(Relaxed)
        };
        let mut nap = FIRST_NAP;
        while is_needed() {
            let (length, longer) = self.prepare_to_nap(nap);
            let length = if self.lock().engine.link().arm() { length } else { Duration::ZERO };
            if self.step() {
                doorbell.disarm(Sleeper::Helper);
                self.work_while(is_needed);
                nap = FIRST_NAP;
                continue;
            }
            self.check_finalizing();
            nap = if P::watch(self, Sleeper::Helper, Watched::Networks, length) { FIRST_NAP } else { longer };
            doorbell.clear_nudge();
        }
        doorbell.disarm(Sleeper::Helper);
    }

    /// Asks to be rung for every packet only if something here is under way: otherwise a rank that merely
    /// receives small messages while it computes would be interrupted for each. Gives this nap and the next.
    fn prepare_to_nap(&self, nap: Duration) -> (Duration, Duration) {
        let mut state = self.lock();
        if state.engine.stalled_on().next().is_none() && state.wakers.is_empty() && !self.has_ready_tasks() {
            self.doorbell().disarm(Sleeper::Helper);
            return (TICK, FIRST_NAP);
        }
        self.arm_as(Sleeper::Helper, &mut state);
        (nap, self.longer_nap(nap, &state).min(TICK))
    }

    fn work_while(&self, is_needed: impl Fn() -> bool) {
        let mut last_moved = self.platform().now();
        while is_needed() && self.platform().now() - last_moved < LINGER {
            if self.step() {
                last_moved = self.platform().now();
            } else if self.shared.pace.is_contended() {
                return;
            }
        }
    }

    /// Tells whether a message or a task got any further.
    fn step(&self) -> bool {
        let steps = self.shared.steps.read();
        self.shared.helper.is_at_work.store(true, SeqCst);
        let moved = self.progress_as(Runner::Any);
        self.shared.helper.is_at_work.store(false, SeqCst);
        moved || steps != self.shared.steps.read()
    }
}
