//! One call's run of steps through the area.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use ferry_datatype::Region;

use super::area::{Area, SLOTS, Slot};
use crate::Network;
use crate::memory::{self, Span};
use crate::team::Team;

/// How many steps a rank writes before it reads the first. This lets ranks drift apart without waiting, and
/// on a crowded host lets each do much in one turn on a core.
pub(super) const LEAD: usize = SLOTS as usize / 2 - 1;

/// The ranks on the other side of a step.
#[derive(Clone, Copy)]
pub(super) enum Peers {
    All,
    Only(usize),
}

/// Steps are counted here from the call's first.
pub(super) struct Steps<'a, N> {
    team: &'a Team<'a, N>,
    area: &'a Area,
    first: u64,
}

impl<'a, N: Network> Steps<'a, N> {
    #[inline(always)]
    pub fn begin(team: &'a Team<'a, N>) -> Self {
        let area = team.area.expect("shared algorithms are chosen only with an area");
        Self { team, area, first: area.next.load(Relaxed) }
    }

    /// Whether this rank's slot for `step` is already known to be free.
    #[inline(always)]
    pub fn has_room(&self, step: usize) -> bool {
        self.first + (step as u64) < self.area.room.load(Relaxed)
    }

    /// Waits until this rank's slot for `step` is free.
    #[inline]
    pub async fn claim(&self, step: usize) {
        if self.has_room(step) {
            return;
        }
        let (area, ranks, step) = (self.area, self.team.size, self.first + step as u64);
        let has_room = move || {
            let slowest = (0..ranks).map(|rank| area.outbox(rank).finished.load(Acquire)).min();
            area.room.store(slowest.unwrap_or(0) + SLOTS, Relaxed);
            step < area.room.load(Relaxed)
        };
        self.team.network.until(has_room).await;
    }

    /// The data in `rank`'s slot, in a call to which it gave `length` bytes.
    #[inline(always)]
    pub fn data(&self, rank: usize, step: usize, length: usize) -> Span<'a> {
        self.slot(rank, step).data(length)
    }

    /// Copies the region's bytes from `offset` to part of this rank's slot, until either ends.
    #[inline]
    pub fn write(&self, region: &Region, offset: usize, part: Span<'_>) {
        memory::hand_over(&self.area.handover, region, offset, part);
    }

    #[inline(always)]
    pub fn length(&self, rank: usize, step: usize) -> usize {
        self.slot(rank, step).length.load(Relaxed) as usize
    }

    #[inline(always)]
    pub fn publish(&self, step: usize, length: usize, readers: Peers) {
        let slot = self.slot(self.team.rank, step);
        slot.length.store(length as u64, Relaxed);
        slot.stamp.store(self.stamp(step), Release);
        self.slot(self.team.rank, step + 1).prepare();
        self.wake(readers);
    }

    #[inline]
    pub fn publish_result(&self, step: usize, readers: Peers) {
        self.slot(self.team.rank, step).result_stamp.store(self.stamp(step), Release);
        self.wake(readers);
    }

    /// Waits until `writers`, this rank aside, have published `step`.
    #[inline]
    pub fn published(&self, step: usize, writers: Peers) -> impl Future<Output = ()> {
        self.team.network.until(self.watch(step, writers, false))
    }

    #[inline]
    pub fn result_published(&self, step: usize) -> impl Future<Output = ()> {
        self.team.network.until(self.watch(step, Peers::All, true))
    }

    /// Whether every other rank gave the length that `expected` says, once all have published the first step.
    /// If not, the ranks disagree on the number of steps too, and the call must end.
    #[inline(always)]
    pub fn agree(&self, expected: impl Fn(usize) -> usize) -> bool {
        // A rank that has begun this call has finished all earlier ones, which saves looking.
        self.area.room.store(self.area.room.load(Relaxed).max(self.first + SLOTS), Relaxed);
        let Some(rank) = self.team.others().find(|&rank| self.length(rank, 0) != expected(rank)) else {
            return true;
        };
        self.team.mismatch(rank, self.length(rank, 0), expected(rank));
        false
    }

    /// Gives up the slots of every step up to and including `step`. The next call starts after the last such.
    #[inline(always)]
    pub fn finish(&self, step: usize) {
        let finished = self.first + step as u64 + 1;
        self.area.next.store(finished, Relaxed);
        self.area.outbox(self.team.rank).finished.store(finished, Release);
        self.wake(Peers::All);
    }

    /// Ends a call whose ranks did not [`Steps::agree`], beyond any step that one of them has published.
    #[cold]
    pub fn abandon(&self) {
        self.finish(SLOTS as usize - 1);
    }

    /// Runs `count` steps in which every rank fills its slot, and then drains everyone's.
    #[inline]
    pub async fn exchange(
        &self,
        count: usize,
        length: impl Fn(usize) -> usize,
        fill: impl Fn(usize, Span<'a>),
        drain: impl Fn(usize),
    ) {
        let (rank, mut filled) = (self.team.rank, 0);
        for step in 0..count {
            while filled < count.min(step + LEAD + 1) {
                self.claim(filled).await;
                fill(filled, self.data(rank, filled, length(rank)));
                self.publish(filled, length(rank), Peers::All);
                filled += 1;
            }
            self.published(step, Peers::All).await;
            if step == 0 && !self.agree(&length) {
                return self.abandon();
            }
            drain(step);
            self.finish(step);
        }
    }

    /// Says whether `writers`, this rank aside, have stamped `step`, or its `result`.
    #[inline(always)]
    pub fn watch(
        &self,
        step: usize,
        writers: Peers,
        result: bool,
    ) -> impl FnMut() -> bool + Send + Unpin + use<'a, N> {
        let (area, own, stamp, step) =
            (self.area, self.team.rank, self.stamp(step), self.first + step as u64);
        let (mut next, end) = match writers {
            Peers::All => (0, self.team.size),
            Peers::Only(rank) => (rank, rank + 1),
        };
        let word = move |rank: usize| -> &AtomicU64 {
            let slot = area.outbox(rank).slot(step);
            if result { &slot.result_stamp } else { &slot.stamp }
        };
        move || {
            while next < end && (next == own || word(next).load(Acquire) == stamp) {
                next += 1;
            }
            next == end
        }
    }

    #[inline(always)]
    fn slot(&self, rank: usize, step: usize) -> &'a Slot {
        self.area.outbox(rank).slot(self.first + step as u64)
    }

    /// Holds the kind of call, so that ranks in different collectives wait, and are diagnosed, rather than
    /// take each other's data.
    #[inline(always)]
    fn stamp(&self, step: usize) -> u64 {
        (self.first + step as u64 + 1) << crate::Kind::BITS | self.team.kind as u64
    }

    #[inline(always)]
    fn wake(&self, peers: Peers) {
        match peers {
            Peers::All => self.team.others().for_each(|rank| self.team.wake(rank)),
            Peers::Only(rank) => self.team.wake(rank),
        }
    }
}
