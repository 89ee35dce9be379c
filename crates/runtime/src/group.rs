//! Ordered sets of processes.

use std::sync::Arc;

use ferry_protocol::PeerId;

/// Cheap to clone. Evenly spaced members take constant memory, however many there are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group(Members);

/// Members that can be a progression always are, so equal groups compare equal.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Members {
    /// The step wraps, so it may count down.
    Progression {
        first: PeerId,
        step: u32,
        size: u32,
    },
    Listed(Arc<[PeerId]>),
}

impl Group {
    /// The peers must be distinct.
    pub fn new(peers: &[PeerId]) -> Self {
        let first = peers.first().copied().unwrap_or(0);
        let step = peers.get(1).map_or(1, |second| second.wrapping_sub(first));
        let progression = Self(Members::Progression { first, step, size: peers.len() as u32 });
        if progression.peers().eq(peers.iter().copied()) {
            progression
        } else {
            Self(Members::Listed(peers.into()))
        }
    }

    /// Peers `0..size`.
    pub fn first(size: u32) -> Self {
        Self(Members::Progression { first: 0, step: 1, size })
    }

    #[inline(always)]
    pub fn size(&self) -> u32 {
        match &self.0 {
            Members::Progression { size, .. } => *size,
            Members::Listed(peers) => peers.len() as u32,
        }
    }

    #[inline(always)]
    pub fn peer(&self, rank: u32) -> PeerId {
        debug_assert!(rank < self.size());
        match &self.0 {
            Members::Progression { first, step, .. } => first.wrapping_add(step.wrapping_mul(rank)),
            Members::Listed(peers) => peers[rank as usize],
        }
    }

    pub fn peers(&self) -> impl ExactSizeIterator<Item = PeerId> {
        (0..self.size()).map(|rank| self.peer(rank))
    }

    pub fn rank_of(&self, peer: PeerId) -> Option<u32> {
        self.peers().position(|member| member == peer).map(|rank| rank as u32)
    }
}
