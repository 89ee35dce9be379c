//! What the runtime calls to send, receive, probe, cancel and make progress.

use super::failures::Failure;
use super::note::Note;
use super::operation::{Arrival, Op, Outcome, Receive, ReceiveStage, Send, SendMode, SendStage, Watch};
use super::state::{Engine, News, State};
use crate::wire::Head;
use crate::{Counters, Label, Limits, Link, Observer, Pattern, PeerCounters, PeerId, Selector};

/// A message that a matched probe has set aside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MessageId(pub u32);

impl<L: Link> Engine<L> {
    /// Makes an engine. The first `ranks` peers start with `opening_credit` in both directions, and later ones with none.
    pub fn new(link: L, ranks: u32, budget: usize, opening_credit: usize) -> Self {
        Self { link, state: State::new(ranks, budget, opening_credit) }
    }

    #[inline]
    pub fn link(&mut self) -> &mut L {
        &mut self.link
    }

    /// Starts a send that [`try_send`](Self::try_send) could not finish.
    pub fn send(&mut self, peer: PeerId, label: Label, buffer: L::Buffer, mode: SendMode) -> Op {
        if self.failure(label.envelope.context, Some(peer)).is_none() && self.lacks_credit(peer, &buffer) {
            // More may be waiting in the link, and is cheaper to pick up than to do without.
            self.progress();
        }
        let id = self.state.sends.insert(Send::new(peer, label, buffer, mode));
        match self.failure(label.envelope.context, Some(peer)) {
            Some(failure) => self.state.finish_send(id, SendStage::Failed(failure)),
            None => self.state.join_backlog(peer, id),
        }
        self.run_deferred();
        Op::Send(id)
    }

    #[inline(always)]
    pub fn receive(&mut self, selector: impl Into<Selector>, buffer: L::Buffer) -> Op {
        let Selector { pattern, peer } = selector.into();
        let id = self.state.receives.insert_with(|| Receive::new(pattern, peer, buffer));
        if self.state.failures.any {
            self.receive_with_care(id, pattern);
        } else if let Some(message) = self.state.messages.find(&{ pattern }) {
            self.state.messages.unlist(message);
            self.hand_over(message, id);
        } else {
            self.state.posted.push(id, pattern);
        }
        Op::Receive(id)
    }

    /// Describes the message that a receive with this pattern would get.
    pub fn probe(&mut self, pattern: Pattern) -> Option<Arrival> {
        self.state.messages.find(&pattern).map(|id| self.state.messages.arrival(id))
    }

    /// A matched probe: like [`probe`](Self::probe), but no later receive or probe sees the message.
    pub fn mprobe(&mut self, pattern: Pattern) -> Option<(MessageId, Arrival)> {
        let id = self.state.messages.find(&pattern)?;
        self.state.messages.unlist(id);
        self.state.messages.set_probed(id, true);
        Some((MessageId(id), self.state.messages.arrival(id)))
    }

    /// The label of a message that a matched probe has set aside, until it is received.
    pub fn probed_label(&self, MessageId(id): MessageId) -> Option<Label> {
        self.state.messages.is_probed(id).then(|| self.state.messages.label(id))
    }

    /// Receives a message that a matched probe has set aside. `None` if there is no such message.
    pub fn mrecv(&mut self, message: MessageId, buffer: L::Buffer) -> Option<Op> {
        let (pattern, MessageId(message)) = (self.probed_label(message)?.envelope.pattern(0), message);
        let peer = Some(self.state.messages.get(message).peer);
        self.state.messages.set_probed(message, false);
        let id = self.state.receives.insert(Receive::new(pattern, peer, buffer));
        self.state.show_to_observer(id);
        let is_lost = self.state.failures.lost_messages.remove(&message);
        match self.failure(pattern.context(), peer.filter(|_| is_lost)) {
            Some(failure) => {
                self.state.drop_unless_fetching(message);
                self.state.finish_receive(id, ReceiveStage::Failed(failure));
            }
            None => self.hand_over(message, id),
        }
        Some(Op::Receive(id))
    }

    /// Ends an operation with [`Outcome::Cancelled`] if no part of it has been matched. Otherwise it goes on.
    pub fn cancel(&mut self, op: Op) {
        match op {
            Op::Receive(id)
                if matches!(
                    self.state.receives[id].stage,
                    ReceiveStage::Posted | ReceiveStage::Interrupted
                ) =>
            {
                self.state.posted.remove(id);
                self.state.finish_receive(id, ReceiveStage::Cancelled);
            }
            Op::Receive(_) => {}
            Op::Send(id) => {
                let Send { peer, stage, .. } = self.state.sends[id];
                match stage {
                    SendStage::Queued => {
                        self.state.leave_backlog(peer, id);
                        self.state.finish_send(id, SendStage::Cancelled);
                    }
                    SendStage::RtsSent => self.state.queue_control(peer, Head::Cancel { send: id }),
                    _ => {}
                }
            }
        }
        self.run_deferred();
    }

    /// Takes what has arrived and sends what it can. Tells whether anything moved.
    #[inline(always)]
    pub fn progress(&mut self) -> bool {
        let arrived = self.link.poll(&mut self.state);
        if self.state.has_deferred { self.run_deferred() | arrived } else { arrived }
    }

