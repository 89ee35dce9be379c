//! TCP: packets as frames on a stream, and large messages straight from buffer to buffer over every rail.

mod acceptor;
mod batch;
mod budget;
mod closing;
mod cm;
mod frame;
mod inbox;
pub(crate) mod interfaces;
mod liveness;
mod oob;
mod outbox;
mod poller;
mod polling;
mod pool;
mod port;
mod redial;
mod routes;
mod schedule;
mod sending;
mod socket;
mod stream;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use batch::Batch;
use budget::Budget;
use cm::ConnectionManager;
use ferry_protocol::{
    Access, Direct, Limits, Link, MAX_RAILS, Payload, PeerId, Piece, Rendezvous, Sink, Slab, Started, Ticket,
};
use ferry_settings::{Settings, Transport, table};
use inbox::Exposed;
pub use oob::{OobChannel, nap};
use poller::{Interest, Poller};
use pool::Pool;
pub use port::Port;
use routes::Site;
use schedule::PollSchedule;
use stream::{State, Stream};

use crate::limits::{Bounds, limits};
use crate::network::outage::{HostTimeout, OutageWarning};
use crate::network::{Card, ClosingWarning, Contact, Contacts, Directory, Network, Place, name_of};
use crate::{Device, Host, Memory};

const BOUNDS: Bounds = Bounds {
    longest_payload: frame::LONGEST_PAYLOAD,
    largest_transfer: frame::LONGEST_PAYLOAD,
    copy_piece: 128 << 10,
    stripe: 128 << 10,
};

/// The poller's members that are not streams.
const CM: u32 = u32::MAX;
const ALARM: u32 = u32::MAX - 1;

pub struct Tcp {
    me: PeerId,
    limits: Limits,
    timeout: HostTimeout,
    outage_warning: OutageWarning,
    /// How long a rank that the launcher has told to end may take over it.
    term_grace: Duration,
    cm: ConnectionManager,
    poller: Poller,
    streams: Slab<Stream>,
    peers: BTreeMap<PeerId, Rails>,
    exposed: Exposed,
    pool: Pool,
    batch: Batch,
    schedule: PollSchedule,
    /// Writes that have left their buffers since the last poll.
    transferred: Vec<u32>,
    losses: Vec<Loss>,
    /// The streams whose peer's Close is yet to be answered, and those that are closing.
    asked_to_close: Vec<u32>,
    closing: Vec<u32>,
    /// When a stream last began or finished closing, or a closed one was replaced.
    turned_over: Option<Duration>,
    closing_warning: ClosingWarning,
}

/// The streams to one peer, by rail. They may be proved in any order, and all close together.
#[derive(Default)]
struct Rails {
    streams: [Option<u32>; MAX_RAILS],
    /// Whether a first rail has been asked for, and whether further ones have.
    has_dialled: bool,
    has_added_rails: bool,
    /// A bit for each rail that has closed in order and has no new stream. The peer has all that it carried.
    closed: u8,
    /// Whether a stream has broken, after which no orderly close of another makes the peer whole.
    has_broken: bool,
    /// The count of polls when the first rail opened.
    opened: u64,
}

/// A peer's failure, to be reported once the clock reaches `due`.
struct Loss {
    peer: PeerId,
    cause: String,
    due: Duration,
}

impl Network for Tcp {
    fn open(place: &Place<'_>) -> io::Result<Option<Self>> {
        let Place { settings, bootstrap, host } = *place;
        let (me, beside_shm) = (bootstrap.rank(), host.size() > 1 && place.allows(Transport::Shm));
        let name = name_of(bootstrap, me);
        Self::listen(settings, host, name, !place.is_one_host(), beside_shm, Budget::of_process()).map(Some)
    }

    fn card(&self) -> Card {
        self.cm.card()
    }

    fn learn(&mut self, directory: Arc<Directory>) {
        self.cm.learn(directory);
    }

    /// Always, since TCP is the last resort and finds out by trying.
    fn reaches(&mut self, _: PeerId, _: &Contact) -> bool {
        true
    }

    fn arm(&mut self) -> bool {
        self.schedule.poll_all_next();
        true
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }

    fn alarm(&self) -> Option<BorrowedFd<'_>> {
        Some(self.batch.alarm())
    }

    fn unconfirmed(&mut self) -> Vec<PeerId> {
        let live = self.streams.iter().map(|(_, stream)| stream).filter(|it| it.state != State::Broken);
        live.filter(|it| !it.outbox.is_empty() || socket::health(&it.socket).queued > 0)
            .map(|it| it.peer)
            .chain(self.reconnecting())
            .collect()
    }

    fn abandon(&mut self, peer: PeerId) {
        let live = self.streams.iter().filter(|(_, it)| it.peer == peer && it.state != State::Broken);
        for id in Vec::from_iter(live.map(|(id, _)| id)) {
            self.break_stream(id, &io::ErrorKind::ConnectionAborted.into());
        }
        self.losses.retain(|loss| loss.peer != peer);
        self.cm.forget(peer);
    }

    fn is_rdma(&self) -> bool {
        false
    }

    fn rail_name(&self, peer: PeerId, rail: usize) -> String {
        self.cm.device_of(peer, rail).unwrap_or_default().into()
    }

    fn devices(&self, settings: &Settings) -> io::Result<Vec<Device>> {
        let interfaces = interfaces::list()?;
        // With no interface at all, it still serves the ranks of one host.
        if interfaces.is_empty() {
            let detail = "there is no other interface, so only this host can be reached".into();
            return Ok(vec![Device { name: "lo".into(), is_usable: true, detail }]);
        }
        Ok(Site::new(interfaces, settings.rails(Transport::Tcp).as_deref())?.devices())
    }

    /// Does nothing: dropping it closes the sockets.
    fn close(&mut self) {}
}

