//! What a rank waits for in the area.
//!
//! It leaves a note of that in its outbox. A rank that finds it asleep checks the note's condition, and wakes
//! it only once that holds, so a wait for many ranks costs one wake-up and not one from each.

use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};

use super::area::Area;
use super::layout::fence;
use super::members::Members;
use crate::Kind;

const STAGE_BITS: u32 = 5;

/// A condition: that each rank from `next` to `end`, other than the waiter, shows `sign`. The waiter is at the step in
/// `stamp`.
#[derive(Clone, Copy)]
pub(super) struct Wait {
    pub sign: Sign,
    pub stamp: u64,
    pub next: usize,
    pub end: usize,
}

#[derive(Clone, Copy)]
pub(super) enum Sign {
    /// It has published the step.
    Stamp,
    /// It has added this stage's result to the step, or a later one's.
    Stage(u64),
    /// It has finished this earlier step.
    Finished(u64),
}

impl Wait {
    /// Says whether the wait is over, and otherwise leaves the note.
    #[inline(always)]
    pub fn look(&mut self, members: &Members) -> bool {
        if self.is_over(members, members.rank) {
            return true;
        }
        let [stamp, sign, next, end] = &members.outbox(members.rank).note.0;
        stamp.store(self.stamp, Relaxed);
        sign.store(self.sign.encode(), Relaxed);
        next.store(self.next as u64, Relaxed);
        end.store(self.end as u64, Relaxed);
        false
    }

    /// Whether a rank that is asleep could go on. A torn note is that of a rank that is awake after all.
    #[cold]
    pub fn is_over_for(members: &Members, sleeper: usize) -> bool {
        // Of two ranks that give the last signs at once, one must see the other's.
        fence(SeqCst);
        Self::current(members, sleeper).is_some_and(|mut wait| wait.is_over(members, sleeper))
    }

    #[inline(always)]
    pub fn is_over(&mut self, members: &Members, waiter: usize) -> bool {
        let step = self.step();
        let shows = |rank: usize| match self.sign {
            Sign::Stamp => members.outbox(rank).slot(step).stamp.load(Acquire) == self.stamp,
            Sign::Stage(stage) => {
                let word = members.outbox(rank).slot(step).stage.load(Acquire);
                (stage_word(self.stamp, stage)..stage_word(self.stamp + 1, 0)).contains(&word)
            }
            Sign::Finished(earlier) => earlier < members.outbox(rank).finished.load(Acquire),
        };
        let mut next = self.next;
        while next < self.end && (next == waiter || shows(next)) {
            next += 1;
        }
        self.next = next;
        next >= self.end
    }

    /// A rank's last wait, unless it has finished that step. It then waits for something else, if at all.
    fn current(members: &Members, waiter: usize) -> Option<Self> {
        let outbox = members.outbox(waiter);
        let [stamp, sign, next, end] = outbox.note.0.each_ref().map(|word| word.load(Relaxed));
        let end = members.outboxes.len().min(end as usize);
        let wait = (stamp != 0).then_some(Self { sign: Sign::decode(sign), stamp, next: next as usize, end });
        wait.filter(|wait| wait.step() >= outbox.finished.load(Relaxed))
    }

    #[inline(always)]
    fn step(&self) -> u64 {
        (self.stamp >> Kind::BITS) - 1
    }
}

impl Sign {
    #[inline(always)]
    fn encode(self) -> u64 {
        match self {
            Self::Stamp => 0,
            Self::Stage(stage) => stage << 2 | 1,
            Self::Finished(step) => step << 2 | 2,
        }
    }

    fn decode(word: u64) -> Self {
        [Self::Stamp, Self::Stage(word >> 2), Self::Finished(word >> 2)][word as usize & 3]
    }
}

impl Area {
    /// The first rank that this one still waits for, unless its last wait here is over.
    #[cold]
    pub fn awaited(&self) -> Option<usize> {
        let mut wait = Wait::current(&self.members, self.members.rank)?;
        (!wait.is_over(&self.members, self.members.rank)).then_some(wait.next)
    }

    /// The rank that holds this one up, through any others, although it has begun the call and could go on.
    #[cold]
    pub fn stalled_on(&self) -> Option<usize> {
        let mut rank = self.awaited()?;
        for _ in &self.members.outboxes {
            let mut wait = Wait::current(&self.members, rank)?;
            if wait.is_over(&self.members, rank) {
                return Some(rank);
            }
            rank = wait.next;
        }
        None
    }
}

/// The word that publishes a step, which is never zero. It holds the kind of call, so that ranks in different
/// collectives wait, and are diagnosed, rather than take each other's data.
#[inline(always)]
pub(super) fn stamp(step: u64, kind: Kind) -> u64 {
    (step + 1) << Kind::BITS | kind as u64
}

#[inline(always)]
pub(super) fn stage_word(stamp: u64, stage: u64) -> u64 {
    stamp << STAGE_BITS | stage
}
