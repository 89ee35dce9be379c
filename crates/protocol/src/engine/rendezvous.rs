//! Moves the rest of a message once its receiver is ready: by read, by write, by both or by copy.
//!
//! Pieces are offered to the rails in turn, and a rail that is still busy is passed over, so a slower
//! rail carries less. Whatever a link cannot move directly is copied.

use std::ops::Range;

use super::operation::{Op, ReceiveStage, SendStage};
use super::state::{Checked, Engine, State, check};
use super::transfer::{MatchedRts, Side, Transfer};
use super::transmit::Step;
use crate::wire::{Head, Target};
use crate::{Access, Buffer, Limits, Link, Method, Payload, PeerId, Piece, Rendezvous, Started, Ticket};

/// A piece above this size that the link copies at once, as CMA does, ends the burst, or other peers would wait.
const LONG_PIECE: usize = 1 << 20;

impl<B: Buffer> State<B> {
    /// Goes on with a rendezvous that has met its receive.
    pub(super) fn accept(&mut self, rts: MatchedRts) {
        self.receives[rts.receive].peer = Some(rts.peer);
        if rts.from >= self.receives[rts.receive].wanted() {
            self.queue_control(rts.peer, Head::Fin { send: rts.send });
            return self.complete_receive(rts.receive);
        }
        self.matched_rts.push(rts);
        self.has_deferred = true;
    }

    /// Queues the writes or copies that a CTS asks for.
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

    /// Ends a send whose receiver reads no more of it, now or with its last push.
    pub(super) fn close_rts(&mut self, send: u32) {
        if self.sends[send].pushes == 0 {
            return self.finish_send(send, SendStage::Sent);
        }
        self.revoke_send_ticket(send);
        self.sends[send].stage = SendStage::Pushing;
    }

    /// Takes `len` bytes off what a receive is missing after its CTS, and tells whether that ended it.
    pub(super) fn count_filled(&mut self, peer: PeerId, id: u32, len: usize) -> bool {
        let receive = &mut self.receives[id];
        let ReceiveStage::CtsSent { ref mut missing, is_reading } = receive.stage else {
            unreachable!("only a receive that has sent a CTS is filled")
        };
        *missing -= len;
        if *missing > 0 || is_reading {
            return false;
        }
        self.close_cts(peer, id);
        self.peer(peer).unanswered -= 1;
        self.complete_receive(id);
        true
    }

    /// Undoes what a receive's CTS set up.
    pub(super) fn close_cts(&mut self, peer: PeerId, id: u32) {
        let receive = &mut self.receives[id];
        self.inflow -= receive.wanted();
        if let Some(ticket) = receive.ticket.take() {
            self.spent_tickets.push((peer, ticket));
            self.has_deferred = true;
        }
    }

    pub(super) fn piece_done(&mut self, id: u32) {
        self.transfers[id].in_flight -= 1;
        self.end_transfer_if_idle(id);
    }

    fn start_transfer(&mut self, peer: PeerId, side: Side, left: Range<usize>, ticket: Option<Ticket>) {
        let id = self.transfers.insert(Transfer::new(peer, side, left, ticket));
        self.enqueue(peer).transfers.push_back(id);
    }

    /// Has a receive wait for `len` more bytes from its sender, and gives the ticket to ask for them with.
    fn await_bytes(&mut self, peer: PeerId, receive: u32, len: usize, is_reading: bool) -> Option<Ticket> {
        let state = &mut self.receives[receive];
        let (ticket, wanted) = (state.ticket.clone(), state.wanted());
        if let ReceiveStage::CtsSent { missing, .. } = state.stage {
            state.stage = ReceiveStage::CtsSent { missing: missing + len, is_reading };
        } else {
            state.stage = ReceiveStage::CtsSent { missing: len, is_reading };
            self.inflow += wanted;
            self.peer(peer).unanswered += 1;
        }
        ticket
    }

    fn send_cts(&mut self, peer: PeerId, receive: u32, send: u32, range: Range<usize>) {
        let (target, ticket) =
            (Target::Receive(receive), self.await_bytes(peer, receive, range.len(), false));
        self.queue_control(peer, Head::Cts { send, target, from: range.start, to: range.end, ticket });
    }

