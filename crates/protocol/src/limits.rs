//! The sizes at which one protocol gives way to the next, for one peer.

use crate::kinds::Protocol;

/// How the rest of a large message moves once its receive is posted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rendezvous {
    /// Whichever of the others the link says is best.
    Auto,
    Read,
    Write,
    Copy,
}

/// Which direct transfers are worth choosing under [`Rendezvous::Auto`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Direct {
    pub read: bool,
    pub write: bool,
    /// A read is quicker when the sender writes half meanwhile, as where processors do the moving.
    pub split: bool,
}

impl Direct {
    pub const READ: Self = Self { read: true, write: false, split: false };
    pub const WRITE: Self = Self { read: false, write: true, split: false };
    pub const EITHER: Self = Self { read: true, write: true, split: false };
}

/// All sizes count payload bytes. Every limit may be zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The largest message that travels as one packet.
    pub eager: usize,
    /// The largest standard send that completes with no receive posted.
    pub segment: usize,
    /// How much of a rendezvous rides with its header.
    pub prefix: usize,
    pub rendezvous: Rendezvous,
    /// The size from which `Auto` writes rather than reads.
    pub write_threshold: usize,
    /// The most that one packet, read or write moves.
    pub max_transfer: usize,
    /// The payload of each packet of a copied rendezvous.
    pub copy_piece: usize,
    /// The most that one read or write moves when there are several rails to share the work.
    pub stripe: usize,
}

/// Segments this small would be mostly header.
const LEAST_SEGMENT: usize = 256;

impl Limits {
    /// Lowers whatever contradicts a stronger limit.
    pub fn consistent(self) -> Self {
        let max_transfer = self.max_transfer.max(1);
        let eager = self.eager.min(self.segment).min(max_transfer);
        Self {
            eager,
            prefix: self.prefix.min(eager),
            max_transfer,
            copy_piece: self.copy_piece.clamp(1, max_transfer),
            stripe: self.stripe.clamp(1, max_transfer),
            ..self
        }
    }

    /// The payload of each packet of a segmented message.
    pub fn segment_piece(&self) -> usize {
        if self.eager < LEAST_SEGMENT { self.copy_piece } else { self.eager }
    }

    /// The protocol of a standard send that has credit.
    pub fn protocol_for(&self, len: usize) -> Protocol {
        match len {
            _ if len > self.segment => Protocol::Rendezvous,
            _ if len > self.eager.max(self.segment_piece()) => Protocol::Segmented,
            _ => Protocol::Eager,
        }
    }

    /// The most that one read or write moves.
    pub fn direct_piece(&self, rails: usize) -> usize {
        if rails > 1 { self.stripe } else { self.max_transfer }
    }

    /// How many of the `rest` bytes of a read the sender writes instead.
    pub fn senders_share(&self, rest: usize, direct: impl FnOnce() -> Direct) -> usize {
        let splits = self.rendezvous == Rendezvous::Auto && rest / 2 >= self.copy_piece && direct().split;
        if splits { rest / 2 } else { 0 }
    }

    /// Settles `Auto` for a message of `len` bytes, of which `rest` have yet to move.
    pub fn rendezvous_for(&self, len: usize, rest: usize, direct: impl FnOnce() -> Direct) -> Rendezvous {
        if self.rendezvous != Rendezvous::Auto {
            return self.rendezvous;
        }
        // One more packet costs less than exposing a buffer.
        if rest <= self.eager.min(self.copy_piece) {
            return Rendezvous::Copy;
        }
        match direct() {
            Direct { read: true, write, .. } if !write || len < self.write_threshold => Rendezvous::Read,
            Direct { write: true, .. } => Rendezvous::Write,
            _ => Rendezvous::Copy,
        }
    }
}
