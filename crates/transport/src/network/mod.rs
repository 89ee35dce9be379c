//! What the links between hosts have in common, and the choice among them for each peer.

mod any;
mod directory;
pub(crate) mod outage;

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;

pub(crate) use any::AnyNetwork;
pub use directory::Directory;
pub(crate) use directory::{Card, Contact, Contacts, name_of};
use ferry_bootstrap::Bootstrap;
use ferry_protocol::{Link, PeerId, Sink};
use ferry_settings::{Settings, Transport};

use crate::rdma::{OneSided, Published};
use crate::{Device, Host, Memory};

/// A link between hosts. It is opened, gives its card, learns the others', and only then carries anything.
///
/// Some thread polls it a few times a second at the least, so it needs no timer for its time-outs.
pub(crate) trait Network: Link<Buffer = Memory> + Sized {
    /// `None` where the machine has nothing of this kind. An error names the cause and the fix: it stops the
    /// job if the transport was asked for by name, and is otherwise a warning.
    fn open(place: &Place<'_>) -> io::Result<Option<Self>>;

    fn card(&self) -> Card;

    fn learn(&mut self, directory: Arc<Directory>);

    /// Whether it should carry the traffic with a peer that has it open too. It is asked before
    /// anything is sent, though packets may have come already. Both ends must give the same answer.
    fn reaches(&mut self, peer: PeerId, contact: &Contact) -> bool;

    /// Makes [`descriptor`](Self::descriptor) readable at the next event. One more poll follows, and then
    /// sleep, unless the answer is `false`.
    fn arm(&mut self) -> bool;

    /// The same for the link's whole life. A poll that finds nothing to do must leave it unreadable.
    fn descriptor(&self) -> BorrowedFd<'_>;

    /// Readable, along with the descriptor, when the link has held something back and needs a poll at once.
    fn alarm(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// The peers whose hosts are not yet known to have all that it has accepted, leaving out those that have failed.
    /// A link that learns of delivery only by asking asks now. No descriptor need announce an answer.
    fn unconfirmed(&mut self) -> Vec<PeerId>;

    /// Whether an adapter moves its bytes with no help from the kernel's network stack.
    fn is_rdma(&self) -> bool;

    /// This host's device for a rail that has carried something.
    fn rail_name(&self, peer: PeerId, rail: usize) -> String;

    /// The devices that a job across hosts would use, and those that it would pass over.
    fn devices(&self, settings: &Settings) -> io::Result<Vec<Device>>;

    /// Every rank has finished, so nothing more need be delivered. It is not polled again.
    fn close(&mut self);
}

/// What a network is told when it opens.
pub(crate) struct Place<'a> {
    pub settings: &'a Settings,
    pub bootstrap: &'a dyn Bootstrap,
    pub host: &'a Arc<Host>,
}

/// The networks that one rank has open, the best first.
pub(crate) struct Networks {
    open: Vec<(Transport, AnyNetwork)>,
    directory: Arc<Directory>,
    /// Each peer's place in `open`, once it is chosen.
    routes: Vec<Option<u8>>,
    /// A peer that no network reaches, until that is reported.
    unreachable: Option<PeerId>,
}

const BEST_FIRST: [Transport; 3] = [Transport::Ofi, Transport::Verbs, Transport::Tcp];

impl Place<'_> {
    pub fn is_named(&self, transport: Transport) -> bool {
        self.settings.transports().is_some_and(|named| named.contains(&transport))
    }

    pub fn allows(&self, transport: Transport) -> bool {
        self.settings.transports().is_none() || self.is_named(transport)
    }

    /// Such a job must stay off the machine's outside addresses.
    pub fn is_one_host(&self) -> bool {
        self.host.size() == self.bootstrap.size() as usize
    }

    /// Has rank 0 name the settings that a job with these networks does not use. A spawned job does not repeat that.
    fn warn_of_unused_settings(&self, networks: impl Iterator<Item = Transport>) {
        let used: Vec<_> =
            self.allows(Transport::Shm).then_some(Transport::Shm).into_iter().chain(networks).collect();
        if self.bootstrap.rank() == 0 && self.bootstrap.identity().parent.is_none() && !used.is_empty() {
            for warning in self.settings.without_effect(&used) {
                let _ = io::Write::write_all(
                    &mut io::stderr(),
                    format!("ferry: warning: {warning}\n").as_bytes(),
                );
            }
        }
    }
}

