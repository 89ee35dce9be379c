//! The order in which operands are combined.
//!
//! The lowest ranks pair up until a power of two is left. Those *leaves* then combine as a balanced tree,
//! lower ranks always on the left: six ranks give `((0 1) (2 3)) (4 5)`. Every algorithm within a team
//! follows this order, so all give the same bits, and none needs the operation to commute.

use std::ops::Range;

#[derive(Clone, Copy)]
pub(crate) struct Order {
    pub leaves: usize,
    pairs: usize,
}

impl Order {
    pub fn new(ranks: usize) -> Self {
        let leaves = 1 << ranks.ilog2();
        Self { leaves, pairs: ranks - leaves }
    }

    /// The other rank of `rank`'s leaf, if it has two.
    pub fn partner(self, rank: usize) -> Option<usize> {
        (rank < 2 * self.pairs).then_some(rank ^ 1)
    }

    pub fn leaf(self, rank: usize) -> usize {
        rank - self.pairs.min(rank.div_ceil(2))
    }

    /// The lowest rank of `leaf`.
    pub fn rank(self, leaf: usize) -> usize {
        leaf + leaf.min(self.pairs)
    }

    /// 1, 2, 4, …: the leaves in a subtree, at each level below the top.
    pub fn widths(self) -> impl DoubleEndedIterator<Item = usize> {
        (0..self.leaves.ilog2()).map(|level| 1 << level)
    }

    /// The left and right operands of the last step in combining `ranks`, a subtree of several ranks.
    pub fn split(self, ranks: Range<usize>) -> (Range<usize>, Range<usize>) {
        let middle = match ranks.len() {
            2 => ranks.start + 1,
            _ => self.rank((self.leaf(ranks.start) + self.leaf(ranks.end)) / 2),
        };
        (ranks.start..middle, middle..ranks.end)
    }

    /// The subtrees of several ranks that hold `rank`, smallest first.
    pub fn subtrees(self, rank: usize) -> impl Iterator<Item = Range<usize>> {
        let leaf = self.leaf(rank);
        let lowest = u32::from(self.partner(rank).is_none());
        (lowest..self.leaves.ilog2() + 1).map(move |level| {
            let first = leaf >> level << level;
            self.rank(first)..self.rank(first + (1 << level))
        })
    }
}

/// As [`Order::split`], in the order of the scan whose result ends on `rank`. It is what recursive doubling gives: an
/// inclusive result grows by 1, 2, 4, … ranks on its left, from the rank itself, and an exclusive one from nothing.
pub(crate) fn split_prefix(
    ranks: Range<usize>,
    rank: usize,
    inclusive: bool,
) -> (Range<usize>, Range<usize>) {
    let is_exclusive_result = !inclusive && ranks.end == rank;
    let right =
        if is_exclusive_result { (1 << ranks.len().ilog2()) - 1 } else { 1 << (ranks.len() - 1).ilog2() };
    (ranks.start..ranks.end - right, ranks.end - right..ranks.end)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(order: Order, ranks: Range<usize>) -> String {
        if ranks.len() == 1 {
            return ranks.start.to_string();
        }
        let (left, right) = order.split(ranks);
        format!("({} {})", written(order, left), written(order, right))
    }

    #[test]
    fn lowest_ranks_pair_up() {
        assert_eq!(written(Order::new(3), 0..3), "((0 1) 2)");
        assert_eq!(written(Order::new(6), 0..6), "(((0 1) (2 3)) (4 5))");
        assert_eq!(written(Order::new(7), 0..7), "(((0 1) (2 3)) ((4 5) 6))");
    }
}
