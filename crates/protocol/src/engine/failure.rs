//! Fails everything that concerns one peer or one context.
//!
//! An operation ends only once nothing can touch its buffer. With a failed peer, that is as soon as the link has
//! reported the pieces that it holds. In a failed context the peer lives, and may be reading or writing the buffer.
//! So a message that is already matched or fetched moves to its end, which needs no call on either side, and its
//! operations then fail.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::failures::{Breach, Failure};
use super::message::{Partial, Rest};
use super::note::Note;
use super::operation::{Op, ReceiveStage, SendStage, Watch};
use super::state::{Engine, News, State};
use super::transfer::Side;
use crate::list::Ends;
use crate::wire::Head;
use crate::{Buffer, Link, PeerId, Selector};

impl<L: Link> Engine<L> {
    /// Fails every operation with a peer, now and later. Its messages can still be received, up to the first that is
    /// not whole. The peer must have ended or be cut off, since nothing else stops its own reads and writes.
    pub fn fail_peer(&mut self, peer: PeerId) {
        self.state.fail_peer(peer);
        self.run_deferred();
    }

    /// Fails every operation in a context and in its collective twin, or in that alone, now and later, and drops their messages.
    /// A peer with an open RTS in it, in either direction, is told and does the same.
    pub fn fail_context(&mut self, context: u64, breach: Breach) {
        self.state.fail_context(context, breach);
        self.run_deferred();
    }

    /// Says whether a context has a death that the program has not acknowledged. While it has, a receive from any
    /// source is *interrupted*: it has [`Failure::Unacknowledged`] as its outcome, and yet stays posted until it is collected.
    pub fn set_unacknowledged(&mut self, context: u64, is_so: bool) {
        let State { failures, receives, .. } = &mut self.state;
        if !is_so && !failures.unacknowledged.remove(&context) {
            return;
        }
        let (from, to) = (ReceiveStage::Posted, ReceiveStage::Interrupted);
        let (from, to) = if is_so { (from, to) } else { (to, from) };
        failures.raise();
        failures.unacknowledged.extend(is_so.then_some(context));
        let chosen = receives.iter().filter(|(_, it)| {
            let is_wild = it.pattern.context() == context && it.pattern.source().is_none();
            is_wild && it.stage == from && it.watch != Watch::Detached
        });
        for id in chosen.map(|(id, _)| id).collect::<Vec<_>>() {
            self.state.finish_receive(id, to);
        }
    }

    /// Sends a message of [`Recovery`](crate::Recovery), which needs no credit.
    pub fn send_recovery(&mut self, peer: PeerId, bytes: Vec<u8>) {
        self.state.peer(peer).packets_sent += 1;
        self.state.send_note(peer, &Note::Recovery(bytes));
        self.run_deferred();
    }

    pub fn has_failed(&self, peer: PeerId) -> bool {
        self.state.failures.has_peer(peer)
    }

    /// How a receive or a probe that has found no message would fail.
    #[inline(always)]
    pub fn obstacle(&self, selector: Selector) -> Option<Failure> {
        self.state.failures.any.then(|| self.state.obstacle(selector))?
    }

    /// How an operation in this context, with this peer or any, would fail.
    #[inline(always)]
    pub fn failure(&self, context: u64, peer: Option<PeerId>) -> Option<Failure> {
        self.state.failures.of(context, peer)
    }

    /// A flag that goes up with the first failure, for waits that do not take the engine's lock.
    pub fn failure_flag(&self) -> Arc<AtomicBool> {
        self.state.failures.flag.clone()
    }
}

impl<B: Buffer> State<B> {
    #[cold]
    pub(super) fn hear_breach(&mut self, context: u64, breach: Breach) {
        if self.fail_context(context, breach) && breach == Breach::Revoked {
            self.news.push_back(News::Revoked(context & !1));
        }
    }

    pub(super) fn hear_recovery(&mut self, peer: PeerId, bytes: Vec<u8>) {
        self.peer(peer).packets_received += 1;
        self.news.push_back(News::Recovery { peer, bytes });
    }

    /// Posts a new receive that has found no message, unless it can never have one.
    #[cold]
    #[inline(never)]
    pub(super) fn post_among_failures(&mut self, id: u32) {
        let (pattern, peer) = (self.receives[id].pattern, self.receives[id].peer);
        self.posted.push(id, pattern);
        match self.obstacle(Selector { pattern, peer }) {
            Some(Failure::Unacknowledged) => self.finish_receive(id, ReceiveStage::Interrupted),
            Some(failure) => self.fail_receive(id, failure),
            None => {}
        }
    }

    #[cold]
    fn obstacle(&self, Selector { pattern, peer }: Selector) -> Option<Failure> {
        let is_interrupted =
            pattern.source().is_none() && self.failures.unacknowledged.contains(&pattern.context());
        self.failures.of(pattern.context(), peer).or(is_interrupted.then_some(Failure::Unacknowledged))
    }