    pub(super) fn end_transfer_if_idle(&mut self, id: u32) {
        if !self.transfers[id].all_started || self.transfers[id].in_flight > 0 {
            return;
        }
        let Transfer { peer, side, left, .. } = self.transfers.remove(id).expect("a live transfer");
        match side {
            _ if self.failures.has_peer(peer) => self.end_failed_transfer(peer, side),
            Side::Push { send, .. } => {
                self.sends[send].pushes -= 1;
                if self.sends[send].stage == SendStage::Pushing {
                    self.close_rts(send);
                }
            }
            // The link could not read the rest, so the sender is asked for it. A CTS makes the sender revoke its
            // ticket, so it had to wait for the last read.
            Side::Pull { receive, send } if !left.is_empty() => self.send_cts(peer, receive, send, left),
            Side::Pull { receive, send } => {
                self.queue_control(peer, Head::Fin { send });
                let ReceiveStage::CtsSent { is_reading, .. } = &mut self.receives[receive].stage else {
                    return self.complete_receive(receive);
                };
                *is_reading = false;
                self.count_filled(peer, receive, 0);
            }
        }
    }
}

impl<L: Link> Engine<L> {
    /// Chooses how each matched rendezvous moves, and starts it.
    pub(super) fn start_matched_rts(&mut self) {
        let mut matched = std::mem::take(&mut self.state.matched_rts);
        for MatchedRts { peer, receive, send, from, ticket } in matched.drain(..) {
            let limits = self.limits(peer);
            let state = &mut self.state.receives[receive];
            let rest = from..state.wanted();
            // An RTS has a ticket only where its sender would have the message read.
            if ticket.is_some() {
                let share = limits.senders_share(rest.len(), || self.link.direct(peer));
                if share > 0 {
                    state.ticket = self.link.expose(peer, &state.buffer, rest.end, Access::Write);
                }
                let (to, middle) = (rest.end, rest.end - state.ticket.as_ref().map_or(0, |_| share));
                if middle < to {
                    let ticket = self.state.await_bytes(peer, receive, share, true);
                    self.state
                        .queue_control(peer, Head::SplitCts { send, receive, from: middle, to, ticket });
                }
                self.state.start_transfer(peer, Side::Pull { receive, send }, from..middle, ticket);
                continue;
            }
            if limits.rendezvous_for(state.arrival.len, rest.len(), || self.link.direct(peer))
                == Rendezvous::Write
            {
                state.ticket = self.link.expose(peer, &state.buffer, rest.end, Access::Write);
            }
            self.state.send_cts(peer, receive, send, rest);
        }
        self.state.matched_rts = matched;
    }

    pub(super) fn advance_transfer(&mut self, id: u32, limits: &Limits) -> Step {
        let transfer = &self.state.transfers[id];
        let step = match transfer.side {
            _ if !transfer.left.is_empty() && transfer.ticket.is_some() => self.start_piece(id, limits),
            Side::Push { send, target } if !transfer.left.is_empty() => {
                self.copy_piece(id, send, target, limits)
            }
            Side::Push { target, .. } => self.send_write_fins(id, target),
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
                    self.state.count_piece(peer, method, rail, len);
                    if started == Started::Finished && len > LONG_PIECE {
                        return Step::BurstUsed;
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
                self.state.peer(peer).packets_sent += 1;
                self.state.count_piece(peer, Method::Copy, rail, len);
                return Step::Advanced;
            }
        }
        Step::Refused
    }

    /// Sends a FIN on each rail that was written. It follows that rail's writes, so it cannot arrive before them.
    fn send_write_fins(&mut self, id: u32, target: Target) -> Step {
        let transfer = &mut self.state.transfers[id];
        let mut step = Step::Finished;
        for (rail, len) in transfer.unannounced.iter_mut().enumerate().filter(|(_, len)| **len > 0) {
            if self.link.send(
                transfer.peer,
                rail,
                Head::WriteFin { target, len: *len }.encode().bytes(),
                None,
            ) {
                *len = 0;
                self.state.peers.get_or_meet(transfer.peer, &mut self.state.budget).packets_sent += 1;
            } else {
                step = Step::Refused;
            }
        }
        step
    }
}
