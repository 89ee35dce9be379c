//! The order of one peer's packets, and whether it still answers.
//!
//! A provider matches messages in order at best, and may complete them in any, so each packet is numbered.

use std::collections::BTreeMap;

use ferry_protocol::PeerId;

use super::load::Load;

pub struct Peer {
    /// Its entry in the address vector.
    pub entry: u64,
    pub longest_payload: usize,
    pub host_name: String,
    /// Marks this job's packets, since anyone on the fabric can send to an endpoint.
    pub token: u64,
    pub next_to_send: u32,
    next_to_deliver: u32,
    /// Packets that overtook an earlier one.
    early: BTreeMap<u32, Vec<u8>>,
    /// Writes that are not yet in memory, and control packets that have yet to leave. No packet may overtake them.
    pub barriers: usize,
    /// The tags of the sends to it that the provider has yet to report.
    answers: Vec<u64>,
    /// One of those that the peer has already. Its packets are kept meanwhile.
    awaited: Option<u64>,
    pub has_failed: bool,
    pub is_abandoned: bool,
    pub load: Load,
    pub liveness: Liveness,
}

/// Tracks whether a peer answers. Some providers retry for ever, and an injected packet has no completion.
#[derive(Default)]
pub struct Liveness {
    /// Operations that involve the peer and have not completed.
    pub pending: usize,
    /// Whether packets have been sent since the last one that asked for confirmation.
    pub is_unconfirmed: bool,
    /// These two are for the current second.
    pub was_refused: bool,
    pub has_moved: bool,
    silent_seconds: usize,
}

/// What comes before a packet's head. A packet with no head is the link's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    pub token: u64,
    pub from: PeerId,
    /// Only its low 24 bits travel.
    pub serial: u32,
    pub head_len: u8,
}

const SERIAL_MASK: u32 = (1 << 24) - 1;

impl Peer {
    pub fn new(entry: u64, longest_payload: usize, host_name: String, token: u64) -> Self {
        let (early, liveness) = (BTreeMap::new(), Liveness::default());
        Self {
            entry,
            longest_payload,
            host_name,
            token,
            next_to_send: 0,
            next_to_deliver: 0,
            early,
            barriers: 0,
            answers: Vec::new(),
            awaited: None,
            has_failed: false,
            is_abandoned: false,
            load: Load::default(),
            liveness,
        }
    }

    /// Whether the packet is the next in order. If not, it is kept.
    #[inline]
    pub fn admit(&mut self, serial: u32, packet: &[u8]) -> bool {
        if serial != self.next_to_deliver || self.awaited.is_some() {
            self.early.insert(serial, packet.to_vec());
            return false;
        }
        self.advance();
        true
    }

    /// A kept packet whose turn has come.
    #[inline]
    pub fn next_kept(&mut self) -> Option<Vec<u8>> {
        if self.early.is_empty() || self.awaited.is_some() {
            return None;
        }
        self.early.remove(&self.next_to_deliver).inspect(|_| self.advance())
    }

    pub fn begin_answer(&mut self, tag: u64) {
        self.answers.push(tag);
    }

    pub fn await_answer(&mut self, tag: u64) {
        self.awaited = self.answers.contains(&tag).then_some(tag);
    }

    pub fn end_answer(&mut self, tag: u64) {
        self.answers.retain(|other| *other != tag);
        self.awaited.take_if(|awaited| *awaited == tag);
    }

    /// Call it once a second. Gives for how many this rank has waited on the peer with nothing moving.
    pub fn silent_seconds(&mut self) -> usize {
        let liveness = &mut self.liveness;
        let is_awaited =
            std::mem::take(&mut liveness.was_refused) || liveness.pending > 0 || !self.early.is_empty();
        let is_silent = !std::mem::take(&mut liveness.has_moved) && is_awaited;
        liveness.silent_seconds = if is_silent { liveness.silent_seconds + 1 } else { 0 };
        liveness.silent_seconds
    }

