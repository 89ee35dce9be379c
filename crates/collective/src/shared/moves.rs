//! Collectives that only move data. It is packed straight into a step's data, and unpacked straight out.

use ferry_datatype::{Region, copy_fetches_target};

use super::SLOT_BYTES;
use super::members::Peers;
use super::steps::Steps;
use crate::cuts::{Cuts, count_pieces};
use crate::memory::{self, Span};
use crate::team::Team;
use crate::{Blocks, Network};

/// A longer broadcast to one rank travels as a message, which may need only one copy, unless this processor makes
/// the first of two cheaply.
const LONGEST_FOR_ONE_READER: usize = 8 * SLOT_BYTES;

/// The most ranks for which a step holds a cache line for each of the others.
pub const ALLTOALL_RANKS: usize = SLOT_BYTES / 64;

/// A barrier in which every rank reads every other's stamp: one cache line's latency, and one turn on a core for each rank.
#[inline]
pub async fn barrier<N: Network>(team: &Team<'_, N>) {
    Steps::begin(team).exchange((1, 0), |_| 0, |_, _| (), |_| ()).await;
}

/// Runs `gathering`, in which rank 0 hears from every rank through a tree, and then broadcasts from there.
#[inline]
pub async fn up_and_down<N: Network>(
    team: &Team<'_, N>,
    gathering: impl Future<Output = ()>,
    buffer: &Region,
) {
    let steps = Steps::begin(team);
    gathering.await;
    broadcast(team, buffer, 0).await;
    steps.all_have_begun();
}

/// The first half of a barrier, up the tree to `root`.
pub async fn arrive<N: Network>(team: &Team<'_, N>, root: usize) {
    let steps = Steps::begin(team);
    let branch = steps.members.by_topology.branch(team.rank, root);
    for group in branch.groups {
        steps.children_published(0, branch, group).await;
    }
    if let Some(parent) = branch.parent {
        steps.publish(steps.reserve(0, 0, Peers::only(parent)).await, 0);
    }
    steps.finish(0, Peers::Children { root: root as u16 });
}

/// Pieces stream down the tree, so each enters a socket, a NUMA node or a cache once.
pub async fn broadcast<N: Network>(team: &Team<'_, N>, buffer: &Region, root: usize) {
    let steps = Steps::begin(team);
    let branch = steps.members.by_topology.branch(team.rank, root);
    let (children, parent) =
        (Peers::Children { root: root as u16 }, branch.parent.map_or(Peers::NONE, Peers::only));
    let mut length = buffer.len();
    if let Some(parent) = branch.parent {
        steps.published(0, parent).await;
        length = steps.length(parent, 0);
    }
    // The root decides, since a rank under valgrind or an emulator sees another processor.
    let is_message = || match branch.parent {
        Some(root) => steps.is_inline(root, 0),
        None => copy_fetches_target(SLOT_BYTES),
    };
    if team.size == 2 && length > LONGEST_FOR_ONE_READER && is_message() {
        if team.rank != root {
            steps.finish(0, parent);
            return team.receive(root, buffer.clone()).await;
        }
        steps.publish(steps.reserve(0, 0, children).await, length);
        steps.finish(0, parent);
        return team.send(1 - root, buffer.clone()).await;
    }
    team.check_fits(root, length, buffer.len());
    for step in 0..count_pieces(length, SLOT_BYTES) {
        let (piece, mut source) = (memory::piece(length, step, SLOT_BYTES), None);
        if let Some(parent) = branch.parent {
            steps.published(step, parent).await;
            source = Some(steps.data(parent, step).slice(0..piece.len()));
        }
        if !branch.groups.is_empty() {
            let draft = steps.reserve(step, piece.len(), children).await;
            match source {
                Some(source) => draft.data.copy_from(source),
                None => steps.write(buffer, piece.start, draft.data),
            }
            steps.publish(draft, length);
        }
        source.into_iter().for_each(|source| memory::unpack(source, buffer, piece.start));
        steps.finish(step, parent);
    }
}

/// Gathers in one step, since only the root knows every size. A block that is too long for that travels as a message.
pub async fn gather<N: Network>(team: &Team<'_, N>, own: Option<&Region>, blocks: &Blocks, root: usize) {
    let steps = Steps::begin(team);
    if let Some(own) = own.filter(|_| team.rank != root) {
        let is_message = own.len() > SLOT_BYTES;
        let draft = steps.reserve(0, if is_message { 0 } else { own.len() }, Peers::only(root)).await;
        steps.write(own, 0, draft.data);
        steps.publish(draft, own.len());
        steps.finish(0, Peers::NONE);
        if is_message {
            team.send(root, own.clone()).await;
        }
        return;
    }
    if let Some(own) = own {
        team.copy(own, &blocks.get(root));
    }
    for peer in team.others() {
        steps.published(0, peer).await;
        let (length, block) = (steps.length(peer, 0), blocks.get(peer));
        if length > SLOT_BYTES {
            team.receive(peer, block).await;
        } else {
            team.check_fits(peer, length, block.len());
            memory::unpack(steps.data(peer, 0).slice(0..length), &block, 0);
        }
    }
    steps.finish(0, Peers::All);
}

pub async fn allgather<N: Network>(team: &Team<'_, N>, all: Span<'_>, cuts: &Cuts) {
    let steps = Steps::begin(team);
    let length = |rank: usize| cuts.share(rank).len();
    let piece = |rank: usize, step: usize| all.slice(cuts.share(rank)).piece(step, SLOT_BYTES);
    let fill = |step: usize, data: Span<'_>| steps.write(&piece(team.rank, step).into(), 0, data);
    let drain = |step: usize| {
        for peer in team.others() {
            let theirs = piece(peer, step);
            theirs.copy_from(steps.data(peer, step).slice(0..theirs.len()));
        }
    };
    let count = count_pieces(cuts.longest(), SLOT_BYTES);
    steps.exchange((count, length(team.rank).min(SLOT_BYTES)), length, fill, drain).await;
}

/// Each step holds a piece of the block for every other rank. With no `send`, it works in place.
pub async fn alltoall<N: Network>(team: &Team<'_, N>, send: Option<&Blocks>, receive: &Blocks) {
    let steps = Steps::begin(team);
    let source = send.unwrap_or(receive);
    let length = source.bytes(0);
    let stride = length.min(room_for_each(team.size));
    let place = |from: usize, to: usize| to - usize::from(to > from);
    team.check_fits(team.rank, length, receive.bytes(0));
    let count = count_pieces(length, stride);
    let fill = |step: usize, data: Span<'_>| {
        for peer in team.others() {
            steps.write(&source.get(peer), step * stride, data.piece(place(team.rank, peer), stride));
        }
    };
    let drain = |step: usize| {
        let piece = memory::piece(length, step, stride);
        for peer in team.others() {
            let theirs = steps.data(peer, step).piece(place(peer, team.rank), stride);
            memory::unpack(theirs.slice(0..piece.len()), &receive.get(peer), piece.start);
        }
        if let Some(send) = send.filter(|_| step + 1 == count) {
            memory::copy(&send.get(team.rank), &receive.get(team.rank));
        }
    };
    steps.exchange((count, stride * (team.size - 1)), |_| length, fill, drain).await;
}

/// The whole cache lines that a step has for each of the other ranks.
pub fn room_for_each(ranks: usize) -> usize {
    (SLOT_BYTES / (ranks - 1).max(1)) & !63
}
