//! The engine's data, and the steps that all of its jobs share.
//!
//! A link delivers packets while it is borrowed, so [`State`] takes them and only queues its answers.
//! [`Engine::progress`] then hands the queues to the link.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::failures::Failures;
use super::message::Messages;
use super::operation::{Op, Receive, ReceiveStage, Send, SendStage, Watch};
use super::peer::{Peer, Peers};
use super::transfer::{MatchedRts, Transfer};
use super::wave::Waves;
use crate::budget::Budget;
use crate::list::Links;
use crate::matching::Posted;
use crate::wire::Head;
use crate::{Buffer, Counters, Link, Method, PeerId, Slab, Ticket};

pub struct Engine<L: Link> {
    pub(super) link: L,
    pub(super) state: State<L::Buffer>,
}

/// A peer that was lost, or that broke the protocol. Nothing that involves it ends unless [`Engine::fail_peer`] is called.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub peer: PeerId,
    pub cause: String,
}

/// What the engine leaves to its owner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum News {
    Fault(Fault),
    /// What a peer gave to [`Engine::send_recovery`].
    Recovery {
        peer: PeerId,
        bytes: Vec<u8>,
    },
    /// A peer has answered a message by saying that its context is revoked.
    Revoked(u64),
}

pub(super) struct State<B> {
    pub peers: Peers,
    pub sends: Slab<Send<B>>,
    pub receives: Slab<Receive<B>>,
    pub transfers: Slab<Transfer>,
    pub posted: Posted,
    pub messages: Messages,
    /// Links the sends of each peer's backlog.
    pub backlogs: Links,
    pub budget: Budget,
    /// The sizes of all the unfinished receives that have sent a CTS.
    pub inflow: usize,
    /// A logical clock that orders the ends of operations.
    pub turns: u64,
    /// Matched rendezvous whose way of moving is yet to be chosen.
    pub matched_rts: Vec<MatchedRts>,
    /// Tickets to revoke.
    pub spent_tickets: Vec<(PeerId, Ticket)>,
    /// Peers with something queued.
    pub busy: Vec<PeerId>,
    /// Whether any of the three above needs attention, or a fetch may now fit.
    pub has_deferred: bool,
    /// Operations that have ended and were to be notified.
    pub finished: Vec<Op>,
    /// It has at most one fault a peer.
    pub news: VecDeque<News>,
    pub failures: Failures,
    /// The notes of which only a part has come.
    pub partial_notes: BTreeMap<PeerId, Vec<u8>>,
    /// Those that have come, until the runtime takes them.
    pub declarations: Vec<(PeerId, Vec<u8>)>,
    pub waves: Waves,
    pub stall_flag: Arc<AtomicBool>,
    pub counters: Counters,
}

/// `None` where a packet makes no sense.
pub(super) type Checked = Option<()>;

pub(super) fn check(holds: bool) -> Checked {
    holds.then_some(())
}

impl<B: Buffer> State<B> {
    pub fn new(ranks: u32, budget: usize, opening_credit: usize) -> Self {
        Self {
            peers: Peers::new(ranks, opening_credit),
            sends: Slab::default(),
            receives: Slab::default(),
            transfers: Slab::default(),
            posted: Posted::default(),
            messages: Messages::default(),
            backlogs: Links::default(),
            budget: Budget::new(budget, ranks as usize * opening_credit),
            inflow: 0,
            turns: 0,
            matched_rts: Vec::new(),
            spent_tickets: Vec::new(),
            busy: Vec::new(),
            has_deferred: false,
            finished: Vec::new(),
            news: VecDeque::new(),
            failures: Failures::default(),
            partial_notes: BTreeMap::new(),
            declarations: Vec::new(),
            waves: Waves::default(),
            stall_flag: Arc::default(),
            counters: Counters::default(),
        }
    }

    pub fn peer(&mut self, id: PeerId) -> &mut Peer {
        self.peers.get_or_meet(id, &mut self.budget)
    }

