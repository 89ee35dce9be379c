//! Closes the connections that have been idle longest, when queue pairs run short.
//!
//! Each end stops posting, waits until all that it posted has completed, and sends a Close packet. Either may begin,
//! or both. An end whose own Close has completed, and which has the peer's, destroys its queue pair and begins the
//! rail's next epoch. Nothing is then under way in either direction, so the next connection overtakes nothing.
//!
//! The acknowledgement of the later Close may be lost with the queue pair that owed it. A datagram of the next epoch
//! then serves instead.

use std::collections::VecDeque;
use std::io;
use std::time::{Duration, Instant};

use ferry_protocol::PeerId;

use super::Verbs;
use super::connection::{Closing, Connection};
use super::queue_size::QueueSize;
use super::rail::Rail;
use crate::rdma::{lock_limit, raise_the_lock_limit};

/// A peer that takes longer to answer a Close may be stopped, so another is asked as well.
const PATIENCE: Duration = Duration::from_secs(1);
/// How long a rank that is about to exit waits for connections to close and open again, if none does.
const LINGER: Duration = Duration::from_secs(5);
/// A packet has 24 bits for its connection.
const MOST_CONNECTIONS: usize = 1 << 24;

/// How many queue pairs a rank may have, and who waits for one.
pub struct Room {
    /// This rank's part of what its devices have.
    share: usize,
    /// The share, or less for a second after a device has refused one.
    most: usize,
    /// Each peer and rail, in turn.
    waiting: VecDeque<(PeerId, usize)>,
    /// The connections that are closing, or that their peers have asked to.
    closing: Vec<u32>,
    /// Whether either list may hold something.
    pub is_short: bool,
    /// When a connection last began or finished closing.
    turned_over: Option<Instant>,
}

impl Room {
    /// A host's ranks share a device equally, and leave an eighth of it to others.
    pub fn new(rails: &[Rail], ranks: usize) -> Self {
        let of_rail = |rail: &Rail| {
            let device = &rail.port.device;
            // Each of the device's rails has a queue pair for handshakes too.
            let ports = rails.iter().filter(|other| other.port.device.name == device.name).count();
            (device.limits.max_qp as usize * 7 / 8 / ranks).saturating_sub(ports)
        };
        let share = rails.iter().map(of_rail).min().unwrap_or(0).clamp(1, MOST_CONNECTIONS);
        let (waiting, closing, is_short, turned_over) = Default::default();
        Self { share, most: share, waiting, closing, is_short, turned_over }
    }

    pub fn forget(&mut self, peer: PeerId) {
        self.waiting.retain(|(other, _)| *other != peer);
    }
}

impl Verbs {
    /// Gives a rail a queue pair, now or in its turn. Tells whether that was now.
    pub(super) fn create_or_wait(&mut self, peer: PeerId, rail: usize) -> io::Result<bool> {
        if self.route(peer, rail).is_waiting {
            return Ok(false);
        }
        if self.room.waiting.is_empty() && self.create(peer, rail)? {
            return Ok(true);
        }
        self.route(peer, rail).is_waiting = true;
        self.room.waiting.push_back((peer, rail));
        self.room.is_short = true;
        Ok(false)
    }

    /// Advances the closes, serves the rails that wait, and closes more if they need it. Tells whether any did.
    ///
    /// Call it before completions are handled, so that the engine has had a turn on each open connection.
    #[cold]
    pub(super) fn make_room(&mut self) -> bool {
        let mut moved = false;
        for id in self.room.closing.clone() {
            moved |= self.advance_closing(id);
        }
        while let Some(&(peer, rail)) = self.room.waiting.front() {
            let served = match self.create(peer, rail) {
                Ok(false) => break,
                created => created.and_then(|_| self.announce_queue_pair(peer, rail)),
            };
            self.room.waiting.pop_front();
            self.route(peer, rail).is_waiting = false;
            served.unwrap_or_else(|error| self.fail_unless_transient(peer, rail, &error));
            moved = true;
        }
        moved |= self.close_idlest();
        self.room.is_short = !(self.room.waiting.is_empty() && self.room.closing.is_empty());
        moved
    }

    /// Handles a Close packet.
    #[cold]
    pub(super) fn receive_close(&mut self, id: u32) {
        // Only a peer that has joined this queue pair can have sent it.
        self.open(id);
        self.connections[id].has_peers_close = true;
        self.list_as_closing(id);
    }

