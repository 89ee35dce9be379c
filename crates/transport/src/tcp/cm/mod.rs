//! The connection manager: it dials and accepts, and hands over each authenticated connection as a rail.

mod admission;
mod handshake;
mod peer;
#[cfg(test)]
mod tests;

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use ferry_bootstrap::proof::Refusal;
use ferry_protocol::{MAX_RAILS, PeerId, Slab};
use handshake::{Names, Pending, Step};
use peer::{Peer, Peers, Phase, Search};

use super::acceptor::{Accepted, Acceptor, Backlog};
use super::budget::Budget;
use super::poller::{Interest, Poller};
use super::redial::{DialQueue, MUTE_TIMEOUTS};
use super::routes::{Route, Site};
use super::{frame, socket};
use crate::codec::encode;
use crate::network::outage::{HostTimeout, WARN_AFTER};
use crate::network::{Card, Contacts};

/// The acceptor's id in the poller. A connection's is its place in `pending`.
const ACCEPTOR: u32 = u32::MAX;
/// The most callers that may wait without having named a peer.
const MOST_ANONYMOUS: usize = 128;
/// A route's head start over the next, while nothing has answered on it and once something has.
const HEAD_START: [Duration; 2] = [Duration::from_millis(20), Duration::from_millis(500)];

/// `path` names a host and the way to it, for messages.
pub enum Event {
    Established {
        peer: PeerId,
        rail: usize,
        socket: TcpStream,
        path: String,
    },
    /// No address of a peer has answered for [`WARN_AFTER`]. The search goes on.
    Silent {
        path: String,
    },
    Unreachable {
        peer: PeerId,
        cause: String,
    },
    /// This rank cannot go on, through no peer's fault.
    Fatal(String),
}

pub struct ConnectionManager {
    name: u64,
    site: Site,
    timeout: HostTimeout,
    acceptor: Acceptor,
    port: u16,
    poller: Poller,
    peers: Peers,
    pending: Slab<Pending>,
    /// In the order of their turns to dial.
    searching: Vec<PeerId>,
    budget: Budget,
    /// The sockets that have been handed over and not released.
    rails: usize,
    /// The pending connections that this rank has dialled.
    dials: usize,
    has_waiting_dials: bool,
    is_short: bool,
    clock: Duration,
    events: Vec<Event>,
}

impl ConnectionManager {
    /// Starts to listen: on loopback alone if there is no usable interface.
    pub fn open(name: u64, site: Site, timeout: HostTimeout, budget: Budget) -> io::Result<Self> {
        let acceptor = Acceptor::new(socket::listen(!site.usable.is_empty())?)?;
        let (port, poller) = (acceptor.port()?, Poller::new()?);
        poller.add(&acceptor, ACCEPTOR, Interest::IN)?;
        let (peers, pending, searching, clock, events) = Default::default();
        let (rails, dials, has_waiting_dials, is_short) = Default::default();
        Ok(Self {
            name,
            site,
            timeout,
            acceptor,
            port,
            poller,
            peers,
            pending,
            searching,
            budget,
            rails,
            dials,
            has_waiting_dials,
            is_short,
            clock,
            events,
        })
    }

    pub fn card(&self) -> Card {
        Card { common: encode(&self.site.usable), own: encode(&self.port) }
    }

    pub fn learn(&mut self, contacts: Arc<dyn Contacts>) {
        self.peers.contacts = Some(contacts);
    }

    /// Starts looking for a first rail to the peer, unless that is under way.
    pub fn connect(&mut self, id: PeerId, clock: Duration) {
        self.clock = clock;
        let Some(peer) = self.peers.meet(id) else {
            return self
                .events
                .push(Event::Unreachable { peer: id, cause: "its TCP addresses make no sense".into() });
        };
        if peer.search.is_some() {
            return;
        }
        let mut routes =
            if peer.is_host_mate { vec![Route::LOOPBACK] } else { self.site.first_routes(&peer.interfaces) };
        routes.sort_by_key(|route| !self.peers.trusts(id, route.to));
        let queue = DialQueue::new(routes.iter().map(|route| route.to), self.timeout);
        self.peers.get(id).search = Some(Search { queue, last_dialled: Duration::ZERO, has_warned: false });
        self.searching.push(id);
        self.search(id);
        self.admit();
    }

