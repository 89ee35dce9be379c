//! What a rank notes for the hangs that no wave can prove: where it polls, and since when nothing has moved.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::time::{Duration, Instant};

use crate::{Platform, Progress, State};

/// From here on, a poll's site is always taken, and the rank says that it is still.
pub(crate) const STILL_AFTER: Duration = Duration::from_millis(400);

/// What another thread wants of a polling loop.
#[derive(Clone, Copy)]
pub enum Sample {
    /// Whether anything has moved.
    Movement = 1,
    /// That, and the loop's site.
    Site = 2,
}

/// A test or a probe that found nothing.
pub struct EmptyPoll<P: Platform> {
    pub site: P::Site,
    pub at: Instant,
}

/// Flags between the application's threads and the helper, which so leaves the lock of a busy rank alone.
#[derive(Default)]
pub(crate) struct Idleness {
    wanted: AtomicU8,
    pub is_still: AtomicBool,
}

impl<P: Platform> Progress<P> {
    /// Has a polling loop, if there is one, note its state at one of its next turns.
    pub fn sample_polls(&self, sample: Sample) {
        self.shared.idleness.wanted.fetch_or(sample as u8, Relaxed);
    }

    /// Whether a wait or a polling loop has seen nothing move, since the last call.
    pub fn has_been_still(&self) -> bool {
        self.shared.idleness.is_still.swap(false, Relaxed)
    }

    /// Since when nothing has moved, if nothing will until another rank or the program acts.
    pub fn still_since(&self, state: &State<P>) -> Option<Instant> {
        let since = state.blocked.still_since(self.mark(state))?;
        (state.engine.is_at_rest() && !state.has_work_elsewhere() && !P::awaits_other_job(self, state))
            .then_some(since)
    }

    #[inline(always)]
    pub(crate) fn offer_poll(&self) {
        if self.shared.idleness.wanted.load(Relaxed) != 0 {
            self.note_poll();
        }
    }

    #[cold]
    #[inline(never)]
    fn note_poll(&self) {
        let (wanted, now) = (self.shared.idleness.wanted.swap(0, Relaxed), self.platform().now());
        let is_still = self.note_stillness(&mut self.lock(), now) >= STILL_AFTER;
        if is_still || wanted & Sample::Site as u8 != 0 {
            let site = self.platform().capture_site();
            self.lock().blocked.poll = Some(EmptyPoll { site, at: now });
        }
    }
}
