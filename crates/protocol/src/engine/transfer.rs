//! The state of a rendezvous whose bytes are about to move, or are moving.

use std::ops::Range;

use super::operation::Op;
use crate::wire::Target;
use crate::{MAX_RAILS, PeerId, Ticket};

/// An RTS that has met its receive. The first `from` bytes came with it.
pub(super) struct MatchedRts {
    pub peer: PeerId,
    pub receive: u32,
    pub send: u32,
    pub from: usize,
    pub ticket: Option<Ticket>,
}

/// The side of a rendezvous that does the moving.
pub(super) struct Transfer {
    pub peer: PeerId,
    pub side: Side,
    /// The bytes that have not been started.
    pub left: Range<usize>,
    /// The peer's buffer, while direct access works.
    pub ticket: Option<Ticket>,
    next_rail: usize,
    /// Pieces that the link has yet to report.
    pub in_flight: usize,
    /// Bytes written on each rail that the receiver has not been told of.
    pub unannounced: [usize; MAX_RAILS],
    /// Whether it has left its peer's queue.
    pub all_started: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Side {
    Pull { receive: u32, send: u32 },
    Push { send: u32, target: Target },
}

impl Transfer {
    pub fn new(peer: PeerId, side: Side, left: Range<usize>, ticket: Option<Ticket>) -> Self {
        let unannounced = [0; MAX_RAILS];
        Self { peer, side, left, ticket, next_rail: 0, in_flight: 0, unannounced, all_started: false }
    }

    pub fn rails_in_turn(&self, rails: usize) -> impl Iterator<Item = usize> + use<> {
        let first = self.next_rail.min(rails);
        (first..rails).chain(0..first)
    }

    pub fn took(&mut self, rail: usize, len: usize) {
        self.left.start += len;
        self.next_rail = rail + 1;
    }
}

impl Side {
    pub fn op(self) -> Op {
        match self {
            Side::Pull { receive, .. } => Op::Receive(receive),
            Side::Push { send, .. } => Op::Send(send),
        }
    }
}