impl Link for Tcp {
    type Buffer = Memory;

    fn limits(&mut self, _: PeerId) -> Limits {
        self.limits
    }

    #[inline]
    fn send(&mut self, peer: PeerId, rail: usize, head: &[u8], payload: Option<Payload<'_, Memory>>) -> bool {
        self.send_packet(peer, rail, head, payload)
    }

    #[inline]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        self.poll_streams(sink)
    }

    /// Counts the rails, and the first time starts to open more. The engine asks only for a large message.
    fn rails(&mut self, peer: PeerId) -> usize {
        let rails = self.rails_of(peer);
        let count = rails.streams.iter().take_while(|stream| stream.is_some()).count();
        if count > 0 && !std::mem::replace(&mut rails.has_added_rails, true) {
            self.cm.add_rails(peer);
        }
        count.max(1)
    }

    fn direct(&mut self, _: PeerId) -> Direct {
        Direct::WRITE
    }

    fn expose(&mut self, peer: PeerId, buffer: &Memory, len: usize, access: Access) -> Option<Ticket> {
        (access == Access::Write).then(|| self.exposed.add(peer, buffer.0.clone().truncated(len)))?
    }

    fn revoke(&mut self, _: PeerId, ticket: &Ticket) {
        self.exposed.remove(ticket);
    }

    fn transfer(&mut self, piece: Piece<'_, Memory>) -> Started {
        self.send_piece(&piece)
    }
}

impl Tcp {
    /// Listens for the processes of other jobs: those on this machine, or with `outward` those on others.
    pub(crate) fn between_jobs(
        settings: &Settings,
        host: &Arc<Host>,
        name: u64,
        contacts: Arc<dyn Contacts>,
        outward: bool,
    ) -> io::Result<Self> {
        // Only a connection shows that such a process has exited.
        let mut tcp = Self::listen(settings, host, name, outward, true, Budget::unlimited())?;
        tcp.cm.learn(contacts);
        Ok(tcp)
    }

    fn listen(
        settings: &Settings,
        host: &Arc<Host>,
        name: u64,
        outward: bool,
        beside_shm: bool,
        budget: Budget,
    ) -> io::Result<Self> {
        let (site, timeout) = (Site::local(settings, outward)?, HostTimeout::of(settings));
        let _stdio = ferry_bootstrap::stdio::reserve();
        let open = || {
            let cm = ConnectionManager::open(name, site, timeout, budget)?;
            let (poller, batch) = (Poller::new()?, Batch::new()?);
            poller.add(&cm, CM, Interest::IN)?;
            poller.add(batch.alarm(), ALARM, Interest::IN)?;
            Ok((cm, poller, batch))
        };
        let (cm, poller, batch) = open().map_err(|error: io::Error| {
            let fix = if socket::is_out_of_descriptors(&error) { "; raise `ulimit -n`" } else { "" };
            io::Error::other(format!("this rank cannot listen for connections: {error}{fix}"))
        })?;
        Ok(Self {
            me: host.peer(host.me()),
            // On a stream, read, write and copy are one thing.
            limits: Limits { rendezvous: Rendezvous::Auto, ..limits(settings, Transport::Tcp, &BOUNDS) },
            timeout,
            outage_warning: OutageWarning::new(host, settings),
            term_grace: Duration::from_secs(settings.value(&table::TERM_GRACE).number().unwrap_or(0) as u64),
            cm,
            poller,
            streams: Slab::default(),
            peers: BTreeMap::new(),
            exposed: Exposed::default(),
            pool: Pool::default(),
            batch,
            schedule: PollSchedule::new(beside_shm),
            transferred: Vec::new(),
            losses: Vec::new(),
            asked_to_close: Vec::new(),
            closing: Vec::new(),
            turned_over: None,
            closing_warning: ClosingWarning(host.clone()),
        })
    }

    #[inline]
    fn rails_of(&mut self, peer: PeerId) -> &mut Rails {
        self.peers.entry(peer).or_default()
    }

    /// Whether the peer has no stream left, and its loss waits to be reported.
    pub(crate) fn is_lost(&self, peer: PeerId) -> bool {
        let has_streams =
            self.peers.get(&peer).is_some_and(|rails| rails.streams.iter().any(Option::is_some));
        !has_streams && self.losses.iter().any(|loss| loss.peer == peer)
    }

    /// Drops all that is kept for a peer that has ended.
    pub(crate) fn forget(&mut self, peer: PeerId) {
        self.peers.remove(&peer);
        self.losses.retain(|loss| loss.peer != peer);
        self.cm.forget(peer);
    }
}
