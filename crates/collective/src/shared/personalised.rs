//! Collectives in which a rank has a block of any size for each other rank: scatter and alltoall.
//!
//! A writer packs its blocks into one stream, which runs through as many steps as it needs. The stream starts with an
//! index, since no reader knows the sizes of the others' blocks. So every rank reads the first step, and a later one
//! concerns only the ranks whose blocks lie in it. A block that is longer than a step travels as a message, which may
//! need only one copy.

use std::ops::Range;

use ferry_datatype::Region;

use super::SLOT_BYTES;
use super::members::Peers;
use super::steps::{Draft, Steps, UNDER_WAY};
use crate::cuts::count_pieces;
use crate::memory::{self, Span};
use crate::messages::{linear, pairwise};
use crate::team::Team;
use crate::{Blocks, Network};

/// An entry of the index is where a block starts and its length, as two 32-bit numbers.
const ENTRY_BYTES: usize = 8;
/// The length of a block that travels as a message.
const MESSAGE: u32 = u32::MAX;

/// The most ranks for which the index fits the first step, and the stream's length 32 bits.
pub const MOST_RANKS: usize = SLOT_BYTES / ENTRY_BYTES / 2;

/// A writer never returns to a stream's data, so more of it may be under way than its cache holds.
const STREAM_UNDER_WAY: usize = 2 * UNDER_WAY;

/// A block this long starts on a cache line, so that no two readers share one.
const ALIGNED_FROM: usize = 512;

/// `blocks` are the root's alone. It gives no `own` when its block is in place.
pub async fn scatter<N: Network>(team: &Team<'_, N>, blocks: &Blocks, own: Option<&Region>, root: usize) {
    let steps = Steps::begin(team);
    if let Some(own) = own.filter(|_| team.rank != root) {
        steps.published(0, root).await;
        let (count, entry) =
            (count_pieces(steps.length(root, 0), SLOT_BYTES), Entry::find(team, &steps, root));
        team.check_fits(root, entry.bytes().unwrap_or(own.len()), own.len());
        for step in entry.steps() {
            step.checked_sub(1).into_iter().for_each(|before| steps.finish(before, Peers::only(root)));
            entry.read(&steps, (root, step), own).await;
        }
        steps.finish(count - 1, Peers::only(root));
        if entry.bytes().is_none() {
            team.receive(root, own.clone()).await;
        }
        return;
    }
    let mut stream = Stream::new(team, blocks);
    for step in 0..stream.steps() {
        let draft = steps.reserve(step, stream.bytes(step), stream.readers(step)).await;
        stream.write(&steps, step, draft);
        steps.finish(step, Peers::NONE);
    }
    let keep = || own.into_iter().for_each(|own| team.copy(&blocks.get(root), own));
    let large = team.others().filter(|peer| is_message(blocks, *peer));
    linear::each(large, |peer| team.send(peer, blocks.get(peer)), keep).await;
}

pub async fn alltoall<N: Network>(team: &Team<'_, N>, send: &Blocks, receive: &Blocks) {
    let (steps, mut stream) = (Steps::begin(team), Stream::new(team, send));
    let (mut count, mut written) = (stream.steps(), 0);
    // Each step after the first that holds something for this rank, latest first, and the writers of messages.
    let (mut later, mut senders) = (Vec::new(), Vec::new());
    let mut step = 0;
    while step < count {
        while written < stream.steps().min(step + STREAM_UNDER_WAY)
            && let Some(draft) =
                steps.reserve_ahead((written, step), stream.bytes(written), stream.readers(written)).await
        {
            stream.write(&steps, written, draft);
            written += 1;
        }
        if step == 0 {
            team.copy(&send.get(team.rank), &receive.get(team.rank));
            steps.all_published(0).await;
            steps.all_have_begun();
            for peer in team.others() {
                count = count.max(count_pieces(steps.length(peer, 0), SLOT_BYTES));
                let (entry, space) = (Entry::find(team, &steps, peer), receive.get(peer));
                entry.bytes().map_or_else(|| senders.push(peer), |it| team.check_fits(peer, it, space.len()));
                entry.unpack(&steps, (peer, 0), &space);
                later.extend(entry.steps().filter(|step| *step > 0).map(|step| (step, peer, entry)));
            }
            later.sort_unstable_by_key(|(step, ..)| std::cmp::Reverse(*step));
        }
        let due = later.partition_point(|(at, ..)| *at > step);
        for &(_, writer, entry) in &later[due..] {
            entry.read(&steps, (writer, step), &receive.get(writer)).await;
        }
        steps.finish(step, if step == 0 { Peers::All } else { Peers::NONE });
        later.drain(due..).for_each(|(_, writer, _)| steps.wake_one(writer));
        step += 1;
    }
    if !senders.is_empty() || team.others().any(|peer| is_message(send, peer)) {
        senders.sort_unstable();
        let data = |to| if is_message(send, to) { send.get(to) } else { Region::EMPTY };
        let space =
            |from| if senders.binary_search(&from).is_ok() { receive.get(from) } else { Region::EMPTY };
        pairwise::exchange(team, 1, team.size, data, space).await;
    }
}

