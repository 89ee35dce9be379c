//! Trees over an area's ranks, so that no rank hears from more than a few others in a step.
//!
//! A tree cuts the ranks into parts, and each part again, down to single ranks. A part's *leader* is the call's root if
//! that is in it, and otherwise its first rank. A rank keeps only the groups that it is in.

use std::ops::Range;

use crate::order::Order;

/// Up to this many ranks are one group, since a level costs more than reading a few more cache lines.
pub(crate) const FLAT_RANKS: usize = 16;
/// Where ranks take turns on processors, a level costs a turn of every rank.
pub(crate) const FLAT_RANKS_IF_CROWDED: usize = 64;
/// The most parts of a group, once there are several groups.
const FAN_OUT: usize = 8;

/// Where a rank runs: any numbers for its socket, its NUMA node and its last-level cache. Ranks that are not bound to
/// one such unit give the same number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seat(pub [u16; 3]);

/// The limits on a host's groups.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    flat_ranks: usize,
    fan_out: usize,
}

pub(super) struct Tree {
    /// Each rank's place in an order that keeps every part together.
    positions: Box<[u16]>,
    /// This rank's, smallest first.
    groups: Vec<Group>,
}

pub(super) struct Group {
    /// The position at which each part starts, and then where the last ends.
    starts: Vec<u16>,
    firsts: Vec<u16>,
    pub own_part: usize,
}

/// One rank's edges in a call.
#[derive(Clone, Copy)]
pub(super) struct Branch<'a> {
    /// The groups that it leads, smallest first.
    pub groups: &'a [Group],
    pub parent: Option<usize>,
    root: usize,
    root_position: u16,
}

impl Shape {
    pub fn new(is_crowded: bool) -> Self {
        match is_crowded {
            true => Self { flat_ranks: FLAT_RANKS_IF_CROWDED, fan_out: FLAT_RANKS_IF_CROWDED },
            false => Self { flat_ranks: FLAT_RANKS, fan_out: FAN_OUT },
        }
    }

    pub fn is_flat(self, ranks: usize) -> bool {
        ranks <= self.flat_ranks
    }

    /// The leaves of the [`Order`] in a group, at each level up to the whole. A reduction's groups must be subtrees of
    /// that order, so these are the powers of two that come nearest to the host's units.
    pub fn widths(self, seats: &[Seat]) -> Vec<usize> {
        let leaves = Order::new(seats.len()).leaves;
        if self.is_flat(seats.len()) {
            return vec![leaves];
        }
        let runs = |depth| seats.chunk_by(|one, other| one.shares(*other, depth)).count();
        let (mut widths, mut width) = (Vec::new(), 1);
        for unit in (0..=Seat::DEPTH).rev().map(|depth| leaves / runs(depth).next_power_of_two()) {
            while width < unit {
                let bits = (unit / width).ilog2();
                width <<= bits.div_ceil(bits.div_ceil(self.fan_out.ilog2()));
                widths.push(width);
            }
        }
        widths
    }
}

impl Seat {
    const DEPTH: usize = 3;

    /// Whether both are in the same one of each of the `depth` widest kinds of unit.
    fn shares(self, other: Self, depth: usize) -> bool {
        self.0[..depth] == other.0[..depth]
    }
}

impl Tree {
    /// Follows the host's sockets, NUMA nodes and caches, however the ranks are numbered.
    pub fn by_topology(seats: &[Seat], rank: usize, shape: Shape) -> Self {
        let mut sorted: Vec<usize> = (0..seats.len()).collect();
        if shape.is_flat(seats.len()) {
            return Self::new(&sorted, rank, Vec::from_iter);
        }
        sorted.sort_by_key(|rank| seats[*rank]);
        Self::new(&sorted, rank, |group| {
            let seat = |position: usize| seats[sorted[position]];
            let depth =
                (1..=Seat::DEPTH).find(|depth| !seat(group.start).shares(seat(group.end - 1), *depth));
            let starts_unit = |&at: &usize| {
                at == group.start || depth.is_none_or(|depth| !seat(at - 1).shares(seat(at), depth))
            };
            let units: Vec<_> = group.clone().filter(starts_unit).collect();
            if units.len() <= shape.fan_out {
                return units;
            }
            let parts = units.len().div_ceil(shape.fan_out).min(shape.fan_out);
            (0..parts).map(|part| units[part * units.len() / parts]).collect()
        })
    }

    /// Follows the [`Order`], so that combining each group's parts gives the same bits as any other algorithm.
    pub fn by_order(ranks: usize, rank: usize, widths: &[usize]) -> Self {
        let order = Order::new(ranks);
        Self::new(&Vec::from_iter(0..ranks), rank, |group| {
            let leaves = order.leaf(group.start)..order.leaf(group.end);
            match widths.iter().rfind(|width| **width < leaves.len()) {
                Some(width) => leaves.step_by(*width).map(|leaf| order.rank(leaf)).collect(),
                None => group.collect(),
            }
        })
    }

