//! The thread that makes progress while the application computes.
//!
//! It wakes when a stalled peer nudges it, and on a coarse timer. It works only if the application has not
//! looked for work since it last woke, and stands down as soon as the application does. No nudge comes from
//! another host, so for as long as it stands in, it watches the networks itself.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use ferry_transport::{Sleeper, spawn_without_signals};

use super::sleep::{FIRST_NAP, longer_nap};
use crate::Runtime;
use crate::request::Runner;

/// The timer while the application comes and goes. Each tick costs it a few microseconds.
const TICK: Duration = Duration::from_millis(10);
/// The timer while the application is in one long wait, where every peer can nudge.
const SLOW_TICK: Duration = Duration::from_millis(100);
/// How long it looks for more before it sleeps: several times the gap between two pieces of a copy.
const LINGER: Duration = Duration::from_micros(50);

#[derive(Default)]
pub(crate) struct Helper {
    thread: Mutex<Option<JoinHandle<()>>>,
    stopping: AtomicBool,
}

impl Helper {
    pub fn start(&self, runtime: Runtime) -> io::Result<()> {
        self.stopping.store(false, Relaxed);
        let thread = spawn_without_signals("ferry-helper", move || runtime.help())?;
        *self.thread.lock().unwrap_or_else(PoisonError::into_inner) = Some(thread);
        Ok(())
    }

    pub fn stop(&self, runtime: &Runtime) {
        self.stopping.store(true, Relaxed);
        runtime.host().ring_own(Sleeper::Helper);
        let thread = self.thread.lock().unwrap_or_else(PoisonError::into_inner).take();
        thread.map(JoinHandle::join).transpose().expect("the helper does not panic");
    }
}

impl Runtime {
    /// Has the helper stand in now, for an application that is about to sleep somewhere else.
    pub fn summon_helper(&self) {
        self.host().ring_own(Sleeper::Helper);
    }

    fn help(&self) {
        let (host, mut tick, mut heeds_alarms) = (self.host(), TICK, true);
        while !self.shared.helper.stopping.load(Relaxed) {
            let attention = self.shared.attention.read();
            let slowest = if self.shared.networks.get().is_empty() { SLOW_TICK } else { 2 * TICK };
            let alarms = self.shared.alarms.get();
            let rung = self.watch(Sleeper::Helper, if heeds_alarms { &alarms } else { &[] }, tick);
            host.take_nudge();
            let is_waiting = host.is_waiting();
            // An alarm stays readable until the waiting thread has polled.
            heeds_alarms = !(rung && is_waiting);
            if is_waiting {
                // A nudge may have come just before the wait, and the wait may end before it is answered.
                tick = if rung { FIRST_NAP } else { slowest.min(tick * 2) };
                continue;
            }
            if rung || attention == self.shared.attention.read() {
                self.stand_in();
            }
            tick = if rung { FIRST_NAP } else { TICK };
        }
    }

    /// Serves until the application looks for work again.
    fn stand_in(&self) {
        let (host, attention) = (self.host(), self.shared.attention.read());
        let is_needed = || {
            attention == self.shared.attention.read()
                && !host.is_waiting()
                && !self.shared.helper.stopping.load(Relaxed)
        };
        let mut nap = FIRST_NAP;
        while is_needed() {
            let (length, longer) = self.prepare_to_nap(nap);
            let length = if self.lock().engine.link().arm() { length } else { Duration::ZERO };
            if self.step() {
                host.disarm(Sleeper::Helper);
                self.work_while(is_needed);
                nap = FIRST_NAP;
                continue;
            }
            self.keep_parting_vigil();
            nap = if self.watch(Sleeper::Helper, &self.shared.networks.get(), length) {
                FIRST_NAP
            } else {
                longer
            };
            host.take_nudge();
        }
        host.disarm(Sleeper::Helper);
    }

    /// Asks to be rung for every packet only if something here is under way: otherwise a rank that merely
    /// receives small messages while it computes would be interrupted for each. Gives this nap and the next.
    fn prepare_to_nap(&self, nap: Duration) -> (Duration, Duration) {
        let mut state = self.lock();
        if state.engine.stalled_on().next().is_none() && state.wakers.is_empty() && !self.has_ready_tasks() {
            self.host().disarm(Sleeper::Helper);
            return (TICK, FIRST_NAP);
        }
        self.arm_as(Sleeper::Helper, &mut state);
        (nap, longer_nap(nap, &state).min(TICK))
    }

    fn work_while(&self, is_needed: impl Fn() -> bool) {
        let mut last_moved = Instant::now();
        while is_needed() && last_moved.elapsed() < LINGER {
            if self.step() {
                last_moved = Instant::now();
            } else if self.shared.pace.is_contended() {
                return;
            }
        }
    }

    /// Tells whether a message or a task got any further.
    fn step(&self) -> bool {
        let steps = self.shared.steps.read();
        self.shared.diagnosis.helper_at_work.store(true, SeqCst);
        let moved = self.progress_as(Runner::Any);
        self.shared.diagnosis.helper_at_work.store(false, SeqCst);
        moved || steps != self.shared.steps.read()
    }
}
