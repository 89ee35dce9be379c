//! What a rank waits for in the area.
//!
//! It leaves a note of that in its outbox. A rank that finds it asleep checks the note's condition, and wakes
//! it only once that holds, so a wait for many ranks costs one wake-up and not one from each.

use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};

use super::area::{Area, SLOTS, fence};
use crate::Kind;

/// A condition: that each rank from `next` to `end`, other than the waiter, shows `sign` for the step in `stamp`.
#[derive(Clone, Copy)]
pub(super) struct Wait {
    pub sign: Sign,
    pub stamp: u64,
    pub next: usize,
    pub end: usize,
}

#[derive(Clone, Copy)]
pub(super) enum Sign {
    /// It has finished with the step that last used the slot.
    Room,
    Stamp,
    ResultStamp,
}

impl Wait {
    /// Says whether the wait is over, and otherwise leaves the note.
    #[inline(always)]
    pub fn look(&mut self, area: &Area, waiter: usize) -> bool {
        if self.is_over(area, waiter) {
            return true;
        }
        let [stamp, sign, next, end] = &area.outbox(waiter).note.0;
        stamp.store(self.stamp, Relaxed);
        sign.store(self.sign as u64, Relaxed);
        next.store(self.next as u64, Relaxed);
        end.store(self.end as u64, Relaxed);
        false
    }

    /// Whether a rank that is asleep could go on. A torn note is that of a rank that is awake after all.
    #[cold]
    pub fn is_over_for(area: &Area, sleeper: usize) -> bool {
        // Of two ranks that give the last signs at once, one must see the other's.
        fence(SeqCst);
        Self::noted_by(area, sleeper).is_some_and(|mut wait| wait.is_over(area, sleeper))
    }

    fn noted_by(area: &Area, waiter: usize) -> Option<Self> {
        let [stamp, sign, next, end] = area.outbox(waiter).note.0.each_ref().map(|word| word.load(Relaxed));
        let sign = [Sign::Room, Sign::Stamp, Sign::ResultStamp][sign as usize];
        (stamp != 0).then_some(Self { sign, stamp, next: next as usize, end: end as usize })
    }

    #[inline(always)]
    fn step(&self) -> u64 {
        (self.stamp >> Kind::BITS) - 1
    }

    #[inline(always)]
    fn is_over(&mut self, area: &Area, waiter: usize) -> bool {
        let step = self.step();
        let shows = |rank: usize| match self.sign {
            Sign::Room => step < area.outbox(rank).finished.load(Acquire) + SLOTS,
            Sign::Stamp => area.outbox(rank).slot(step).stamp.load(Acquire) == self.stamp,
            Sign::ResultStamp => area.outbox(rank).slot(step).result_stamp.load(Acquire) == self.stamp,
        };
        let mut next = self.next;
        while next < self.end && (next == waiter || shows(next)) {
            next += 1;
        }
        self.next = next;
        next >= self.end
    }
}

impl Area {
    /// The first rank that `waiter` still waits for, unless its last wait here is over.
    #[cold]
    pub fn awaited_by(&self, waiter: usize) -> Option<usize> {
        let mut wait = Wait::noted_by(self, waiter)?;
        // The slots of a finished step are reused, so its wait would seem to have begun again.
        let is_current = wait.step() >= self.outbox(waiter).finished.load(Relaxed);
        (is_current && !wait.is_over(self, waiter)).then_some(wait.next)
    }
}

/// The word that publishes a step, which is never zero. It holds the kind of call, so that ranks in different
/// collectives wait, and are diagnosed, rather than take each other's data.
#[inline(always)]
pub(super) fn stamp(step: u64, kind: Kind) -> u64 {
    (step + 1) << Kind::BITS | kind as u64
}
