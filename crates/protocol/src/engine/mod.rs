//! One rank's side of every message: what the runtime calls.
//!
//! A link delivers packets while it is borrowed, so [`State`] takes them and only queues its answers.
//! [`Engine::progress`] then hands the queues to the link.

mod arrive;
mod credit;
mod deliver;
mod inspect;
mod message;
mod notes;
mod operation;
mod peer;
mod presence;
mod rendezvous;
mod transmit;
mod waves;

use crate::budget::Budget;
use crate::matching::{Posted, Queue, Unexpected};
use crate::wire::Head;
use crate::{Counters, Label, Limits, Link, Pattern, PeerCounters, PeerId, Slab, Ticket};
pub use inspect::{Aim, Operation, Unreceived};
use message::Message;
use notes::Unfinished;
pub use operation::{Arrival, Completion, Op, Outcome};
use operation::{Receive, ReceiveStage, Send, SendStage, Watch};
use peer::Peers;
pub use presence::Presence;
use rendezvous::{Accepted, Transfer};
use waves::Waves;
pub use waves::{Offer, Question};

pub struct Engine<L: Link> {
    link: L,
    state: State<L::Buffer>,
}

/// A message that a matched probe has set aside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MessageId(pub u32);

/// A lost or senseless peer. Nothing that involves it will complete.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub peer: PeerId,
    pub cause: String,
}

struct State<B> {
    peers: Peers,
    sends: Slab<Send<B>>,
    receives: Slab<Receive<B>>,
    messages: Slab<Message>,
    transfers: Slab<Transfer>,
    posted: Posted,
    unexpected: Unexpected,
    budget: Budget,
    /// The sizes of all the receives that are cleared and unfinished.
    inflow: usize,
    /// A logical clock that orders the ends of operations.
    turns: u64,
    /// Offers that will be fetched as soon as the budget has room.
    awaiting_room: Queue,
    /// Matched offers whose way of moving is yet to be chosen.
    accepted: Vec<Accepted>,
    spent_tickets: Vec<(PeerId, Ticket)>,
    /// Peers with something queued.
    busy: Vec<PeerId>,
    /// Whether any of the four above needs attention.
    unsettled: bool,
    finished: Vec<Op>,
    /// At most one a peer, the oldest last.
    faults: Vec<Fault>,
    /// Over all ranks, these two are equal when nothing is in flight.
    packets_sent: u64,
    packets_received: u64,
    unfinished_notes: Unfinished,
    waves: Waves,
    counters: Counters,
}

impl<L: Link> Engine<L> {
    /// The first `ranks` peers start with `opening_credit` in both directions, and later ones with none.
    pub fn new(link: L, ranks: u32, budget: usize, opening_credit: usize) -> Self {
        let state = State {
            peers: Peers::new(ranks, opening_credit),
            sends: Slab::default(),
            receives: Slab::default(),
            messages: Slab::default(),
            transfers: Slab::default(),
            posted: Posted::default(),
            unexpected: Unexpected::default(),
            budget: Budget::new(budget, ranks as usize * opening_credit),
            inflow: 0,
            turns: 0,
            awaiting_room: Queue::default(),
            accepted: Vec::new(),
            spent_tickets: Vec::new(),
            busy: Vec::new(),
            unsettled: false,
            finished: Vec::new(),
            faults: Vec::new(),
            packets_sent: 0,
            packets_received: 0,
            unfinished_notes: Unfinished::default(),
            waves: Waves::default(),
            counters: Counters::default(),
        };
        Self { link, state }
    }

    #[inline]
    pub fn link(&mut self) -> &mut L {
        &mut self.link
    }

    /// Starts a send that [`try_send`](Self::try_send) could not finish.
    pub fn send(&mut self, peer: PeerId, label: Label, buffer: L::Buffer, completion: Completion) -> Op {
        self.limits(peer);
        if self.lacks_credit(peer, &buffer) {
            // More may be waiting in the link, and is cheaper to pick up than to do without.
            self.progress();
        }
        let id = self.state.sends.insert(Send::new(peer, label, buffer, completion));
        self.state.enqueue(peer).backlog.push_back(id);
        self.settle();
        Op::Send(id)
    }

