//! Predicts how one message will travel, for `ferry explain`, by the rules that the engine itself follows.

use crate::{Direct, Limits, Method, Protocol, Rendezvous};

/// The way of a standard send whose sender has credit, between contiguous buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Journey {
    pub protocol: Protocol,
    /// The bytes that ride with a rendezvous header.
    pub prefix: usize,
    /// The bytes that the sender writes while the receiver reads the others.
    pub senders_share: usize,
    /// How the remaining bytes move.
    pub method: Method,
    pub pieces: usize,
    pub largest_piece: usize,
    /// How many rails the pieces can be spread over.
    pub rails: usize,
}

impl Journey {
    pub fn new(len: usize, limits: &Limits, rails: usize, direct: Direct) -> Self {
        let protocol = limits.protocol_for(len);
        let prefix = if protocol == Protocol::Rendezvous { limits.prefix.min(len) } else { 0 };
        Self::by(protocol, prefix, len, limits, rails, direct)
    }

    /// The way of a send whose sender has no credit: the header goes alone.
    pub fn unpaid(len: usize, limits: &Limits, rails: usize, direct: Direct) -> Self {
        Self::by(Protocol::Rendezvous, 0, len, limits, rails, direct)
    }

    fn by(
        protocol: Protocol,
        prefix: usize,
        len: usize,
        limits: &Limits,
        rails: usize,
        direct: Direct,
    ) -> Self {
        let rest = len - prefix;
        let (method, most, rails) = match protocol {
            Protocol::Eager => (Method::Copy, usize::MAX, 1),
            Protocol::Segmented => (Method::Copy, limits.segment_piece(), 1),
            Protocol::Rendezvous => match limits.rendezvous_for(len, rest, || direct) {
                Rendezvous::Read => (Method::Read, limits.direct_piece(rails), rails),
                Rendezvous::Write => (Method::Write, limits.direct_piece(rails), rails),
                Rendezvous::Copy | Rendezvous::Auto => (Method::Copy, limits.copy_piece, rails),
            },
        };
        let senders_share = if method == Method::Read { limits.senders_share(rest, || direct) } else { 0 };
        let rest = rest - senders_share;
        let (pieces, largest_piece) = (rest.div_ceil(most).max(1), most.min(rest));
        Self { protocol, prefix, senders_share, method, pieces, largest_piece, rails: rails.min(pieces) }
    }
}
