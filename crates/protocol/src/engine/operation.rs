//! A send or a receive, from its start until it is released.

use super::failures::Failure;
use crate::{Buffer, Label, Pattern, PeerId, Ticket};

/// Names an operation until it is released. Ids are reused after that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Send(u32),
    Receive(u32),
}

/// When a send may end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendMode {
    /// As soon as its buffer is free.
    Standard,
    /// Only once it is matched.
    Synchronous,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Sent,
    /// `stored` is less than the arrival's length where the buffer was too short.
    Received {
        arrival: Arrival,
        stored: usize,
    },
    Cancelled,
    /// The buffer is no longer in use. A receive's may hold part of the message.
    Failed(Failure),
}

/// What a receiver learns of a message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Arrival {
    pub source: u32,
    pub tag: u32,
    pub fingerprint: u32,
    pub len: usize,
}

/// What happens when an operation ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Watch {
    Polled,
    /// A polled receive whose end the observer must hear of.
    Observed,
    Notify,
    Detached,
}

pub(super) struct Send<B> {
    pub peer: PeerId,
    pub label: Label,
    pub buffer: B,
    pub mode: SendMode,
    pub stage: SendStage,
    /// Transfers under way that move its bytes. A split read that gives out makes a second.
    pub pushes: u8,
    /// When it ended, by [`Engine::next_turn`](crate::Engine::next_turn).
    pub turn: u64,
    /// Lets the receiver read the buffer.
    pub ticket: Option<Ticket>,
    pub watch: Watch,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SendStage {
    Queued,
    Segmenting {
        sent: usize,
    },
    /// The receiver has yet to answer with a CTS or a FIN.
    RtsSent,
    /// Only its own writes or copies are left.
    Pushing,
    Sent,
    Cancelled,
    Failed(Failure),
}

pub(super) struct Receive<B> {
    pub pattern: Pattern,
    /// The process that the pattern names, or else the one whose message is on its way in.
    pub peer: Option<PeerId>,
    pub buffer: B,
    pub stage: ReceiveStage,
    /// Whether it is a posted matched probe, which only sets its message aside.
    pub is_probe: bool,
    pub arrival: Arrival,
    /// When it ended, by [`Engine::next_turn`](crate::Engine::next_turn).
    pub turn: u64,
    /// Lets the sender write the buffer.
    pub ticket: Option<Ticket>,
    pub watch: Watch,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ReceiveStage {
    Posted,
    /// Still posted, but it accepts any source, and a death in its context has not been acknowledged.
    Interrupted,
    /// The bytes come by segments, by reading, or from a fetch that was already under way.
    Matched,
    /// The sender has been asked for the bytes, or for those that are not being read.
    CtsSent {
        missing: usize,
        is_reading: bool,
    },
    Received,
    /// A posted matched probe has set this message aside.
    Probed {
        message: u32,
    },
    Cancelled,
    Failed(Failure),
}

impl Arrival {
    #[inline]
    pub(super) fn new(label: &Label, len: usize) -> Self {
        Self { source: label.envelope.source, tag: label.envelope.tag, fingerprint: label.fingerprint, len }
    }
}

impl<B> Send<B> {
    pub fn new(peer: PeerId, label: Label, buffer: B, mode: SendMode) -> Self {
        let (stage, watch) = (SendStage::Queued, Watch::Polled);
        Self { peer, label, buffer, mode, stage, pushes: 0, turn: 0, ticket: None, watch }
    }

    #[inline]
    pub fn outcome(&self) -> Option<Outcome> {
        match self.stage {
            SendStage::Sent => Some(Outcome::Sent),
            SendStage::Cancelled => Some(Outcome::Cancelled),
            SendStage::Failed(failure) => Some(Outcome::Failed(failure)),
            _ => None,
        }
    }
}

impl<B: Buffer> Receive<B> {
    #[inline]
    pub fn new(pattern: Pattern, peer: Option<PeerId>, buffer: B) -> Self {
        let stage = ReceiveStage::Posted;
        Self {
            pattern,
            peer,
            buffer,
            stage,
            is_probe: false,
            arrival: Arrival::default(),
            turn: 0,
            ticket: None,
            watch: Watch::Polled,
        }
    }

    #[inline]
    pub fn outcome(&self) -> Option<Outcome> {
        match self.stage {
            ReceiveStage::Received => {
                Some(Outcome::Received { arrival: self.arrival, stored: self.wanted() })
            }
            ReceiveStage::Probed { .. } => {
                Some(Outcome::Received { arrival: self.arrival, stored: self.arrival.len })
            }
            ReceiveStage::Interrupted => Some(Outcome::Failed(Failure::Unacknowledged)),
            ReceiveStage::Cancelled => Some(Outcome::Cancelled),
            ReceiveStage::Failed(failure) => Some(Outcome::Failed(failure)),
            _ => None,
        }
    }

    /// How much of the matched message fits.
    #[inline]
    pub fn wanted(&self) -> usize {
        self.arrival.len.min(self.buffer.size())
    }

    /// Pairs the receive with a message whose first bytes are at hand.
    #[inline(always)]
    pub fn begin(&mut self, arrival: Arrival, first_bytes: &[u8]) {
        self.arrival = arrival;
        self.stage = ReceiveStage::Matched;
        self.store(0, first_bytes);
    }

    /// Stores bytes, and drops whatever lies past the buffer's end.
    #[inline(always)]
    pub fn store(&mut self, offset: usize, bytes: &[u8]) {
        if let Some(room) = self.buffer.size().checked_sub(offset) {
            self.buffer.store(offset, &bytes[..bytes.len().min(room)]);
        }
    }
}
