//! All of a rank's transports as one link, with one of them chosen for each peer.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;

use ferry_bootstrap::Bootstrap;
use ferry_protocol::{Access, Direct, Limits, Link, Payload, PeerId, Piece, Sink, Started, Ticket};
use ferry_settings::{Settings, Transport};

use crate::interjob::{EndpointAddress, InterJob, Register};
use crate::loopback::Loopback;
use crate::network::Place;
use crate::rdma::{OneSided, Published, Reach, Rma, RmaKind};
use crate::selection::{AnyNetwork, Networks};
use crate::shm::Shm;
use crate::{Directory, Host, Local, Memory};

pub struct Links {
    host: Arc<Host>,
    loopback: Loopback,
    /// Nothing is sent by it where `FERRY_TRANSPORTS` leaves it out.
    shm: Shm,
    uses_shm: bool,
    networks: Option<Box<Networks>>,
    interjob: Option<Box<InterJob>>,
    abandoned: BTreeSet<PeerId>,
}

#[derive(Clone, Copy)]
enum Route {
    Loopback,
    Shm(Local),
    Network,
}

impl Links {
    /// Every rank of the job calls it, once.
    pub fn open(host: Arc<Host>, settings: &Settings, bootstrap: &dyn Bootstrap) -> io::Result<Self> {
        let place = Place { settings, bootstrap, host: &host };
        let uses_shm = place.allows(Transport::Shm);
        if !host.all_agree_on_shm() {
            return Err(io::Error::other(
                "FERRY_TRANSPORTS leaves shm out for only some ranks of this host; give them all the same",
            ));
        }
        let defaults = Settings::default();
        let shm = Shm::open(host.clone(), if uses_shm { settings } else { &defaults })?;
        let networks = Networks::open(&place)?;
        let loopback = Loopback::new(host.peer(host.me()), settings.limits(Transport::Shm).segment_limit);
        Ok(Self { host, loopback, shm, uses_shm, interjob: None, networks, abandoned: BTreeSet::new() })
    }

    /// `None` where shared memory serves the whole job.
    pub fn directory(&self) -> Option<&Arc<Directory>> {
        self.networks.as_deref().map(Networks::directory)
    }

    /// Lets the processes of other jobs call, with `outward` from other machines too. It may add descriptors.
    pub fn listen_for_other_jobs(
        &mut self,
        register: &Arc<Register>,
        settings: &Settings,
        outward: bool,
    ) -> io::Result<EndpointAddress> {
        self.interjob
            .get_or_insert_with(|| InterJob::new(register.clone()).into())
            .listen(settings, &self.host, outward)
    }

    /// Whether a process of another job has gone, even if its loss has yet to be reported.
    pub fn is_lost(&mut self, peer: PeerId) -> bool {
        self.interjob_for(peer).is_some_and(|interjob| interjob.is_lost(peer))
    }

    /// Drops all that is kept for a process of another job that has ended.
    pub fn forget(&mut self, peer: PeerId) {
        self.interjob_for(peer).into_iter().for_each(|interjob| interjob.forget(peer));
    }

    /// Stops using a peer that has died. Its pieces are reported by a later poll, and nothing more of its reaches a buffer.
    pub fn abandon(&mut self, peer: PeerId) {
        self.abandoned.insert(peer);
        self.host.local(peer).into_iter().for_each(|local| self.shm.abandon(local));
        match self.interjob_for(peer) {
            Some(interjob) => interjob.to(peer).into_iter().for_each(|network| network.abandon(peer)),
            None => self.networks.iter_mut().for_each(|networks| networks.abandon(peer)),
        }
    }

    /// Clears away what abandoned peers have left in shared memory. After `false`, try again soon.
    pub fn repair(&mut self) -> bool {
        self.shm.repair()
    }

    /// What carries the traffic with a peer. A rank needs nothing to reach itself.
    pub fn transport(&mut self, peer: PeerId) -> Option<Transport> {
        match self.route(peer) {
            Route::Loopback => None,
            Route::Shm(_) => Some(Transport::Shm),
            Route::Network if self.interjob_for(peer).is_some() => Some(Transport::Tcp),
            Route::Network => Some(self.networks.as_mut()?.to(peer)?.0),
        }
    }

    pub fn is_rdma(&mut self, peer: PeerId) -> bool {
        matches!(self.route(peer), Route::Network) && self.network(peer).is_some_and(|it| it.is_rdma())
    }

