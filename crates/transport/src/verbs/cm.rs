//! The connection manager: it connects to a peer on a rail when that rail is wanted.

use std::io;
use std::time::{Duration, Instant};

use ferry_bootstrap::proof::derive_number;
use ferry_protocol::PeerId;
use ferry_settings::Transport;

use super::Verbs;
use super::handshake::{End, Handshake, queue_key};
use super::peer::{ConnectRequest, Peer, Route};
use crate::codec::encode;
use crate::network::Contact;
use crate::network::outage::{WARN_AFTER, is_transient};

const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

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
        if std::mem::replace(&mut self.route(peer, rail).is_requested, true) {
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
                self.set_up(peer, rail).and_then(|_| self.send_handshake(peer, rail, true))
            } else {
                let fix = "check the fabric, or leave the device out of FERRY_RAILS";
                Err(io::Error::other(format!("no answer came in {} s; {fix}", waited.as_secs())))
            };
            match result {
                // It stays due, and is not charged, until a completion makes room.
                Ok(false) => continue,
                Ok(true) => {}
                Err(error) => self.fail_unless_transient(peer, rail, &error),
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
        let Some((message, contact)) =
            message.filter(|it| it.to == self.me && !self.abandoned.contains(&it.from)).zip(contact)
        else {
            return;
        };
        let route =
            self.meet(message.from, &contact).and_then(|peer| peer.routes.get(usize::from(message.rail)));
        if route.is_some_and(|route| route.ours == ours)
            && let Err(error) = self.answer(&message)
        {
            self.fail_unless_transient(message.from, message.rail.into(), &error);
        }
    }

    /// On RoCE, looking up a neighbour's Ethernet address can fail. That counts as a lost message.
    pub(super) fn fail_unless_transient(&mut self, peer: PeerId, rail: usize, error: &io::Error) {
        if !is_transient(error) {
            self.fail(peer, self.peer(peer).routes[rail].ours, error);
        }
    }

    /// Marks a peer as failed, for the next poll to report.
    #[cold]
    pub(super) fn fail(&mut self, peer: PeerId, ours: usize, error: &io::Error) {
        let (port, host) = (&self.rails[ours].port, &self.peer(peer).host_name);
        let cause = format!("RDMA device {port} cannot reach it on host {host}: {error}");
        if !self.abandoned.contains(&peer) {
            self.fault.get_or_insert((peer, cause));
        }
        for id in Vec::from_iter(self.peer(peer).routes.iter().filter_map(|route| route.connection)) {
            self.connections[id].has_failed = true;
        }
    }

    pub(super) fn warn_of_outage(&self, peer: PeerId, ours: usize) {
        let (port, host) = (&self.rails[ours].port, &self.peer(peer).host_name);
        self.outage_warning.print(&format!("rank {peer} on host {host} (by RDMA device {port})"));
    }

    pub(super) fn route(&mut self, peer: PeerId, rail: usize) -> &mut Route {
        &mut self.peers[peer as usize].as_deref_mut().expect("a peer that was met").routes[rail]
    }

    /// Lets a joined connection send, unless it has come that far already.
    pub(super) fn open(&mut self, id: u32) {
        let connection = &self.connections[id];
        if connection.is_open || connection.closing.is_some() {
            return;
        }
        let (peer, rail) = (connection.peer, connection.route);
        let was_requested = std::mem::take(&mut self.route(peer, rail).is_requested);
        let connection = &mut self.connections[id];
        (connection.is_open, connection.was_requested, connection.since) =
            (true, was_requested, Instant::now());
        self.connecting.retain(|request| (request.peer, request.rail) != (peer, rail));
    }

    /// Goes on with a rail whose queue pair had to wait for room.
    pub(super) fn announce_queue_pair(&mut self, peer: PeerId, rail: usize) -> io::Result<()> {
        self.set_up(peer, rail)?;
        self.send_handshake(peer, rail, false).map(drop)
    }

    /// Forgets a rail's closed connection, and tells the peer. A request that has waited for that starts afresh.
    pub(super) fn begin_next_epoch(&mut self, peer: PeerId, rail: usize) {
        let route = self.route(peer, rail);
        (route.connection, route.their_end, route.epoch) = (None, None, route.epoch + 1);
        if let Some(request) = self.request(peer, rail) {
            (request.due, request.pause) = (Instant::now(), Duration::ZERO);
        } else if let Err(error) = self.send_handshake(peer, rail, false) {
            self.fail_unless_transient(peer, rail, &error);
        }
    }

    fn request(&mut self, peer: PeerId, rail: usize) -> Option<&mut ConnectRequest> {
        self.connecting.iter_mut().find(|request| (request.peer, request.rail) == (peer, rail))
    }

    fn answer(&mut self, message: &Handshake) -> io::Result<()> {
        let (peer, rail) = (message.from, usize::from(message.rail));
        let Route { epoch, connection, .. } = *self.route(peer, rail);
        if let Some(id) =
            connection.filter(|id| message.epoch > epoch && self.connections[*id].closing.is_some())
        {
            self.connections[id].is_peer_done = true;
            self.advance_closing(id);
        }
        self.route(peer, rail).connection.into_iter().for_each(|id| self.connections[id].note_answer());
        let is_current = message.epoch == self.route(peer, rail).epoch;
        let mut has_news = false;
        if is_current && (message.is_request || message.end.is_some()) {
            let route = self.route(peer, rail);
            route.their_end = route.their_end.or(message.end);
            has_news = self.set_up(peer, rail)?;
        }
        let connection = self.route(peer, rail).connection;
        match connection
            .filter(|id| is_current && message.end.is_some() && self.connections[*id].closing.is_none())
        {
            Some(id) if message.is_ready => self.open(id),
            Some(_) => {}
            // The peer is there, and one end waits for room or for a close.
            None => self.request(peer, rail).into_iter().for_each(|request| request.waited = Duration::ZERO),
        }
        if has_news || message.is_request { self.send_handshake(peer, rail, false).map(drop) } else { Ok(()) }
    }

    /// Makes this end's queue pair if it is its turn, and joins it to the peer's if that is known. Tells whether it did
    /// either.
    fn set_up(&mut self, peer: PeerId, rail: usize) -> io::Result<bool> {
        let Route { connection, their_end, epoch, .. } = *self.route(peer, rail);
        let is_new = connection.is_none()
            && (self.me <= peer || their_end.is_some())
            && self.create_or_wait(peer, rail)?;
        let unjoined =
            self.route(peer, rail).connection.filter(|id| self.connections[*id].their_id.is_none());
        let Some((id, theirs)) = unjoined.zip(their_end) else { return Ok(is_new) };
        let Peer { routes, key, .. } = self.peer(peer);
        // With the epoch, so that a late packet of an earlier connection is out of sequence.
        let ends = encode(&("verbs packet numbers", peer.min(self.me), peer.max(self.me), rail, epoch));
        let (Route { ours, address, .. }, first_packet) = (&routes[rail], derive_number(key, &ends) as u32);
        self.connections[id].join(
            &self.rails[*ours],
            address,
            theirs.queue_pair,
            first_packet,
            self.timeout,
        )?;
        self.connections[id].their_id = Some(theirs.connection);
        Ok(true)
    }

    /// Sends the state of this end of a rail. Tells whether there was room.
    pub(super) fn send_handshake(&mut self, peer: PeerId, rail: usize, is_request: bool) -> io::Result<bool> {
        let Route { connection, epoch, .. } = *self.route(peer, rail);
        let connection = connection.map(|id| &self.connections[id]);
        let message = Handshake {
            from: self.me,
            to: peer,
            rail: rail as u8,
            epoch,
            end: connection.map(|it| End { queue_pair: it.number(), connection: it.id }),
            is_ready: connection.is_some_and(|it| it.their_id.is_some()),
            is_request,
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
}
