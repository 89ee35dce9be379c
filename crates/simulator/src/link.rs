//! The simulated link, and the network that all of them share.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::rc::Rc;

use ferry_protocol::{
    Access, Buffer, Direct, Flow, Limits, Link, MAX_RAILS, PLAIN_HEAD, Payload, PeerId, Piece, Sink, Started,
    Ticket,
};

use crate::Conditions;

/// A buffer that a test and an engine both hold.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bytes(pub Rc<RefCell<Vec<u8>>>);

pub struct SimulatedLink {
    rank: PeerId,
    network: Rc<RefCell<Network>>,
}

pub struct Delivery {
    pub from: PeerId,
    pub to: PeerId,
    pub head: Vec<u8>,
}

/// Payload bytes by how they moved, and by rail.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    pub copied: usize,
    pub read: usize,
    pub written: usize,
    pub by_rail: [usize; MAX_RAILS],
}

pub(crate) struct Network {
    pub now: u64,
    pub exposed: BTreeMap<u64, Exposure>,
    pub deliveries: Vec<Delivery>,
    pub traffic: Traffic,
    pub dead: BTreeSet<PeerId>,
    conditions: Conditions,
    random: fastrand::Rng,
    tickets: u64,
    /// For each rank, what is coming to it, in queues that each keep their order.
    coming: Vec<BTreeMap<Queue, VecDeque<(u64, Event)>>>,
}

pub(crate) struct Exposure {
    pub owner: PeerId,
    buffer: Bytes,
    len: usize,
    to: PeerId,
    access: Access,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Queue {
    From { peer: PeerId, rail: usize },
    Completions { peer: PeerId, rail: usize },
}

enum Event {
    Packet {
        head: Vec<u8>,
        payload: Vec<u8>,
    },
    Write {
        ticket: u64,
        offset: usize,
        bytes: Vec<u8>,
    },
    /// The far buffer is read as late as the rules allow.
    Read {
        ticket: u64,
        into: Bytes,
        range: Range<usize>,
        token: u32,
    },
    /// The local buffer must not have changed before this.
    Written {
        from: Bytes,
        offset: usize,
        bytes: Vec<u8>,
        token: u32,
    },
}

/// Pieces on one rail that a sender may have unreported.
const PIECES_IN_FLIGHT: usize = 4;

impl From<Vec<u8>> for Bytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Rc::new(RefCell::new(bytes)))
    }
}

impl Buffer for Bytes {
    fn size(&self) -> usize {
        self.0.borrow().len()
    }

    fn store(&mut self, offset: usize, bytes: &[u8]) {
        self.0.borrow_mut()[offset..][..bytes.len()].copy_from_slice(bytes);
    }
}

impl Network {
    pub fn new(conditions: Conditions, seed: u64) -> Self {
        let coming = (0..conditions.ranks).map(|_| BTreeMap::new()).collect();
        let (exposed, deliveries, traffic) = Default::default();
        Self {
            now: 0,
            exposed,
            deliveries,
            traffic,
            dead: BTreeSet::new(),
            conditions,
            random: fastrand::Rng::with_seed(seed),
            tickets: 0,
            coming,
        }
    }

    pub fn is_quiet(&self) -> bool {
        (0..).zip(&self.coming).all(|(rank, queues)| queues.is_empty() || self.dead.contains(&rank))
    }

    /// Drops the direct writes that are on their way from one rank to another. Packets still arrive.
    pub fn cut_off(&mut self, from: PeerId, to: PeerId) {
        self.coming[to as usize].retain(|queue, events| {
            if matches!(queue, Queue::From { peer, .. } if *peer == from) {
                events.retain(|(_, event)| !matches!(event, Event::Write { .. }));
            }
            !events.is_empty()
        });
    }

    fn happens(&mut self, chance: f32) -> bool {
        self.random.f32() < chance
    }

    fn schedule(&mut self, rank: PeerId, queue: Queue, event: Event) {
        let (Queue::From { rail, .. } | Queue::Completions { rail, .. }) = queue;
        let due = self.now + self.random.u64(..=self.conditions.delay) * (1 + rail as u64);
        self.coming[rank as usize].entry(queue).or_default().push_back((due, event));
    }

    fn next_due(&mut self, rank: PeerId) -> Option<(Queue, Event)> {
        let queues = &mut self.coming[rank as usize];
        let due: Vec<Queue> =
            queues.iter().filter(|(_, events)| events[0].0 <= self.now).map(|(queue, _)| *queue).collect();
        let queue = self.random.choice(due)?;
        let (_, event) = queues.get_mut(&queue)?.pop_front()?;
        queues.retain(|_, events| !events.is_empty());
        Some((queue, event))
    }

    fn exposure(&self, ticket: u64, user: PeerId, access: Access, end: usize) -> Bytes {
        let exposure = self.exposed.get(&ticket).expect("a ticket was revoked while still in use");
        assert!(
            exposure.to == user && exposure.access == access && end <= exposure.len,
            "a ticket was overstepped"
        );
        exposure.buffer.clone()
    }
}

