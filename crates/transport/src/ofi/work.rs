//! What the transport remembers of each operation that it has posted.

use std::sync::Arc;

use ferry_protocol::PeerId;

use super::endpoint::Registration;
use super::load::Load;
use super::peer::Peer;
use crate::rdma::PendingRma;

/// What is kept for an operation until it completes.
pub enum Operation {
    Receive { slot: u32 },
    WithPeer { peer: PeerId, work: Work, registration: Option<Arc<Registration>> },
}

pub enum Work {
    Packet {
        slot: u32,
    },
    /// This rank's part in a rendezvous that it drives.
    Piece {
        token: u32,
        len: usize,
        is_write: bool,
        /// Of a tagged transfer.
        tag: Option<u64>,
    },
    /// A piece that the peer asked for.
    Answer {
        tag: u64,
    },
    PendingRma(PendingRma),
}

impl Work {
    /// Adds what it holds to the peer's load and the total, with `sign` 1 as it starts and -1 as it ends.
    #[inline]
    pub fn count(&self, peer: &mut Peer, total: &mut Load, sign: isize) {
        let load = match self {
            Work::Packet { .. } => Load { slots: 1, ..Load::default() },
            Work::Piece { len, .. } => Load { transfers: 1, bytes: *len, ..Load::default() },
            Work::Answer { .. } => Load { answers: 1, ..Load::default() },
            Work::PendingRma(pending) => {
                Load { slots: pending.has_slot().into(), transfers: 1, ..Load::default() }
            }
        };
        peer.load.add(load, sign);
        total.add(load, sign);
        peer.liveness.pending = peer.liveness.pending.wrapping_add_signed(sign);
        if let Work::Piece { is_write: true, .. } = self {
            peer.barriers = peer.barriers.wrapping_add_signed(sign);
        }
    }
}
