//! Chooses each send's protocol, and feeds the link from the queues.

use super::operation::{SendMode, SendStage};
use super::state::Engine;
use crate::wire::{self, Head, RtsFlags};
use crate::{
    Access, Buffer, Label, Limits, Link, MESSAGE_OVERHEAD, Method, Payload, PeerId, Protocol, Rendezvous,
};

/// How far an attempt got before the link refused.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    Refused,
    /// One packet or piece left, and there are more.
    Advanced,
    /// The link moved a piece then and there, and that was long enough for one burst.
    BurstUsed,
    /// The entry has no more to send.
    Finished,
}

/// Packets for one peer between two polls, so that a long message neither starves the other peers
/// nor leaves what is arriving unread.
const BURST: usize = 64;

impl<L: Link> Engine<L> {
    /// The small-message path: sends a standard message whole and at once, or does nothing.
    #[inline(always)]
    pub fn try_send(&mut self, peer: PeerId, label: &Label, buffer: &L::Buffer) -> bool {
        let len = buffer.size();
        let Some(state) = self.state.peers.get(peer) else { return false };
        let Some(credit) = state.credit.checked_sub(len + MESSAGE_OVERHEAD) else { return false };
        let sent = state.limits.as_ref().is_some_and(|limits| len <= limits.eager)
            && state.backlog.is_empty()
            && !self.state.failures.has_context(label.envelope.context)
            && self.link.send(peer, 0, &wire::encode_eager(label), Some(Payload { buffer, offset: 0, len }));
        if sent {
            state.credit = credit;
            state.packets_sent += 1;
            self.state.counters.count((peer, &mut state.counters), &label.envelope, Protocol::Eager, len);
        }
        sent
    }

    pub(super) fn lacks_credit(&mut self, peer: PeerId, buffer: &L::Buffer) -> bool {
        let limits = self.limits(peer);
        let len = if buffer.size() <= limits.segment { buffer.size() } else { limits.prefix };
        self.state.peer(peer).credit < len + MESSAGE_OVERHEAD
    }

    /// Hands the link a burst from each busy peer's queues. Tells whether anything left.
    pub(super) fn transmit(&mut self) -> bool {
        let (mut moved, mut at) = (false, 0);
        while let Some(&peer) = self.state.busy.get(at) {
            let limits = self.limits(peer);
            for _ in 0..BURST {
                let step = self.transmit_one(peer, &limits);
                moved |= step != Step::Refused;
                if let Step::Refused | Step::BurstUsed = step {
                    break;
                }
            }
            let state = self.state.peer(peer);
            state.busy = state.has_output();
            if state.busy {
                at += 1;
            } else {
                self.state.busy.swap_remove(at);
            }
        }
        moved
    }

    fn transmit_one(&mut self, peer: PeerId, limits: &Limits) -> Step {
        let state = self.state.peer(peer);
        if let Some(head) = state.replies.front() {
            if !self.link.send(peer, 0, head.encode().bytes(), None) {
                return Step::Refused;
            }
            let is_note = matches!(state.replies.pop_front(), Some(Head::Note { .. }));
            state.packets_sent += u64::from(!is_note);
            return Step::Finished;
        }
        if let Some(send) = state.backlog.first() {
            let step = self.advance_send(send, limits);
            if step == Step::Finished {
                self.state.leave_backlog(peer, send);
            }
            if step != Step::Refused {
                return step;
            }
        }
        let Some(&transfer) = self.state.peer(peer).transfers.front() else { return Step::Refused };
        let step = self.advance_transfer(transfer, limits);
        if step == Step::Finished {
            self.state.peer(peer).transfers.pop_front();
        }
        step
    }

    /// Sends the next packet of a queued send. Its protocol is chosen only now, with the credit that there is when the send's turn comes.
    fn advance_send(&mut self, id: u32, limits: &Limits) -> Step {
        let send = &self.state.sends[id];
        let (peer, label, len) = (send.peer, send.label, send.buffer.size());
        let piece = limits.segment_piece();
        if let SendStage::Segmenting { sent } = send.stage {
            return self.send_segment(id, &Head::Segment, sent, piece);
        }
        let protocol = limits.protocol_for(len);
        let fetchable = send.mode == SendMode::Standard && protocol != Protocol::Rendezvous;
        let Some(credit) =
            self.state.peer(peer).credit.checked_sub(len + MESSAGE_OVERHEAD).filter(|_| fetchable)
        else {
            return self.send_rts(id, fetchable, limits);
        };
        let step = if protocol == Protocol::Eager {
            self.send_segment(id, &Head::Eager(label), 0, len)
        } else {
            self.send_segment(id, &Head::First { label, len }, 0, piece)
        };
        if step != Step::Refused {
            let state = self.state.peers.get_or_meet(peer, &mut self.state.budget);
            state.credit = credit;
            self.state.counters.count((peer, &mut state.counters), &label.envelope, protocol, len);
        }
        step
    }

    fn send_segment(&mut self, id: u32, head: &Head, offset: usize, most: usize) -> Step {
        let send = &mut self.state.sends[id];
        let len = most.min(send.buffer.size() - offset);
        if !self.link.send(
            send.peer,
            0,
            head.encode().bytes(),
            Some(Payload { buffer: &send.buffer, offset, len }),
        ) {
            return Step::Refused;
        }
        self.state.peers.get_or_meet(send.peer, &mut self.state.budget).packets_sent += 1;
        if offset + len < send.buffer.size() {
            send.stage = SendStage::Segmenting { sent: offset + len };
            return Step::Advanced;
        }
        self.state.finish_send(id, SendStage::Sent);
        Step::Finished
    }

    fn send_rts(&mut self, id: u32, fetchable: bool, limits: &Limits) -> Step {
        let send = &mut self.state.sends[id];
        let (peer, len) = (send.peer, send.buffer.size());
        let state = self.state.peers.get_or_meet(peer, &mut self.state.budget);
        let credit = state.credit.checked_sub(limits.prefix.min(len) + MESSAGE_OVERHEAD);
        let prefix = if credit.is_some() { limits.prefix.min(len) } else { 0 };
        if send.ticket.is_none()
            && prefix < len
            && limits.rendezvous_for(len, len - prefix, || self.link.direct(peer)) == Rendezvous::Read
        {
            send.ticket = self.link.expose(peer, &send.buffer, len, Access::Read);
        }
        let flags = RtsFlags { paid: credit.is_some(), fetchable, standard: send.mode == SendMode::Standard };
        let head = Head::Rts { label: send.label, len, send: id, flags, ticket: send.ticket.clone() };
        let payload = Payload { buffer: &send.buffer, offset: 0, len: prefix };
        if !self.link.send(peer, 0, head.encode().bytes(), Some(payload)) {
            return Step::Refused;
        }
        state.credit = credit.unwrap_or(state.credit);
        state.unanswered += 1;
        state.packets_sent += 1;
        let counters = &mut self.state.counters;
        counters.count((peer, &mut state.counters), &send.label.envelope, Protocol::Rendezvous, len);
        counters.count_piece(&mut state.counters, Method::Copy, 0, prefix);
        send.stage = SendStage::RtsSent;
        Step::Finished
    }
}
