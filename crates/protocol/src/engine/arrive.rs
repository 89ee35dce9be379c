//! What each packet does when it arrives. Nothing that it says is used unchecked.

use super::failures::Failure;
use super::message::{Bytes, Rest};
use super::operation::{Arrival, ReceiveStage, Send, SendStage};
use super::peer::Assembly;
use super::state::{Checked, Fault, News, State, check};
use super::transfer::MatchedRts;
use crate::wire::{self, Head, RtsFlags, Target};
use crate::{Buffer, Flow, Label, MESSAGE_OVERHEAD, PeerId, Sink, Ticket};

impl<B: Buffer> Sink for State<B> {
    #[inline(always)]
    fn packet(&mut self, peer: PeerId, head: &[u8], payload: &[u8]) -> Flow {
        let flow = match wire::decode_eager(head) {
            Some(label) => self.eager(peer, &label, payload),
            None => self.any_packet(peer, head, payload),
        };
        flow.unwrap_or_else(|| self.reject(peer, head, payload))
    }

    fn transferred(&mut self, token: u32) {
        self.piece_done(token);
    }

    fn failed(&mut self, peer: PeerId, cause: String) {
        let is_known = |news: &News| matches!(news, News::Fault(fault) if fault.peer == peer);
        if !self.failures.has_peer(peer) && !self.news.iter().any(is_known) {
            self.news.push_back(News::Fault(Fault { peer, cause }));
        }
    }
}

impl<B: Buffer> State<B> {
    #[inline(always)]
    fn eager(&mut self, peer: PeerId, label: &Label, payload: &[u8]) -> Option<Flow> {
        // A failed peer has no credit, so its late packets stop here.
        let wants_credit = self.count_and_take_payment(peer, 1, payload.len())?;
        let flow = match self.posted.take(&label.envelope) {
            Some(id) if !self.receives[id].is_probe => {
                self.receives[id].begin(Arrival::new(label, payload.len()), payload);
                self.finish_receive(id, ReceiveStage::Received);
                self.flow_after_receive()
            }
            probe => self.keep_whole(peer, label, payload, probe),
        };
        if wants_credit {
            self.grant_credit(peer, 0);
        }
        Some(flow)
    }

    #[inline(always)]
    fn flow_after_receive(&self) -> Flow {
        if self.posted.is_empty() { Flow::Pause } else { Flow::Continue }
    }

    #[inline(never)]
    fn any_packet(&mut self, peer: PeerId, head: &[u8], payload: &[u8]) -> Option<Flow> {
        check(!self.failures.has_peer(peer))?;
        let head = Head::decode(head)?;
        self.peer(peer).packets_received += u64::from(!matches!(head, Head::Eager(_)));
        match head {
            Head::Eager(label) => return self.eager(peer, &label, payload),
            Head::Segment => return self.segment(peer, payload),
            Head::Data { target, offset } => {
                return self.filled(peer, target, payload.len(), Some((offset, payload)));
            }
            Head::WriteFin { target, len } => return self.filled(peer, target, len, None),
            Head::First { label, len } => self.first_segment(peer, &label, len, payload)?,
            Head::Rts { label, len, send, flags, ticket } => {
                self.rts(peer, &label, len, payload, (send, flags, ticket))?
            }
            Head::Cts { send, target, from, to, ticket } => {
                self.answered(peer, send)?;
                self.start_push(send, target, from..to, ticket)?;
                self.close_rts(send);
            }
            Head::SplitCts { send, receive, from, to, ticket } => {
                check(self.open_rts(peer, send)?.pushes == 0)?;
                self.start_push(send, Target::Receive(receive), from..to, ticket)?;
            }
            Head::Fin { send } => self.answered(peer, send).map(|()| self.close_rts(send))?,
            Head::Cancelled { send } => {
                check(self.open_rts(peer, send)?.pushes == 0)?;
                self.answered(peer, send).map(|()| self.finish_send(send, SendStage::Cancelled))?
            }
            Head::Cancel { send } => self.cancel_rts(peer, send),
            Head::Revoke { context, breach } => self.hear_breach(context, breach),
            Head::Credit { amount } => self.peer(peer).credit = self.peer(peer).credit.checked_add(amount)?,
            Head::Recall => self.give_back_credit(peer),
            Head::Refund { amount } => self.take_refund(peer, amount)?,
            Head::Note { last, piece } => self.note_piece(peer, last, &piece)?,
        }
        Some(Flow::Continue)
    }

    fn first_segment(&mut self, peer: PeerId, label: &Label, len: usize, payload: &[u8]) -> Checked {
        check(payload.len() < len && self.peer(peer).assembling.is_none())?;
        // The length sizes an allocation, so it must be paid for first.
        self.take_payment(peer, len)?;
        let target = match self.posted.take(&label.envelope) {
            Some(id) if !self.receives[id].is_probe => {
                self.receives[id].peer = Some(peer);
                self.receives[id].begin(Arrival::new(label, len), payload);
                Some(Target::Receive(id))
            }
            None if self.failures.has_context(label.envelope.context) => None,
            probe => {
                self.budget.hold(len + MESSAGE_OVERHEAD);
                let contents = (Bytes::new(payload, len), len + MESSAGE_OVERHEAD, Rest::Segments);
                let id = self.messages.add_partial(peer, label, len, contents);
                self.give_to_probe(id, probe);
                Some(Target::Unexpected(id))
            }
        };
        self.peer(peer).assembling = Some(Assembly { target, filled: payload.len(), len });
        self.grant_credit(peer, 0);
        Some(())
    }

