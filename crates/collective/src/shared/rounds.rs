//! Who works with whom in a reduction by [slices](super::slices).
//!
//! The first round is among neighbouring ranks. Each later one is among the ranks that hold the same slice in
//! neighbouring groups of the round before, so the farther data travels, the less there is of it.

use crate::order::Order;

pub(super) struct Round {
    /// The ranks whose operands it combines, in order.
    pub ranks: Vec<usize>,
    /// Those of them that each combine a slice.
    pub workers: Vec<usize>,
    /// This rank's place among the workers. A rank that has none takes part in no later round.
    pub place: Option<usize>,
}

pub(super) struct Rounds {
    pub own: Vec<Round>,
    /// How many a worker has.
    pub count: usize,
}

impl Rounds {
    pub fn new(size: usize, rank: usize, widths: &[usize]) -> Self {
        let order = Order::new(size);
        let (leaf, mut own, mut below) = (order.leaf(rank), Vec::new(), 1);
        for &width in widths {
            let leaves = leaf / width * width..(leaf / width + 1) * width;
            // Groups must cut their data alike, so where there are several, one rank of each leaf works.
            let holders =
                (leaves.start + leaf % below..leaves.end).step_by(below).map(|leaf| order.rank(leaf));
            let workers: Vec<_> = if widths.len() == 1 { (0..size).collect() } else { holders.collect() };
            let group = order.rank(leaves.start)..order.rank(leaves.end);
            let ranks = if below == 1 { group.collect() } else { workers.clone() };
            let place = workers.iter().position(|worker| *worker == rank);
            own.push(Round { ranks, workers, place });
            if place.is_none() {
                break;
            }
            below = width;
        }
        Self { own, count: widths.len() }
    }

    /// Every rank that this one meets, itself included.
    pub fn partners(&self) -> impl Iterator<Item = usize> {
        self.own.iter().flat_map(|round| &round.ranks).copied()
    }
}
