//! InfiniBand and RoCE through libibverbs: a reliable connection for each peer and rail that is used.
//!
//! One queue pair carries a rail's packets, reads and writes, and a responder executes a send only after the
//! writes before it. That gives both of a link's orders.

mod abandoning;
mod address;
mod closing;
mod cm;
mod completions;
mod connection;
mod device;
mod handshake;
mod one_sided;
mod peer;
mod port;
mod queue_size;
mod rail;
mod subnets;
mod sys;
mod work;

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use closing::Room;
use connection::{Connection, Held};
use device::{Keys, Registration};
use ferry_protocol::{
    Access, Direct, Limits, Link, Payload, PeerId, Piece, Rendezvous, Sink, Slab, Started, Ticket,
};
use ferry_settings::{Settings, Transport, table};
use peer::{ConnectRequest, HostInfo, Peer};
pub use port::machine_has_any;
use rail::Rail;
use rustix::event::epoll;
pub use subnets::Subnets;
use sys::*;

use crate::codec::encode;
use crate::limits::{Bounds, limits};
use crate::network::outage::{HostTimeout, OutageWarning};
use crate::network::{Card, ClosingWarning, Contact, Directory, Locality, Network, Place};
use crate::rdma::{self, Cache, Extent, PinningWarning, PoolSizes, Purpose, RemoteKeys, Ticker};
use crate::{Device, Memory};

/// The verbs transport. Connections are dropped first, so the devices have stopped before any memory goes.
pub struct Verbs {
    connections: Slab<Connection>,
    rails: Vec<Rail>,
    peers: Vec<Option<Box<Peer>>>,
    connecting: Vec<ConnectRequest>,
    room: Room,
    abandoned: BTreeSet<PeerId>,
    /// The connections that have been abandoned since the last poll.
    to_empty: Vec<u32>,
    closing_warning: ClosingWarning,
    cache: Cache<Registration>,
    exposed: Slab<Arc<Registration>>,
    /// Whether the program's own memory can be registered with no danger from `fork`.
    may_register: bool,
    fork_is_safe: bool,
    pinning_warning: PinningWarning,
    me: PeerId,
    host_info: HostInfo,
    locality: Locality,
    settings: Settings,
    directory: Option<Arc<Directory>>,
    timeout: HostTimeout,
    outage_warning: OutageWarning,
    ticker: Ticker,
    fault: Option<(PeerId, String)>,
    /// An epoll set of the rails' completion channels.
    channels: OwnedFd,
}

/// Whether an adapter's stores to a buffer may pass each other on the bus, which is faster on many processors.
#[derive(Clone, Copy)]
enum Ordering {
    /// For windows, whose accesses to one address must land in order.
    Strict,
    /// For a rendezvous. Only a completion says that its bytes are there, and that never passes them.
    Relaxed,
}

const STRIPE: usize = 128 << 10;
/// Devices state up to 2 GiB, which some cannot quite do.
const LARGEST_TRANSFER: usize = 1 << 30;

/// Whether memory that is registered with this host's RDMA devices, if it has any, stays with a parent that forks.
pub fn fork_is_safe() -> bool {
    !port::machine_has_any() || device::load().is_ok_and(|verbs| verbs.fork_is_safe())
}