    /// The peers that have been asked for and have no rail yet.
    pub fn searching(&self) -> impl Iterator<Item = PeerId> {
        self.searching.iter().copied().filter(|peer| self.peers.met[peer].search.is_some())
    }

    /// This host's interface for one of a peer's rails.
    pub fn device_of(&self, peer: PeerId, rail: usize) -> Option<&str> {
        let peer = self.peers.met.get(&peer)?;
        Some(self.site.device_of(peer.rails.get(rail).or(peer.former_rails.get(rail))?.0))
    }

    /// Dials every other interface of a peer that has a rail, once, while there are sockets to spare. Those that lead
    /// nowhere are forgotten.
    pub fn add_rails(&mut self, id: PeerId) {
        let Some(peer) = self.peers.met.get(&id).filter(|peer| !peer.is_host_mate) else { return };
        for route in self.site.further_routes(&peer.interfaces, &peer.rails) {
            if self.held() < self.budget.sockets() / 2 && self.has_room_to_dial(true) {
                let _ = self.dial(id, &route);
            }
        }
    }

    /// Whether some dial may soon be due, which no descriptor announces.
    pub fn is_searching(&self) -> bool {
        !self.searching.is_empty()
    }

    /// Accepts callers, and advances each handshake whose socket is ready.
    pub fn serve(&mut self) {
        let mut ready = Vec::new();
        self.poller.ready(&mut ready);
        let had_callers = ready.iter().any(|(id, _)| *id == ACCEPTOR);
        let failed = Vec::from_iter(ready.into_iter().filter_map(|(id, _)| self.advance(id)));
        // Only now, since a new connection may take the id of one that has ended, and must not get its event.
        failed.into_iter().for_each(|peer| self.search(peer));
        if had_callers {
            self.accept();
        }
        self.admit();
    }

    /// Drops overdue connections, and dials what is due. The clock need not count time spent stopped.
    pub fn run_timers(&mut self, clock: Duration) {
        self.clock = clock;
        self.acceptor.expire(clock);
        // The kernel times out whatever goes unanswered. These are answered, but mute.
        let patience = self.timeout.0.saturating_mul(MUTE_TIMEOUTS);
        let is_mute = |it: &Pending| {
            !it.is_connecting
                && !self.has_reached(it)
                && it.dialled.is_some_and(|(_, at)| clock - at > patience)
        };
        for id in Vec::from_iter(self.pending.iter().filter(|(_, it)| is_mute(it)).map(|(id, _)| id)) {
            let cause = "it accepts a connection and says nothing, as a stopped rank would; \
                         FERRY_HOST_TIMEOUT=0 waits for ever";
            self.fail(id, &io::Error::other(cause).into());
        }
        self.searching.retain(|peer| self.peers.met[peer].search.is_some());
        if self.has_waiting_dials {
            self.rotate_dials();
        }
        if self.is_short {
            self.update_budget();
        }
        self.searching.clone().into_iter().for_each(|peer| self.search(peer));
        self.admit();
    }

    /// Drops all that is kept for a peer that has ended.
    pub fn forget(&mut self, id: PeerId) {
        let Some(peer) = self.peers.met.remove(&id) else { return };
        for pending in peer.pending.into_iter().filter_map(|at| self.pending.remove(at)) {
            self.poller.remove(&pending.socket);
            self.dials -= usize::from(pending.dialled.is_some());
        }
        self.searching.retain(|other| *other != id);
        self.peers.proved.retain(|(host, _)| *host != peer.host);
    }

    pub fn next_event(&mut self) -> Option<Event> {
        self.events.pop()
    }

    /// Whether its other end is surely the peer, which may then take as long as it likes.
    fn has_reached(&self, pending: &Pending) -> bool {
        let is_trusted = pending.dialled.is_some_and(|(to, _)| self.peers.trusts(pending.peer, to));
        pending.is_proved() || (is_trusted && !pending.is_connecting)
    }

