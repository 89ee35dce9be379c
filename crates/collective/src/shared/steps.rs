//! One call's run of steps through the area.
//!
//! A rank blocks only for its oldest unfinished step, and fills later ones only while there happens to be room. So one
//! buffer is enough for any call to end.

use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, Release};

use ferry_datatype::Region;

use super::area::Area;
use super::layout::{DISPUTED, Place, SLOTS, Slot};
use super::members::{Laggard, Members, Peers, Usage};
use super::tree::{Branch, Group};
use super::wait::{self, Sign, Wait};
use crate::memory::{self, Span};
use crate::team::Team;
use crate::{Mismatch, Network};

/// The most steps that a rank has under way in a call. This lets ranks drift apart without waiting, and on a crowded
/// host lets each do much in one turn on a core.
pub(super) const UNDER_WAY: usize = if cfg!(loom) { 1 } else { 8 };

/// Steps are counted here from the call's first.
pub(super) struct Steps<'a, N> {
    team: &'a Team<'a, N>,
    area: &'a Area,
    pub members: &'a Members,
    first: u64,
}

/// A step that this rank may fill, and must then publish.
pub(super) struct Draft<'a> {
    pub data: Span<'a>,
    step: usize,
    place: Place,
    readers: Peers,
}

impl<'a, N: Network> Steps<'a, N> {
    #[inline(always)]
    pub fn begin(team: &'a Team<'a, N>) -> Self {
        let area = team.area.expect("shared algorithms are chosen only with an area");
        Self { team, area, members: &area.members, first: area.next.get() }
    }