impl Network for Verbs {
    fn open(place: &Place<'_>) -> io::Result<Option<Self>> {
        if !port::machine_has_any() {
            return Ok(None);
        }
        let verbs = device::load().map_err(|error| {
            io::Error::other(format!("libibverbs cannot be loaded ({error}); install rdma-core 35 or later"))
        })?;
        // The older protection keeps registered pages out of a child, so none may stay registered for long.
        let fork_is_safe = verbs.fork_is_safe();
        let may_register = fork_is_safe || (rdma::child_may_lack_pages() && verbs.protect_from_fork());
        let cache_size = place.settings.value(&table::REGISTRATION_CACHE).number().filter(|_| fork_is_safe);

        let ports = port::choose(&verbs, place.settings)?.ports;
        if ports.is_empty() {
            return Ok(None);
        }
        let ferry_settings::Limits { eager_limit, rendezvous, .. } = place.settings.limits(Transport::Verbs);
        if !may_register {
            rdma::refuse_direct(rendezvous, rdma::UNSAFE_FROM_FORK)?;
        }
        let sizes = PoolSizes::fitting(eager_limit, ports.len(), rdma::lock_limit());
        let rails = open_rails(ports, sizes, handshake::queue_key(&place.bootstrap.job_key()))?;
        let channels = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        for rail in &rails {
            epoll::add(
                &channels,
                rail.queues.descriptor(),
                epoll::EventData::new_u64(0),
                epoll::EventFlags::IN,
            )?;
        }
        let addresses = rails.iter().map(|rail| rail.port.address).collect();
        let locality = Locality::find(place.host, rails.iter().map(|rail| rail.port.folder().join("device")));
        let routed = place.is_named(Transport::Verbs) && !place.is_named(Transport::Tcp);
        Ok(Some(Self {
            connections: Slab::default(),
            room: Room::new(&rails, place.host.size()),
            closing_warning: ClosingWarning(place.host.clone()),
            rails,
            peers: Vec::new(),
            connecting: Vec::new(),
            abandoned: BTreeSet::new(),
            to_empty: Vec::new(),
            cache: Cache::new(cache_size.unwrap_or(0)),
            exposed: Slab::default(),
            may_register,
            fork_is_safe,
            pinning_warning: PinningWarning(place.host.clone()),
            me: place.bootstrap.rank(),
            host_info: HostInfo { addresses, longest_payload: sizes.payload, routed },
            locality,
            settings: place.settings.clone(),
            directory: None,
            timeout: HostTimeout::of(place.settings),
            outage_warning: OutageWarning::new(place.host, place.settings),
            ticker: Ticker::default(),
            fault: None,
            channels,
        }))
    }

    fn card(&self) -> Card {
        let handshake_queues: Vec<u32> =
            self.rails.iter().map(|rail| rail.handshake_queue.number()).collect();
        Card { common: encode(&self.host_info), own: encode(&(handshake_queues, &self.locality)) }
    }

    fn learn(&mut self, directory: Arc<Directory>) {
        self.directory = Some(directory);
    }

    fn reaches(&mut self, peer: PeerId, contact: &Contact) -> bool {
        self.meet(peer, contact).is_some()
    }

    fn arm(&mut self) -> bool {
        self.rails.iter().all(|rail| rail.queues.arm())
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.channels.as_fd()
    }

    fn unconfirmed(&mut self) -> Vec<PeerId> {
        let mut peers = self.reconnecting();
        for id in self.connection_ids() {
            let connection = &mut self.connections[id];
            let (peer, ours) = (connection.peer, connection.rail);
            if connection.has_failed {
                continue;
            }
            match connection.confirm(&mut self.rails[ours]) {
                Ok(true) => {}
                Ok(false) => peers.push(peer),
                Err(error) => self.fail(peer, ours, &error),
            }
        }
        peers
    }

    fn abandon(&mut self, peer: PeerId) {
        self.abandon_peer(peer);
    }

    fn is_rdma(&self) -> bool {
        true
    }

    fn wants_cache(&self) -> bool {
        self.cache.is_enabled()
            && self.settings.limits(Transport::Verbs).rendezvous != ferry_settings::Rendezvous::Copy
    }

    fn rail_name(&self, peer: PeerId, rail: usize) -> String {
        self.rails[self.peer(peer).routes[rail].ours].port.to_string()
    }

    fn devices(&self, settings: &Settings) -> io::Result<Vec<Device>> {
        let passed_over = port::choose(&device::load()?, settings)?.passed_over;
        Ok(self.rails.iter().map(|rail| rail.port.describe()).chain(passed_over).collect())
    }

