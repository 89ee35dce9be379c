//! The connection manager: it connects to a peer on a rail when that rail is first wanted.

use std::io;
use std::time::{Duration, Instant};

use ferry_bootstrap::proof::derive_number;
use ferry_protocol::PeerId;
use ferry_settings::Transport;

use super::Verbs;
use super::connection::Connection;
use super::handshake::{Handshake, queue_key};
use super::peer::{ConnectRequest, Peer, Route};
use super::queue_size::QueueSize;
use crate::codec::encode;
use crate::network::Contact;
use crate::network::outage::{WARN_AFTER, is_transient};
use crate::rdma::{lock_limit, raise_the_lock_limit};

const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A packet has 24 bits for its connection.
const MOST_CONNECTIONS: usize = 1 << 24;

impl Verbs {
    /// Records a peer on first contact. `None` unless some rail reaches it.
    pub(super) fn meet(&mut self, id: PeerId, contact: &Contact) -> Option<&mut Peer> {
        if self.peers.len() <= id as usize {
            self.peers.resize_with(id as usize + 1, || None);
        }
        let place = &mut self.peers[id as usize];
        if place.is_none() {
            *place = Peer::new(&self.host_info, &self.locality, self.me < id, contact).map(Box::new);
        }
        place.as_deref_mut()
    }

    /// Starts to connect a rail, unless that is under way.
    #[cold]
    pub(super) fn connect(&mut self, peer: PeerId, rail: usize) {
        let route = &mut self.peers[peer as usize].as_deref_mut().expect("a peer that was met").routes[rail];
        if std::mem::replace(&mut route.is_requested, true) {
            return;
        }
        let due = Instant::now();
        self.connecting.push(ConnectRequest {
            peer,
            rail,
            due,
            pause: Duration::ZERO,
            waited: Duration::ZERO,
        });
        // Later ones wait for the next poll, so that many requests at once do not each go through the list.
        if self.connecting.len() == 1 {
            self.repeat_requests();
        }
    }

    /// Repeats the handshake message to each peer that is late in answering.
    #[cold]
    pub(super) fn repeat_requests(&mut self) {
        let now = Instant::now();
        for at in 0..self.connecting.len() {
            let ConnectRequest { peer, rail, due, pause, waited } = self.connecting[at];
            if due > now {
                continue;
            }
            // Pauses are summed, not clocked, so that time spent suspended does not count.
            let (was_last, waited) = (self.timeout.is_last_attempt(waited), waited + pause);
            if waited >= WARN_AFTER {
                self.warn_of_outage(peer, self.peer(peer).routes[rail].ours);
            }
            let result = if !was_last {
                self.send_handshake(peer, rail)
            } else {
                let fix = "check the fabric, or leave the device out of FERRY_RAILS";
                Err(io::Error::other(format!("no answer came in {} s; {fix}", waited.as_secs())))
            };
            match result {
                // It stays due, and is not charged, until a completion makes room.
                Ok(false) => continue,
                // On RoCE, looking up a neighbour's Ethernet address can fail. That counts as a lost message.
                Err(error) if !is_transient(&error) => {
                    self.fail(peer, self.peer(peer).routes[rail].ours, &error)
                }
                _ => {}
            }
            // Ranks that connect to one peer together must not all come back together.
            let stagger = 1.0 + f64::from(self.me.wrapping_mul(0x9e37_79b9) >> 24) / 512.0;
            let pause = (pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE).mul_f64(stagger);
            self.connecting[at] = ConnectRequest { peer, rail, due: Instant::now() + pause, pause, waited };
        }
    }

    /// Handles a datagram. Whatever is not from this job, for this rank and by the rail that it names, is dropped.
    #[cold]
    pub(super) fn receive_handshake(&mut self, ours: usize, datagram: &[u8]) {
        let mut contact = None;
        let message = Handshake::verify(datagram, |from| {
            contact = self.directory.as_ref()?.contact(from, Transport::Verbs);
            contact.as_ref().map(|contact| contact.key)
        });
        let Some((message, contact)) = message.filter(|it| it.to == self.me).zip(contact) else { return };
        let route =
            self.meet(message.from, &contact).and_then(|peer| peer.routes.get(usize::from(message.rail)));
        if route.is_some_and(|route| route.ours == ours)
            && let Err(error) = self.answer(&message)
            && !is_transient(&error)
        {
            self.fail(message.from, ours, &error);
        }
    }

    /// Marks a peer as failed, for the next poll to report.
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

    fn answer(&mut self, message: &Handshake) -> io::Result<()> {
        let (peer, rail) = (message.from, usize::from(message.rail));
        let id = self.connection_to(peer, rail)? as usize;
        if self.connections[id].their_id.is_none() {
            let (Peer { routes, key, .. }, connection) = (self.peer(peer), &self.connections[id]);
            let ends = encode(&("verbs packet numbers", peer.min(self.me), peer.max(self.me), rail));
            let Route { ours, address, .. } = &routes[rail];
            connection.join(
                &self.rails[*ours],
                address,
                message.queue_pair,
                derive_number(key, &ends) as u32,
                self.timeout,
            )?;
            self.connections[id].their_id = Some(message.connection);
        }
        if message.is_ready {
            self.connections[id].is_open = true;
            self.connecting.retain(|request| (request.peer, request.rail) != (peer, rail));
        }
        if message.is_satisfied { Ok(()) } else { self.send_handshake(peer, rail).map(drop) }
    }

    /// Sends the state of this end of a connection. Tells whether there was room.
    fn send_handshake(&mut self, peer: PeerId, rail: usize) -> io::Result<bool> {
        let id = self.connection_to(peer, rail)?;
        let connection = &self.connections[id as usize];
        let message = Handshake {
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
        ours.handshake_queue.send(handle, route.handshake_queue, queue_key(key), &message.sign(key))
    }

    fn connection_to(&mut self, peer: PeerId, rail: usize) -> io::Result<u32> {
        let route = &mut self.peers[peer as usize].as_deref_mut().expect("a peer that was met").routes[rail];
        if let Some(id) = route.connection {
            return Ok(id);
        }
        let (ours, id) = (&self.rails[route.ours], self.connections.len());
        let create = |size| match id {
            MOST_CONNECTIONS.. => Err(io::ErrorKind::OutOfMemory.into()),
            _ => Connection::new(ours, route.ours, id as u32, peer, size),
        };
        let size = QueueSize::after(id, lock_limit());
        // Windows and transfers under way may hold the rest of what can be pinned.
        let connection = self.cache.with_room(|| create(size)).or_else(|_| create(QueueSize::SMALL)).map_err(|error| {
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