    #[inline(always)]
    pub fn receive(&mut self, pattern: Pattern, buffer: L::Buffer) -> Op {
        let id = self.state.receives.insert(Receive::new(pattern, buffer));
        match self.state.unexpected.find(&pattern) {
            None => self.state.posted.push(id, pattern),
            Some(message) => {
                self.state.unexpected.remove(message);
                self.hand_over(message, id);
            }
        }
        Op::Receive(id)
    }

    /// Describes the message that a receive with this pattern would get.
    pub fn probe(&mut self, pattern: Pattern) -> Option<Arrival> {
        self.state.unexpected.find(&pattern).map(|id| self.state.messages[id].arrival())
    }

    /// Like [`probe`](Self::probe), but no later receive or probe sees the message.
    pub fn claim(&mut self, pattern: Pattern) -> Option<(MessageId, Arrival)> {
        let id = self.state.unexpected.find(&pattern)?;
        self.state.unexpected.remove(id);
        self.state.messages[id].claimed = true;
        Some((MessageId(id), self.state.messages[id].arrival()))
    }

    /// The label of a message that is claimed and not yet received.
    pub fn claimed(&self, MessageId(id): MessageId) -> Option<Label> {
        self.state.messages.get(id).filter(|message| message.claimed).map(|message| message.label)
    }

    /// `None` unless the message is claimed and not yet received.
    pub fn receive_claimed(&mut self, message: MessageId, buffer: L::Buffer) -> Option<Op> {
        let pattern = self.claimed(message)?.envelope.pattern(0);
        self.state.messages[message.0].claimed = false;
        let id = self.state.receives.insert(Receive::new(pattern, buffer));
        self.hand_over(message.0, id);
        Some(Op::Receive(id))
    }

    /// Ends an operation with [`Outcome::Cancelled`] if no part of it has been matched. Otherwise it goes on.
    pub fn cancel(&mut self, op: Op) {
        match op {
            Op::Receive(id) if self.state.receives[id].stage == ReceiveStage::Posted => {
                self.state.posted.remove(id);
                self.state.finish_receive(id, ReceiveStage::Cancelled);
            }
            Op::Receive(_) => {}
            Op::Send(id) => {
                let Send { peer, label, ref stage, .. } = self.state.sends[id];
                match stage {
                    SendStage::Queued => self.state.cancel_queued(id),
                    SendStage::Offered => {
                        self.state.tell(peer, Head::Cancel { envelope: label.envelope, send: id })
                    }
                    _ => {}
                }
            }
        }
        self.settle();
    }

    /// Takes what has arrived and sends what it can. Tells whether anything moved.
    #[inline(always)]
    pub fn progress(&mut self) -> bool {
        let arrived = self.link.poll(&mut self.state);
        if self.state.unsettled { self.settle() | arrived } else { arrived }
    }

    /// The context of an operation that exists and has not been given up.
    #[inline]
    pub fn context(&self, op: Op) -> Option<u64> {
        let (context, watch) = match op {
            Op::Send(id) => self.state.sends.get(id).map(|send| (send.label.envelope.context, send.watch))?,
            Op::Receive(id) => self.state.receives.get(id).map(|it| (it.pattern.context(), it.watch))?,
        };
        (watch != Watch::Detached).then_some(context)
    }

    /// Whether it is a send whose bytes have been asked for, and which therefore ends with no call by its receiver.
    pub fn is_pushing(&self, op: Op) -> bool {
        matches!(op, Op::Send(id) if self.state.sends.get(id).is_some_and(|it| it.stage == SendStage::Pushing))
    }

    /// How an operation ended, if it has.
    #[inline(always)]
    pub fn outcome(&self, op: Op) -> Option<Outcome> {
        match op {
            Op::Send(id) => self.state.sends[id].outcome(),
            Op::Receive(id) => self.state.receives[id].outcome(),
        }
    }

