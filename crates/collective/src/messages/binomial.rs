//! Binomial trees: ⌈log₂ p⌉ rounds to or from a root.

use std::ops::Range;

use ferry_datatype::Region;

use super::finish;
use crate::cuts::{Cuts, count_pieces, whole_elements};
use crate::memory::{self, Scratch, Span};
use crate::order::Order;
use crate::team::Team;
use crate::{Blocks, Network, NoMemory, Reducer};

/// A reduction goes up in pieces of this size, which keeps every level busy and bounds the scratch.
const REDUCE_PIECE: usize = 256 * 1024;

pub async fn broadcast<N: Network>(team: &Team<'_, N>, buffer: &Region, root: usize) {
    let node = Node::new(team, root);
    if let Some(parent) = node.parent {
        team.receive(parent, buffer.clone()).await;
    }
    let mut sends = node.children().map(|(child, _)| team.send(child, buffer.clone())).collect();
    finish(&mut sends).await;
}

/// `blocks`, which are all of one size, are the root's alone. It gives no `own` when its block is in place.
pub async fn gather<N: Network>(
    team: &Team<'_, N>,
    own: Option<&Region>,
    blocks: &Blocks,
    root: usize,
) -> Result<(), NoMemory> {
    let node = Node::new(team, root);
    let bytes = block_bytes(&node, own, blocks);
    let scratch = Scratch::new(node.ranks.saturating_mul(bytes))?;
    let held = |places: Range<usize>| scratch.span().slice(places.start * bytes..places.end * bytes);
    let mut arrivals = node.children().map(|(child, places)| team.receive(child, held(places))).collect();
    if let Some(own) = own {
        team.copy(own, &if team.rank == root { blocks.get(root) } else { held(0..1).into() });
    }
    finish(&mut arrivals).await;
    if let Some(parent) = node.parent {
        team.send(parent, scratch.span()).await;
        return Ok(());
    }
    for place in 1..team.size {
        memory::unpack(held(place..place + 1), &blocks.get(team.after(place)), 0);
    }
    Ok(())
}

/// The reverse of [`gather`].
pub async fn scatter<N: Network>(
    team: &Team<'_, N>,
    blocks: &Blocks,
    own: Option<&Region>,
    root: usize,
) -> Result<(), NoMemory> {
    let node = Node::new(team, root);
    let bytes = block_bytes(&node, own, blocks);
    let scratch = Scratch::new(node.ranks.saturating_mul(bytes))?;
    let held = |places: Range<usize>| scratch.span().slice(places.start * bytes..places.end * bytes);
    match node.parent {
        Some(parent) => team.receive(parent, scratch.span()).await,
        None => (0..team.size).for_each(|at| memory::pack(&blocks.get(team.after(at)), 0, held(at..at + 1))),
    }
    let mut sends = node.children().map(|(child, places)| team.send(child, held(places))).collect();
    if let Some(own) = own {
        team.copy(&held(0..1).into(), own);
    }
    finish(&mut sends).await;
    Ok(())
}

/// Gives each rank its share of `whole`, which is rank 0's alone.
pub async fn scatter_shares<N: Network>(
    team: &Team<'_, N>,
    whole: Span<'_>,
    cuts: &Cuts,
    own: Span<'_>,
) -> Result<(), NoMemory> {
    let node = Node::new(team, 0);
    let first = cuts.start(team.rank);
    let within = |places: Range<usize>| {
        cuts.start(team.rank + places.start) - first..cuts.start(team.rank + places.end) - first
    };
    let scratch = node.parent.map(|_| Scratch::new(within(0..node.ranks).len())).transpose()?;
    let held = scratch.as_ref().map_or(whole, Scratch::span);
    if let Some(parent) = node.parent {
        team.receive(parent, held).await;
    }
    let mut sends =
        node.children().map(|(child, places)| team.send(child, held.slice(within(places)))).collect();
    own.copy_from(held.slice(within(0..1)));
    finish(&mut sends).await;
    Ok(())
}

/// Each subtree's result goes to the root if it is in that subtree, and otherwise to its lowest rank.
pub async fn reduce<N: Network>(
    team: &Team<'_, N>,
    reducer: &Reducer,
    input: Span<'_>,
    output: Span<'_>,
    root: usize,
) -> Result<(), NoMemory> {
    let order = Order::new(team.size);
    let holder = |ranks: &Range<usize>| if ranks.contains(&root) { root } else { ranks.start };
    let piece = whole_elements(REDUCE_PIECE, reducer.element()).min(input.len());
    let (arriving, kept) = (Scratch::new(piece)?, Scratch::new(piece)?);
    for index in 0..count_pieces(input.len(), piece) {
        let mut partial = input.piece(index, piece);
        let incoming = arriving.span().slice(0..partial.len());
        let result =
            if team.rank == root { output.piece(index, piece) } else { kept.span().slice(0..partial.len()) };
        for subtree in order.subtrees(team.rank) {
            if holder(&subtree) != team.rank {
                team.send(holder(&subtree), partial).await;
                break;
            }
            let (left, right) = order.split(subtree);
            let peer = holder(if left.contains(&team.rank) { &right } else { &left });
            team.receive(peer, incoming).await;
            reducer.merge((team.rank, partial), (peer, incoming), result);
            partial = result;
        }
    }
    Ok(())
}

fn block_bytes(node: &Node, own: Option<&Region>, blocks: &Blocks) -> usize {
    match (node.parent, own) {
        (Some(_), Some(own)) => own.len(),
        _ => blocks.bytes(0),
    }
}

/// One rank's place in the tree. Its subtree is itself and the ranks just after it.
struct Node {
    parent: Option<usize>,
    /// Ranks in the subtree.
    ranks: usize,
    rank: usize,
    size: usize,
}

impl Node {
    fn new<N: Network>(team: &Team<'_, N>, root: usize) -> Self {
        let (place, rank, size) = (team.before(root), team.rank, team.size);
        if place == 0 {
            return Self { parent: None, ranks: size, rank, size };
        }
        let width = 1 << place.trailing_zeros();
        Self { parent: Some(team.before(width)), ranks: width.min(size - place), rank, size }
    }

    /// Each child, farthest first, with the places of its subtree counted from this rank.
    fn children(&self) -> impl Iterator<Item = (usize, Range<usize>)> {
        (0..self.ranks.next_power_of_two().ilog2()).rev().map(|level| {
            let distance = 1 << level;
            ((self.rank + distance) % self.size, distance..self.ranks.min(2 * distance))
        })
    }
}