    /// The context of an operation that exists and has not been given up.
    #[inline(always)]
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

    /// Whether it is a receive that no message has matched yet. It is the quickest question about an operation.
    #[inline(always)]
    pub fn is_posted(&self, receive: u32) -> bool {
        self.state.receives.get(receive).is_some_and(|it| matches!(it.stage, ReceiveStage::Posted))
    }

    /// Releases a receive that has stored a whole message, and describes the message. It leaves any other as it is.
    #[inline(always)]
    pub fn take_received(&mut self, receive: u32) -> Option<Arrival> {
        let found = self.state.receives.get(receive)?;
        let Arrival { source, tag, fingerprint, len } = found.arrival;
        if !matches!(found.stage, ReceiveStage::Received) || found.wanted() < len {
            return None;
        }
        self.state.receives.discard(receive);
        Some(Arrival { source, tag, fingerprint, len })
    }

    /// How an operation ended, if it has.
    #[inline(always)]
    pub fn outcome(&self, op: Op) -> Option<Outcome> {
        match op {
            Op::Send(id) => self.state.sends[id].outcome(),
            Op::Receive(id) => self.state.receives[id].outcome(),
        }
    }

    /// How an operation ended, if it has, and then it is released. An interrupted receive is withdrawn.
    #[inline(always)]
    pub fn collect(&mut self, op: Op) -> Option<Outcome> {
        let outcome = self.outcome(op)?;
        if let (Outcome::Failed(Failure::Unacknowledged), Op::Receive(id)) = (outcome, op) {
            self.state.posted.remove(id);
        }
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

    /// Frees an operation. One that has not ended goes on, and keeps its buffer until it does.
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

    /// Sends bytes that reach the peer before any later RTS, and need no receive.
    pub fn declare(&mut self, peer: PeerId, bytes: Vec<u8>) {
        if !self.state.failures.has_peer(peer) {
            self.state.send_note(peer, &Note::Declaration(bytes));
            self.run_deferred();
        }
    }

    pub fn take_declarations(&mut self) -> Vec<(PeerId, Vec<u8>)> {
        std::mem::take(&mut self.state.declarations)
    }

    pub fn take_news(&mut self) -> Option<News> {
        self.state.news.pop_front()
    }

    /// Whether [`next_finished`](Self::next_finished) or [`take_news`](Self::take_news) would give something.
    #[inline(always)]
    pub fn has_news(&self) -> bool {
        !self.state.finished.is_empty() || !self.state.news.is_empty()
    }

    /// Frees the hash tables, which valgrind would take for leaks. Nothing may be matched afterwards.
    pub fn close(&mut self) {
        self.state.posted = Default::default();
        self.state.messages.drop_indexes();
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
        let is_under_way = |stage| matches!(stage, ReceiveStage::Matched | ReceiveStage::CtsSent { .. });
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

    /// Whether the messages that leave from now on are counted.
    pub fn set_counting(&mut self, is_counting: bool) {
        self.state.counters.set_counting(is_counting);
    }

    /// Tells the observer of the sends and receives that start from now on.
    pub fn observe(&mut self, observer: Box<dyn Observer>) {
        self.state.counters.set_observer(observer);
        self.state.failures.any = true;
    }

    /// Whether the bytes of a long message are on their way in or out, as far as this side can tell at once.
    pub fn is_transferring(&self) -> bool {
        self.state.inflow > 0 || !self.state.transfers.is_empty() || self.has_output()
    }

    pub fn counters(&self) -> &Counters {
        &self.state.counters
    }

    /// The peers that this rank has talked to, and the link, which can say what carried the traffic.
    pub fn peer_counters(&mut self) -> (&mut L, impl Iterator<Item = (PeerId, &PeerCounters)>) {
        (&mut self.link, self.state.peers.iter().map(|(id, peer)| (id, &peer.counters)))
    }

    /// Matches or posts a new receive, where there are failures or an observer.
    #[cold]
    #[inline(never)]
    fn receive_with_care(&mut self, id: u32, pattern: Pattern) {
        self.state.show_to_observer(id);
        let Some(message) = self.state.messages.find(&pattern) else {
            return self.state.post_among_failures(id);
        };
        self.state.messages.unlist(message);
        self.hand_over(message, id);
    }

    #[inline(never)]
    fn hand_over(&mut self, message: u32, receive: u32) {
        self.state.deliver_unexpected(message, receive);
        if self.state.has_deferred {
            self.run_deferred();
        }
    }

    /// Does the work that needs the link: fetches, new rendezvous, queued packets and spent tickets.
    /// Tells whether anything moved.
    #[inline(never)]
    pub(super) fn run_deferred(&mut self) -> bool {
        self.state.fetch_what_fits();
        self.start_matched_rts();
        let moved = self.transmit();
        for (peer, ticket) in self.state.spent_tickets.drain(..) {
            self.link.revoke(peer, &ticket);
        }
        self.state.has_deferred = !self.state.busy.is_empty();
        moved
    }
}
