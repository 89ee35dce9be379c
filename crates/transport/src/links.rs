//! All of a rank's transports as one link, with one of them chosen for each peer.

use std::io;
use std::sync::Arc;

use ferry_protocol::{Access, Direct, Limits, Link, Payload, PeerId, Piece, Sink, Started, Ticket};
use ferry_settings::{Settings, Transport};

use crate::loopback::Loopback;
use crate::shm::Shm;
use crate::{Host, Local, Memory};

pub struct Links {
    host: Arc<Host>,
    loopback: Loopback,
    shm: Shm,
}

#[derive(Clone, Copy)]
enum Route {
    Loopback,
    Shm(Local),
}

impl Links {
    pub fn open(host: Arc<Host>, settings: &Settings, job_size: u32) -> io::Result<Self> {
        let named = settings.transports();
        if let Some(other) = named.iter().flatten().find(|transport| **transport != Transport::Shm) {
            return Err(io::Error::other(format!(
                "FERRY_TRANSPORTS names {other}, which this Ferry lacks; use shm"
            )));
        }
        if host.size() < job_size as usize {
            return Err(io::Error::other("the ranks cannot all share memory; run them on one host"));
        }
        let loopback = Loopback::new(host.peer(host.me()), settings.limits(Transport::Shm).segment_limit);
        Ok(Self { shm: Shm::open(host.clone(), settings)?, loopback, host })
    }

    /// Has a peer that holds this rank up attend to it, even while its application computes.
    pub fn nudge(&mut self, peer: PeerId) {
        if let Route::Shm(local) = self.route(peer) {
            self.host.nudge(local);
        }
    }

    #[inline(always)]
    fn route(&self, peer: PeerId) -> Route {
        match self.host.local(peer).expect("every peer is on this host") {
            local if local == self.host.me() => Route::Loopback,
            local => Route::Shm(local),
        }
    }
}

impl Link for Links {
    type Buffer = Memory;

    fn limits(&mut self, peer: PeerId) -> Limits {
        match self.route(peer) {
            Route::Loopback => self.loopback.limits(peer),
            Route::Shm(_) => self.shm.limits(),
        }
    }

    #[inline(always)]
    fn send(&mut self, peer: PeerId, rail: usize, head: &[u8], payload: Option<Payload<'_, Memory>>) -> bool {
        match self.route(peer) {
            Route::Loopback => self.loopback.send(peer, rail, head, payload),
            Route::Shm(local) => self.shm.send(local, head, payload),
        }
    }

    #[inline(always)]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        self.shm.poll(sink) | (!self.loopback.is_empty() && self.loopback.poll(sink))
    }

    fn rails(&mut self, _: PeerId) -> usize {
        1
    }

    fn direct(&mut self, peer: PeerId) -> Direct {
        match self.route(peer) {
            Route::Loopback => self.loopback.direct(peer),
            Route::Shm(local) => self.shm.direct(local),
        }
    }

    fn expose(&mut self, peer: PeerId, buffer: &Memory, len: usize, access: Access) -> Option<Ticket> {
        match self.route(peer) {
            Route::Loopback => self.loopback.expose(peer, buffer, len, access),
            Route::Shm(local) => self.shm.expose(local, buffer),
        }
    }

    fn revoke(&mut self, peer: PeerId, ticket: &Ticket) {
        match self.route(peer) {
            Route::Loopback => self.loopback.revoke(peer, ticket),
            Route::Shm(_) => {}
        }
    }

    fn transfer(&mut self, piece: Piece<'_, Memory>) -> Started {
        match self.route(piece.peer) {
            Route::Loopback => self.loopback.transfer(piece),
            Route::Shm(local) => self.shm.transfer(local, &piece),
        }
    }
}
