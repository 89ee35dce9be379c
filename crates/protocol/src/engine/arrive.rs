//! What each packet does when it arrives. Nothing that it says is used unchecked.

use super::message::{Bytes, Message, Rest};
use super::operation::{ReceiveStage, Send, SendStage};
use super::peer::Assembly;
use super::rendezvous::Accepted;
use super::{Arrival, Fault, State};
use crate::wire::{self, Head, Target, Terms};
use crate::{Buffer, Flow, Label, MESSAGE_OVERHEAD, PeerId, Sink, Ticket};

/// `None` where a packet makes no sense.
pub(super) type Checked = Option<()>;

pub(super) fn check(holds: bool) -> Checked {
    holds.then_some(())
}

impl<B: Buffer> Sink for State<B> {
    #[inline(always)]
    fn packet(&mut self, peer: PeerId, head: &[u8], payload: &[u8]) -> Flow {
        self.packets_received += 1;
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
        if self.faults.iter().all(|fault| fault.peer != peer) {
            self.faults.insert(0, Fault { peer, cause });
        }
    }
}

impl<B: Buffer> State<B> {
    #[inline(always)]
    fn eager(&mut self, peer: PeerId, label: &Label, payload: &[u8]) -> Option<Flow> {
        let Some(id) = self.posted.take(&label.envelope) else {
            self.keep(peer, label, payload.len(), payload, Rest::Nothing, payload.len() + MESSAGE_OVERHEAD);
            return self.pay(peer, payload.len()).map(|()| Flow::Continue);
        };
        self.receives[id].begin(Arrival::new(label, payload.len()), payload);
        self.finish_receive(id, ReceiveStage::Received);
        self.pay(peer, payload.len()).map(|()| self.flow_after_receive())
    }

    #[inline(always)]
    fn flow_after_receive(&self) -> Flow {
        if self.posted.is_empty() { Flow::Pause } else { Flow::Continue }
    }

    #[inline(never)]
    fn any_packet(&mut self, peer: PeerId, head: &[u8], payload: &[u8]) -> Option<Flow> {
        match Head::decode(head)? {
            Head::Eager(label) => return self.eager(peer, &label, payload),
            Head::Segment => return self.segment(peer, payload),
            Head::Data { target, offset } => {
                return self.filled(peer, target, payload.len(), Some((offset, payload)));
            }
            Head::Landed { target, len } => return self.filled(peer, target, len, None),
            Head::First { label, len } => self.first_segment(peer, &label, len, payload)?,
            Head::Offer { label, len, send, terms, ticket } => {
                self.offer(peer, &label, len, payload, (send, terms, ticket))?
            }
            Head::Clear { send, target, from, to, ticket } => {
                self.answered(peer, send)?;
                self.start_push(send, target, from..to, ticket)?;
                self.close_offer(send);
            }
            Head::Split { send, receive, from, to, ticket } => {
                check(self.open_offer(peer, send)?.pushes == 0)?;
                self.start_push(send, Target::Receive(receive), from..to, ticket)?;
            }
            Head::Done { send } => self.answered(peer, send).map(|()| self.close_offer(send))?,
            Head::Cancelled { send } => {
                check(self.open_offer(peer, send)?.pushes == 0)?;
                self.answered(peer, send).map(|()| self.finish_send(send, SendStage::Cancelled))?
            }
            Head::Cancel { envelope, send } => self.withdraw(peer, &envelope, send),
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
            Some(id) => {
                self.receives[id].begin(Arrival::new(label, len), payload);
                Target::Receive(id)
            }
            None => Target::Unexpected(self.keep(
                peer,
                label,
                len,
                payload,
                Rest::Segments,
                len + MESSAGE_OVERHEAD,
            )),
        };
        self.peer(peer).assembling = Some(Assembly { target, filled: payload.len(), len });
        self.offer_credit(peer, 0);
        Some(())
    }

