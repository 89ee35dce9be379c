//! Moves the rest of a message once its receiver is ready: by read, by write, by both or by copy.
//!
//! Pieces are offered to the rails in turn, and a rail that is still busy is passed over, so a slower
//! rail carries less. Whatever a link cannot move directly is copied.

use std::ops::Range;

use super::arrive::{Checked, check};
use super::operation::{Op, ReceiveStage, SendStage};
use super::transmit::Step;
use super::{Engine, State};
use crate::wire::{Head, Target};
use crate::{
    Access, Buffer, Limits, Link, MAX_RAILS, Method, Payload, PeerId, Piece, Rendezvous, Started, Ticket,
};

/// A whole burst of pieces above this size, each copied before the link returns, would keep other peers waiting.
const LONG_PIECE: usize = 1 << 20;

/// An offer that has met its receive. The first `from` bytes came with it.
pub(super) struct Accepted {
    pub peer: PeerId,
    pub receive: u32,
    pub send: u32,
    pub from: usize,
    pub ticket: Option<Ticket>,
}

/// The side of a rendezvous that does the moving.
pub(super) struct Transfer {
    peer: PeerId,
    side: Side,
    /// The bytes that have not been started.
    left: Range<usize>,
    /// The peer's buffer, while direct access works.
    ticket: Option<Ticket>,
    next_rail: usize,
    /// Pieces that the link has yet to report.
    in_flight: usize,
    /// Bytes written on each rail that the receiver has not been told of.
    unannounced: [usize; MAX_RAILS],
    /// Whether it has left its peer's queue.
    all_started: bool,
}

#[derive(Clone, Copy)]
enum Side {
    Pull { receive: u32, send: u32 },
    Push { send: u32, target: Target },
}

impl<B: Buffer> State<B> {
    pub(super) fn accept(&mut self, offer: Accepted) {
        if offer.from >= self.receives[offer.receive].wanted() {
            self.tell(offer.peer, Head::Done { send: offer.send });
            return self.finish_receive(offer.receive, ReceiveStage::Received);
        }
        self.accepted.push(offer);
        self.unsettled = true;
    }

    pub(super) fn start_push(
        &mut self,
        send: u32,
        target: Target,
        range: Range<usize>,
        ticket: Option<Ticket>,
    ) -> Checked {
        check(!range.is_empty() && range.end <= self.sends[send].buffer.size())?;
        self.sends[send].pushes += 1;
        self.start_transfer(self.sends[send].peer, Side::Push { send, target }, range, ticket);
        Some(())
    }

    /// The receiver reads no more, so the send ends with its last push.
    pub(super) fn close_offer(&mut self, send: u32) {
        if self.sends[send].pushes == 0 {
            return self.finish_send(send, SendStage::Sent);
        }
        self.revoke_send_ticket(send);
        self.sends[send].stage = SendStage::Pushing;
    }

    /// Takes `len` bytes off what a cleared receive is missing, and tells whether that ended it.
    pub(super) fn count_filled(&mut self, id: u32, len: usize) -> bool {
        let receive = &mut self.receives[id];
        let ReceiveStage::Cleared { peer, ref mut missing, is_reading } = receive.stage else {
            unreachable!("only a cleared receive is filled")
        };
        *missing -= len;
        if *missing > 0 || is_reading {
            return false;
        }
        self.inflow -= receive.wanted();
        if let Some(ticket) = receive.ticket.take() {
            self.spent_tickets.push((peer, ticket));
            self.unsettled = true;
        }
        self.peer(peer).unanswered -= 1;
        self.finish_receive(id, ReceiveStage::Received);
        true
    }

    pub(super) fn piece_done(&mut self, id: u32) {
        self.transfers[id].in_flight -= 1;
        self.end_transfer_if_idle(id);
    }

    fn start_transfer(&mut self, peer: PeerId, side: Side, left: Range<usize>, ticket: Option<Ticket>) {
        let unannounced = [0; MAX_RAILS];
        let transfer = Transfer {
            peer,
            side,
            left,
            ticket,
            next_rail: 0,
            in_flight: 0,
            unannounced,
            all_started: false,
        };
        let id = self.transfers.insert(transfer);
        self.enqueue(peer).transfers.push_back(id);
    }

    /// Has a receive wait for `len` more bytes from its sender, and gives the ticket to ask for them with.
    fn expect(&mut self, peer: PeerId, receive: u32, len: usize, is_reading: bool) -> Option<Ticket> {
        let state = &mut self.receives[receive];
        let (ticket, wanted) = (state.ticket.clone(), state.wanted());
        if let ReceiveStage::Cleared { missing, .. } = state.stage {
            state.stage = ReceiveStage::Cleared { peer, missing: missing + len, is_reading };
        } else {
            state.stage = ReceiveStage::Cleared { peer, missing: len, is_reading };
            self.inflow += wanted;
            self.peer(peer).unanswered += 1;
        }
        ticket
    }

    fn clear(&mut self, peer: PeerId, receive: u32, send: u32, range: Range<usize>) {
        let (target, ticket) = (Target::Receive(receive), self.expect(peer, receive, range.len(), false));
        self.tell(peer, Head::Clear { send, target, from: range.start, to: range.end, ticket });
    }

    fn end_transfer_if_idle(&mut self, id: u32) {
        if !self.transfers[id].all_started || self.transfers[id].in_flight > 0 {
            return;
        }
        let Transfer { peer, side, left, .. } = self.transfers.remove(id).expect("a live transfer");
        match side {
            Side::Push { send, .. } => {
                self.sends[send].pushes -= 1;
                if self.sends[send].stage == SendStage::Pushing {
                    self.close_offer(send);
                }
            }
            // Reading gave out. The sender's ticket dies with the clearance, so that waited for the last read.
            Side::Pull { receive, send } if !left.is_empty() => self.clear(peer, receive, send, left),
            Side::Pull { receive, send } => {
                self.tell(peer, Head::Done { send });
                let ReceiveStage::Cleared { is_reading, .. } = &mut self.receives[receive].stage else {
                    return self.finish_receive(receive, ReceiveStage::Received);
                };
                *is_reading = false;
                self.count_filled(receive, 0);
            }
        }
    }
}

