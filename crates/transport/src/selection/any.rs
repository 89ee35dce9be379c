//! One of the networks. It is an enum because a link's poll is generic, and so cannot be called through `dyn`.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use ferry_protocol::{Access, Direct, Limits, Link, Payload, PeerId, Piece, Sink, Started, Ticket};
use ferry_settings::{Settings, Transport};

use crate::network::{Card, Contact, Directory, Network, Place};
use crate::ofi::Ofi;
use crate::rdma::OneSided;
use crate::tcp::Tcp;
use crate::verbs::Verbs;
use crate::{Device, Memory};

pub(crate) enum AnyNetwork {
    Tcp(Box<Tcp>),
    Verbs(Box<Verbs>),
    Ofi(Box<Ofi>),
}

macro_rules! on_whichever {
    ($any:expr, $network:ident => $call:expr) => {
        match $any {
            AnyNetwork::Tcp($network) => $call,
            AnyNetwork::Verbs($network) => $call,
            AnyNetwork::Ofi($network) => $call,
        }
    };
}

impl AnyNetwork {
    pub fn open(transport: Transport, place: &Place<'_>) -> io::Result<Option<Self>> {
        Ok(match transport {
            Transport::Tcp => Tcp::open(place)?.map(Box::new).map(Self::Tcp),
            Transport::Verbs => Verbs::open(place)?.map(Box::new).map(Self::Verbs),
            Transport::Ofi => Ofi::open(place)?.map(Box::new).map(Self::Ofi),
            Transport::Shm => None,
        })
    }

    pub fn one_sided(&mut self) -> Option<&mut dyn OneSided> {
        match self {
            Self::Tcp(_) => None,
            Self::Verbs(verbs) => Some(&mut **verbs),
            Self::Ofi(ofi) => Some(&mut **ofi),
        }
    }

    pub fn card(&self) -> Card {
        on_whichever!(self, network => network.card())
    }

    pub fn learn(&mut self, directory: Arc<Directory>) {
        on_whichever!(self, network => network.learn(directory))
    }

    pub fn reaches(&mut self, peer: PeerId, contact: &Contact) -> bool {
        on_whichever!(self, network => network.reaches(peer, contact))
    }

    pub fn unconfirmed(&mut self) -> Vec<PeerId> {
        on_whichever!(self, network => network.unconfirmed())
    }

    pub fn abandon(&mut self, peer: PeerId) {
        on_whichever!(self, network => network.abandon(peer))
    }

    pub fn arm(&mut self) -> bool {
        on_whichever!(self, network => network.arm())
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        on_whichever!(self, network => network.descriptor())
    }

    pub fn alarm(&self) -> Option<BorrowedFd<'_>> {
        on_whichever!(self, network => network.alarm())
    }

    pub fn is_rdma(&self) -> bool {
        on_whichever!(self, network => network.is_rdma())
    }

    pub fn wants_cache(&self) -> bool {
        on_whichever!(self, network => network.wants_cache())
    }

    pub fn rail_name(&self, peer: PeerId, rail: usize) -> String {
        on_whichever!(self, network => network.rail_name(peer, rail))
    }

    pub fn devices(&self, settings: &Settings) -> io::Result<Vec<Device>> {
        on_whichever!(self, network => network.devices(settings))
    }

    pub fn close(&mut self) {
        on_whichever!(self, network => network.close())
    }
}

impl Link for AnyNetwork {
    type Buffer = Memory;

    fn limits(&mut self, peer: PeerId) -> Limits {
        on_whichever!(self, network => network.limits(peer))
    }

    fn send(&mut self, peer: PeerId, rail: usize, head: &[u8], payload: Option<Payload<'_, Memory>>) -> bool {
        on_whichever!(self, network => network.send(peer, rail, head, payload))
    }

    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        on_whichever!(self, network => network.poll(sink))
    }

    fn rails(&mut self, peer: PeerId) -> usize {
        on_whichever!(self, network => network.rails(peer))
    }

    fn direct(&mut self, peer: PeerId) -> Direct {
        on_whichever!(self, network => network.direct(peer))
    }

    fn expose(&mut self, peer: PeerId, buffer: &Memory, len: usize, access: Access) -> Option<Ticket> {
        on_whichever!(self, network => network.expose(peer, buffer, len, access))
    }

    fn revoke(&mut self, peer: PeerId, ticket: &Ticket) {
        on_whichever!(self, network => network.revoke(peer, ticket))
    }

    fn transfer(&mut self, piece: Piece<'_, Memory>) -> Started {
        on_whichever!(self, network => network.transfer(piece))
    }
}
