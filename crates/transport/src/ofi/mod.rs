//! Any fabric that libfabric drives, through one reliable datagram endpoint.
//!
//! A link's orders are kept here, whatever the provider offers: packets are numbered, and none follows a write
//! until that has been delivered.

mod adapter;
mod control;
mod domain;
mod endpoint;
mod environment;
mod fabric;
mod load;
mod one_sided;
mod operations;
mod peer;
mod provider;
mod sys;
mod tagged;
mod work;

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

pub use adapter::Native;
use control::{Control, ControlQueue, Pull};
use endpoint::{Endpoint, Registration, Verb};
pub use fabric::Fabric;
use ferry_bootstrap::proof::derive_number;
use ferry_bootstrap::stdio;
use ferry_protocol::{
    Access, Direct, Limits, Link, MAX_HEAD, Payload, PeerId, Piece, Sink, Slab, Started, Ticket,
};
use ferry_settings::{Rendezvous, Settings, Transport, table};
use load::{Load, MOST_ANSWERS, MOST_TRANSFERS};
use peer::{Frame, Peer};
pub use provider::Scope;
use provider::{Provider, Requirements};
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};
use serde::{Deserialize, Serialize};
use sys::*;
use work::{Operation, Work};

use crate::codec::{decode, encode};
use crate::limits::{Bounds, limits};
use crate::network::outage::{HostTimeout, OutageWarning, WARN_AFTER};
use crate::network::{Card, Contact, Directory, Network, Place};
use crate::rdma::{self, Cache, Extent, PinningWarning, Pool, PoolSizes, Purpose, RemoteKeys, Ticker};
use crate::{Device, Memory};

/// The libfabric transport. Registrations are dropped before the endpoint's domain, and the pools after it.
pub struct Ofi {
    operations: Slab<Operation>,
    cache: Cache<Registration>,
    exposed: Slab<Exposed>,
    published: Slab<Registration>,
    send_registration: Option<Registration>,
    receive_registration: Option<Registration>,
    endpoint: Endpoint,
    sends: Pool,
    /// Its free slots are those that wait to be posted again.
    receives: Pool,
    peers: Vec<Option<Box<Peer>>>,
    load: Load,
    control: ControlQueue,
    next_tag: u64,
    /// Whom to blame for an error that names no operation. It is `None` in a job that can outlive a peer, where a wrong
    /// guess would do harm.
    last_injected: Option<PeerId>,
    /// The operations that have ended with an error. They keep their memory unless their peer is abandoned.
    failed: Vec<u32>,
    me: PeerId,
    host_info: HostInfo,
    name: Vec<u8>,
    settings: Settings,
    rendezvous: Rendezvous,
    directory: Option<Arc<Directory>>,
    pinning_warning: PinningWarning,
    timeout: HostTimeout,
    outage_warning: OutageWarning,
    ticker: Ticker,
    fault: Option<(PeerId, String)>,
    /// The provider's descriptor, or a timer where it has none.
    alarm: OwnedFd,
    is_polled_by_timer: bool,
    /// If not, a child lacks whatever is registered, so nothing stays registered for long.
    fork_is_safe: bool,
    /// Whether the provider may be given the program's own memory.
    may_register: bool,
    /// The better providers that could not be set up.
    passed_over: Vec<(String, io::Error)>,
    /// A provider may open a socket in any call.
    _stdio: stdio::Reservation,
}

/// The common part of a card. The rank's own part is its endpoint's name.
#[derive(Serialize, Deserialize)]
struct HostInfo {
    fabric: Fabric,
    longest_payload: usize,
}

struct Exposed {
    peer: PeerId,
    range: Range<usize>,
    registration: Option<Arc<Registration>>,
}

/// The longest transfer. It completes well within the time-out on any link, which is how a dead one is told from it.
const LARGEST_TRANSFER: usize = 32 << 20;
const TIMER: Timespec = Timespec { tv_sec: 0, tv_nsec: 1_000_000 };

impl Network for Ofi {
    fn open(place: &Place<'_>) -> io::Result<Option<Self>> {
        match place.is_named(Transport::Ofi) {
            true => Self::open_among(Scope::Any, place),
            false if Native::of_this_machine().is_some() => Self::open_among(Scope::Native, place),
            false => Ok(None),
        }
    }