    /// `split` gives where each part starts, among the positions of several ranks.
    fn new(sorted: &[usize], rank: usize, split: impl Fn(Range<usize>) -> Vec<usize>) -> Self {
        let mut positions: Box<[u16]> = vec![0; sorted.len()].into();
        sorted.iter().zip(0..).for_each(|(rank, position)| positions[*rank] = position);
        let (mut groups, mut group) = (Vec::new(), 0..sorted.len());
        while group.len() > 1 {
            let mut starts = split(group.clone());
            let own_part = starts.partition_point(|start| *start <= positions[rank].into()) - 1;
            let firsts = starts.iter().map(|start| sorted[*start] as u16).collect();
            starts.push(group.end);
            group = starts[own_part]..starts[own_part + 1];
            groups
                .insert(0, Group { starts: starts.iter().map(|it| *it as u16).collect(), firsts, own_part });
        }
        Self { positions, groups }
    }

    #[inline(always)]
    pub fn branch(&self, rank: usize, root: usize) -> Branch<'_> {
        let whole = Branch { groups: &self.groups, parent: None, root, root_position: self.positions[root] };
        let head = |group: &Group| whole.leader(group, 0..group.parts());
        match self.groups.iter().position(|group| head(group) != rank) {
            Some(led) => {
                Branch { groups: &self.groups[..led], parent: Some(head(&self.groups[led])), ..whole }
            }
            None => whole,
        }
    }
}

impl Group {
    #[inline(always)]
    pub fn parts(&self) -> usize {
        self.firsts.len()
    }
}

impl<'a> Branch<'a> {
    #[inline(always)]
    pub fn leader_of(self, group: &Group, part: usize) -> usize {
        self.leader(group, part..part + 1)
    }

    /// The leaders of a group's other parts.
    #[inline(always)]
    pub fn children_in(self, group: &'a Group) -> impl Iterator<Item = usize> + Clone {
        (0..group.parts()).filter(|part| *part != group.own_part).map(move |part| self.leader_of(group, part))
    }

    /// The farthest come first, since they have the most ranks below them.
    #[inline(always)]
    pub fn children(self) -> impl Iterator<Item = usize> {
        self.groups.iter().rev().flat_map(move |group| self.children_in(group))
    }

    #[inline(always)]
    fn leader(self, group: &Group, parts: Range<usize>) -> usize {
        let holds_root = (group.starts[parts.start]..group.starts[parts.end]).contains(&self.root_position);
        if holds_root { self.root } else { group.firsts[parts.start].into() }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn widths_come_as_near_to_the_units_as_powers_of_two_can() {
        let widths = |ranks: u16, seat: fn(u16) -> [u16; 3]| {
            Shape::new(false).widths(&Vec::from_iter((0..ranks).map(seat).map(Seat)))
        };
        assert_eq!(widths(256, |rank| [rank / 128, rank / 32, rank / 8]), [8, 32, 128, 256]);
        assert_eq!(widths(96, |rank| [rank / 48, rank / 48, rank / 6]), [4, 32, 64]);
        assert_eq!(widths(256, |rank| [rank % 2; 3]), [8, 64, 256], "sockets take ranks in turn");
        assert_eq!(widths(13, |rank| [rank / 4; 3]), [8], "few ranks are one group");
    }

    #[test]
    fn every_rank_but_the_root_is_its_parents_child() {
        let mut random = fastrand::Rng::with_seed(1);
        for ranks in [2, 16, 17, 67, 200] {
            let seats: Vec<_> =
                (0..ranks).map(|_| Seat([2, 3, 4].map(|units| random.u16(..units)))).collect();
            let (shape, root) = (Shape::new(false), random.usize(..ranks));
            let builders: [&dyn Fn(usize) -> Tree; 2] =
                [&|rank| Tree::by_topology(&seats, rank, shape), &|rank| {
                    Tree::by_order(ranks, rank, &shape.widths(&seats))
                }];
            for trees in builders.map(|build| Vec::from_iter((0..ranks).map(build))) {
                let (mut reached, mut next) = (vec![root], 0);
                while let Some(&rank) = reached.get(next) {
                    for child in trees[rank].branch(rank, root).children() {
                        assert_eq!(trees[child].branch(child, root).parent, Some(rank));
                        reached.push(child);
                    }
                    next += 1;
                }
                assert_eq!((reached.len(), trees[root].branch(root, root).parent), (ranks, None));
            }
        }
    }
}
