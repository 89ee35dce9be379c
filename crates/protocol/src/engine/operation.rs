//! A send or a receive, from its start until it is released.

use super::State;
use crate::{Buffer, Label, Pattern, PeerId, Ticket};

/// Names an operation until it is released. Ids are reused after that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Send(u32),
    Receive(u32),
}

/// When a send may end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completion {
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
    Notify,
    Detached,
}

pub(super) struct Send<B> {
    pub peer: PeerId,
    pub label: Label,
    pub buffer: B,
    pub completion: Completion,
    pub stage: SendStage,
    /// Transfers under way that move its bytes. A split read that gives out makes a second.
    pub pushes: u8,
    /// When it ended, by [`Engine::next_turn`](super::Engine::next_turn).
    pub turn: u64,
    /// Lets the receiver read the buffer.
    pub ticket: Option<Ticket>,
    pub watch: Watch,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SendStage {
    Queued,
    Segmenting { sent: usize },
    Offered,
    Pushing,
    Sent,
    Cancelled,
}

pub(super) struct Receive<B> {
    pub pattern: Pattern,
    pub buffer: B,
    pub stage: ReceiveStage,
    pub arrival: Arrival,
    /// When it ended, by [`Engine::next_turn`](super::Engine::next_turn).
    pub turn: u64,
    /// Lets the sender write the buffer.
    pub ticket: Option<Ticket>,
    pub watch: Watch,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ReceiveStage {
    Posted,
    /// The bytes come by segments, by reading, or from a fetch that was already under way.
    Matched,
    /// `peer` has been asked for the bytes, or for those that are not being read.
    Cleared {
        peer: PeerId,
        missing: usize,
        is_reading: bool,
    },
    Received,
    Cancelled,
}

impl Arrival {
    #[inline]
    pub(super) fn new(label: &Label, len: usize) -> Self {
        Self { source: label.envelope.source, tag: label.envelope.tag, fingerprint: label.fingerprint, len }
    }
}

impl<B> Send<B> {
    pub fn new(peer: PeerId, label: Label, buffer: B, completion: Completion) -> Self {
        let (stage, watch) = (SendStage::Queued, Watch::Polled);
        Self { peer, label, buffer, completion, stage, pushes: 0, turn: 0, ticket: None, watch }
    }

    #[inline]
    pub fn outcome(&self) -> Option<Outcome> {
        match self.stage {
            SendStage::Sent => Some(Outcome::Sent),
            SendStage::Cancelled => Some(Outcome::Cancelled),
            _ => None,
        }
    }
}

impl<B: Buffer> Receive<B> {
    #[inline]
    pub fn new(pattern: Pattern, buffer: B) -> Self {
        let stage = ReceiveStage::Posted;
        Self {
            pattern,
            buffer,
            stage,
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
            ReceiveStage::Cancelled => Some(Outcome::Cancelled),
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

    /// Drops whatever lies past the buffer's end.
    #[inline(always)]
    pub fn store(&mut self, offset: usize, bytes: &[u8]) {
        if let Some(room) = self.buffer.size().checked_sub(offset) {
            self.buffer.store(offset, &bytes[..bytes.len().min(room)]);
        }
    }
}

impl<B: Buffer> State<B> {
    pub(super) fn finish_send(&mut self, id: u32, stage: SendStage) {
        self.revoke_send_ticket(id);
        let send = &mut self.sends[id];
        self.turns += 1;
        (send.stage, send.turn) = (stage, self.turns);
        let watch = send.watch;
        self.announce(Op::Send(id), watch);
    }

    #[inline(always)]
    pub(super) fn finish_receive(&mut self, id: u32, stage: ReceiveStage) {
        let receive = &mut self.receives[id];
        self.turns += 1;
        (receive.stage, receive.turn) = (stage, self.turns);
        if receive.watch != Watch::Polled {
            let watch = receive.watch;
            self.announce(Op::Receive(id), watch);
        }
    }

    pub(super) fn cancel_queued(&mut self, id: u32) {
        let peer = self.sends[id].peer;
        let backlog = &mut self.peer(peer).backlog;
        // Programs cancel their sends in order, or in reverse.
        let mut from_both_ends = (0..backlog.len()).flat_map(|at| [at, backlog.len() - 1 - at]);
        let place = from_both_ends.find(|at| backlog[*at] == id);
        backlog.remove(place.expect("a queued send is in the backlog"));
        self.finish_send(id, SendStage::Cancelled);
    }

    pub(super) fn revoke_send_ticket(&mut self, id: u32) {
        let send = &mut self.sends[id];
        if let Some(ticket) = send.ticket.take() {
            self.spent_tickets.push((send.peer, ticket));
            self.unsettled = true;
        }
    }

    pub(super) fn watch(&mut self, op: Op) -> &mut Watch {
        match op {
            Op::Send(id) => &mut self.sends[id].watch,
            Op::Receive(id) => &mut self.receives[id].watch,
        }
    }

    #[inline(always)]
    pub(super) fn discard(&mut self, op: Op) {
        match op {
            Op::Send(id) => self.sends.discard(id),
            Op::Receive(id) => self.receives.discard(id),
        }
    }

    #[inline(never)]
    fn announce(&mut self, op: Op, watch: Watch) {
        match watch {
            Watch::Polled => {}
            Watch::Notify => self.finished.push(op),
            Watch::Detached => self.discard(op),
        }
    }
}
