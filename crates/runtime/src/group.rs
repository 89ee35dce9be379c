//! Ordered sets of processes.

use std::sync::{Arc, OnceLock};

use ferry_protocol::PeerId;

use crate::{Error, ErrorClass, Result};

/// Cheap to clone. Evenly spaced members take constant memory, however many there are.
/// It is collected from distinct peers.
#[derive(Clone, Debug)]
pub struct Group(Members);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Likeness {
    Identical,
    /// The same members in another order.
    Similar,
    Unequal,
}

#[derive(Clone, Debug)]
enum Members {
    /// The step wraps, so it may count down.
    Progression {
        first: PeerId,
        step: u32,
        size: u32,
    },
    Listed(Arc<List>),
}

#[derive(Debug)]
struct List {
    peers: Box<[PeerId]>,
    /// The ranks in the order of their peers, made when a rank is first looked up.
    by_peer: OnceLock<Box<[u32]>>,
}

impl FromIterator<PeerId> for Group {
    fn from_iter<I: IntoIterator<Item = PeerId>>(peers: I) -> Self {
        let peers: Box<[PeerId]> = peers.into_iter().collect();
        let first = peers.first().copied().unwrap_or(0);
        let step = peers.get(1).map_or(1, |second| second.wrapping_sub(first));
        let progression = Self(Members::Progression { first, step, size: peers.len() as u32 });
        if progression.peers().eq(peers.iter().copied()) {
            return progression;
        }
        Self(Members::Listed(Arc::new(List { peers, by_peer: OnceLock::new() })))
    }
}

impl Group {
    /// Peers `0..size`.
    pub fn first(size: u32) -> Self {
        Self(Members::Progression { first: 0, step: 1, size })
    }

    #[inline(always)]
    pub fn size(&self) -> u32 {
        match &self.0 {
            Members::Progression { size, .. } => *size,
            Members::Listed(list) => list.peers.len() as u32,
        }
    }

    #[inline(always)]
    pub fn peer(&self, rank: u32) -> PeerId {
        debug_assert!(rank < self.size());
        match &self.0 {
            Members::Progression { first, step, .. } => first.wrapping_add(step.wrapping_mul(rank)),
            Members::Listed(list) => list.peers[rank as usize],
        }
    }

    pub fn peers(&self) -> impl ExactSizeIterator<Item = PeerId> {
        (0..self.size()).map(|rank| self.peer(rank))
    }

    pub fn rank_of(&self, peer: PeerId) -> Option<u32> {
        let rank = match &self.0 {
            Members::Progression { first, step, .. } => {
                u32::try_from((i64::from(peer) - i64::from(*first)) / i64::from(*step as i32)).ok()?
            }
            Members::Listed(list) => {
                let by_peer = list.by_peer.get_or_init(|| {
                    let mut ranks: Box<[u32]> = (0..self.size()).collect();
                    ranks.sort_unstable_by_key(|rank| self.peer(*rank));
                    ranks
                });
                by_peer[by_peer.binary_search_by_key(&peer, |rank| self.peer(*rank)).ok()?]
            }
        };
        (rank < self.size() && self.peer(rank) == peer).then_some(rank)
    }

    pub fn compare(&self, other: &Self) -> Likeness {
        if self.peers().eq(other.peers()) {
            Likeness::Identical
        } else if self.size() == other.size() && self.difference(other).size() == 0 {
            Likeness::Similar
        } else {
            Likeness::Unequal
        }
    }

    pub fn union(&self, other: &Self) -> Self {
        self.peers().chain(other.difference(self).peers()).collect()
    }

    pub fn intersection(&self, other: &Self) -> Self {
        self.peers().filter(|peer| other.rank_of(*peer).is_some()).collect()
    }

    pub fn difference(&self, other: &Self) -> Self {
        self.peers().filter(|peer| other.rank_of(*peer).is_none()).collect()
    }

    /// The members with these ranks, in this order. It stops at the first rank that is bad or repeated.
    pub fn select(&self, ranks: impl IntoIterator<Item = i64>) -> Result<Self> {
        let mut seen = std::collections::HashSet::new();
        let select = |rank| match self.check_rank(rank)? {
            rank if seen.insert(rank) => Ok(self.peer(rank)),
            rank => Err(Error::new(ErrorClass::Rank, format!("rank {rank} is named twice"))),
        };
        ranks.into_iter().map(select).collect()
    }

    pub fn check_rank(&self, rank: i64) -> Result<u32> {
        let refuse = || {
            Error::new(
                ErrorClass::Rank,
                format!("rank {rank} is not in the group, whose size is {}", self.size()),
            )
        };
        u32::try_from(rank).ok().filter(|rank| *rank < self.size()).ok_or_else(refuse)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_and_peers_are_inverse_in_every_representation() {
        for peers in [&[][..], &[7], &[2, 5, 8], &[9, 6, 3, 0], &[4, 0, 9, 2]] {
            let group: Group = peers.iter().copied().collect();
            for peer in 0..14 {
                assert_eq!(
                    group.rank_of(peer),
                    peers.iter().position(|it| *it == peer).map(|rank| rank as u32)
                );
            }
            assert!(group.peers().eq(peers.iter().copied()));
        }
    }
}
