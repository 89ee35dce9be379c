//! What the engine has sent and moved. A message is counted once, by its sender, when its head leaves.

use crate::{Envelope, MAX_RAILS, Method, Protocol, Purpose};

/// Windows set this bit in their tags, which no program's tag has.
pub const ONE_SIDED_TAGS: u32 = 1 << 31;

/// The number of size classes: one for empty messages, and one for each power of two.
pub const SIZE_CLASSES: usize = usize::BITS as usize + 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub messages: u64,
    pub bytes: u64,
}

/// The traffic with one peer.
#[derive(Clone, Debug, Default)]
pub struct PeerCounters {
    sent: [[Tally; Protocol::COUNT]; Purpose::COUNT],
    /// The bytes of rendezvous, counted by the side that moves them.
    pieces: [[u64; MAX_RAILS]; Method::COUNT],
}

/// The rank's counters that are not kept by peer.
#[derive(Clone, Debug)]
pub struct Counters {
    /// Messages are counted only once someone asks, so that the others pay one branch.
    pub(crate) is_on: bool,
    sizes: [[u64; SIZE_CLASSES]; Protocol::COUNT],
    /// Sends within the segment limit that this rank's budget had no room for when they came.
    pub budget_stalls: u64,
}

impl Purpose {
    fn of(envelope: &Envelope) -> Self {
        match (envelope.context & 1, envelope.tag & ONE_SIDED_TAGS) {
            (0, 0) => Self::PointToPoint,
            (0, _) => Self::OneSided,
            _ => Self::Collective,
        }
    }
}

impl PeerCounters {
    pub(crate) fn add(&mut self, other: &Self) {
        for (own, theirs) in self.sent.as_flattened_mut().iter_mut().zip(other.sent.as_flattened()) {
            (own.messages, own.bytes) = (own.messages + theirs.messages, own.bytes + theirs.bytes);
        }
        for (own, theirs) in self.pieces.as_flattened_mut().iter_mut().zip(other.pieces.as_flattened()) {
            *own += theirs;
        }
    }

    pub fn sent(&self, purpose: Purpose, protocol: Protocol) -> Tally {
        self.sent[purpose as usize][protocol as usize]
    }

    /// The payload that this rank has moved. Packets that are no piece of a rendezvous all take the first rail.
    pub fn moved(&self, method: Method, rail: usize) -> u64 {
        let unmatched = self.sent.iter().flat_map(|tallies| &tallies[..Protocol::Rendezvous as usize]);
        let whole = unmatched.filter(|_| (method, rail) == (Method::Copy, 0)).map(|tally| tally.bytes);
        self.pieces[method as usize][rail] + whole.sum::<u64>()
    }

    pub(crate) fn count_piece(&mut self, method: Method, rail: usize, len: usize) {
        self.pieces[method as usize][rail] += len as u64;
    }
}

impl Counters {
    /// How many messages had a size of each length in bits.
    pub fn sizes(&self, protocol: Protocol) -> &[u64; SIZE_CLASSES] {
        &self.sizes[protocol as usize]
    }

    #[inline(always)]
    pub(crate) fn count(&mut self, peer: &mut PeerCounters, to: &Envelope, protocol: Protocol, len: usize) {
        if self.is_on {
            self.add(peer, to, protocol, len);
        }
    }

    #[cold]
    #[inline(never)]
    fn add(&mut self, peer: &mut PeerCounters, to: &Envelope, protocol: Protocol, len: usize) {
        let tally = &mut peer.sent[Purpose::of(to) as usize][protocol as usize];
        tally.messages += 1;
        tally.bytes += len as u64;
        self.sizes[protocol as usize][(usize::BITS - len.leading_zeros()) as usize] += 1;
    }
}

impl Default for Counters {
    fn default() -> Self {
        Self { is_on: false, sizes: [[0; SIZE_CLASSES]; Protocol::COUNT], budget_stalls: 0 }
    }
}