    fn segment(&mut self, peer: PeerId, payload: &[u8]) -> Option<Flow> {
        let assembling = &mut self.peer(peer).assembling;
        let Assembly { target, filled: offset, len } = (*assembling)?;
        let filled = offset + payload.len();
        check(filled <= len)?;
        *assembling = (filled < len).then_some(Assembly { target, filled, len });
        match target {
            Some(Target::Receive(id)) => {
                self.receives[id].store(offset, payload);
                if filled == len {
                    self.complete_receive(id);
                    return Some(self.flow_after_receive());
                }
            }
            Some(Target::Unexpected(id)) => {
                self.messages.partial_mut(id)?.bytes.store(offset, payload);
                if filled == len {
                    self.messages.complete(id);
                }
            }
            None => {}
        }
        Some(Flow::Continue)
    }

    fn rts(
        &mut self,
        peer: PeerId,
        label: &Label,
        len: usize,
        prefix: &[u8],
        (send, flags, ticket): (u32, RtsFlags, Option<Ticket>),
    ) -> Checked {
        check(prefix.len() <= len && (flags.paid || prefix.is_empty()))?;
        if flags.paid {
            self.take_payment(peer, prefix.len())?;
        }
        let posted = self.posted.take(&label.envelope);
        if let Some(receive) = posted.filter(|id| !self.receives[*id].is_probe) {
            self.receives[receive].begin(Arrival::new(label, len), prefix);
            self.accept(MatchedRts { peer, receive, send, from: prefix.len(), ticket });
        } else if let Some(Failure::Context(breach)) = self.failures.of(label.envelope.context, None) {
            self.queue_control(peer, Head::Revoke { context: label.envelope.context, breach });
            self.queue_control(peer, Head::Cancelled { send });
        } else {
            let charged = if flags.paid { prefix.len() + MESSAGE_OVERHEAD } else { 0 };
            let rest = Rest::WithSender { send, ticket, standard: flags.standard };
            let id = self.messages.add_partial(
                peer,
                label,
                len,
                (Bytes::new(prefix, prefix.len()), charged, rest),
            );
            self.budget.hold(charged);
            self.give_to_probe(id, posted);
            if flags.fetchable || flags.standard && self.waves.rescuing {
                self.messages.queue_for_fetch(id, |cost| self.budget.could_ever_hold(cost));
                self.fetch_what_fits();
                if self.messages.partial(id).is_some_and(|it| matches!(it.rest, Rest::WithSender { .. })) {
                    self.counters.budget_stalls += u64::from(flags.fetchable);
                    self.raise_stall_flag();
                }
            }
        }
        // A fetchable or an unpaid RTS shows that its sender is short of credit.
        let wanted = if flags.fetchable {
            len + MESSAGE_OVERHEAD
        } else {
            usize::from(!flags.paid) * MESSAGE_OVERHEAD
        };
        self.grant_credit(peer, wanted.saturating_mul(4));
        Some(())
    }

    /// Counts `len` more bytes that a CTS asked for, and stores them unless the sender wrote them itself.
    fn filled(
        &mut self,
        from: PeerId,
        target: Target,
        len: usize,
        data: Option<(usize, &[u8])>,
    ) -> Option<Flow> {
        let id = match target {
            Target::Receive(id) => id,
            Target::Unexpected(id) => return self.fetched(from, id, data?).map(|()| Flow::Continue),
        };
        let receive = self.receives.get_mut(id)?;
        let ReceiveStage::CtsSent { missing, .. } = receive.stage else { return None };
        check(receive.peer == Some(from) && len <= missing)?;
        if let Some((offset, bytes)) = data {
            check(offset + len <= receive.wanted())?;
            receive.buffer.store_bulk(offset, bytes, self.inflow);
        }
        Some(if self.count_filled(from, id, len) { self.flow_after_receive() } else { Flow::Continue })
    }

    fn open_rts(&self, peer: PeerId, send: u32) -> Option<&Send<B>> {
        self.sends.get(send).filter(|send| send.peer == peer && send.stage == SendStage::RtsSent)
    }

    /// Checks that `send` has an open RTS to this peer, and counts it as answered.
    fn answered(&mut self, peer: PeerId, send: u32) -> Checked {
        self.open_rts(peer, send)?;
        self.peer(peer).unanswered -= 1;
        Some(())
    }

    #[inline(never)]
    fn keep_whole(&mut self, peer: PeerId, label: &Label, payload: &[u8], probe: Option<u32>) -> Flow {
        if !self.failures.has_context(label.envelope.context) {
            let id = self.messages.add_whole(peer, label, payload);
            self.give_to_probe(id, probe);
            self.budget.hold(payload.len() + MESSAGE_OVERHEAD);
        }
        Flow::Continue
    }

    /// Reports a packet that makes no sense as a fault, unless it is a late one from a failed peer.
    #[cold]
    fn reject(&mut self, peer: PeerId, head: &[u8], payload: &[u8]) -> Flow {
        if self.failures.has_peer(peer) {
            return Flow::Continue;
        }
        let cause = format!(
            "it broke the wire protocol with head {head:02x?} and {} bytes of payload",
            payload.len()
        );
        self.failed(peer, cause);
        Flow::Pause
    }
}