    /// Whether to send a packet that asks for confirmation. A long transfer shows nothing until it ends, so a
    /// silent peer is asked too, a few times. Its answer would not bring a lost packet back, though.
    ///
    /// Only an adapter's confirmation is a sign of life: a provider on sockets confirms what the local kernel has
    /// taken.
    pub fn needs_confirming(&self, is_rdma: bool) -> bool {
        let is_probe_due = is_rdma && matches!(self.liveness.silent_seconds, 1 | 4 | 8);
        self.early.is_empty() && (self.liveness.is_unconfirmed || is_probe_due)
    }

    #[inline]
    fn advance(&mut self) {
        self.next_to_deliver = (self.next_to_deliver + 1) & SERIAL_MASK;
        self.liveness.has_moved = true;
    }
}

impl Frame {
    pub const LEN: usize = 16;

    #[inline]
    pub fn encode(self) -> [u8; Self::LEN] {
        let tail = self.serial << 8 | u32::from(self.head_len);
        (u128::from(self.token) | u128::from(self.from) << 64 | u128::from(tail) << 96).to_le_bytes()
    }

    /// The frame, head and payload of a packet.
    #[inline]
    pub fn split(packet: &[u8]) -> Option<(Self, &[u8], &[u8])> {
        let (bytes, rest) = packet.split_first_chunk()?;
        let bits = u128::from_le_bytes(*bytes);
        let (token, from, tail) = (bits as u64, (bits >> 64) as u32, (bits >> 96) as u32);
        let frame = Self { token, from, serial: tail >> 8, head_len: tail as u8 };
        let (head, payload) = rest.split_at_checked(frame.head_len.into())?;
        Some((frame, head, payload))
    }
}

const _: () = assert!(ferry_protocol::MAX_HEAD <= u8::MAX as usize);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shuffled_packets_come_out_in_order_as_their_numbers_wrap() {
        let (mut peer, first) = (Peer::new(0, 0, String::new(), 7), SERIAL_MASK - 100);
        peer.next_to_deliver = first;
        let packet = |at: u8| {
            [&Frame { token: 7, from: 3, serial: first + u32::from(at), head_len: 1 }.encode()[..], &[at]]
                .concat()
        };
        let (mut packets, mut heads): (Vec<_>, _) = ((0..=255).map(packet).collect(), Vec::new());
        fastrand::Rng::with_seed(1).shuffle(&mut packets);
        for packet in packets {
            let (frame, head, _) = Frame::split(&packet).unwrap();
            assert_eq!((frame.token, frame.from), (7, 3));
            heads.extend(peer.admit(frame.serial, &packet).then_some(head[0]));
            heads.extend(std::iter::from_fn(|| peer.next_kept()).map(|packet| packet[Frame::LEN]));
        }
        assert!(heads.into_iter().eq(0..=255));
    }

    #[test]
    fn what_follows_a_receipt_waits_until_its_send_is_reported() {
        let mut peer = Peer::new(0, 0, String::new(), 0);
        [5, 6, 7].into_iter().for_each(|tag| peer.begin_answer(tag));
        peer.end_answer(5);
        peer.await_answer(5);
        assert!(peer.admit(0, b"on time"));
        peer.await_answer(6);
        assert!(!peer.admit(1, b"done"));
        peer.end_answer(7);
        assert_eq!(peer.next_kept(), None);
        peer.end_answer(6);
        assert_eq!(peer.next_kept().unwrap(), b"done");
    }

    #[test]
    fn silence_counts_only_while_something_is_awaited() {
        let mut peer = Peer::new(0, 0, String::new(), 0);
        assert_eq!(peer.silent_seconds(), 0);
        assert!(!peer.admit(1, &[]));
        assert_eq!([peer.silent_seconds(), peer.silent_seconds()], [1, 2]);
        assert!(peer.admit(0, &[]) && peer.next_kept().is_some());
        peer.liveness.pending = 1;
        assert!(!peer.needs_confirming(true));
        assert_eq!([peer.silent_seconds(), peer.silent_seconds()], [0, 1]);
        assert!(peer.needs_confirming(true) && !peer.needs_confirming(false));
    }
}
