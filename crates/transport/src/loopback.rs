//! A rank's messages to itself. They follow the same protocols as any others, with no transport under them.

use std::collections::VecDeque;

use ferry_datatype::Region;
use ferry_protocol::{
    Access, Direct, Limits, Link, Payload, PeerId, Piece, Rendezvous, Sink, Slab, Started, Ticket,
};

use crate::Memory;

pub struct Loopback {
    me: PeerId,
    segment_limit: usize,
    /// Each is the length of a head, then the head and the payload together. Credit bounds them.
    packets: VecDeque<(usize, Vec<u8>)>,
    exposed: Slab<Region>,
}

impl Loopback {
    pub fn new(me: PeerId, segment_limit: usize) -> Self {
        Self { me, segment_limit, packets: VecDeque::new(), exposed: Slab::default() }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.packets.is_empty()
    }
}

impl Link for Loopback {
    type Buffer = Memory;

    fn limits(&mut self, _: PeerId) -> Limits {
        Limits {
            eager: self.segment_limit,
            segment: self.segment_limit,
            prefix: 0,
            rendezvous: Rendezvous::Read,
            write_threshold: usize::MAX,
            max_transfer: usize::MAX,
            copy_piece: 64 << 10,
            stripe: usize::MAX,
        }
    }

    #[inline(never)]
    fn send(&mut self, _: PeerId, _: usize, head: &[u8], payload: Option<Payload<'_, Memory>>) -> bool {
        let mut bytes = vec![0; head.len() + payload.as_ref().map_or(0, |payload| payload.len)];
        bytes[..head.len()].copy_from_slice(head);
        payload.inspect(|payload| payload.buffer.0.pack(payload.offset, &mut bytes[head.len()..]));
        self.packets.push_back((head.len(), bytes));
        true
    }

    #[inline(never)]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        let any = !self.is_empty();
        for (head_len, bytes) in self.packets.drain(..) {
            sink.packet(self.me, &bytes[..head_len], &bytes[head_len..]);
        }
        any
    }

    fn rails(&mut self, _: PeerId) -> usize {
        1
    }

    fn direct(&mut self, _: PeerId) -> Direct {
        Direct::READ
    }

    fn expose(&mut self, _: PeerId, buffer: &Memory, _: usize, _: Access) -> Option<Ticket> {
        Ticket::new(&self.exposed.insert(buffer.0.clone()).to_ne_bytes())
    }

    fn revoke(&mut self, _: PeerId, ticket: &Ticket) {
        self.exposed.remove(id_of(ticket));
    }

    /// Always a read, and in one piece, by this link's own limits.
    fn transfer(&mut self, piece: Piece<'_, Memory>) -> Started {
        let Payload { buffer, offset, len } = piece.local;
        buffer.0.clone().truncated(offset + len).copy_from(&self.exposed[id_of(piece.remote)]);
        Started::Finished
    }
}

fn id_of(ticket: &Ticket) -> u32 {
    u32::from_ne_bytes(ticket.bytes().try_into().expect("a ticket of this link's"))
}
