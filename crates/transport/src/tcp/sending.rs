//! Takes packets and pieces from the engine. A connection holds at most one batch or one frame of them.

use std::io::ErrorKind;
use std::time::Instant;

use ferry_datatype::Region;
use ferry_protocol::{Access, Payload, PeerId, Piece, Started};

use super::frame::{self, Kind};
use super::stream::{State, Tail, is_outrun};
use super::{Tcp, inbox, socket};
use crate::Memory;

/// The longest payload that is copied behind its head, which costs less than handing the kernel two parts.
const SMALL: usize = 8 << 10;
const FULL_BATCH: usize = 60 << 10;

impl Tcp {
    #[inline]
    pub(super) fn send_packet(
        &mut self,
        peer: PeerId,
        rail: usize,
        head: &[u8],
        payload: Option<Payload<'_, Memory>>,
    ) -> bool {
        let Some(id) = self.open_stream(peer, rail) else {
            return rail > 0 && self.send_for_closed_rail(peer, rail, head, payload);
        };
        if rail > 0 && payload.as_ref().is_some_and(|payload| self.is_outrun(id, payload)) {
            return false;
        }
        let (stream, len) = (&mut self.streams[id], payload.as_ref().map_or(0, |payload| payload.len));
        let pool = &mut self.pool;
        match payload {
            Some(Payload { buffer, offset, .. }) if len > SMALL && buffer.0.as_contiguous().is_some() => {
                stream.outbox.push_borrowing(pool, Kind::Packet, head, &buffer.0, offset..offset + len)
            }
            Some(Payload { buffer, offset, .. }) => {
                stream.outbox.push(pool, head, &buffer.0, offset..offset + len)
            }
            None => stream.outbox.push(pool, head, &Region::EMPTY, 0..0),
        }
        let in_a_run = stream.run.extend(self.schedule.polls, len <= SMALL, Instant::now);
        let tail = if in_a_run && len > SMALL { Tail::Held } else { Tail::Sent };
        if !(in_a_run && len <= SMALL && stream.outbox.copied() < FULL_BATCH) {
            self.flush(id, tail);
        }
        let (stream, now) = (&mut self.streams[id], Instant::now());
        stream.run.finish(now);
        if !stream.outbox.is_empty() || tail == Tail::Held {
            stream.outbox.keep(&mut self.pool);
            self.batch.hold(id, now);
        }
        if self.batch.is_stale(now) {
            self.release_batch();
            self.streams[id].run.finish(Instant::now());
        }
        true
    }

    pub(super) fn send_piece(&mut self, piece: &Piece<'_, Memory>) -> Started {
        let Payload { buffer, offset, len } = piece.local;
        let is_possible = piece.access == Access::Write && buffer.0.as_contiguous().is_some();
        let Some(number) = inbox::number_of(piece.remote).filter(|_| is_possible) else {
            return Started::Unable;
        };
        let Some(id) =
            self.open_stream(piece.peer, piece.rail).filter(|id| !self.is_outrun(*id, &piece.local))
        else {
            return Started::Busy;
        };
        let outbox = &mut self.streams[id].outbox;
        let head = frame::join(number, offset as u64);
        outbox.push_borrowing(&mut self.pool, Kind::Write, &head, &buffer.0, offset..offset + len);
        self.flush(id, Tail::Sent);
        if self.streams[id].outbox.is_empty() {
            return Started::Finished;
        }
        self.streams[id].piece = Some(piece.token);
        Started::Pending
    }

    /// Sends all that was held back. Tells whether anything left.
    pub(super) fn release_batch(&mut self) -> bool {
        let mut moved = false;
        while let Some(id) = self.batch.release() {
            moved |= self.flush(id, Tail::Sent);
        }
        moved
    }

    #[inline]
    pub(super) fn flush(&mut self, id: u32, tail: Tail) -> bool {
        let stream = &mut self.streams[id];
        if stream.state == State::Broken {
            return false;
        }
        let flushed = stream.flush(id, tail, &self.poller, &mut self.pool);
        self.transferred.extend(stream.piece.take_if(|_| stream.outbox.is_empty()));
        self.schedule.note_sending(stream.state == State::Full);
        match flushed {
            // What a peer sent before it exited is still to be read. Reading then finds the end.
            Err(error) if [ErrorKind::BrokenPipe, ErrorKind::ConnectionReset].contains(&error.kind()) => {
                self.streams[id].state = State::Full;
                false
            }
            flushed => flushed.unwrap_or_else(|error| self.break_stream(id, &error)),
        }
    }

    /// Sends by the first rail what was meant for one that has closed, such as the FIN of its writes. The peer has all
    /// that the closed one carried, so nothing is overtaken.
    #[cold]
    fn send_for_closed_rail(
        &mut self,
        peer: PeerId,
        rail: usize,
        head: &[u8],
        payload: Option<Payload<'_, Memory>>,
    ) -> bool {
        self.rails_of(peer).closed & 1 << rail != 0 && self.send_packet(peer, 0, head, payload)
    }

    /// Gives a rail's stream if it has room. With no connection to the peer, it starts one.
    #[inline]
    fn open_stream(&mut self, peer: PeerId, rail: usize) -> Option<u32> {
        let rails = self.rails_of(peer);
        let id = rails.streams[rail];
        if id.is_none() && !std::mem::replace(&mut rails.has_dialled, true) {
            self.cm.connect(peer, self.schedule.advance_clock(Instant::now()));
            self.handle_cm_events();
        }
        id.filter(|id| self.streams[*id].state == State::Open)
    }

    /// Whether a piece of a large message is better left to another rail, even one that is busy now.
    fn is_outrun(&self, id: u32, piece: &Payload<'_, Memory>) -> bool {
        let rails = self.peers.get(&self.streams[id].peer).into_iter().flat_map(|rails| rails.streams);
        let mut others = rails
            .map_while(|other| other)
            .filter(|other| *other != id && self.streams[*other].closing.is_none())
            .peekable();
        let health = |id| socket::health(&self.streams[id].socket);
        let Some(own) = others.peek().map(|_| health(id)) else { return false };
        others.any(|other| is_outrun(own, piece.len, health(other), piece.buffer.0.len() - piece.offset))
    }
}