    pub fn count_piece(&mut self, id: PeerId, method: Method, rail: usize, len: usize) {
        let peer = self.peers.get_or_meet(id, &mut self.budget);
        self.counters.count_piece(&mut peer.counters, method, rail, len);
    }

    /// Has the observer, if there is one, hear of a new receive's end.
    pub fn show_to_observer(&mut self, receive: u32) {
        if self.counters.is_observed() {
            self.receives[receive].watch = Watch::Observed;
        }
    }

    /// Marks a peer as having output, and gives it.
    pub fn enqueue(&mut self, id: PeerId) -> &mut Peer {
        let peer = self.peers.get_or_meet(id, &mut self.budget);
        if !std::mem::replace(&mut peer.busy, true) {
            self.busy.push(id);
        }
        self.has_deferred = true;
        peer
    }

    /// Queues a packet with no payload, unless the peer has failed.
    pub fn queue_control(&mut self, id: PeerId, head: Head) {
        if !self.failures.has_peer(id) {
            self.enqueue(id).replies.push_back(head);
        }
    }

    pub fn join_backlog(&mut self, peer: PeerId, send: u32) {
        self.enqueue(peer);
        self.backlogs.append(&mut self.peers.get_or_meet(peer, &mut self.budget).backlog, send);
    }

    pub fn leave_backlog(&mut self, peer: PeerId, send: u32) {
        self.backlogs.unlink(&mut self.peers.get_or_meet(peer, &mut self.budget).backlog, send);
    }

    /// Ends a send. In a failed context it fails, however it would have ended.
    pub fn finish_send(&mut self, id: u32, stage: SendStage) {
        self.revoke_send_ticket(id);
        let send = &mut self.sends[id];
        let failure = self.failures.of(send.label.envelope.context, None);
        self.turns += 1;
        (send.stage, send.turn) = (failure.map_or(stage, SendStage::Failed), self.turns);
        let watch = send.watch;
        self.announce(Op::Send(id), watch);
    }

    /// Ends a receive whose last byte has come, and whose context may have failed since it was matched.
    pub fn complete_receive(&mut self, id: u32) {
        let failure = self.failures.of(self.receives[id].pattern.context(), None);
        self.finish_receive(id, failure.map_or(ReceiveStage::Received, ReceiveStage::Failed));
    }

    #[inline(always)]
    pub fn finish_receive(&mut self, id: u32, stage: ReceiveStage) {
        let receive = &mut self.receives[id];
        self.turns += 1;
        (receive.stage, receive.turn) = (stage, self.turns);
        if receive.watch != Watch::Polled {
            let watch = receive.watch;
            self.announce(Op::Receive(id), watch);
        }
    }

    pub fn revoke_send_ticket(&mut self, id: u32) {
        let send = &mut self.sends[id];
        if let Some(ticket) = send.ticket.take() {
            self.spent_tickets.push((send.peer, ticket));
            self.has_deferred = true;
        }
    }

    pub fn watch(&mut self, op: Op) -> &mut Watch {
        match op {
            Op::Send(id) => &mut self.sends[id].watch,
            Op::Receive(id) => &mut self.receives[id].watch,
        }
    }

    #[inline(always)]
    pub fn discard(&mut self, op: Op) {
        match op {
            Op::Send(id) => self.sends.discard(id),
            Op::Receive(id) => self.receives.discard(id),
        }
    }

    #[inline(never)]
    fn announce(&mut self, op: Op, watch: Watch) {
        if let Op::Receive(id) = op
            && let Receive { stage: ReceiveStage::Received, pattern, arrival, .. } = &self.receives[id]
        {
            self.counters.note_received(pattern.context(), *arrival);
        }
        match watch {
            Watch::Polled | Watch::Observed => {}
            Watch::Notify => self.finished.push(op),
            Watch::Detached => self.discard(op),
        }
    }
}
