//! What the engine has sent and moved. A message is counted once, by its sender, when its head leaves.

use crate::{Arrival, Envelope, MAX_RAILS, Method, PeerId, Protocol, Purpose};

/// Windows set this bit in their tags, which no program's tag has.
pub const ONE_SIDED_TAGS: u32 = 1 << 31;

/// The number of size classes: one for empty messages, and one for each power of two.
pub const SIZE_CLASSES: usize = usize::BITS as usize + 1;

/// Hears of each point-to-point message, within the engine's call and on whichever thread makes it.
pub trait Observer: Send {
    /// The message's head has left.
    fn sent(&mut self, to: PeerId, envelope: &Envelope, protocol: Protocol, len: usize);

    /// A receive has its whole message.
    fn received(&mut self, envelope: &Envelope, len: usize);
}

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
pub struct Counters {
    /// Whether messages are counted or observed. While they are neither, a send pays one branch.
    is_on: bool,
    is_counting: bool,
    observer: Option<Box<dyn Observer>>,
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
}

impl Counters {
    /// How many messages had a size of each length in bits.
    pub fn sizes(&self, protocol: Protocol) -> &[u64; SIZE_CLASSES] {
        &self.sizes[protocol as usize]
    }

    pub(crate) fn set_counting(&mut self, is_counting: bool) {
        (self.is_counting, self.is_on) = (is_counting, is_counting || self.observer.is_some());
    }

    pub(crate) fn set_observer(&mut self, observer: Box<dyn Observer>) {
        (self.observer, self.is_on) = (Some(observer), true);
    }

    pub(crate) fn is_observed(&self) -> bool {
        self.observer.is_some()
    }

    #[inline(always)]
    pub(crate) fn count(
        &mut self,
        peer: (PeerId, &mut PeerCounters),
        to: &Envelope,
        protocol: Protocol,
        len: usize,
    ) {
        if self.is_on {
            self.add(peer, to, protocol, len);
        }
    }

    pub(crate) fn count_piece(&self, peer: &mut PeerCounters, method: Method, rail: usize, len: usize) {
        if self.is_counting {
            peer.pieces[method as usize][rail] += len as u64;
        }
    }

    pub(crate) fn note_received(&mut self, context: u64, Arrival { source, tag, len, .. }: Arrival) {
        let envelope = Envelope { context, source, tag };
        if let (Some(observer), Purpose::PointToPoint) = (&mut self.observer, Purpose::of(&envelope)) {
            observer.received(&envelope, len);
        }
    }

    #[cold]
    #[inline(never)]
    fn add(
        &mut self,
        (id, peer): (PeerId, &mut PeerCounters),
        to: &Envelope,
        protocol: Protocol,
        len: usize,
    ) {
        if let (Some(observer), Purpose::PointToPoint) = (&mut self.observer, Purpose::of(to)) {
            observer.sent(id, to, protocol, len);
        }
        if !self.is_counting {
            return;
        }
        let tally = &mut peer.sent[Purpose::of(to) as usize][protocol as usize];
        tally.messages += 1;
        tally.bytes += len as u64;
        self.sizes[protocol as usize][(usize::BITS - len.leading_zeros()) as usize] += 1;
    }
}

impl Default for Counters {
    fn default() -> Self {
        let sizes = [[0; SIZE_CLASSES]; Protocol::COUNT];
        Self { is_on: false, is_counting: false, observer: None, sizes, budget_stalls: 0 }
    }
}
