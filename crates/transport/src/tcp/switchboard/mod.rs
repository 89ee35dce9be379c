//! Makes connections: dials, answers, turns strangers away, and hands over each proved one as a rail.

mod call;
mod line;
mod party;
#[cfg(test)]
mod tests;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use call::{Call, Step};
use ferry_bootstrap::proof::Refusal;
use ferry_protocol::{MAX_RAILS, PeerId, Slab};
use line::Line;
use party::{Party, Proved, Search};

use super::poller::{Interest, Poller};
use super::routes::{Route, Site};
use super::socket;
use crate::network::{Card, Contact, encode};

const LISTENER: u32 = u32::MAX;
/// Callers that have not named themselves. Past this many, the oldest is dropped.
const MOST_ANONYMOUS: usize = 128;
/// A route's head start over the next, while nothing has answered on it and once something has.
const HEAD_START: [Duration; 2] = [Duration::from_millis(20), Duration::from_millis(500)];

/// Who may call and be called.
pub trait Contacts: Send + Sync {
    fn contact(&self, peer: PeerId) -> Option<Contact>;
    fn peer_named(&self, name: u64) -> Option<PeerId>;
}

pub enum News {
    /// `path` describes it for messages.
    Rail {
        peer: PeerId,
        rail: usize,
        socket: TcpStream,
        path: String,
    },
    Unreachable {
        peer: PeerId,
        cause: String,
    },
    /// This rank cannot go on, through no peer's fault.
    Stuck(String),
}

pub struct Switchboard {
    name: u64,
    site: Site,
    /// The silence after which a host counts as dead.
    timeout: Option<Duration>,
    listener: TcpListener,
    /// Given up to answer a caller when descriptors have run out, since it may be a stranger.
    spare: Option<OwnedFd>,
    port: u16,
    poller: Poller,
    contacts: Option<Arc<dyn Contacts>>,
    parties: BTreeMap<PeerId, Party>,
    lines: Slab<Line>,
    anonymous: VecDeque<u32>,
    searching: Vec<PeerId>,
    proved: Proved,
    clock: Duration,
    news: Vec<News>,
}

impl Switchboard {
    /// With no usable interface, it listens on loopback alone.
    pub fn open(name: u64, site: Site, timeout: Option<Duration>) -> io::Result<Self> {
        let (listener, poller) = (socket::listen(!site.usable.is_empty())?, Poller::new()?);
        poller.add(&listener, LISTENER, Interest::IN)?;
        let (parties, lines, anonymous, searching, clock, news) = Default::default();
        let (port, proved) = (listener.local_addr()?.port(), Proved::new());
        Ok(Self {
            name,
            site,
            timeout,
            spare: Some(poller.as_fd().try_clone_to_owned()?),
            listener,
            port,
            poller,
            contacts: None,
            parties,
            lines,
            anonymous,
            searching,
            proved,
            clock,
            news,
        })
    }

    pub fn card(&self) -> Card {
        Card { common: encode(&self.site.usable), own: encode(&self.port) }
    }

    pub fn learn(&mut self, contacts: Arc<dyn Contacts>) {
        self.contacts = Some(contacts);
    }

    /// Starts looking for a first rail to the peer. Call it once a peer.
    pub fn connect(&mut self, peer: PeerId, clock: Duration) {
        self.clock = clock;
        if self.party(peer).is_none() {
            return self
                .news
                .push(News::Unreachable { peer, cause: "its TCP addresses make no sense".into() });
        }
        let party = self.parties.get_mut(&peer).expect("just met");
        let mut routes = if party.is_host_mate {
            vec![Route::LOOPBACK]
        } else {
            self.site.first_routes(&party.interfaces)
        };
        routes.sort_by_key(|route| !party.trusts(route, &self.proved));
        party.search = Some(Search::new(routes));
        self.searching.push(peer);
        self.search(peer);
    }

    /// This host's interface for one of a peer's rails.
    pub fn device_of(&self, peer: PeerId, rail: usize) -> Option<&str> {
        Some(self.site.device_of(self.parties.get(&peer)?.rails.get(rail)?.0))
    }

    /// Tries every other interface of a peer that has a rail. Those that lead nowhere are forgotten.
    pub fn widen(&mut self, peer: PeerId) {
        let Some(party) = self.parties.get(&peer).filter(|party| !party.is_host_mate) else { return };
        for route in self.site.further_routes(&party.interfaces, &party.rails) {
            let _ = self.dial(peer, route);
        }
    }

    /// Whether a route's head start is running out, which no descriptor announces.
    pub fn is_searching(&self) -> bool {
        !self.searching.is_empty()
    }

    /// Does what the sockets allow.
    pub fn serve(&mut self) {
        let mut ready = Vec::new();
        self.poller.ready(&mut ready);
        for (id, _) in ready {
            if id == LISTENER { self.answer() } else { self.advance(id) }
        }
    }