    /// Tells whether that changed anything.
    #[cold]
    fn fail_context(&mut self, context: u64, breach: Breach) -> bool {
        if !self.failures.add_context(context, breach) {
            return false;
        }
        let is_in_it = |other: u64| other & !1 == context & !1 && breach.covers(other);
        let mut to_tell = BTreeSet::new();
        let sends = self.sends.iter().filter(|(_, send)| is_in_it(send.label.envelope.context));
        for (id, peer, stage) in sends.map(|(id, send)| (id, send.peer, send.stage)).collect::<Vec<_>>() {
            match stage {
                SendStage::Queued => {
                    self.leave_backlog(peer, id);
                    self.finish_send(id, SendStage::Failed(Failure::Context(breach)));
                }
                SendStage::RtsSent => drop(to_tell.insert(peer)),
                _ => {}
            }
        }
        let posted = self.receives.iter().filter(|(_, it)| {
            matches!(it.stage, ReceiveStage::Posted | ReceiveStage::Interrupted)
                && is_in_it(it.pattern.context())
        });
        for id in posted.map(|(id, _)| id).collect::<Vec<_>>() {
            self.fail_receive(id, Failure::Context(breach));
        }

        let messages = self.unlist_messages(|state, id| is_in_it(state.messages.label(id).envelope.context));
        let has_open_rts = |id: &&u32| {
            matches!(self.messages.partial(**id), Some(Partial { rest: Rest::WithSender { .. }, .. }))
        };
        to_tell.extend(messages.iter().filter(has_open_rts).map(|id| self.messages.get(*id).peer));
        // This goes first, so that a sender takes the `Cancelled` that follows for a failure.
        to_tell.into_iter().for_each(|peer| self.queue_control(peer, Head::Revoke { context, breach }));
        messages.into_iter().for_each(|id| self.drop_unless_fetching(id));
        true
    }

    /// Drops an unlisted message of a failed context. One that is being fetched is dropped when that ends.
    pub(super) fn drop_unless_fetching(&mut self, id: u32) {
        if !matches!(self.messages.partial(id), Some(Partial { rest: Rest::Fetching { .. }, .. })) {
            self.drop_message(id);
        }
    }

    /// Fails the operation of a transfer with a failed peer, now that the link holds none of its pieces.
    #[cold]
    pub(super) fn end_failed_transfer(&mut self, peer: PeerId, side: Side) {
        match side {
            Side::Pull { receive, .. } => self.fail_receive(receive, Failure::Peer(peer)),
            Side::Push { send, .. } => {
                self.sends[send].pushes -= 1;
                if self.sends[send].pushes == 0 {
                    self.finish_send(send, SendStage::Failed(Failure::Peer(peer)));
                }
            }
        }
    }

    fn fail_peer(&mut self, peer: PeerId) {
        if !self.failures.add_peer(peer) {
            return;
        }
        self.write_off(peer);
        let state = self.peer(peer);
        (state.backlog, state.assembling, state.unanswered) = (Ends::default(), None, 0);
        state.transfers.clear();
        self.matched_rts.retain(|rts| rts.peer != peer);
        self.news.retain(|news| !matches!(news, News::Fault(fault) if fault.peer == peer));
        self.partial_notes.remove(&peer);
        self.waves.leave_out(peer).into_iter().for_each(|(from, note)| _ = self.hear(from, note));
        // A receive must not get a later message in place of one that was lost.
        let is_partial = |state: &Self, id| state.messages.partial(id).is_some();
        let listed = self.messages.listed().filter(|id| self.messages.get(*id).peer == peer);
        let later: HashSet<_> = listed.skip_while(|id| !is_partial(self, *id)).collect();
        let is_lost = |state: &Self, id| state.messages.get(id).peer == peer && is_partial(state, id);
        for id in self.unlist_messages(|state, id| later.contains(&id) || is_lost(state, id)) {
            self.failures.lost_messages.extend(self.messages.is_probed(id).then_some(id));
            self.drop_message(id);
        }

        let transfers: Vec<_> =
            self.transfers.iter().filter(|(_, it)| it.peer == peer).map(|(id, _)| id).collect();
        let moving: HashSet<_> = transfers.iter().map(|id| self.transfers[*id].side.op()).collect();
        let sends = self.sends.iter().filter(|(_, it)| it.peer == peer && it.outcome().is_none());
        let receives = self.receives.iter().filter(|(_, it)| it.peer == Some(peer) && it.outcome().is_none());
        let ops = sends.map(|(id, _)| Op::Send(id)).chain(receives.map(|(id, _)| Op::Receive(id)));
        for op in ops.filter(|op| !moving.contains(op)).collect::<Vec<_>>() {
            match op {
                Op::Send(id) => self.finish_send(id, SendStage::Failed(Failure::Peer(peer))),
                Op::Receive(id) => self.fail_receive(id, Failure::Peer(peer)),
            }
        }
        for id in transfers {
            self.transfers[id].all_started = true;
            self.end_transfer_if_idle(id);
        }
    }

    fn fail_receive(&mut self, id: u32, failure: Failure) {
        match (self.receives[id].stage, self.receives[id].peer) {
            (ReceiveStage::Posted | ReceiveStage::Interrupted, _) => self.posted.remove(id),
            (ReceiveStage::CtsSent { .. }, Some(peer)) => self.close_cts(peer, id),
            _ => {}
        }
        self.finish_receive(id, ReceiveStage::Failed(failure));
    }

    /// Hides the chosen messages from receives and probes. Gives them all, with those that were hidden already.
    fn unlist_messages(&mut self, is_chosen: impl Fn(&Self, u32) -> bool) -> Vec<u32> {
        let listed: Vec<_> = self.messages.listed().filter(|id| is_chosen(self, *id)).collect();
        listed.into_iter().for_each(|id| self.messages.unlist(id));
        self.messages.all().filter(|id| is_chosen(self, *id)).collect()
    }
}