    fn card(&self) -> Card {
        Card { common: encode(&self.host_info), own: self.name.clone() }
    }

    fn learn(&mut self, directory: Arc<Directory>) {
        self.directory = Some(directory);
    }

    fn reaches(&mut self, peer: PeerId, contact: &Contact) -> bool {
        self.meet(peer, contact)
    }

    fn arm(&mut self) -> bool {
        let is_armed = if self.is_polled_by_timer {
            let once = Itimerspec { it_interval: Timespec::default(), it_value: TIMER };
            time::timerfd_settime(&self.alarm, TimerfdTimerFlags::empty(), &once).is_ok()
        } else {
            self.endpoint.may_sleep()
        };
        is_armed && self.control.is_empty()
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.alarm.as_fd()
    }

    fn unconfirmed(&mut self) -> Vec<PeerId> {
        let mut peers = Vec::new();
        for id in 0..self.peers.len() as PeerId {
            let Some(peer) = self.peers[id as usize].as_deref().filter(|it| !it.has_failed) else { continue };
            if peer.liveness.is_unconfirmed || peer.liveness.pending > 0 {
                peers.push(id);
            }
            if peer.liveness.is_unconfirmed {
                self.send_packet(id, &[], None, true);
            }
        }
        peers
    }

    fn abandon(&mut self, id: PeerId) {
        let Some(peer) = self.peers.get_mut(id as usize).and_then(Option::as_deref_mut) else { return };
        (peer.has_failed, peer.is_abandoned) = (true, true);
        self.control.to_send.retain(|(peer, _)| *peer != id);
        self.control.to_answer.retain(|(peer, _)| *peer != id);
        for (operation, what) in
            self.operations.iter().filter(|(operation, _)| !self.failed.contains(operation))
        {
            if matches!(what, Operation::WithPeer { peer, .. } if *peer == id) {
                self.endpoint.cancel(operation);
            }
        }
    }

    fn is_rdma(&self) -> bool {
        self.endpoint.provider.is_rdma()
    }

    fn wants_cache(&self) -> bool {
        let registers = self.is_rdma() && self.endpoint.provider.needs(FI_MR_LOCAL);
        registers && self.may_register && self.cache.is_enabled() && self.rendezvous != Rendezvous::Copy
    }

    fn rail_name(&self, _: PeerId, _: usize) -> String {
        self.endpoint.provider.domain.name.clone()
    }

    fn devices(&self, _: &Settings) -> io::Result<Vec<Device>> {
        let provider = &self.endpoint.provider;
        let detail = format!("libfabric's provider {}, as a job on this host alone picks it", provider.name);
        let unusable = |(name, error): &(String, io::Error)| Device {
            name: name.clone(),
            is_usable: false,
            detail: error.to_string(),
        };
        let own = Device { name: provider.domain.name.clone(), is_usable: true, detail };
        Ok([own].into_iter().chain(self.passed_over.iter().map(unusable)).collect())
    }

    /// Deregisters, and then closes. Some providers refuse to close an endpoint that memory is bound to,
    /// and others memory that is in use.
    fn close(&mut self) {
        (self.cache, self.exposed, self.published) = (Cache::new(0), Slab::default(), Slab::default());
        self.endpoint.close();
    }
}

impl Link for Ofi {
    type Buffer = Memory;

    fn limits(&mut self, peer: PeerId) -> Limits {
        let (payload, largest) = (self.peer(peer).longest_payload, self.largest_transfer());
        let bounds = Bounds {
            longest_payload: payload,
            largest_transfer: largest,
            copy_piece: payload,
            stripe: largest,
        };
        limits(&self.settings, Transport::Ofi, &bounds)
    }

    #[inline]
    fn send(&mut self, peer: PeerId, _: usize, head: &[u8], payload: Option<Payload<'_, Memory>>) -> bool {
        self.peer(peer).barriers == 0 && self.send_packet(peer, head, payload.as_ref(), false)
    }

