//! One call's run of steps through the area.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use ferry_datatype::Region;

use super::area::{Area, SLOTS, Slot};
use super::wait::{self, Sign, Wait};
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
    pub async fn wait_for_slot(&self, step: usize) {
        if self.has_room(step) {
            return;
        }
        self.team.network.until(self.watch(step, Peers::All, Sign::Room)).await;
        let finished = (0..self.team.size).map(|rank| self.area.outbox(rank).finished.load(Acquire));
        self.area.room.store(finished.min().unwrap_or(0) + SLOTS, Relaxed);
    }

    /// The data in `rank`'s slot, in a call to which it gave `length` bytes.
    #[inline(always)]
    pub fn data(&self, rank: usize, step: usize, length: usize) -> Span<'a> {
        self.slot(rank, step).data(length)
    }

    /// Copies the region's bytes from `offset` to part of this rank's slot, until either ends.
    #[inline]
    pub fn write(&self, region: &Region, offset: usize, part: Span<'_>) {
        memory::with_room(region, offset, part, |out| self.team.network.pack_for_peers(region, offset, out));
    }

    #[inline(always)]
    pub fn length(&self, rank: usize, step: usize) -> usize {
        let (slot, network) = (self.slot(rank, step), self.team.network);
        if network.fingerprint() != 0 {
            network.compare_fingerprint(self.team.member(rank), slot.fingerprint.load(Relaxed));
        }
        slot.length.load(Relaxed) as usize
    }

    #[inline(always)]
    pub fn publish(&self, step: usize, length: usize, readers: Peers) {
        let (slot, fingerprint) = (self.slot(self.team.rank, step), self.team.network.fingerprint());
        if fingerprint != 0 && slot.fingerprint.load(Relaxed) != fingerprint {
            slot.fingerprint.store(fingerprint, Relaxed);
        }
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
        self.team.network.until(self.watch(step, writers, Sign::Stamp))
    }

    #[inline]
    pub fn result_published(&self, step: usize) -> impl Future<Output = ()> {
        self.team.network.until(self.watch(step, Peers::All, Sign::ResultStamp))
    }

    /// Whether every other rank gave the length that `expected` says, once all have published the first step.
    /// If not, the ranks disagree on the number of steps too, and the call must end.
    #[inline(always)]
    pub fn agree(&self, expected: impl Fn(usize) -> usize) -> bool {
        self.all_have_begun();
        let Some(rank) = self.team.others().find(|&rank| self.length(rank, 0) != expected(rank)) else {
            return true;
        };
        self.team.mismatch(rank, self.length(rank, 0), expected(rank));
        false
    }

    /// Notes that every rank has published the first step, and so has finished all earlier ones. That saves looking.
    #[inline(always)]
    pub fn all_have_begun(&self) {
        self.area.room.store(self.area.room.load(Relaxed).max(self.first + SLOTS), Relaxed);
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
                self.wait_for_slot(filled).await;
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

    /// Says whether `peers`, this rank aside, show `sign` for `step`.
    #[inline(always)]
    pub fn watch(
        &self,
        step: usize,
        peers: Peers,
        sign: Sign,
    ) -> impl FnMut() -> bool + Send + Unpin + use<'a, N> {
        let (next, end) = match peers {
            Peers::All => (0, self.team.size),
            Peers::Only(rank) => (rank, rank + 1),
        };
        let (area, rank, mut wait) =
            (self.area, self.team.rank, Wait { sign, stamp: self.stamp(step), next, end });
        move || wait.look(area, rank)
    }

    #[inline(always)]
    fn slot(&self, rank: usize, step: usize) -> &'a Slot {
        self.area.outbox(rank).slot(self.first + step as u64)
    }

    #[inline(always)]
    fn stamp(&self, step: usize) -> u64 {
        wait::stamp(self.first + step as u64, self.team.kind)
    }

    #[inline(always)]
    fn wake(&self, peers: Peers) {
        let wake = |rank: usize| self.team.wake_if(rank, || Wait::is_over_for(self.area, rank));
        match peers {
            Peers::All => self.team.others().for_each(wake),
            Peers::Only(rank) => wake(rank),
        }
    }
}