    /// How an operation ended, if it has, and then it is released.
    #[inline(always)]
    pub fn collect(&mut self, op: Op) -> Option<Outcome> {
        let outcome = self.outcome(op)?;
        self.state.discard(op);
        Some(outcome)
    }

    /// When a finished operation ended, by the clock of [`next_turn`](Self::next_turn).
    #[inline]
    pub fn turn(&self, op: Op) -> u64 {
        match op {
            Op::Send(id) => self.state.sends[id].turn,
            Op::Receive(id) => self.state.receives[id].turn,
        }
    }

    /// Advances the logical clock, as each operation does when it ends.
    #[inline]
    pub fn next_turn(&mut self) -> u64 {
        self.state.turns += 1;
        self.state.turns
    }

    /// Gives an operation up. One that has not ended goes on, and keeps its buffer until it does.
    #[inline(always)]
    pub fn release(&mut self, op: Op) {
        if self.collect(op).is_none() {
            *self.state.watch(op) = Watch::Detached;
        }
    }

    /// Has [`next_finished`](Self::next_finished) give the operation when it ends.
    pub fn notify(&mut self, op: Op) {
        *self.state.watch(op) = Watch::Notify;
    }

    #[inline]
    pub fn next_finished(&mut self) -> Option<Op> {
        self.state.finished.pop()
    }

    pub fn take_fault(&mut self) -> Option<Fault> {
        self.state.faults.pop()
    }

    /// Whether either of the two above would give something.
    #[inline(always)]
    pub fn has_news(&self) -> bool {
        !self.state.finished.is_empty() || !self.state.faults.is_empty()
    }

    /// Nothing will be matched any more. It frees the hash tables, which valgrind would take for leaks.
    pub fn close(&mut self) {
        (self.state.posted, self.state.unexpected) = Default::default();
    }

    /// The limits in force for a peer.
    pub fn limits(&mut self, peer: PeerId) -> Limits {
        *self.state.peer(peer).limits.get_or_insert_with(|| self.link.limits(peer).consistent())
    }

    /// The peers that must act before something under way here can go on.
    pub fn stalled_on(&self) -> impl Iterator<Item = PeerId> {
        self.state.peers.iter().filter(|(_, peer)| peer.is_awaited()).map(|(id, _)| id)
    }

    /// Whether a receive has been matched and has not ended.
    pub fn is_receiving(&self) -> bool {
        let is_under_way = |stage| matches!(stage, ReceiveStage::Matched | ReceiveStage::Cleared { .. });
        self.state.receives.iter().any(|(_, receive)| is_under_way(receive.stage))
    }

    /// Whether something waits for room in the link.
    pub fn has_output(&self) -> bool {
        !self.state.busy.is_empty()
    }

    /// The bytes of the budget that unexpected messages hold now.
    pub fn unexpected_bytes(&self) -> usize {
        self.state.budget.held()
    }

    pub fn peak_unexpected_bytes(&self) -> usize {
        self.state.budget.peak()
    }

    /// Counts the messages that leave from now on.
    pub fn start_counting(&mut self) {
        self.state.counters.is_on = true;
    }

    pub fn counters(&self) -> &Counters {
        &self.state.counters
    }

    /// The peers that this rank has talked to, and the link, which can say what carried the traffic.
    pub fn peer_counters(&mut self) -> (&mut L, impl Iterator<Item = (PeerId, &PeerCounters)>) {
        (&mut self.link, self.state.peers.iter().map(|(id, peer)| (id, &peer.counters)))
    }

    #[inline(never)]
    fn hand_over(&mut self, message: u32, receive: u32) {
        self.state.deliver_unexpected(message, receive);
        if self.state.unsettled {
            self.settle();
        }
    }

    /// Does all that was put off for want of the link. Tells whether anything moved.
    #[inline(never)]
    fn settle(&mut self) -> bool {
        self.state.fetch_what_fits();
        self.start_accepted();
        let moved = self.transmit();
        for (peer, ticket) in self.state.spent_tickets.drain(..) {
            self.link.revoke(peer, &ticket);
        }
        self.state.unsettled = !self.state.busy.is_empty();
        moved
    }
}
