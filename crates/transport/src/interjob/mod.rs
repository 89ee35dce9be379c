//! The inter-job transport, which reaches the processes of other jobs, by TCP.
//!
//! Nothing is open until a rank first meets another job. It then listens on loopback for processes on its own
//! machine, and on other addresses only once it meets some that are elsewhere.

mod addresses;

use std::io;
use std::sync::Arc;

pub use addresses::{EndpointAddress, Register};
use ferry_protocol::{Link, Payload, PeerId, Sink};
use ferry_settings::{Settings, Transport};

use crate::network::Card;
use crate::selection::AnyNetwork;
use crate::tcp::Tcp;
use crate::{Host, Memory};

pub(crate) struct InterJob {
    register: Arc<Register>,
    /// For this machine, and then for others.
    networks: Vec<AnyNetwork>,
}

impl InterJob {
    pub fn new(register: Arc<Register>) -> Self {
        Self { register, networks: Vec::new() }
    }

    /// Starts to listen, unless it already does. With `outward`, processes on other machines can connect too.
    pub fn listen(
        &mut self,
        settings: &Settings,
        host: &Arc<Host>,
        outward: bool,
    ) -> io::Result<EndpointAddress> {
        if settings.transports().is_some_and(|named| !named.contains(&Transport::Tcp)) {
            return Err(io::Error::other("jobs reach each other by TCP; add tcp to FERRY_TRANSPORTS"));
        }
        while self.networks.len() <= usize::from(outward) {
            let (name, contacts) = (self.register.own_name(), self.register.clone());
            let tcp = Tcp::between_jobs(settings, host, name, contacts, !self.networks.is_empty())?;
            self.networks.push(AnyNetwork::Tcp(tcp.into()));
        }
        let cards: Vec<Card> = self.networks.iter().map(AnyNetwork::card).collect();
        Ok(self.register.own_address(cards))
    }

    #[inline]
    pub fn serves(&self, peer: PeerId) -> bool {
        self.register.is_foreign(peer)
    }

    pub fn to(&mut self, peer: PeerId) -> Option<&mut AnyNetwork> {
        self.networks.get_mut(usize::from(!self.register.is_on_this_machine(peer)))
    }

    /// Whether the peer's connections have closed, or it has refused one, and its loss is about to be reported.
    pub fn is_lost(&mut self, peer: PeerId) -> bool {
        matches!(self.to(peer), Some(AnyNetwork::Tcp(tcp)) if tcp.is_lost(peer))
    }

    /// Drops all that is kept for a process whose job has ended. Its loss is then not reported.
    pub fn forget(&mut self, peer: PeerId) {
        if let Some(AnyNetwork::Tcp(tcp)) = self.to(peer) {
            tcp.forget(peer);
        }
        self.register.forget(peer);
    }

    pub fn send(
        &mut self,
        peer: PeerId,
        rail: usize,
        head: &[u8],
        payload: Option<Payload<'_, Memory>>,
    ) -> bool {
        self.to(peer).is_some_and(|network| network.send(peer, rail, head, payload))
    }

    #[inline(never)]
    pub fn poll(&mut self, sink: &mut impl Sink) -> bool {
        self.networks.iter_mut().fold(false, |moved, network| network.poll(sink) | moved)
    }

    pub fn networks(&self) -> &[AnyNetwork] {
        &self.networks
    }

    pub fn unconfirmed(&mut self) -> Vec<PeerId> {
        self.networks.iter_mut().flat_map(AnyNetwork::unconfirmed).collect()
    }

    pub fn arm(&mut self) -> bool {
        self.networks.iter_mut().fold(true, |may_sleep, network| network.arm() & may_sleep)
    }
}
