//! Opens the networks that a job may use, and chooses one of them for each peer.

mod any;
mod fallback;
mod opening;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

pub(crate) use any::AnyNetwork;
use ferry_protocol::{Link, PeerId, Sink};
use ferry_settings::Transport;

use opening::Opened;
pub(crate) use opening::open_alone;

use crate::network::{Directory, Place, warn};
use crate::rdma::{self, OneSided, Published};

/// The networks that one rank has open, the best first.
pub(crate) struct Networks {
    open: Vec<(Transport, AnyNetwork)>,
    directory: Arc<Directory>,
    /// Each peer's place in `open`, once it is chosen.
    routes: Vec<Option<u8>>,
    /// A peer that no network reaches, until that is reported.
    unreachable: Option<PeerId>,
}

impl Networks {
    /// Opens them and exchanges cards, on every rank of the job. `None` where shared memory serves it alone.
    pub fn open(place: &Place<'_>) -> io::Result<Option<Box<Self>>> {
        let needed = !(place.is_one_host() && place.allows(Transport::Shm));
        let Opened { mut open, trouble } = Opened::new(place, needed)?;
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
        let directory = Arc::new(Directory::exchange(place.host, place.bootstrap, cards, trouble)?);
        if place.bootstrap.rank() == 0 {
            fallback::explain(directory.profiles()).inspect(|reason| warn(reason));
            if open.iter().any(|(_, network)| network.wants_cache()) {
                rdma::why_nothing_is_cached().inspect(|reason| warn(reason));
            }
        }
        open.iter_mut().for_each(|(_, network)| network.learn(directory.clone()));
        Ok(Some(Box::new(Self { open, directory, routes: Vec::new(), unreachable: None })))
    }

    pub fn directory(&self) -> &Arc<Directory> {
        &self.directory
    }

    /// The network for a peer. `None` if none reaches it, which the next poll reports as lost.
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

    pub fn abandon(&mut self, peer: PeerId) {
        self.open.iter_mut().for_each(|(_, network)| network.abandon(peer));
    }

    pub fn arm(&mut self) -> bool {
        self.open.iter_mut().fold(true, |may_sleep, (_, network)| network.arm() & may_sleep)
    }

    /// Copies of their descriptors, so that a thread can sleep on them with no lock held.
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