    /// Does nothing: dropping it closes everything.
    fn close(&mut self) {}
}

impl Link for Verbs {
    type Buffer = Memory;

    fn limits(&mut self, peer: PeerId) -> Limits {
        let Peer { routes, longest_payload, .. } = self.peer(peer);
        let ends = routes.iter().flat_map(|route| [&route.address, &self.rails[route.ours].port.address]);
        let bounds = Bounds {
            longest_payload: *longest_payload,
            largest_transfer: ends.fold(LARGEST_TRANSFER, |most, end| most.min(end.largest_message as usize)),
            copy_piece: *longest_payload,
            stripe: STRIPE,
        };
        let limits = limits(&self.settings, Transport::Verbs, &bounds);
        if self.may_register { limits } else { Limits { rendezvous: Rendezvous::Copy, ..limits } }
    }

    #[inline]
    fn send(&mut self, peer: PeerId, rail: usize, head: &[u8], payload: Option<Payload<'_, Memory>>) -> bool {
        let Some(id) = self.open_connection(peer, rail) else { return false };
        let connection = &mut self.connections[id];
        let ours = connection.rail;
        connection.send(&mut self.rails[ours], head, payload.as_ref()).unwrap_or_else(|error| {
            self.fail(peer, ours, &error);
            false
        })
    }

    #[inline]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        let moved = (self.room.is_short && self.make_room())
            | (!self.to_empty.is_empty() && self.empty_abandoned(sink));
        let moved = (0..self.rails.len()).fold(moved, |moved, at| self.poll_rail(at, sink) | moved);
        if !self.connecting.is_empty() {
            self.repeat_requests();
        }
        if self.ticker.has_ticked() {
            self.cache.catch_up();
            self.check_fatal_events();
            self.check_outages();
            self.review_room();
        }
        self.fault.take().map(|(peer, cause)| sink.failed(peer, cause)).is_some() || moved
    }

    fn rails(&mut self, peer: PeerId) -> usize {
        self.peer(peer).routes.len()
    }

    fn direct(&mut self, _: PeerId) -> Direct {
        Direct::EITHER
    }

    fn expose(&mut self, _: PeerId, buffer: &Memory, len: usize, access: Access) -> Option<Ticket> {
        let range = rdma::addresses(buffer, len)?;
        let purpose = if access == Access::Read { Purpose::Readable } else { Purpose::Writable };
        let registration = self.register(&Extent::all(range.clone()), purpose, Ordering::Relaxed, 0)?;
        let keys = registration.iter().map(|keys| keys.remote.into()).collect();
        let id = self.exposed.insert(registration);
        Some(RemoteKeys { id, address: range.start as u64, len: range.len(), keys }.ticket())
    }

    fn revoke(&mut self, _: PeerId, ticket: &Ticket) {
        self.exposed.remove(RemoteKeys::of(ticket).expect("a ticket of this link's").id);
    }

    fn transfer(&mut self, piece: Piece<'_, Memory>) -> Started {
        let (peer, len) = (piece.peer, piece.local.len);
        let Some(id) = self.open_connection(peer, piece.rail) else { return Started::Busy };
        let peer::Route { ours, theirs, .. } = self.peer(peer).routes[piece.rail];
        if !self.connections[id].takes_more(&self.rails[ours]) {
            return Started::Busy;
        }
        let (opcode, purpose) = match piece.access {
            Access::Read => (IBV_WR_RDMA_READ, Purpose::Destination),
            Access::Write => (IBV_WR_RDMA_WRITE, Purpose::Source),
        };
        let prepared = RemoteKeys::of(piece.remote).and_then(|remote_keys| {
            let (extent, rkey) =
                (Extent::of(&piece.local, remote_keys.len)?, *remote_keys.keys.get(theirs)? as u32);
            let rdma =
                Rdma { remote_addr: remote_keys.address.checked_add(piece.local.offset as u64)?, rkey };
            Some((
                extent.piece.start as u64,
                Destination { rdma },
                self.register(&extent, purpose, Ordering::Relaxed, ours)?,
            ))
        });
        let Some((addr, remote, registration)) = prepared else { return Started::Unable };
        let local = ibv_sge { addr, length: len as u32, lkey: local_key(&registration, ours) };
        let held = Held::Piece { token: piece.token, len, _registration: registration };
        let direct = connection::Direct { opcode, local, remote };
        // SAFETY: the engine leaves the buffer alone until the piece is reported.
        if let Err(error) = unsafe { self.connections[id].start(&mut self.rails[ours], direct, held) } {
            self.fail(peer, ours, &error);
        }
        Started::Pending
    }
}