    /// Dials the next route when its turn has come, and gives up when all have failed for good.
    fn search(&mut self, id: PeerId) {
        if self.peers.met[&id].pending.iter().any(|at| self.has_reached(&self.pending[*at])) {
            return;
        }
        self.update_budget();
        while let has_room = self.has_room_to_dial(self.peers.met[&id].pending.is_empty())
            && let peer = self.peers.get(id)
            && let Some(search) = &mut peer.search
        {
            let is_answered = peer.pending.iter().any(|at| !self.pending[*at].is_connecting);
            if !is_answered
                && search.queue.outage(self.clock) >= WARN_AFTER
                && !std::mem::replace(&mut search.has_warned, true)
            {
                let path = format!("host {} ({})", peer.host_name, search.queue.describe_failures());
                self.events.push(Event::Silent { path });
            }
            if !peer.pending.is_empty()
                && self.clock - search.last_dialled < HEAD_START[usize::from(is_answered)]
            {
                return;
            }
            if !has_room && !search.queue.is_empty() {
                self.has_waiting_dials = true;
                return;
            }
            let Some(to) = search.queue.next_due(self.clock) else {
                if let Some(search) = peer.search.take_if(|it| it.queue.is_empty() && peer.pending.is_empty())
                {
                    self.events.push(Event::Unreachable { peer: id, cause: peer.why_unreachable(&search) });
                }
                return;
            };
            search.last_dialled = self.clock;
            match self.dial(id, &Route { to, from: None }) {
                Ok(()) => {}
                Err(error) if socket::is_out_of_descriptors(&error) => {
                    self.peers.get(id).search.iter_mut().for_each(|search| search.queue.put_back(to));
                    self.has_waiting_dials = true;
                    return self.note_exhaustion(self.held(), &error);
                }
                Err(error) => self.note_failure(id, (to, self.clock), &error.into()),
            }
        }
    }

    fn dial(&mut self, id: PeerId, route: &Route) -> io::Result<()> {
        let Peer { port, name, key, .. } = self.peers.met[&id];
        let from = route.from.as_ref().map(|(address, device)| (*address, &device[..]));
        let socket = self.acceptor.with_room(|| socket::dial(SocketAddr::new(route.to, port), from))?;
        let names = Names { ours: self.name, theirs: name };
        self.add(Pending::outgoing(socket, id, names, &key, (route.to, self.clock))?, Interest::OUT)
    }

    fn accept(&mut self) {
        self.update_budget();
        let (ours, peers) = (self.name, &mut self.peers);
        let genuine = peers.contacts.as_ref().map_or(0, |contacts| contacts.count()) * MAX_RAILS;
        let anonymous = MOST_ANONYMOUS.min(self.budget.share());
        let backlog = Backlog { anonymous, total: anonymous + genuine };
        let accepted = self.acceptor.poll(backlog, |names| {
            let (theirs, wanted) = frame::split(names);
            let id = peers.named(theirs).filter(|_| wanted == ours && theirs != ours)?;
            Some((peers.meet(id)?.key, frame::join(ours, theirs)))
        });
        for Accepted { socket, data, other_version } in accepted {
            let names = Names { ours, theirs: frame::split(data).0 };
            // It was given a key, but may have been forgotten since.
            let Some(id) = self.peers.named(names.theirs).filter(|id| self.peers.met.contains_key(id)) else {
                continue;
            };
            if let Some(version) = other_version {
                self.report_other_version(id, version);
                continue;
            }
            // A peer whose connection is dropped here dials again.
            let _ = socket::watch_handshake(&socket, self.timeout)
                .and_then(|()| self.add(Pending::accepted(socket, id, names)?, Interest::IN));
        }
    }

    fn add(&mut self, pending: Pending, interest: Interest) -> io::Result<()> {
        self.dials += usize::from(pending.dialled.is_some());
        let (peer, id) = (pending.peer, self.pending.insert(pending));
        self.peers.get(peer).pending.push(id);
        self.poller.add(&self.pending[id].socket, id, interest).inspect_err(|_| drop(self.remove(id)))
    }

    fn remove(&mut self, id: u32) -> Pending {
        let pending = self.pending.remove(id).expect("a pending connection");
        self.poller.remove(&pending.socket);
        self.dials -= usize::from(pending.dialled.is_some());
        self.peers.get(pending.peer).pending.retain(|other| *other != id);
        pending
    }