    #[inline]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        let moved = self.take_completions(sink) | (!self.control.is_empty() && self.flush_control());
        let moved = moved | (!self.failed.is_empty() && self.end_abandoned(sink));
        if let Err(error) = self.post_receives() {
            self.fail(self.me, &error);
        }
        if self.ticker.has_ticked() {
            self.cache.catch_up();
            self.check_liveness();
        }
        self.fault.take().map(|(peer, cause)| sink.failed(peer, cause)).is_some() || moved
    }

    fn rails(&mut self, _: PeerId) -> usize {
        1
    }

    /// The read is a tagged transfer, unless the user has asked for RMA.
    fn direct(&mut self, _: PeerId) -> Direct {
        Direct::READ
    }

    fn expose(&mut self, peer: PeerId, buffer: &Memory, len: usize, access: Access) -> Option<Ticket> {
        let range = rdma::addresses(buffer, len)?;
        let (extent, len) = (Extent::all(range.clone()), range.len());
        let (registration, address, keys) = if access == Access::Read && self.rendezvous != Rendezvous::Read {
            (self.register_if_needed(&extent, Purpose::Source)?, 0, Vec::new())
        } else {
            let purpose = if access == Access::Read { Purpose::Readable } else { Purpose::Writable };
            let registration = self.register(&extent, purpose)?;
            let (address, key) = registration.remote(range.start)?;
            (Some(registration), address, vec![key])
        };
        let id = self.exposed.insert(Exposed { peer, range, registration });
        Some(RemoteKeys { id, address, len, keys }.ticket())
    }

    fn revoke(&mut self, _: PeerId, ticket: &Ticket) {
        self.exposed.remove(RemoteKeys::of(ticket).expect("a ticket of this link's").id);
    }

    fn transfer(&mut self, piece: Piece<'_, Memory>) -> Started {
        if !self.takes_transfer(piece.peer) {
            return Started::Busy;
        }
        let (offset, len, is_write) = (piece.local.offset, piece.local.len, piece.access == Access::Write);
        let purpose = if is_write { Purpose::Source } else { Purpose::Destination };
        let prepared = RemoteKeys::of(piece.remote).and_then(|remote_keys| {
            let extent = Extent::of(&piece.local, remote_keys.len)?;
            Some((self.register_if_needed(&extent, purpose)?, extent.piece, remote_keys))
        });
        let Some((registration, range, remote_keys)) = prepared else { return Started::Unable };
        self.next_tag = self.next_tag.wrapping_add(1);
        let (to, tag) = (self.peer(piece.peer).entry, self.next_tag & self.endpoint.provider.tag_mask);
        let address = remote_keys.address.wrapping_add(offset as u64);
        let verb = match (remote_keys.keys.first(), is_write) {
            (Some(&key), true) => Verb::Write { to, address, key },
            (Some(&key), false) => Verb::Read { from: to, address, key },
            (None, false) => Verb::ReceiveTagged { tag },
            (None, true) => return Started::Unable,
        };
        let work = Work::Piece {
            token: piece.token,
            len,
            is_write,
            tag: remote_keys.keys.is_empty().then_some(tag),
        };
        // SAFETY: the engine leaves the buffer alone until the piece is reported.
        if !unsafe { self.start(piece.peer, verb, range, work, registration) } {
            return Started::Busy;
        }
        if remote_keys.keys.is_empty() {
            self.queue_control(piece.peer, Control::Pull(Pull { exposed: remote_keys.id, offset, len, tag }));
        }
        Started::Pending
    }
}

impl Ofi {
    /// Opens the best provider that can be set up.
    pub fn open_among(scope: Scope, place: &Place<'_>) -> io::Result<Option<Self>> {
        let (domains, has_shared_memory) =
            (place.settings.rails(Transport::Ofi), place.allows(Transport::Shm));
        let requirements =
            Requirements { scope, is_one_host: place.is_one_host(), has_shared_memory, domains };
        let fork_is_safe = crate::verbs::fork_is_safe();
        let (mut may_register, rendezvous) = (true, place.settings.limits(Transport::Ofi).rendezvous);
        if !fork_is_safe && !rdma::child_may_lack_pages() {
            rdma::refuse_direct(rendezvous, rdma::UNSAFE_FROM_FORK)?;
            may_register = false;
        } else if environment::may_have_unsafe_cache() {
            rdma::refuse_direct(rendezvous, environment::UNSAFE_CACHE)?;
            may_register = false;
            if place.host.me() == 0 {
                let rank = place.bootstrap.rank();
                eprintln!("ferry: rank {rank}: copying large messages, since {}", environment::UNSAFE_CACHE);
            }
        }
        let (key, ranks) = (place.bootstrap.job_key(), place.bootstrap.size());
        let variables = environment::variables(&key, ranks, fork_is_safe, Native::of_this_machine());
        environment::contained(&variables, || {
            let mut passed_over = Vec::new();
            for provider in provider::choose(&requirements, place.host)? {
                let name = provider.name.clone();
                match Self::new(place, provider, fork_is_safe, may_register) {
                    Ok(ofi) => return Ok(Some(Self { passed_over, ..ofi })),
                    Err(error) => passed_over.push((name, error)),
                }
            }
            let causes: Vec<_> = passed_over.iter().map(|(_, error)| error.to_string()).collect();
            if causes.is_empty() { Ok(None) } else { Err(io::Error::other(causes.join("; and "))) }
        })
    }