    /// Takes room for `bytes` in a step, if that needs no wait.
    #[inline(always)]
    pub fn try_reserve(&self, step: usize, bytes: usize, readers: Peers) -> Result<Draft<'a>, Laggard> {
        let usage = Usage { step: self.first + step as u64, readers };
        let place = self.area.reserve(usage, bytes)?;
        let data = self.members.outboxes[self.team.rank].data(usage.step, place).slice(0..bytes);
        Ok(Draft { data, step, place, readers })
    }

    /// This rank must have finished all earlier steps.
    #[inline]
    pub async fn reserve(&self, step: usize, bytes: usize, readers: Peers) -> Draft<'a> {
        loop {
            match self.try_reserve(step, bytes, readers) {
                Ok(draft) => return draft,
                Err(laggard) => self.caught_up(step, laggard).await,
            }
        }
    }

    /// Waits for room only if `step` is this rank's `oldest` unfinished one. It is fewer than [`SLOTS`] beyond that.
    #[inline]
    pub async fn reserve_ahead(
        &self,
        (step, oldest): (usize, usize),
        bytes: usize,
        readers: Peers,
    ) -> Option<Draft<'a>> {
        loop {
            match self.try_reserve(step, bytes, readers) {
                Err(laggard) if step == oldest => self.caught_up(step, laggard).await,
                outcome => return outcome.ok(),
            }
        }
    }

    #[inline]
    pub fn caught_up(
        &self,
        step: usize,
        Laggard { rank, step: earlier }: Laggard,
    ) -> impl Future<Output = ()> {
        self.until(step, rank..rank + 1, Sign::Finished(earlier))
    }

    /// The data that `rank` has published.
    #[inline(always)]
    pub fn data(&self, rank: usize, step: usize) -> Span<'a> {
        self.members.outboxes[rank].data(self.first + step as u64, self.slot(rank, step).place())
    }

    /// Whether what `rank` has published fits its slot.
    pub fn is_inline(&self, rank: usize, step: usize) -> bool {
        self.slot(rank, step).place() == Place::INLINE
    }

    /// Copies the region's bytes from `offset` to part of this rank's data, until either ends.
    #[inline]
    pub fn write(&self, region: &Region, offset: usize, part: Span<'_>) {
        memory::with_room(region, offset, part, |out| self.team.network.pack_for_peers(region, offset, out));
    }

    /// The bytes that `rank` gave to the whole call.
    #[inline(always)]
    pub fn length(&self, rank: usize, step: usize) -> usize {
        let (slot, network) = (self.slot(rank, step), self.team.network);
        if network.fingerprint() != 0 {
            network.compare_fingerprint(self.team.member(rank), slot.fingerprint.load(Relaxed) as u32);
        }
        slot.length()
    }

    #[inline(always)]
    pub fn publish(&self, Draft { step, place, readers, .. }: Draft<'_>, length: usize) {
        let (slot, fingerprint) = (self.slot(self.team.rank, step), self.team.network.fingerprint().into());
        if fingerprint != 0 && slot.fingerprint.load(Relaxed) != fingerprint {
            slot.fingerprint.store(fingerprint, Relaxed);
        }
        slot.set_extent(place, length);
        slot.stamp.store(self.stamp(step), Release);
        self.slot(self.team.rank, step + 1).prepare();
        self.wake(readers);
    }

    /// Shows `readers` that a published step's data now holds a stage's result.
    pub fn publish_stage(&self, step: usize, stage: usize, readers: &[usize]) {
        self.slot(self.team.rank, step)
            .stage
            .store(wait::stage_word(self.stamp(step), stage as u64), Release);
        readers.iter().filter(|rank| **rank != self.team.rank).for_each(|rank| self.wake_one(*rank));
    }

    /// Has those who see a later stage of the first step learn that the ranks disagree.
    #[cold]
    pub fn dispute(&self) {
        let slot = self.slot(self.team.rank, 0);
        slot.set_extent(slot.place(), DISPUTED);
    }

    /// Waits until `writer` has published `step`.
    #[inline]
    pub fn published(&self, step: usize, writer: usize) -> impl Future<Output = ()> {
        self.until(step, writer..writer + 1, Sign::Stamp)
    }

    #[inline]
    pub fn all_published(&self, step: usize) -> impl Future<Output = ()> {
        self.until(step, 0..self.team.size, Sign::Stamp)
    }

    /// Waits until this rank's children in a group have published `step`.
    #[inline]
    pub async fn children_published(&self, step: usize, branch: Branch<'a>, group: &'a Group) {
        if self.members.is_flat {
            return self.all_published(step).await;
        }
        for child in branch.children_in(group) {
            self.published(step, child).await;
        }
    }

    /// Waits until `ranks`, this one aside, show `sign`.
    #[inline]
    pub fn until(&self, step: usize, ranks: Range<usize>, sign: Sign) -> impl Future<Output = ()> {
        self.team.network.until(self.watch(step, ranks, sign))
    }

    /// Says whether `ranks`, this one aside, show `sign`.
    #[inline(always)]
    pub fn watch(
        &self,
        step: usize,
        ranks: Range<usize>,
        sign: Sign,
    ) -> impl FnMut() -> bool + Send + Unpin + use<'a, N> {
        let (members, mut wait) = (self.members, self.wait(step, ranks, sign));
        move || wait.look(members)
    }

    /// As [`watch`](Self::watch), for a rank that will not sleep on the answer.
    #[inline(always)]
    pub fn shows(&self, step: usize, rank: usize, sign: Sign) -> bool {
        self.wait(step, rank..rank + 1, sign).is_over(self.members, self.team.rank)
    }

    /// Whether those of `ranks` that are not this one gave the length that `expected` says. They must have published the
    /// first step. If not, the ranks may disagree on the number of steps too.
    #[inline(always)]
    pub fn agree(&self, mut ranks: impl Iterator<Item = usize>, expected: impl Fn(usize) -> usize) -> bool {
        let differs = |&rank: &usize| rank != self.team.rank && self.length(rank, 0) != expected(rank);
        let Some(rank) = ranks.find(differs) else { return true };
        match self.length(rank, 0) {
            DISPUTED => self.team.network.fail(Mismatch::Reported { by: self.team.member(rank) }),
            sent => self.team.mismatch(rank, sent, expected(rank)),
        }
        false
    }

    /// Notes that every rank has published the first step, and so has finished all earlier ones. That saves looking.
    #[inline(always)]
    pub fn all_have_begun(&self) {
        self.members.note_all_finished(self.first);
    }

    /// Gives up what others published in every step up to and including `step`. `writers` are those that have counted
    /// this rank as a reader since it last did so. The next call starts after the last such step.
    #[inline(always)]
    pub fn finish(&self, step: usize, writers: Peers) {
        let finished = self.first + step as u64 + 1;
        self.area.next.set(finished);
        self.members.outbox(self.team.rank).finished.store(finished, Release);
        self.wake(writers);
    }

    /// Ends a call on whose length all ranks know that they disagree, beyond any step that one of them has published.
    #[cold]
    pub fn abandon(&self) {
        self.finish(SLOTS as usize - 1, Peers::All);
    }

    /// Runs `count` steps in which every rank fills up to `bytes`, and then drains everyone's.
    #[inline]
    pub async fn exchange(
        &self,
        (count, bytes): (usize, usize),
        length: impl Fn(usize) -> usize,
        fill: impl Fn(usize, Span<'a>),
        drain: impl Fn(usize),
    ) {
        let mut filled = 0;
        for step in 0..count {
            while filled < count.min(step + UNDER_WAY)
                && let Some(draft) = self.reserve_ahead((filled, step), bytes, Peers::All).await
            {
                fill(filled, draft.data);
                self.publish(draft, length(self.team.rank));
                filled += 1;
            }
            self.all_published(step).await;
            if step == 0 {
                self.all_have_begun();
                if !self.agree(self.team.others(), &length) {
                    return self.abandon();
                }
            }
            drain(step);
            self.finish(step, Peers::All);
        }
    }

    /// Wakes a rank if it sleeps, and could now go on.
    #[inline(always)]
    pub fn wake_one(&self, rank: usize) {
        self.team.wake_if(rank, || Wait::is_over_for(self.members, rank));
    }

    #[inline(always)]
    fn wake(&self, peers: Peers) {
        self.members.find(peers, |rank| {
            self.wake_one(rank);
            false
        });
    }

    #[inline(always)]
    fn wait(&self, step: usize, ranks: Range<usize>, sign: Sign) -> Wait {
        Wait { sign, stamp: self.stamp(step), next: ranks.start, end: ranks.end }
    }

    #[inline(always)]
    fn slot(&self, rank: usize, step: usize) -> &'a Slot {
        self.members.outbox(rank).slot(self.first + step as u64)
    }

    #[inline(always)]
    fn stamp(&self, step: usize) -> u64 {
        wait::stamp(self.first + step as u64, self.team.kind)
    }
}