fn is_message(blocks: &Blocks, peer: usize) -> bool {
    blocks.bytes(peer) > SLOT_BYTES
}

/// This rank's blocks for the others, starting with the next rank's.
struct Stream<'a, N> {
    team: &'a Team<'a, N>,
    blocks: &'a Blocks,
    length: usize,
    /// How many blocks the steps so far have held to their end, and where the last of those ends.
    passed: (usize, usize),
}

impl<'a, N: Network> Stream<'a, N> {
    #[inline]
    fn new(team: &'a Team<'a, N>, blocks: &'a Blocks) -> Self {
        let index = ENTRY_BYTES * (team.size - 1);
        let stream = Self { team, blocks, length: index, passed: (0, index) };
        Self { length: stream.rest().last().map_or(index, |(_, entry)| entry.range().end), ..stream }
    }

    fn steps(&self) -> usize {
        count_pieces(self.length, SLOT_BYTES)
    }

    fn bytes(&self, step: usize) -> usize {
        memory::piece(self.length, step, SLOT_BYTES).len()
    }

    /// The ranks that the next step concerns.
    #[inline]
    fn readers(&self, step: usize) -> Peers {
        if step == 0 {
            return Peers::All;
        }
        let count = self.rest().take_while(|(_, entry)| entry.steps().start <= step).count();
        Peers::run(self.team.after(1 + self.passed.0), count)
    }

    /// Each rank whose block has yet to be passed, and where that lies.
    #[inline]
    fn rest(&self) -> impl Iterator<Item = (usize, Entry)> + use<'a, N> {
        let (blocks, (passed, end)) = (self.blocks, self.passed);
        self.team.others_from(passed).scan(end, move |end, peer| {
            let (bytes, is_message) = (blocks.bytes(peer), is_message(blocks, peer));
            let start = if is_message || bytes < ALIGNED_FROM { *end } else { end.next_multiple_of(64) };
            let entry = Entry { start: start as u32, len: if is_message { MESSAGE } else { bytes as u32 } };
            *end = entry.range().end;
            Some((peer, entry))
        })
    }

    #[inline]
    fn write(&mut self, steps: &Steps<'_, N>, step: usize, draft: Draft<'_>) {
        for (place, (peer, entry)) in self.rest().enumerate() {
            if step == 0 {
                draft
                    .data
                    .piece(place, ENTRY_BYTES)
                    .store_word(u64::from(entry.start) << 32 | u64::from(entry.len));
            } else if entry.steps().start > step {
                break;
            }
            if let Some((offset, within)) = entry.overlap(step, draft.data) {
                steps.write(&self.blocks.get(peer), offset, within);
            }
            if entry.steps().end == step + 1 {
                self.passed = (self.passed.0 + 1, entry.range().end);
            }
        }
        steps.publish(draft, self.length);
    }
}

/// A block's place in its writer's stream.
#[derive(Clone, Copy)]
struct Entry {
    start: u32,
    len: u32,
}

impl Entry {
    /// Reads this rank's from the index, which is in the writer's first step.
    #[inline]
    fn find<N: Network>(team: &Team<'_, N>, steps: &Steps<'_, N>, writer: usize) -> Self {
        let place = if team.rank > writer { team.rank - writer } else { team.rank + team.size - writer } - 1;
        let word = steps.data(writer, 0).piece(place, ENTRY_BYTES).load_word();
        Self { start: (word >> 32) as u32, len: word as u32 }
    }

    /// `None` for a block that travels as a message.
    fn bytes(self) -> Option<usize> {
        (self.len != MESSAGE).then_some(self.len as usize)
    }

    fn range(self) -> Range<usize> {
        self.start as usize..self.start as usize + self.bytes().unwrap_or(0)
    }

    /// The steps in which the block's rank counts as a reader. A block with no bytes here counts with the byte before
    /// it, so that each step's readers are consecutive.
    fn steps(self) -> Range<usize> {
        let range = self.range();
        range.start.min(range.end.saturating_sub(1)) / SLOT_BYTES..range.end.div_ceil(SLOT_BYTES)
    }

    #[inline]
    async fn read<N: Network>(self, steps: &Steps<'_, N>, (writer, step): (usize, usize), space: &Region) {
        if !self.range().is_empty() {
            steps.published(step, writer).await;
            self.unpack(steps, (writer, step), space);
        }
    }

    #[inline]
    fn unpack<N: Network>(self, steps: &Steps<'_, N>, (writer, step): (usize, usize), space: &Region) {
        if let Some((offset, within)) = self.overlap(step, steps.data(writer, step)) {
            memory::unpack(within, space, offset);
        }
    }

    /// The part of a step's data that holds some of the block, and how far into the block that starts.
    #[inline]
    fn overlap(self, step: usize, data: Span<'_>) -> Option<(usize, Span<'_>)> {
        let (block, first) = (self.range(), step * SLOT_BYTES);
        let (start, end) = (block.start.max(first), block.end.min(first + SLOT_BYTES));
        (start < end).then(|| (start - block.start, data.slice(start - first..end - first)))
    }
}