impl<L: Link> Engine<L> {
    pub(super) fn start_accepted(&mut self) {
        let mut accepted = std::mem::take(&mut self.state.accepted);
        for Accepted { peer, receive, send, from, ticket } in accepted.drain(..) {
            let limits = self.limits(peer);
            let state = &mut self.state.receives[receive];
            let rest = from..state.wanted();
            // A sender offers a ticket only where it would have the message read.
            if ticket.is_some() {
                let share = limits.senders_share(rest.len(), || self.link.direct(peer));
                if share > 0 {
                    state.ticket = self.link.expose(peer, &state.buffer, rest.end, Access::Write);
                }
                let (to, middle) = (rest.end, rest.end - state.ticket.as_ref().map_or(0, |_| share));
                if middle < to {
                    let ticket = self.state.expect(peer, receive, share, true);
                    self.state.tell(peer, Head::Split { send, receive, from: middle, to, ticket });
                }
                self.state.start_transfer(peer, Side::Pull { receive, send }, from..middle, ticket);
                continue;
            }
            if limits.rendezvous_for(state.arrival.len, rest.len(), || self.link.direct(peer))
                == Rendezvous::Write
            {
                state.ticket = self.link.expose(peer, &state.buffer, rest.end, Access::Write);
            }
            self.state.clear(peer, receive, send, rest);
        }
        self.state.accepted = accepted;
    }

    pub(super) fn advance_transfer(&mut self, id: u32, limits: &Limits) -> Step {
        let transfer = &self.state.transfers[id];
        let step = match transfer.side {
            _ if !transfer.left.is_empty() && transfer.ticket.is_some() => self.start_piece(id, limits),
            Side::Push { send, target } if !transfer.left.is_empty() => {
                self.copy_piece(id, send, target, limits)
            }
            Side::Push { target, .. } => self.announce_writes(id, target),
            Side::Pull { .. } => Step::Finished,
        };
        if step == Step::Finished {
            self.state.transfers[id].all_started = true;
            self.state.end_transfer_if_idle(id);
        }
        step
    }

    fn start_piece(&mut self, id: u32, limits: &Limits) -> Step {
        let transfer = &mut self.state.transfers[id];
        let (access, buffer) = match transfer.side.op() {
            Op::Receive(receive) => (Access::Read, &self.state.receives[receive].buffer),
            Op::Send(send) => (Access::Write, &self.state.sends[send].buffer),
        };
        let (peer, offset) = (transfer.peer, transfer.left.start);
        let rails = self.link.rails(peer);
        let len = transfer.left.len().min(limits.direct_piece(rails));
        for rail in transfer.rails_in_turn(rails) {
            let Some(remote) = &transfer.ticket else { break };
            let local = Payload { buffer, offset, len };
            match self.link.transfer(Piece { peer, rail, access, local, remote, token: id }) {
                Started::Busy => continue,
                Started::Unable => transfer.ticket = None,
                started => {
                    transfer.in_flight += usize::from(started == Started::Pending);
                    transfer.unannounced[rail] += len;
                    transfer.took(rail, len);
                    let method = if access == Access::Read { Method::Read } else { Method::Write };
                    self.state.peer(peer).counters.count_piece(method, rail, len);
                    if started == Started::Finished && len > LONG_PIECE {
                        return Step::Laboured;
                    }
                }
            }
            return Step::Advanced;
        }
        Step::Refused
    }

    fn copy_piece(&mut self, id: u32, send: u32, target: Target, limits: &Limits) -> Step {
        let transfer = &mut self.state.transfers[id];
        let (peer, offset, len) =
            (transfer.peer, transfer.left.start, transfer.left.len().min(limits.copy_piece));
        let (head, buffer) = (Head::Data { target, offset }.encode(), &self.state.sends[send].buffer);
        for rail in transfer.rails_in_turn(self.link.rails(peer)) {
            if self.link.send(peer, rail, head.bytes(), Some(Payload { buffer, offset, len })) {
                transfer.took(rail, len);
                self.state.packets_sent += 1;
                self.state.peer(peer).counters.count_piece(Method::Copy, rail, len);
                return Step::Advanced;
            }
        }
        Step::Refused
    }

    /// Each rail's count follows its own writes, so the receiver never believes bytes that are still on their way.
    fn announce_writes(&mut self, id: u32, target: Target) -> Step {
        let transfer = &mut self.state.transfers[id];
        let mut step = Step::Finished;
        for (rail, len) in transfer.unannounced.iter_mut().enumerate().filter(|(_, len)| **len > 0) {
            if self.link.send(transfer.peer, rail, Head::Landed { target, len: *len }.encode().bytes(), None)
            {
                *len = 0;
                self.state.packets_sent += 1;
            } else {
                step = Step::Refused;
            }
        }
        step
    }
}

impl Transfer {
    fn rails_in_turn(&self, rails: usize) -> impl Iterator<Item = usize> + use<> {
        let first = self.next_rail.min(rails);
        (first..rails).chain(0..first)
    }

    fn took(&mut self, rail: usize, len: usize) {
        self.left.start += len;
        self.next_rail = rail + 1;
    }
}

impl Side {
    fn op(self) -> Op {
        match self {
            Side::Pull { receive, .. } => Op::Receive(receive),
            Side::Push { send, .. } => Op::Send(send),
        }
    }
}