    /// This host's device for a rail that has carried something.
    pub fn rail_name(&mut self, peer: PeerId, rail: usize) -> String {
        match self.route(peer) {
            Route::Loopback | Route::Shm(_) => "memory".into(),
            Route::Network => self.network(peer).map(|it| it.rail_name(peer, rail)).unwrap_or_default(),
        }
    }

    /// Has a peer that holds this rank up attend to it, even while its application computes. A peer on another
    /// host needs no telling: its helper thread watches the networks.
    pub fn nudge(&mut self, peer: PeerId) {
        if let Some(local) = self.host.local(peer).filter(|local| *local != self.host.me()) {
            self.host.nudge(local);
        }
    }

    /// What to sleep on besides the host's doorbell.
    pub fn descriptors(&self) -> io::Result<Vec<OwnedFd>> {
        let own = self.networks.as_deref().map_or(Ok(Vec::new()), Networks::descriptors)?;
        let interjob = self.interjob_networks().map(|network| network.descriptor().try_clone_to_owned());
        own.into_iter().map(Ok).chain(interjob).collect()
    }

    /// What the helper thread watches even while the application comes and goes.
    pub fn alarms(&self) -> io::Result<Vec<OwnedFd>> {
        let own = self.networks.as_deref().map_or(Ok(Vec::new()), Networks::alarms)?;
        let interjob =
            self.interjob_networks().filter_map(|network| Some(network.alarm()?.try_clone_to_owned()));
        own.into_iter().map(Ok).chain(interjob).collect()
    }

    /// Makes the descriptors readable at the next event. Poll once more, and sleep only if this gave `true`.
    pub fn arm(&mut self) -> bool {
        self.shm.arm();
        self.networks.as_deref_mut().is_none_or(Networks::arm)
            & self.interjob.as_deref_mut().is_none_or(InterJob::arm)
    }

    /// The peers whose hosts are not yet known to have all that was sent. Until there are none, a fence by another
    /// route could overtake a packet.
    pub fn unconfirmed(&mut self) -> Vec<PeerId> {
        let mut peers = self.networks.as_deref_mut().map_or(Vec::new(), Networks::unconfirmed);
        peers.extend(self.interjob.as_deref_mut().map_or(Vec::new(), InterJob::unconfirmed));
        peers
    }

    /// Call it once every rank has finished.
    pub fn close(&mut self) {
        self.networks.iter_mut().for_each(|networks| networks.close());
        self.interjob = None;
    }

    /// Opens memory, of at least one byte, to the job's reads, writes and atomics, until it is withdrawn.
    /// `None` with no RDMA network, or if it cannot be registered.
    pub fn publish(&mut self, start: *mut u8, len: usize) -> Option<Published> {
        let (transport, network) = self.networks.as_mut()?.one_sided().next()?;
        Some(Published {
            transport: transport as u8,
            remote_keys: network.publish(start as usize..start as usize + len)?,
        })
    }

    /// Of memory that this rank published.
    pub fn withdraw(&mut self, memory: Published) {
        self.carrier(&memory).into_iter().for_each(|network| network.withdraw(memory.remote_keys.id));
    }

    /// What one of the owner's rails can do for this rank, whatever carries their messages. The owner may be
    /// on this host, or be this rank. It is slow, so keep the answer.
    pub fn reach(&mut self, owner: PeerId, memory: &Published, rail: usize) -> Option<Reach> {
        self.networks.as_mut()?.meet_owner(owner, memory)?.reach(owner, rail)
    }

    /// Starts an operation within the memory, on a rail that [`reach`](Self::reach) has allowed. The answer is
    /// `Busy` while connecting, `Unable` if the local memory cannot be registered, and never `Finished`. One on an abandoned
    /// peer is done at once, and does nothing.
    ///
    /// # Safety
    /// The local memory is valid, and left alone, until the operation is done.
    pub unsafe fn rma(&mut self, owner: PeerId, rail: usize, rma: &Rma<'_>) -> Started {
        if self.abandoned.contains(&owner) {
            rma.done.fetch_add(1, Release);
            return Started::Pending;
        }
        if rma.kind != RmaKind::Write {
            crate::mark_filled_elsewhere(rma.local, rma.len);
        }
        // SAFETY: the caller's promise.
        self.carrier(rma.memory).map_or(Started::Unable, |network| unsafe { network.rma(owner, rail, rma) })
    }

    fn carrier(&mut self, memory: &Published) -> Option<&mut dyn OneSided> {
        Some(self.networks.as_mut()?.one_sided().find(|(transport, _)| memory.is_on(*transport))?.1)
    }