impl Networks {
    /// `None` for a job that shared memory serves alone. Every rank of the job calls it.
    pub fn open(place: &Place<'_>) -> io::Result<Option<Box<Self>>> {
        let needed = !(place.is_one_host() && place.allows(Transport::Shm));
        let mut open = Vec::new();
        for transport in BEST_FIRST {
            if place.is_named(transport) || (needed && place.allows(transport)) {
                open.extend(open_one(place, transport, open.is_empty())?.map(|network| (transport, network)));
            }
        }
        place.warn_of_unused_settings(open.iter().map(|(transport, _)| *transport).filter(|_| needed));
        if !needed {
            open.iter_mut().for_each(|(_, network)| network.close());
            return Ok(None);
        }
        if open.is_empty() {
            return Err(io::Error::other(
                "the ranks cannot all share memory, and no network is open; add tcp to FERRY_TRANSPORTS",
            ));
        }
        let cards = open.iter().map(|(transport, network)| (*transport, network.card()));
        let directory = Arc::new(Directory::exchange(place.host, place.bootstrap, cards)?);
        open.iter_mut().for_each(|(_, network)| network.learn(directory.clone()));
        Ok(Some(Box::new(Self { open, directory, routes: Vec::new(), unreachable: None })))
    }

    pub fn directory(&self) -> &Arc<Directory> {
        &self.directory
    }

    /// `None` for a peer that no network reaches, which the next poll reports as lost.
    #[inline]
    pub fn to(&mut self, peer: PeerId) -> Option<&mut (Transport, AnyNetwork)> {
        let at = self.routes.get(peer as usize).copied().flatten().or_else(|| self.choose(peer))?;
        Some(&mut self.open[usize::from(at)])
    }

    #[inline(never)]
    pub fn poll(&mut self, sink: &mut impl Sink) -> bool {
        if let Some(peer) = self.unreachable.take() {
            let host = self.directory.host_name(peer);
            let fix = "give every rank the same FERRY_TRANSPORTS, or add tcp to it";
            sink.failed(peer, format!("no transport that this rank has reaches it on host {host}; {fix}"));
            return true;
        }
        self.open.iter_mut().fold(false, |moved, (_, network)| network.poll(sink) | moved)
    }

    /// The networks that can read and write published memory, the best first.
    pub fn one_sided(&mut self) -> impl Iterator<Item = (Transport, &mut dyn OneSided)> {
        self.open.iter_mut().filter_map(|(transport, network)| Some((*transport, network.one_sided()?)))
    }

    /// The network that the peer published the memory on, if that reaches it. Messages may go another way.
    pub fn meet_owner(&mut self, peer: PeerId, memory: &Published) -> Option<&mut dyn OneSided> {
        let (transport, network) = self.open.iter_mut().find(|(transport, _)| memory.is_on(*transport))?;
        network.reaches(peer, &self.directory.contact(peer, *transport)?).then(|| network.one_sided())?
    }

    pub fn unconfirmed(&mut self) -> Vec<PeerId> {
        self.open.iter_mut().flat_map(|(_, network)| network.unconfirmed()).collect()
    }

    pub fn arm(&mut self) -> bool {
        self.open.iter_mut().fold(true, |may_sleep, (_, network)| network.arm() & may_sleep)
    }

    /// Copies, so that a thread can sleep on them with no lock held.
    pub fn descriptors(&self) -> io::Result<Vec<OwnedFd>> {
        self.open.iter().map(|(_, network)| network.descriptor().try_clone_to_owned()).collect()
    }

    pub fn alarms(&self) -> io::Result<Vec<OwnedFd>> {
        self.open.iter().filter_map(|(_, network)| Some(network.alarm()?.try_clone_to_owned())).collect()
    }

    pub fn close(&mut self) {
        self.routes.clear();
        self.open.drain(..).for_each(|(_, mut network)| network.close());
    }

    #[cold]
    fn choose(&mut self, peer: PeerId) -> Option<u8> {
        let chosen = self.open.iter_mut().position(|(transport, network)| {
            self.directory.contact(peer, *transport).is_some_and(|contact| network.reaches(peer, &contact))
        });
        if chosen.is_none() {
            self.unreachable = Some(peer);
        }
        self.routes.resize(self.routes.len().max(peer as usize + 1), None);
        self.routes[peer as usize] = chosen.map(|at| at as u8);
        self.routes[peer as usize]
    }
}

fn open_one(place: &Place<'_>, transport: Transport, none_yet: bool) -> io::Result<Option<AnyNetwork>> {
    let cause = match AnyNetwork::open(transport, place) {
        Ok(None) if place.is_named(transport) => io::Error::other("this machine has no device for it"),
        Ok(opened) => return Ok(opened),
        Err(cause) => cause,
    };
    if place.is_named(transport) {
        return Err(io::Error::other(format!("FERRY_TRANSPORTS names {transport}, but {cause}")));
    }
    // It is only the last resort: FERRY_RAILS may well name nothing but a better network's devices.
    if transport == Transport::Tcp {
        return if none_yet { Err(io::Error::other(format!("cannot use TCP: {cause}"))) } else { Ok(None) };
    }
    if place.host.me() == 0 {
        eprintln!("ferry: rank {}: going on without {transport}: {cause}", place.bootstrap.rank());
    }
    Ok(None)
}
