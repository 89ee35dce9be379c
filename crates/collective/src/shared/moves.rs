//! Collectives that only move data. It is packed straight into a slot, and unpacked straight out.

use ferry_datatype::Region;

use super::SLOT_BYTES;
use super::steps::{Peers, Steps};
use crate::cuts::{Cuts, count_pieces};
use crate::memory::{self, Span};
use crate::team::Team;
use crate::{Blocks, Network};

/// A longer broadcast to one rank travels as a message, which may need only one copy.
const LONGEST_FOR_ONE_READER: usize = 8 * SLOT_BYTES;

/// A barrier in which every rank reads every other's stamp: one cache line's latency, and one turn on a core for each rank.
#[inline]
pub async fn barrier<N: Network>(team: &Team<'_, N>) {
    Steps::begin(team).exchange(1, |_| 0, |_, _| (), |_| ()).await;
}

/// The first half of a barrier in which only `root` reads the others' stamps. A broadcast is the second.
pub async fn arrive<N: Network>(team: &Team<'_, N>, root: usize) {
    let steps = Steps::begin(team);
    if team.rank == root {
        steps.published(0, Peers::All).await;
    } else {
        steps.wait_for_slot(0).await;
        steps.publish(0, 0, Peers::Only(root));
    }
    steps.finish(0);
}

/// The root writes each piece once, while the others read the one before.
pub async fn broadcast<N: Network>(team: &Team<'_, N>, buffer: &Region, root: usize) {
    let steps = Steps::begin(team);
    let mut length = buffer.len();
    if team.rank != root {
        steps.published(0, Peers::Only(root)).await;
        length = steps.length(root, 0);
    }
    if team.size == 2 && length > LONGEST_FOR_ONE_READER {
        if team.rank != root {
            steps.finish(0);
            return team.receive(root, buffer.clone()).await;
        }
        steps.wait_for_slot(0).await;
        steps.publish(0, length, Peers::All);
        steps.finish(0);
        return team.send(1 - root, buffer.clone()).await;
    }
    team.check_fits(root, length, buffer.len());
    for step in 0..count_pieces(length, SLOT_BYTES) {
        let piece = memory::piece(length, step, SLOT_BYTES);
        let data = steps.data(root, step, length).slice(0..piece.len());
        if team.rank == root {
            steps.wait_for_slot(step).await;
            steps.write(buffer, piece.start, data);
            steps.publish(step, length, Peers::All);
        } else {
            steps.published(step, Peers::Only(root)).await;
            memory::unpack(data, buffer, piece.start);
        }
        steps.finish(step);
    }
}

/// Gathers in one step, since only the root knows every size. A block that is larger than a slot travels as a message.
pub async fn gather<N: Network>(team: &Team<'_, N>, own: Option<&Region>, blocks: &Blocks, root: usize) {
    let steps = Steps::begin(team);
    if let Some(own) = own.filter(|_| team.rank != root) {
        steps.wait_for_slot(0).await;
        if own.len() <= SLOT_BYTES {
            steps.write(own, 0, steps.data(team.rank, 0, own.len()));
        }
        steps.publish(0, own.len(), Peers::Only(root));
        steps.finish(0);
        if own.len() > SLOT_BYTES {
            team.send(root, own.clone()).await;
        }
        return;
    }
    if let Some(own) = own {
        team.copy(own, &blocks.get(root));
    }
    for peer in team.others() {
        steps.published(0, Peers::Only(peer)).await;
        let (length, block) = (steps.length(peer, 0), blocks.get(peer));
        if length > SLOT_BYTES {
            team.receive(peer, block).await;
        } else {
            team.check_fits(peer, length, block.len());
            memory::unpack(steps.data(peer, 0, length).slice(0..length), &block, 0);
        }
    }
    steps.finish(0);
}

pub async fn allgather<N: Network>(team: &Team<'_, N>, all: Span<'_>, cuts: &Cuts) {
    let steps = Steps::begin(team);
    let length = |rank: usize| cuts.share(rank).len();
    let piece = |rank: usize, step: usize| all.slice(cuts.share(rank)).piece(step, SLOT_BYTES);
    let fill = |step: usize, slot: Span<'_>| steps.write(&piece(team.rank, step).into(), 0, slot);
    let drain = |step: usize| {
        for peer in team.others() {
            let theirs = piece(peer, step);
            theirs.copy_from(steps.data(peer, step, length(peer)).slice(0..theirs.len()));
        }
    };
    steps.exchange(count_pieces(cuts.longest(), SLOT_BYTES), length, fill, drain).await;
}

/// Each step's slot holds a piece of the block for every other rank. With no `send`, it works in place.
pub async fn alltoall<N: Network>(team: &Team<'_, N>, send: Option<&Blocks>, receive: &Blocks) {
    let steps = Steps::begin(team);
    let source = send.unwrap_or(receive);
    let length = source.bytes(0);
    let stride = length.min((SLOT_BYTES / (team.size - 1)).max(64) & !63);
    let place = |from: usize, to: usize| to - usize::from(to > from);
    team.check_fits(team.rank, length, receive.bytes(0));
    let count = count_pieces(length, stride);
    let fill = |step: usize, slot: Span<'_>| {
        for peer in team.others() {
            steps.write(&source.get(peer), step * stride, slot.piece(place(team.rank, peer), stride));
        }
    };
    let drain = |step: usize| {
        let piece = memory::piece(length, step, stride);
        for peer in team.others() {
            let theirs = steps.data(peer, step, length).piece(place(peer, team.rank), stride);
            memory::unpack(theirs.slice(0..piece.len()), &receive.get(peer), piece.start);
        }
        if let Some(send) = send.filter(|_| step + 1 == count) {
            memory::copy(&send.get(team.rank), &receive.get(team.rank));
        }
    };
    steps.exchange(count, |_| length, fill, drain).await;
}

/// The most ranks for which a slot holds a cache line for each of the others.
pub const ALLTOALL_RANKS: usize = SLOT_BYTES / 64;