impl SimulatedLink {
    pub(crate) fn new(rank: PeerId, network: Rc<RefCell<Network>>) -> Self {
        Self { rank, network }
    }
}

impl Link for SimulatedLink {
    type Buffer = Bytes;

    fn limits(&mut self, _: PeerId) -> Limits {
        self.network.borrow().conditions.limits
    }

    fn send(&mut self, peer: PeerId, rail: usize, head: &[u8], payload: Option<Payload<'_, Bytes>>) -> bool {
        let network = &mut *self.network.borrow_mut();
        let (payload, limits) =
            (payload.as_ref().map(contents).unwrap_or_default(), network.conditions.limits.consistent());
        assert!(
            head.len() <= PLAIN_HEAD + size_of::<u64>()
                && payload.len() <= limits.eager.max(limits.copy_piece)
        );
        assert!(rail < network.conditions.rails);
        if network.happens(network.conditions.refusals) {
            return false;
        }
        network.traffic.copied += payload.len();
        network.traffic.by_rail[rail] += payload.len();
        network.schedule(
            peer,
            Queue::From { peer: self.rank, rail },
            Event::Packet { head: head.into(), payload },
        );
        true
    }

    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        let (network, mut moved) = (&mut *self.network.borrow_mut(), false);
        while let Some((Queue::From { peer, .. } | Queue::Completions { peer, .. }, event)) =
            network.next_due(self.rank)
        {
            moved = true;
            match event {
                Event::Packet { head, payload } => {
                    let flow = sink.packet(peer, &head, &payload);
                    network.deliveries.push(Delivery { from: peer, to: self.rank, head });
                    if flow == Flow::Pause && network.happens(0.5) {
                        break;
                    }
                }
                Event::Write { ticket, offset, bytes } => {
                    network.exposure(ticket, peer, Access::Write, offset + bytes.len()).store(offset, &bytes)
                }
                Event::Read { ticket, mut into, range, token } => {
                    let from = network.exposure(ticket, self.rank, Access::Read, range.end);
                    into.store(range.start, &from.0.borrow()[range]);
                    sink.transferred(token);
                }
                Event::Written { from, offset, bytes, token } => {
                    assert!(
                        from.0.borrow()[offset..].starts_with(&bytes),
                        "a buffer was reused during its write"
                    );
                    sink.transferred(token);
                }
            }
        }
        moved
    }

    fn rails(&mut self, _: PeerId) -> usize {
        self.network.borrow().conditions.rails
    }

    fn direct(&mut self, _: PeerId) -> Direct {
        self.network.borrow().conditions.direct
    }

    fn expose(&mut self, peer: PeerId, buffer: &Bytes, len: usize, access: Access) -> Option<Ticket> {
        let network = &mut *self.network.borrow_mut();
        if network.happens(network.conditions.inability) {
            return None;
        }
        network.tickets += 1;
        network.exposed.insert(
            network.tickets,
            Exposure { owner: self.rank, buffer: buffer.clone(), len, to: peer, access },
        );
        Ticket::new(&network.tickets.to_le_bytes())
    }

    fn revoke(&mut self, _: PeerId, ticket: &Ticket) {
        self.network.borrow_mut().exposed.remove(&number(ticket)).expect("a ticket was revoked twice");
    }

    fn transfer(&mut self, Piece { peer, rail, access, local, remote, token }: Piece<'_, Bytes>) -> Started {
        let network = &mut *self.network.borrow_mut();
        assert!((1..=network.conditions.limits.max_transfer.max(1)).contains(&local.len));
        let completions = Queue::Completions { peer, rail };
        let in_flight = network.coming[self.rank as usize].get(&completions).map_or(0, VecDeque::len);
        if in_flight == PIECES_IN_FLIGHT || network.happens(network.conditions.refusals) {
            return Started::Busy;
        }
        if network.happens(network.conditions.inability) {
            return Started::Unable;
        }
        network.traffic.by_rail[rail] += local.len;
        let (ticket, offset, buffer) = (number(remote), local.offset, local.buffer.clone());
        let completion = match access {
            Access::Read => {
                network.traffic.read += local.len;
                Event::Read { ticket, into: buffer, range: offset..offset + local.len, token }
            }
            Access::Write => {
                network.traffic.written += local.len;
                let write = Event::Write { ticket, offset, bytes: contents(&local) };
                network.schedule(peer, Queue::From { peer: self.rank, rail }, write);
                Event::Written { from: buffer, offset, bytes: contents(&local), token }
            }
        };
        network.schedule(self.rank, completions, completion);
        Started::Pending
    }
}

fn contents(payload: &Payload<'_, Bytes>) -> Vec<u8> {
    payload.buffer.0.borrow()[payload.offset..][..payload.len].to_vec()
}

fn number(ticket: &Ticket) -> u64 {
    u64::from_le_bytes(ticket.bytes().try_into().expect("a ticket of this link's"))
}