    #[inline(always)]
    fn route(&self, peer: PeerId) -> Route {
        match self.host.local(peer) {
            Some(local) if local == self.host.me() => Route::Loopback,
            Some(local) if self.uses_shm => Route::Shm(local),
            _ => Route::Network,
        }
    }

    fn interjob_networks(&self) -> impl Iterator<Item = &AnyNetwork> {
        self.interjob.iter().flat_map(|interjob| interjob.networks())
    }

    fn interjob_for(&mut self, peer: PeerId) -> Option<&mut InterJob> {
        self.interjob.as_deref_mut().filter(|interjob| interjob.serves(peer))
    }

    fn network(&mut self, peer: PeerId) -> Option<&mut AnyNetwork> {
        if let Some(interjob) = self.interjob.as_deref_mut().filter(|interjob| interjob.serves(peer)) {
            return interjob.to(peer);
        }
        Some(&mut self.networks.as_mut()?.to(peer)?.1)
    }

    #[inline(never)]
    fn send_by_network(
        &mut self,
        peer: PeerId,
        rail: usize,
        head: &[u8],
        payload: Option<Payload<'_, Memory>>,
    ) -> bool {
        if let Some(interjob) = self.interjob_for(peer) {
            return interjob.send(peer, rail, head, payload);
        }
        self.network(peer).is_some_and(|network| network.send(peer, rail, head, payload))
    }
}

impl Link for Links {
    type Buffer = Memory;

    fn limits(&mut self, peer: PeerId) -> Limits {
        match self.route(peer) {
            Route::Loopback => self.loopback.limits(peer),
            Route::Shm(_) => self.shm.limits(),
            Route::Network => self.network(peer).map(|it| it.limits(peer)).unwrap_or(self.shm.limits()),
        }
    }

    #[inline(always)]
    fn send(&mut self, peer: PeerId, rail: usize, head: &[u8], payload: Option<Payload<'_, Memory>>) -> bool {
        match self.route(peer) {
            Route::Loopback => self.loopback.send(peer, rail, head, payload),
            Route::Shm(local) => self.shm.send(local, head, payload),
            Route::Network => self.send_by_network(peer, rail, head, payload),
        }
    }

    #[inline(always)]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        self.shm.poll(sink)
            | (!self.loopback.is_empty() && self.loopback.poll(sink))
            | self.networks.as_mut().is_some_and(|networks| networks.poll(sink))
            | self.interjob.as_mut().is_some_and(|interjob| interjob.poll(sink))
    }

    fn rails(&mut self, peer: PeerId) -> usize {
        match self.route(peer) {
            Route::Loopback | Route::Shm(_) => 1,
            Route::Network => self.network(peer).map_or(1, |network| network.rails(peer)),
        }
    }

    fn direct(&mut self, peer: PeerId) -> Direct {
        match self.route(peer) {
            Route::Loopback => self.loopback.direct(peer),
            Route::Shm(local) => self.shm.direct(local),
            Route::Network => self.network(peer).map(|network| network.direct(peer)).unwrap_or_default(),
        }
    }

    fn expose(&mut self, peer: PeerId, buffer: &Memory, len: usize, access: Access) -> Option<Ticket> {
        if access == Access::Write {
            buffer.mark_filled_elsewhere(0, len);
        }
        match self.route(peer) {
            Route::Loopback => self.loopback.expose(peer, buffer, len, access),
            Route::Shm(local) => self.shm.expose(local, buffer),
            Route::Network => self.network(peer)?.expose(peer, buffer, len, access),
        }
    }

    fn revoke(&mut self, peer: PeerId, ticket: &Ticket) {
        match self.route(peer) {
            Route::Loopback => self.loopback.revoke(peer, ticket),
            Route::Shm(_) => {}
            Route::Network => self.network(peer).into_iter().for_each(|it| it.revoke(peer, ticket)),
        }
    }

    fn transfer(&mut self, piece: Piece<'_, Memory>) -> Started {
        if piece.access == Access::Read {
            piece.local.buffer.mark_filled_elsewhere(piece.local.offset, piece.local.len);
        }
        match self.route(piece.peer) {
            Route::Loopback => self.loopback.transfer(piece),
            Route::Shm(local) => self.shm.transfer(local, &piece),
            Route::Network => self.network(piece.peer).map_or(Started::Busy, |it| it.transfer(piece)),
        }
    }
}