    fn new(
        place: &Place<'_>,
        provider: Provider,
        fork_is_safe: bool,
        may_register: bool,
    ) -> io::Result<Self> {
        let (settings, needs_local) = (place.settings, provider.needs(FI_MR_LOCAL));
        let wanted = settings.limits(Transport::Ofi);
        // Providers promise delivery that they do not give, so "done" must also queue behind the data.
        if wanted.rendezvous == Rendezvous::Write && provider.largest_ordered == 0 {
            return Err(io::Error::other(format!(
                "FERRY_RENDEZVOUS=write needs ordered writes, which libfabric's {} lacks; use auto",
                provider.name
            )));
        }
        let sizes = PoolSizes::fitting(wanted.eager_limit, 1, rdma::lock_limit().filter(|_| needs_local));
        let longest_payload =
            sizes.payload.min(provider.largest_message.saturating_sub(Frame::LEN + MAX_HEAD));
        let receive_slots = sizes.receives.min(provider.receives_a_rank(place.host.size()));
        let slot_size = Frame::LEN + MAX_HEAD + longest_payload;
        let (sends, receives) = (Pool::new(sizes.sends, slot_size)?, Pool::new(receive_slots, slot_size)?);
        let fabric = Fabric {
            provider: provider.name.clone(),
            protocol: provider.protocol,
            address_format: provider.address_format,
            subnet: provider.domain.subnet.filter(|_| !place.is_named(Transport::Ofi)),
            is_rdma: provider.is_rdma(),
        };
        let host_info = HostInfo { fabric, longest_payload };
        let describe = format!("libfabric's {} on {}", provider.name, provider.domain.name);
        let explain = |error: io::Error| match rdma::is_lock_limit(&error) {
            true => io::Error::other(format!(
                "{describe} cannot have its buffers: {}",
                rdma::raise_the_lock_limit()
            )),
            false => io::Error::other(format!("{describe} cannot be set up: {error}")),
        };
        let operations = sizes.sends + receive_slots + MOST_TRANSFERS + MOST_ANSWERS;
        let endpoint = Endpoint::open(
            provider,
            place.bootstrap.size() as usize,
            operations,
            [sends.range(), receives.range()],
        )
        .map_err(explain)?;
        let register =
            |pool: &Pool, access| needs_local.then(|| endpoint.register(pool.range(), access)).transpose();
        let alarm = match endpoint.descriptor() {
            Some(descriptor) => descriptor.try_clone_to_owned()?,
            None => time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?,
        };
        let mut ofi = Self {
            operations: Slab::default(),
            cache: Cache::new(
                settings.value(&table::REGISTRATION_CACHE).number().filter(|_| fork_is_safe).unwrap_or(0),
            ),
            exposed: Slab::default(),
            published: Slab::default(),
            send_registration: register(&sends, FI_SEND | FI_READ | FI_WRITE).map_err(explain)?,
            receive_registration: register(&receives, FI_RECV).map_err(explain)?,
            name: endpoint.name()?,
            is_polled_by_timer: endpoint.descriptor().is_none(),
            endpoint,
            sends,
            receives,
            peers: Vec::new(),
            load: Load::default(),
            control: ControlQueue::default(),
            next_tag: derive_number(&place.bootstrap.job_key(), b"ofi tags"),
            last_injected: (!place.bootstrap.identity().tolerates_failures).then(|| place.bootstrap.rank()),
            failed: Vec::new(),
            me: place.bootstrap.rank(),
            host_info,
            settings: settings.clone(),
            rendezvous: wanted.rendezvous,
            directory: None,
            pinning_warning: PinningWarning(place.host.clone()),
            timeout: HostTimeout::of(settings),
            outage_warning: OutageWarning::new(place.host, settings),
            ticker: Ticker::default(),
            fault: None,
            fork_is_safe,
            may_register,
            alarm,
            passed_over: Vec::new(),
            _stdio: stdio::reserve(),
        };
        ofi.post_receives().map_err(explain)?;
        Ok(ofi)
    }