    fn segment(&mut self, peer: PeerId, payload: &[u8]) -> Option<Flow> {
        let assembling = &mut self.peer(peer).assembling;
        let Assembly { target, filled: offset, len } = (*assembling)?;
        let filled = offset + payload.len();
        check(filled <= len)?;
        *assembling = (filled < len).then_some(Assembly { target, filled, len });
        match target {
            Target::Receive(id) => self.receives[id].store(offset, payload),
            Target::Unexpected(id) => self.messages[id].bytes.store(offset, payload),
        }
        match target {
            _ if filled < len => {}
            Target::Unexpected(id) => self.messages[id].rest = Rest::Nothing,
            Target::Receive(id) => {
                self.finish_receive(id, ReceiveStage::Received);
                return Some(self.flow_after_receive());
            }
        }
        Some(Flow::Continue)
    }

    fn offer(
        &mut self,
        peer: PeerId,
        label: &Label,
        len: usize,
        prefix: &[u8],
        (send, terms, ticket): (u32, Terms, Option<Ticket>),
    ) -> Checked {
        check(prefix.len() <= len && (terms.paid || prefix.is_empty()))?;
        if terms.paid {
            self.take_payment(peer, prefix.len())?;
        }
        if let Some(receive) = self.posted.take(&label.envelope) {
            self.receives[receive].begin(Arrival::new(label, len), prefix);
            self.accept(Accepted { peer, receive, send, from: prefix.len(), ticket });
        } else {
            let fetchable = terms.fetchable || terms.standard && self.waves.rescuing;
            let awaiting_room = fetchable && self.budget.could_ever_hold(len + MESSAGE_OVERHEAD);
            let charged = if terms.paid { prefix.len() + MESSAGE_OVERHEAD } else { 0 };
            let id = self.keep(
                peer,
                label,
                len,
                prefix,
                Rest::WithSender { send, ticket, awaiting_room, standard: terms.standard },
                charged,
            );
            if awaiting_room {
                self.awaiting_room.push(id);
                self.fetch_what_fits();
            }
            let is_left_with_sender = matches!(self.messages[id].rest, Rest::WithSender { .. });
            self.counters.budget_stalls += u64::from(terms.fetchable && is_left_with_sender);
        }
        // Only a sender that is short of credit offers what it could have sent, or leaves an offer unpaid.
        let wanted = if terms.fetchable {
            len + MESSAGE_OVERHEAD
        } else {
            usize::from(!terms.paid) * MESSAGE_OVERHEAD
        };
        self.offer_credit(peer, wanted.saturating_mul(4));
        Some(())
    }

    /// Counts `len` more bytes of a cleared rendezvous, and stores them unless the sender wrote them itself.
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
        let ReceiveStage::Cleared { peer, missing, .. } = receive.stage else { return None };
        check(peer == from && len <= missing)?;
        if let Some((offset, bytes)) = data {
            check(offset + len <= receive.wanted())?;
            receive.buffer.store_bulk(offset, bytes, self.inflow);
        }
        Some(if self.count_filled(id, len) { self.flow_after_receive() } else { Flow::Continue })
    }

    fn open_offer(&self, peer: PeerId, send: u32) -> Option<&Send<B>> {
        self.sends.get(send).filter(|send| send.peer == peer && send.stage == SendStage::Offered)
    }

    /// Checks that `send` is an open offer to this peer, which has now had its answer.
    fn answered(&mut self, peer: PeerId, send: u32) -> Checked {
        self.open_offer(peer, send)?;
        self.peer(peer).unanswered -= 1;
        Some(())
    }

    #[inline(never)]
    fn keep(
        &mut self,
        peer: PeerId,
        label: &Label,
        len: usize,
        first: &[u8],
        rest: Rest,
        charged: usize,
    ) -> u32 {
        let bytes = Bytes::new(first, if matches!(rest, Rest::Segments) { len } else { first.len() });
        let id =
            self.messages.insert(Message { peer, label: *label, len, charged, bytes, rest, claimed: false });
        self.unexpected.push(id, label.envelope);
        self.budget.hold(charged);
        id
    }

    #[cold]
    fn reject(&mut self, peer: PeerId, head: &[u8], payload: &[u8]) -> Flow {
        let cause = format!(
            "it broke the wire protocol with head {head:02x?} and {} bytes of payload",
            payload.len()
        );
        self.failed(peer, cause);
        Flow::Pause
    }
}
