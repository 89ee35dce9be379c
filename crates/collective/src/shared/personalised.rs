//! Collectives in which a rank has a block of any size for each other rank: scatter and alltoallv.
//!
//! A writer packs its blocks into one stream, which runs through as many slots as it needs. The stream starts with an
//! index, since no reader knows the sizes of the others' blocks. A block that is larger than a slot travels as a
//! message, which may need only one copy.

use std::ops::Range;

use ferry_datatype::Region;

use super::SLOT_BYTES;
use super::steps::{LEAD, Peers, Steps};
use crate::cuts::count_pieces;
use crate::memory::{self, Span};
use crate::messages::{linear, pairwise};
use crate::team::Team;
use crate::{Blocks, Network};

/// An entry of the index is where a block starts and ends, as two 32-bit numbers. Both are zero for a message.
const ENTRY_BYTES: usize = 8;

/// The most ranks for which the index fits the first slot, and the stream's length 32 bits.
pub const MOST_RANKS: usize = SLOT_BYTES / ENTRY_BYTES / 2;

/// A block this long starts on a cache line, so that no two readers share one.
const ALIGNED_FROM: usize = 512;

/// `blocks` are the root's alone. It gives no `own` when its block is in place.
pub async fn scatter<N: Network>(team: &Team<'_, N>, blocks: &Blocks, own: Option<&Region>, root: usize) {
    let steps = Steps::begin(team);
    if let Some(own) = own.filter(|_| team.rank != root) {
        steps.published(0, Peers::Only(root)).await;
        let length = steps.length(root, 0);
        let part = Part::find(team, &steps, root, length, own.clone());
        if let Some(part) = &part {
            for step in part.steps() {
                step.checked_sub(1).into_iter().for_each(|before| steps.finish(before));
                steps.published(step, Peers::Only(root)).await;
                part.read(&steps, step);
            }
        }
        steps.finish(count_pieces(length, SLOT_BYTES) - 1);
        if part.is_none() {
            team.receive(root, own.clone()).await;
        }
        return;
    }
    let stream = Stream::new(team, blocks);
    for step in 0..stream.steps() {
        steps.wait_for_slot(step).await;
        stream.write(&steps, step);
        steps.finish(step);
    }
    let keep = || own.into_iter().for_each(|own| team.copy(&blocks.get(root), own));
    let large = team.others().filter(|peer| is_message(blocks, *peer));
    linear::each(large, |peer| team.send(peer, blocks.get(peer)), keep).await;
}

pub async fn alltoall<N: Network>(team: &Team<'_, N>, send: &Blocks, receive: &Blocks) {
    let (steps, stream) = (Steps::begin(team), Stream::new(team, send));
    let (mut count, mut written) = (stream.steps(), 0);
    // The parts that go on past the first step, and the writers whose blocks come as messages.
    let (mut parts, mut senders) = (Vec::new(), Vec::new());
    let mut step = 0;
    while step < count {
        while written < stream.steps().min(step + LEAD + 1) {
            steps.wait_for_slot(written).await;
            stream.write(&steps, written);
            written += 1;
        }
        if step == 0 {
            team.copy(&send.get(team.rank), &receive.get(team.rank));
            steps.published(0, Peers::All).await;
            steps.all_have_begun();
            for peer in team.others() {
                let length = steps.length(peer, 0);
                count = count.max(count_pieces(length, SLOT_BYTES));
                match Part::find(team, &steps, peer, length, receive.get(peer)) {
                    Some(part) if part.range.end <= SLOT_BYTES => part.read(&steps, 0),
                    Some(part) => parts.push(part),
                    None => senders.push(peer),
                }
            }
        }
        for part in parts.iter().filter(|part| part.steps().contains(&step)) {
            steps.published(step, Peers::Only(part.writer)).await;
            part.read(&steps, step);
        }
        steps.finish(step);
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
}

impl<'a, N: Network> Stream<'a, N> {
    fn new(team: &'a Team<'a, N>, blocks: &'a Blocks) -> Self {
        let stream = Self { team, blocks, length: ENTRY_BYTES * (team.size - 1) };
        let length = stream.places().fold(stream.length, |length, (_, range)| length.max(range.end));
        Self { length, ..stream }
    }

    fn steps(&self) -> usize {
        count_pieces(self.length, SLOT_BYTES)
    }

    /// Each other rank, and where its block lies.
    fn places(&self) -> impl Iterator<Item = (usize, Range<usize>)> {
        self.team.others().scan(ENTRY_BYTES * (self.team.size - 1), |end, peer| {
            if is_message(self.blocks, peer) {
                return Some((peer, 0..0));
            }
            let bytes = self.blocks.bytes(peer);
            let start = if bytes < ALIGNED_FROM { *end } else { end.next_multiple_of(64) };
            *end = start + bytes;
            Some((peer, start..*end))
        })
    }

    fn write(&self, steps: &Steps<'_, N>, step: usize) {
        let slot = steps.data(self.team.rank, step, self.length);
        for (place, (peer, range)) in self.places().enumerate() {
            if step == 0 {
                slot.piece(place, ENTRY_BYTES).store_word((range.start as u64) << 32 | range.end as u64);
            }
            if let Some((offset, within)) = overlap(&range, step, slot) {
                steps.write(&self.blocks.get(peer), offset, within);
            }
        }
        steps.publish(step, self.length, Peers::All);
    }
}

/// This rank's block in a writer's stream.
struct Part {
    writer: usize,
    stream_length: usize,
    range: Range<usize>,
    space: Region,
}

impl Part {
    /// Reads the index, which is in the writer's first step. `None` for a block that comes as a message.
    fn find<N: Network>(
        team: &Team<'_, N>,
        steps: &Steps<'_, N>,
        writer: usize,
        stream_length: usize,
        space: Region,
    ) -> Option<Self> {
        let place = if team.rank > writer { team.rank - writer } else { team.rank + team.size - writer } - 1;
        let entry = steps.data(writer, 0, stream_length).piece(place, ENTRY_BYTES).load_word();
        let range = Some((entry >> 32) as usize..entry as u32 as usize).filter(|_| entry != 0)?;
        team.check_fits(writer, range.len(), space.len());
        Some(Self { writer, stream_length, range, space })
    }

    fn steps(&self) -> Range<usize> {
        if self.range.is_empty() {
            0..0
        } else {
            self.range.start / SLOT_BYTES..self.range.end.div_ceil(SLOT_BYTES)
        }
    }

    fn read<N: Network>(&self, steps: &Steps<'_, N>, step: usize) {
        let slot = steps.data(self.writer, step, self.stream_length);
        if let Some((offset, within)) = overlap(&self.range, step, slot) {
            memory::unpack(within, &self.space, offset);
        }
    }
}

/// The part of a step's slot that holds some of a block, and how far into the block that starts.
fn overlap<'a>(block: &Range<usize>, step: usize, slot: Span<'a>) -> Option<(usize, Span<'a>)> {
    let first = step * SLOT_BYTES;
    let (start, end) = (block.start.max(first), block.end.min(first + SLOT_BYTES));
    (start < end).then(|| (start - block.start, slot.slice(start - first..end - first)))
}