    #[inline]
    fn peer(&mut self, peer: PeerId) -> &mut Peer {
        self.peers[peer as usize].as_deref_mut().expect("a peer that was met")
    }

    /// Records a peer on first contact, and tells whether its provider can talk to this one.
    fn meet(&mut self, id: PeerId, contact: &Contact) -> bool {
        if self.peers.get(id as usize).is_some_and(Option::is_some) {
            return true;
        }
        let theirs = decode::<HostInfo>(&contact.card.common)
            .ok()
            .filter(|it| it.fabric.joins(&self.host_info.fabric));
        // SAFETY: the name is from a rank of this job, with the same protocol.
        let Some((theirs, entry)) =
            theirs.and_then(|it| Some((it, unsafe { self.endpoint.insert(&contact.card.own) }?)))
        else {
            return false;
        };
        let longest_payload = theirs.longest_payload.min(self.host_info.longest_payload);
        let peer = Peer::new(
            entry,
            longest_payload,
            contact.host_name.clone(),
            derive_number(&contact.key, b"ofi packets"),
        );
        self.peers.resize_with(self.peers.len().max(id as usize + 1), || None);
        self.peers[id as usize] = Some(Box::new(peer));
        true
    }

    /// Has each peer confirm what was sent to it, and gives up on one that has been silent too long.
    #[cold]
    fn check_liveness(&mut self) {
        for id in 0..self.peers.len() as PeerId {
            let Some(peer) = self.peers[id as usize].as_deref_mut().filter(|it| !it.has_failed) else {
                continue;
            };
            let silence = Duration::from_secs(peer.silent_seconds() as u64);
            let is_unconfirmed = peer.needs_confirming(self.endpoint.provider.is_rdma());
            if silence >= WARN_AFTER {
                let (host, domain) = (&peer.host_name, &self.endpoint.provider.domain.name);
                self.outage_warning.print(&format!("rank {id} on host {host} (by libfabric on {domain})"));
            }
            // The provider's own retries may be far apart, as TCP's are.
            if silence > self.timeout.with_back_off() {
                let why = "the link is down, or that rank is stopped (FERRY_HOST_TIMEOUT=0 waits for ever)";
                self.fail(id, &io::Error::other(format!("no answer came in {silence:?}; {why}")));
            } else if is_unconfirmed {
                self.send_packet(id, &[], None, true);
            }
        }
    }

    fn largest_transfer(&self) -> usize {
        LARGEST_TRANSFER.min(self.endpoint.provider.largest_message)
    }

    /// Registers memory if the provider needs that. The outer `None` is a failure.
    fn register_if_needed(&mut self, extent: &Extent, purpose: Purpose) -> Option<Option<Arc<Registration>>> {
        if self.endpoint.provider.needs(FI_MR_LOCAL) {
            self.register(extent, purpose).map(Some)
        } else {
            self.may_register.then_some(None)
        }
    }

    fn register(&mut self, extent: &Extent, purpose: Purpose) -> Option<Arc<Registration>> {
        let access = match purpose {
            Purpose::Source => 0,
            Purpose::Destination => FI_RECV | FI_READ,
            Purpose::Readable => FI_REMOTE_READ,
            Purpose::Writable => FI_RECV | FI_READ | FI_REMOTE_WRITE,
        };
        if !self.may_register {
            return None;
        }
        let register = |range| self.endpoint.register(range, FI_SEND | FI_WRITE | access);
        self.cache.get(extent, purpose, register).inspect_err(|error| self.pinning_warning.note(error)).ok()
    }
}
