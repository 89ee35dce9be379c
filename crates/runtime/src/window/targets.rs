//! The targets of a window that this rank has touched.
//!
//! They form a trie on the bits of their ranks, lowest first, with a target in every node. Nodes are only added, so a
//! look-up takes no lock, and its first step finds any of [`ROOTS`] consecutive ranks.

use once_cell::race::OnceBox;

use super::state::Target;

const ROOTS: usize = 64;
const CHILDREN: usize = 8;

pub(super) struct Targets([OnceBox<Node>; ROOTS]);

struct Node {
    target: Target,
    children: [OnceBox<Node>; CHILDREN],
}

impl Targets {
    pub fn new() -> Self {
        Self([const { OnceBox::new() }; ROOTS])
    }

    #[inline(always)]
    pub fn get(&self, rank: u32) -> Option<&Target> {
        let mut node = self.0[rank as usize % ROOTS].get()?;
        if node.rank() != rank {
            let mut rest = rank as usize / ROOTS;
            while node.rank() != rank {
                node = node.children[rest % CHILDREN].get()?;
                rest /= CHILDREN;
            }
        }
        Some(&node.target)
    }

    /// Threads that race to add a rank all get the same target.
    #[inline(never)]
    pub fn get_or_add(&self, rank: u32, make: impl Fn() -> Target) -> &Target {
        let (mut link, mut rest) = (&self.0[rank as usize % ROOTS], rank as usize / ROOTS);
        loop {
            let node = link.get_or_init(|| Box::new(Node { target: make(), children: <_>::default() }));
            if node.rank() == rank {
                return &node.target;
            }
            (link, rest) = (&node.children[rest % CHILDREN], rest / CHILDREN);
        }
    }

    /// All of them, by rank.
    pub fn all(&self) -> Vec<&Target> {
        let (mut all, mut links) = (Vec::new(), Vec::from_iter(&self.0));
        while let Some(link) = links.pop() {
            if let Some(node) = link.get() {
                all.push(&node.target);
                links.extend(&node.children);
            }
        }
        all.sort_unstable_by_key(|target| target.endpoint.bounds.rank);
        all
    }
}

impl Node {
    #[inline(always)]
    fn rank(&self) -> u32 {
        self.target.endpoint.bounds.rank
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::window::Bounds;
    use crate::window::endpoint::{Endpoint, Registrations, Route};

    fn target(rank: u32) -> Target {
        let bounds = Bounds { rank, base: 0, size: 8, unit: 1, is_dynamic: false };
        Target::new(Endpoint::new(bounds, Route::Remote, None, &Registrations::default()))
    }

    #[test]
    fn each_touched_rank_has_one_target_and_no_other_has_any() {
        let ranks: BTreeSet<u32> = (0..3000).flat_map(|at| [at * 3, at << 12, u32::MAX - at * 64]).collect();
        let targets = Targets::new();
        let touch = || {
            let address = |rank: &u32| &raw const *targets.get_or_add(*rank, || target(*rank)) as usize;
            ranks.iter().map(address).collect::<Vec<_>>()
        };
        let [one, other] =
            std::thread::scope(|scope| [scope.spawn(touch), scope.spawn(touch)].map(|it| it.join().unwrap()));
        assert_eq!(one, other);
        assert!(targets.all().iter().map(|it| it.endpoint.bounds.rank).eq(ranks.iter().copied()));
        for rank in (0..20_000).chain(ranks.iter().copied()) {
            assert_eq!(targets.get(rank).map(|it| it.endpoint.bounds.rank), ranks.get(&rank).copied());
        }
    }
}
