//! Meets peers, and connects to each on a rail when that rail is first wanted.

use std::io;
use std::time::{Duration, Instant};

use ferry_bootstrap::JobKey;
use ferry_protocol::PeerId;
use ferry_settings::Transport;
use serde::{Deserialize, Serialize};

use super::Verbs;
use super::address::{self, Address};
use super::connection::Connection;
use super::device::AddressHandle;
use super::greeter::{Greeting, queue_key, secret_word};
use crate::codec::{decode, encode};
use crate::network::Contact;
use crate::network::outage::{WARN_AFTER, is_transient};
use crate::rdma::raise_the_lock_limit;

/// The common part of a card. The rank's own part is the number of each rail's greeter.
#[derive(Clone, Serialize, Deserialize)]
pub struct Offer {
    pub addresses: Vec<Address>,
    pub longest_payload: usize,
    /// Whether the user vouches for routes between subnets.
    pub routed: bool,
}

pub struct Peer {
    /// The rails that reach it, in an order that both ranks share. There is at least one.
    pub routes: Vec<Route>,
    pub longest_payload: usize,
    host_name: String,
    key: JobKey,
}

pub struct Route {
    /// The rail's place among this rank's, and among the peer's.
    pub ours: usize,
    pub theirs: usize,
    pub address: Address,
    pub connection: Option<u32>,
    is_called: bool,
    greeter: u32,
    handle: Option<AddressHandle>,
}

/// A connection that this rank is waiting for.
pub struct Call {
    peer: PeerId,
    rail: usize,
    due: Instant,
    pause: Duration,
    waited: Duration,
}

const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A packet has 24 bits for its connection.
const MOST_CONNECTIONS: usize = 1 << 24;

impl Verbs {
    /// `None` unless some rail reaches the peer.
    pub(super) fn meet(&mut self, id: PeerId, contact: &Contact) -> Option<&mut Peer> {
        if self.peers.len() <= id as usize {
            self.peers.resize_with(id as usize + 1, || None);
        }
        let place = &mut self.peers[id as usize];
        if place.is_none() {
            *place = Peer::new(&self.offer, self.me < id, contact).map(Box::new);
        }
        place.as_deref_mut()
    }

    /// Starts to connect a rail, unless that is under way.
    #[cold]
    pub(super) fn call(&mut self, peer: PeerId, rail: usize) {
        let route = &mut self.peers[peer as usize].as_deref_mut().expect("a peer that was met").routes[rail];
        if std::mem::replace(&mut route.is_called, true) {
            return;
        }
        let due = Instant::now();
        self.calls.push(Call { peer, rail, due, pause: Duration::ZERO, waited: Duration::ZERO });
        // Later ones wait for the next poll, so that many calls at once do not each go through the list.
        if self.calls.len() == 1 {
            self.repeat_calls();
        }
    }

    /// Greets each peer that is late in answering.
    #[cold]
    pub(super) fn repeat_calls(&mut self) {
        let now = Instant::now();
        for at in 0..self.calls.len() {
            let Call { peer, rail, due, pause, waited } = self.calls[at];
            if due > now {
                continue;
            }
            // Pauses are summed, not clocked, so that time spent suspended does not count.
            let (was_last, waited) = (self.timeout.is_last_attempt(waited), waited + pause);
            if waited >= WARN_AFTER {
                self.warn_of_outage(peer, self.peer(peer).routes[rail].ours);
            }
            let result = if !was_last {
                self.greet(peer, rail)
            } else {
                let fix = "check the fabric, or leave the device out of FERRY_RAILS";
                Err(io::Error::other(format!("no answer came in {} s; {fix}", waited.as_secs())))
            };
            match result {
                // It stays due, and is not charged, until a completion makes room.
                Ok(false) => continue,
                // On RoCE, looking up a neighbour's Ethernet address can fail. That counts as a lost greeting.
                Err(error) if !is_transient(&error) => {
                    self.fail(peer, self.peer(peer).routes[rail].ours, &error)
                }
                _ => {}
            }
            // Ranks that call one peer together must not all come back together.
            let stagger = 1.0 + f64::from(self.me.wrapping_mul(0x9e37_79b9) >> 24) / 512.0;
            let pause = (pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE).mul_f64(stagger);
            self.calls[at] = Call { peer, rail, due: Instant::now() + pause, pause, waited };
        }
    }

    /// Whatever is not from this job, for this rank and by the rail that it names, is dropped.
    #[cold]
    pub(super) fn hear(&mut self, ours: usize, datagram: &[u8]) {
        let mut contact = None;
        let greeting = Greeting::unseal(datagram, |from| {
            contact = self.directory.as_ref()?.contact(from, Transport::Verbs);
            contact.as_ref().map(|contact| contact.key)
        });
        let Some((greeting, contact)) = greeting.filter(|it| it.to == self.me).zip(contact) else { return };
        let route =
            self.meet(greeting.from, &contact).and_then(|peer| peer.routes.get(usize::from(greeting.rail)));
        if route.is_some_and(|route| route.ours == ours)
            && let Err(error) = self.answer(&greeting)
            && !is_transient(&error)
        {
            self.fail(greeting.from, ours, &error);
        }
    }