    /// Takes a connection as far towards its end as it can go. Tells whether it has gone.
    pub(super) fn advance_closing(&mut self, id: u32) -> bool {
        let connection = &mut self.connections[id];
        let (peer, ours, rail) = (connection.peer, connection.rail, connection.route);
        if connection.has_failed {
            self.room.closing.retain(|other| *other != id);
            return false;
        }
        let closed = connection.advance_closing(&mut self.rails[ours]);
        if !closed.inspect_err(|error| self.fail(peer, ours, error)).unwrap_or(false) {
            return false;
        }
        self.connections.discard(id);
        self.room.closing.retain(|other| *other != id);
        self.room.turned_over = Some(Instant::now());
        self.begin_next_epoch(peer, rail);
        true
    }

    /// Call it once a second. It tries the device's limit anew, and asks after each Close that lacks only its
    /// acknowledgement.
    pub(super) fn review_room(&mut self) {
        self.room.most = self.room.share;
        for id in self.room.closing.clone() {
            let Connection { peer, route, has_peers_close, closing, .. } = self.connections[id];
            if has_peers_close && closing == Some(Closing::Sent) {
                let sent = self.send_handshake(peer, route, true).map(drop);
                sent.unwrap_or_else(|error| self.fail_unless_transient(peer, route, &error));
            }
        }
    }

    /// The peers that a send may be waiting for only because a connection has closed. A rank's last words should
    /// reach them.
    pub(super) fn reconnecting(&self) -> Vec<PeerId> {
        if self.room.turned_over.is_none_or(|then| then.elapsed() > LINGER) {
            return Vec::new();
        }
        let closing = self.room.closing.iter().map(|id| self.connections[*id].peer);
        let again = self.connecting.iter().filter(|it| self.peer(it.peer).routes[it.rail].epoch > 0);
        closing.chain(again.map(|it| it.peer)).collect()
    }

    /// `false` if it must wait until another has closed.
    fn create(&mut self, peer: PeerId, rail: usize) -> io::Result<bool> {
        let (ours, count) = (self.route(peer, rail).ours, self.connections.len());
        let closable = || self.connections.iter().filter(|(_, it)| !it.has_failed).count();
        if count >= self.room.most && closable() >= self.room.most {
            return Ok(false);
        }
        let create = |size| Connection::new(&self.rails[ours], ours, (peer, rail), size);
        let size = QueueSize::after(count, lock_limit());
        // Windows and transfers under way may hold the rest of what can be pinned.
        match self.cache.with_room(|| create(size)).or_else(|_| create(QueueSize::SMALL)) {
            Ok(connection) => {
                let id = self.connections.insert(connection);
                self.connections[id].id = id;
                self.route(peer, rail).connection = Some(id);
                Ok(true)
            }
            Err(error) if closable() == 0 => Err(io::Error::other(format!(
                "out of queue pairs ({error}), with none to close in this rank and at most {} on the device; {}",
                self.rails[ours].port.device.limits.max_qp,
                how_to_have_more()
            ))),
            Err(_) => {
                self.room.most = closable();
                Ok(false)
            }
        }
    }

    /// Closes a connection for each rail that waits, up to a quarter of them at once. Tells whether it began any.
    fn close_idlest(&mut self) -> bool {
        let (now, room) = (Instant::now(), &self.room);
        let recent = room.closing.iter().filter(|id| now - self.connections[**id].since < PATIENCE).count();
        let wanted = room.waiting.len().min(room.most.div_ceil(4)).saturating_sub(recent);
        if wanted == 0 {
            return false;
        }
        let mut idlest = Vec::new();
        for id in Vec::from_iter(self.connections.iter().map(|(id, _)| id)) {
            let connection = &mut self.connections[id];
            let Connection { peer, route, their_id, is_open, .. } = *connection;
            if connection.has_failed || connection.has_peers_close || connection.closing.is_some() {
                continue;
            }
            if is_open && !connection.is_owed_a_turn() {
                idlest.push((connection.last_used(now), id));
            } else if !is_open && their_id.is_some() {
                // The handshake's last datagram may have been lost, which only a request makes up for.
                self.connect(peer, route);
            }
        }
        idlest.sort_unstable();
        for &(_, id) in idlest.iter().take(wanted) {
            self.closing_warning.print("RDMA connections", "queue pairs", how_to_have_more);
            self.list_as_closing(id);
            self.connections[id].begin_closing();
            self.advance_closing(id);
        }
        !idlest.is_empty()
    }

    fn list_as_closing(&mut self, id: u32) {
        if !self.room.closing.contains(&id) {
            self.room.closing.push(id);
        }
        (self.room.is_short, self.room.turned_over) = (true, Some(Instant::now()));
    }
}

fn how_to_have_more() -> String {
    match lock_limit() {
        Some(_) => format!("run fewer ranks a host, or {}", raise_the_lock_limit()),
        None => "run fewer ranks a host".into(),
    }
}