impl Verbs {
    #[inline]
    fn peer(&self, peer: PeerId) -> &Peer {
        self.peers[peer as usize].as_deref().expect("a peer that was met")
    }

    fn connection_ids(&self) -> Vec<u32> {
        self.connections.iter().map(|(id, _)| id).collect()
    }

    /// Gives a rail's connection if it is open, and otherwise starts to connect.
    #[inline]
    fn open_connection(&mut self, peer: PeerId, rail: usize) -> Option<u32> {
        let id = self.peer(peer).routes[rail].connection;
        let open = id.filter(|id| self.connections[*id].is_open);
        if open.is_none() {
            self.connect(peer, rail);
        }
        open
    }

    /// Registers memory, or finds it in the cache. A piece that is registered apart from its buffer
    /// is registered only on `rail`.
    fn register(
        &mut self,
        extent: &Extent,
        purpose: Purpose,
        ordering: Ordering,
        rail: usize,
    ) -> Option<Arc<Registration>> {
        let access = match purpose {
            Purpose::Source => 0,
            Purpose::Destination => IBV_ACCESS_LOCAL_WRITE,
            Purpose::Readable => IBV_ACCESS_REMOTE_READ,
            Purpose::Writable => IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE,
        } | match ordering {
            Ordering::Strict => 0,
            Ordering::Relaxed => IBV_ACCESS_RELAXED_ORDERING,
        };
        if !self.may_register {
            return None;
        }
        let on_each_rail = |range: std::ops::Range<usize>| {
            let rails = if range == extent.whole { &self.rails[..] } else { &self.rails[rail..=rail] };
            rails.iter().map(|rail| rail.port.device.register(range.clone(), access)).collect()
        };
        self.cache
            .get(extent, purpose, on_each_rail)
            .inspect_err(|error| self.pinning_warning.note(error))
            .ok()
    }
}

fn local_key(registration: &[Keys], rail: usize) -> u32 {
    if let [only] = registration { only.local } else { registration[rail].local }
}

/// Opens a rail on each port. One that cannot be set up is left out, as long as another can.
fn open_rails(ports: Vec<port::Port>, sizes: PoolSizes, queue_key: u32) -> io::Result<Vec<Rail>> {
    let (mut rails, mut trouble) = (Vec::new(), None);
    for port in ports {
        let name = port.to_string();
        match Rail::open(port, sizes, queue_key) {
            Ok(rail) => rails.push(rail),
            Err(error) => trouble = Some(explain(&name, &error)),
        }
    }
    trouble.filter(|_| rails.is_empty()).map_or(Ok(rails), Err)
}

fn explain(port: &str, error: &io::Error) -> io::Error {
    let what = format!("port {port} cannot be set up: {error}");
    match error.kind() {
        io::ErrorKind::Unsupported => unsupported(&what),
        _ if rdma::is_lock_limit(error) => {
            io::Error::other(format!("port {port} cannot have its buffers: {}", rdma::raise_the_lock_limit()))
        }
        _ => io::Error::other(what),
    }
}

/// The error for an adapter that lacks what this transport needs. Its kind has libfabric tried instead.
fn unsupported(what: &str) -> io::Error {
    io::Error::new(
        io::ErrorKind::Unsupported,
        format!("{what}, so only the ofi transport can use the adapter"),
    )
}