    /// Ends the job, by the next poll.
    #[cold]
    pub(super) fn fail(&mut self, peer: PeerId, ours: usize, error: &io::Error) {
        let (port, host) = (&self.rails[ours].port, &self.peer(peer).host_name);
        let cause = format!("RDMA device {port} cannot reach it on host {host}: {error}");
        self.fault.get_or_insert((peer, cause));
        self.connections.iter_mut().filter(|it| it.peer == peer).for_each(|it| it.has_failed = true);
    }

    pub(super) fn warn_of_outage(&self, peer: PeerId, ours: usize) {
        let (port, host) = (&self.rails[ours].port, &self.peer(peer).host_name);
        self.outage_warning.print(&format!("rank {peer} on host {host} (by RDMA device {port})"));
    }

    fn answer(&mut self, greeting: &Greeting) -> io::Result<()> {
        let (peer, rail) = (greeting.from, usize::from(greeting.rail));
        let id = self.connection_to(peer, rail)? as usize;
        if self.connections[id].their_id.is_none() {
            let (Peer { routes, key, .. }, connection) = (self.peer(peer), &self.connections[id]);
            let ends = encode(&("verbs packet numbers", peer.min(self.me), peer.max(self.me), rail));
            let Route { ours, address, .. } = &routes[rail];
            connection.join(
                &self.rails[*ours],
                address,
                greeting.queue_pair,
                secret_word(key, &ends),
                self.timeout,
            )?;
            self.connections[id].their_id = Some(greeting.connection);
        }
        if greeting.is_ready {
            self.connections[id].is_open = true;
            self.calls.retain(|call| (call.peer, call.rail) != (peer, rail));
        }
        if greeting.is_satisfied { Ok(()) } else { self.greet(peer, rail).map(drop) }
    }

    /// Tells whether there was room to send it.
    fn greet(&mut self, peer: PeerId, rail: usize) -> io::Result<bool> {
        let id = self.connection_to(peer, rail)?;
        let connection = &self.connections[id as usize];
        let greeting = Greeting {
            from: self.me,
            to: peer,
            rail: rail as u8,
            queue_pair: connection.number(),
            connection: id,
            is_ready: connection.their_id.is_some(),
            is_satisfied: connection.is_open,
        };
        let Peer { routes, key, .. } = self.peers[peer as usize].as_deref_mut().expect("a peer that was met");
        let route = &mut routes[rail];
        let ours = &mut self.rails[route.ours];
        let handle = match &route.handle {
            Some(handle) => handle,
            None => route.handle.insert(ours.port.device.address_handle(ours.port.path_to(&route.address))?),
        };
        ours.greeter.send(handle, route.greeter, queue_key(key), &greeting.seal(key))
    }

    fn connection_to(&mut self, peer: PeerId, rail: usize) -> io::Result<u32> {
        let route = &mut self.peers[peer as usize].as_deref_mut().expect("a peer that was met").routes[rail];
        if let Some(id) = route.connection {
            return Ok(id);
        }
        let (ours, id) = (&self.rails[route.ours], self.connections.len());
        let create = || match id {
            MOST_CONNECTIONS.. => Err(io::ErrorKind::OutOfMemory.into()),
            _ => Connection::new(ours, route.ours, id as u32, peer),
        };
        let connection = self.cache.with_room(create).map_err(|error| {
            io::Error::other(format!(
                "out of queue pairs ({error}), with {id} open in this rank and at most {} on the device; run \
                 fewer ranks a host, or {}",
                ours.port.device.limits.max_qp,
                raise_the_lock_limit()
            ))
        })?;
        self.connections.push(connection);
        Ok(*route.connection.insert(id as u32))
    }
}

impl Peer {
    fn new(ours: &Offer, is_first: bool, contact: &Contact) -> Option<Self> {
        let (theirs, greeters): (Offer, Vec<u32>) =
            (decode(&contact.card.common).ok()?, decode(&contact.card.own).ok()?);
        let routed = ours.routed && theirs.routed;
        let pairs = if is_first {
            address::pair(&ours.addresses, &theirs.addresses, routed)
        } else {
            address::pair(&theirs.addresses, &ours.addresses, routed)
                .into_iter()
                .map(|(a, b)| (b, a))
                .collect()
        };
        let route = |(ours, at): (usize, usize)| {
            let (address, greeter) = (theirs.addresses[at], *greeters.get(at)?);
            Some(Route {
                ours,
                theirs: at,
                address,
                connection: None,
                is_called: false,
                greeter,
                handle: None,
            })
        };
        let routes: Vec<_> = pairs.into_iter().map(route).collect::<Option<_>>()?;
        let (longest_payload, host_name) =
            (ours.longest_payload.min(theirs.longest_payload), contact.host_name.clone());
        (!routes.is_empty()).then_some(Self { routes, longest_payload, host_name, key: contact.key })
    }
}