    /// Does what is due. The clock need not count time for which this process was stopped.
    pub fn keep_time(&mut self, clock: Duration) {
        self.clock = clock;
        let overdue: Vec<_> = self
            .lines
            .iter()
            .filter(|(_, line)| line.is_overdue(clock, self.timeout) && !self.has_reached(line))
            .map(|(id, _)| id)
            .collect();
        for id in overdue {
            let cause = "it accepts a connection and says nothing, as a stopped rank would; \
                         FERRY_HOST_TIMEOUT=0 waits for ever";
            self.drop_line(id, io::Error::other(cause).into());
        }
        self.searching.retain(|peer| self.parties[peer].search.is_some());
        self.searching.clone().into_iter().for_each(|peer| self.search(peer));
    }

    pub fn next_news(&mut self) -> Option<News> {
        self.news.pop()
    }

    fn party(&mut self, peer: PeerId) -> Option<&mut Party> {
        Some(match self.parties.entry(peer) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(Party::new(self.contacts.as_ref()?.contact(peer)?)?),
        })
    }

    fn has_reached(&self, line: &Line) -> bool {
        line.peer.is_some_and(|peer| line.has_reached(&self.parties[&peer], &self.proved))
    }

    /// Dials the next route when its turn has come, and gives up when all have failed.
    fn search(&mut self, peer: PeerId) {
        if self.parties[&peer].calls.iter().any(|id| self.has_reached(&self.lines[*id])) {
            return;
        }
        while let Some(party) = self.parties.get_mut(&peer)
            && let Some(search) = &mut party.search
        {
            let calls = || party.calls.iter().map(|id| &self.lines[*id]);
            let is_answered = calls().any(|line| !line.call.is_connecting());
            let is_under_way = calls().any(|line| line.route.is_some());
            if is_under_way && self.clock - search.last_dialled < HEAD_START[usize::from(is_answered)] {
                return;
            }
            let Some(route) = search.untried.pop_front() else {
                if let Some(search) = party.search.take_if(|_| party.calls.is_empty()) {
                    self.news.push(News::Unreachable { peer, cause: party.why_unreachable(&search) });
                }
                return;
            };
            search.last_dialled = self.clock;
            match self.dial(peer, route.clone()) {
                Ok(()) => {}
                Err(error) if socket::is_out_of_descriptors(&error) => return self.report_exhaustion(&error),
                Err(error) => self.note_failure(peer, route, &error.into()),
            }
        }
    }

    fn dial(&mut self, peer: PeerId, route: Route) -> io::Result<()> {
        let Party { port, name, key, .. } = self.parties[&peer];
        let from = route.from.as_ref().map(|(address, device)| (*address, &device[..]));
        let socket = self.making_room(|_| socket::dial(SocketAddr::new(route.to, port), from))?;
        let id = self.add_line(Call::outgoing(socket, self.name, name, key), Some(route))?;
        self.assign(id, peer);
        Ok(())
    }

    /// Takes one caller, since `accept` reports a full table even when no one waits.
    fn answer(&mut self) {
        let socket = self.making_room(|this| socket::accept(&this.listener)).or_else(|error| {
            let freed = self.spare.take_if(|_| socket::is_out_of_descriptors(&error)).is_some();
            if freed { socket::accept(&self.listener) } else { Err(error) }
        });
        match socket.and_then(|socket| self.add_line(Call::incoming(socket, self.name), None)) {
            Ok(id) => {
                self.anonymous.push_back(id);
                self.advance(id);
                if self.anonymous.len() > MOST_ANONYMOUS {
                    self.remove_line(self.anonymous[0]);
                }
            }
            Err(error) if socket::is_out_of_descriptors(&error) => self.report_exhaustion(&error),
            // The caller has gone again.
            Err(_) => {}
        }
    }

    /// Strangers must not use up the descriptors that the job needs.
    fn making_room(&mut self, open: impl Fn(&Self) -> io::Result<TcpStream>) -> io::Result<TcpStream> {
        match (open(self), self.anonymous.front()) {
            (Err(error), Some(&oldest)) if socket::is_out_of_descriptors(&error) => {
                self.remove_line(oldest);
                open(self)
            }
            (opened, _) => opened,
        }
    }

    fn regain_spare(&mut self) -> io::Result<()> {
        if self.spare.is_none() {
            self.spare = Some(self.poller.as_fd().try_clone_to_owned()?);
        }
        Ok(())
    }

    fn report_exhaustion(&mut self, error: &io::Error) {
        let cause =
            format!("no file descriptor is left for another TCP connection: {error}; raise `ulimit -n`");
        self.news.push(News::Stuck(cause));
    }

    fn add_line(&mut self, call: Call, route: Option<Route>) -> io::Result<u32> {
        let interest = if call.is_connecting() { Interest::OUT } else { Interest::IN };
        let id = self.lines.insert(Line { call, peer: None, route, since: self.clock });
        let socket = &self.lines[id].call.socket;
        let watched = socket::expect_answers(socket, self.timeout)
            .and_then(|()| self.timeout.map_or(Ok(()), |timeout| socket::keep_alive(socket, timeout)))
            .and_then(|()| self.poller.add(socket, id, interest));
        watched.map(|()| id).inspect_err(|_| drop(self.lines.remove(id)))
    }

    fn assign(&mut self, id: u32, peer: PeerId) {
        self.anonymous.retain(|other| *other != id);
        self.lines[id].peer = Some(peer);
        self.parties.entry(peer).and_modify(|party| party.calls.push(id));
    }

    fn remove_line(&mut self, id: u32) -> Line {
        let line = self.lines.remove(id).expect("a live line");
        self.poller.remove(&line.call.socket);
        match line.peer.and_then(|peer| self.parties.get_mut(&peer)) {
            Some(party) => party.calls.retain(|other| *other != id),
            None => self.anonymous.retain(|other| *other != id),
        }
        line
    }

    fn advance(&mut self, id: u32) {
        // An earlier event of the same look may have ended it.
        if self.lines.get(id).is_some()
            && let Err(refusal) = self.try_advance(id)
        {
            self.drop_line(id, refusal);
            // Otherwise another caller still has it.
            let _ = self.regain_spare();
        }
    }

    fn try_advance(&mut self, id: u32) -> Result<(), Refusal> {
        let call = &mut self.lines[id].call;
        let was_connecting = call.is_connecting();
        match call.advance()? {
            Step::Wait if was_connecting && !call.is_connecting() => {
                Ok(self.poller.change(&call.socket, id, Interest::IN)?)
            }
            Step::Wait => Ok(()),
            Step::Named(name) => {
                let peer =
                    self.contacts.as_ref().and_then(|all| all.peer_named(name)).ok_or(Refusal::Stranger)?;
                let key = self.party(peer).ok_or(Refusal::Stranger)?.key;
                self.lines[id].call.challenge(&key)?;
                self.assign(id, peer);
                self.try_advance(id)
            }
            Step::Ready => self.conclude(id, None),
            Step::Decided(rail) => self.conclude(id, Some(rail)),
        }
    }

    /// Acts on the other end's verdict on a proved line, or gives this end's if there is none.
    fn conclude(&mut self, id: u32, verdict: Option<Option<usize>>) -> Result<(), Refusal> {
        let line = &mut self.lines[id];
        let (peer, socket) = (line.peer.expect("it is proved"), &line.call.socket);
        let ends = (socket.local_addr()?.ip().to_canonical(), socket.peer_addr()?.ip().to_canonical());
        socket::expect_answers(socket, None)?;
        let party = self.parties.get_mut(&peer).expect("it is proved");
        let rail = verdict.unwrap_or_else(|| {
            let is_new =
                party.rails.is_empty() || self.site.is_new_rail(&party.interfaces, &party.rails, ends);
            (is_new && party.rails.len() < MAX_RAILS).then_some(party.rails.len())
        });
        if verdict.is_none() {
            line.call.decide(rail)?;
        }
        let path = format!("host {} ({}, by {})", party.host_name, ends.1, self.site.device_of(ends.0));
        let mut needless = Vec::new();
        if rail == Some(0) {
            party.search = None;
            needless.extend(party.calls.iter().filter(|id| self.lines[**id].call.is_connecting()));
            self.proved.insert((party.host, ends.1));
        }
        party.rails.extend(rail.map(|_| ends));
        needless.into_iter().for_each(|id| drop(self.remove_line(id)));
        let socket = self.remove_line(id).call.socket;
        self.news.extend(rail.map(|rail| News::Rail { peer, rail, socket, path }));
        if let Err(error) = self.regain_spare()
            && self.lines.is_empty()
        {
            self.report_exhaustion(&error);
        }
        Ok(())
    }

    fn drop_line(&mut self, id: u32, refusal: Refusal) {
        let Line { peer: Some(peer), route, .. } = self.remove_line(id) else { return };
        if let Refusal::OtherVersion(_) = refusal {
            let host = &self.parties[&peer].host_name;
            let cause = format!("on host {host}, {refusal}; use one install on every host");
            return self.news.push(News::Unreachable { peer, cause });
        }
        if let Some(route) = route {
            self.note_failure(peer, route, &refusal);
            self.search(peer);
        }
    }

    fn note_failure(&mut self, peer: PeerId, route: Route, refusal: &Refusal) {
        let Some(search) = self.parties.get_mut(&peer).and_then(|party| party.search.as_mut()) else {
            return;
        };
        let hang_ups = [ErrorKind::UnexpectedEof, ErrorKind::ConnectionReset, ErrorKind::BrokenPipe];
        let was_hung_up_on = matches!(refusal, Refusal::Io(error) if hang_ups.contains(&error.kind()));
        let cause = if was_hung_up_on { "what answers there hangs up".into() } else { refusal.to_string() };
        search.note_failure(route, cause, was_hung_up_on);
    }
}

impl AsFd for Switchboard {
    /// Readable when there is something to [`serve`](Self::serve).
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}