    /// Gives the connection's peer if it has failed.
    fn advance(&mut self, id: u32) -> Option<PeerId> {
        // An earlier event of the same poll may have ended it.
        let peer = self.pending.get(id)?.peer;
        let refusal = self.try_advance(id).err()?;
        self.fail(id, &refusal);
        Some(peer)
    }

    fn try_advance(&mut self, id: u32) -> Result<(), Refusal> {
        let pending = &mut self.pending[id];
        // If the dial has failed, the handshake's first write says why.
        if std::mem::take(&mut pending.is_connecting) {
            socket::watch_handshake(&pending.socket, self.timeout)?;
            self.poller.change(&pending.socket, id, Interest::IN)?;
        }
        match pending.advance()? {
            Step::Wait => Ok(()),
            Step::Ready => self.conclude(id, None),
            Step::Decided(rail) => self.conclude(id, Some(rail)),
        }
    }

    /// Acts on the other end's verdict on a proved connection, or gives this end's if there is none.
    fn conclude(&mut self, id: u32, verdict: Option<Option<usize>>) -> Result<(), Refusal> {
        let pending = &mut self.pending[id];
        let (peer, socket) = (self.peers.get(pending.peer), &pending.socket);
        let ends = (socket.local_addr()?.ip().to_canonical(), socket.peer_addr()?.ip().to_canonical());
        socket::disable_time_outs(socket)?;
        let rail = match (verdict, peer.phase) {
            (Some(rail), _) => rail,
            (None, Phase::Unconnected) => Some(0),
            (None, Phase::Connected) => {
                let is_new = self.site.is_new_rail(&peer.interfaces, &peer.rails, ends);
                (is_new && peer.rails.len() < MAX_RAILS).then_some(peer.rails.len())
            }
            // It could overtake what the old rails still hold. A peer that is hung up on dials again.
            (None, Phase::Closing) => return Err(io::Error::from(ErrorKind::ConnectionReset).into()),
        };
        if verdict.is_none() {
            pending.decide(rail)?;
        }
        let path = format!("host {} ({}, by {})", peer.host_name, ends.1, self.site.device_of(ends.0));
        rail.into_iter().for_each(|rail| peer.add_rail(rail, ends));
        if rail == Some(0) {
            let needless =
                Vec::from_iter(peer.pending.iter().copied().filter(|at| self.pending[*at].is_connecting));
            let host = peer.host;
            self.peers.proved.insert((host, ends.1));
            needless.into_iter().for_each(|at| drop(self.remove(at)));
        }
        let Pending { socket, peer, .. } = self.remove(id);
        self.rails += usize::from(rail.is_some());
        if rail == Some(0) {
            self.searching.retain(|other| *other != peer);
        }
        self.events.extend(rail.map(|rail| Event::Established { peer, rail, socket, path }));
        // The table is full, and without the reserve the next peer to dial would wait for ever.
        if self.pending.is_empty()
            && let Err(error) = self.acceptor.reserve()
        {
            self.note_exhaustion(self.held().saturating_sub(1), &error);
        }
        Ok(())
    }

    fn fail(&mut self, id: u32, refusal: &Refusal) {
        let Pending { peer, dialled, .. } = self.remove(id);
        if let Refusal::OtherVersion(version) = refusal {
            self.report_other_version(peer, *version);
        } else if let Some(dialled) = dialled {
            self.note_failure(peer, dialled, refusal);
        }
    }

    fn note_failure(&mut self, id: PeerId, (to, dialled): (IpAddr, Duration), refusal: &Refusal) {
        let is_refused =
            matches!(refusal, Refusal::Io(error) if error.kind() == ErrorKind::ConnectionRefused);
        let has_ended = is_refused && self.peers.trusts(id, to);
        let Some(search) = &mut self.peers.get(id).search else { return };
        search.queue.failed(to, refusal, dialled, self.clock);
        if has_ended {
            search.queue.abandon();
        }
    }

    fn report_other_version(&mut self, peer: PeerId, version: u16) {
        let (host, refusal) = (&self.peers.met[&peer].host_name, Refusal::OtherVersion(version));
        let cause = format!("on host {host}, {refusal}; use one install on every host");
        self.events.push(Event::Unreachable { peer, cause });
    }
}

impl AsFd for ConnectionManager {
    /// Readable when there is something to [`serve`](Self::serve).
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}
