//! What the connection manager knows of each peer.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use ferry_bootstrap::JobKey;
use ferry_protocol::PeerId;

use crate::codec::decode;
use crate::network::{Contact, Contacts};
use crate::tcp::interfaces::Interface;
use crate::tcp::redial::DialQueue;
use crate::tcp::routes::Ends;

/// The peers that have been dialled, or that some caller has named as itself.
#[derive(Default)]
pub struct Peers {
    pub contacts: Option<Arc<dyn Contacts>>,
    pub met: BTreeMap<PeerId, Peer>,
    /// Each host, with the addresses that have led to some rank of it.
    pub proved: BTreeSet<(PeerId, IpAddr)>,
}

pub struct Peer {
    pub name: u64,
    pub key: JobKey,
    pub host_name: String,
    pub host: PeerId,
    pub is_host_mate: bool,
    pub port: u16,
    pub interfaces: Vec<Interface>,
    pub phase: Phase,
    pub rails: Vec<Ends>,
    /// The most rails that it had before they were closed.
    pub former_rails: Vec<Ends>,
    /// Its connections that are still being set up, whichever end dialled.
    pub pending: Vec<u32>,
    /// Lasts from the first attempt to send until there is a rail.
    pub search: Option<Search>,
}

/// Where a peer's rails stand, which decides the arbiter's verdict on a new connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Unconnected,
    Connected,
    Closing,
}

/// The search for a first rail.
pub struct Search {
    pub queue: DialQueue,
    pub last_dialled: Duration,
    pub has_warned: bool,
}

impl Peers {
    /// `None` if its contact details are missing or garbled.
    pub fn meet(&mut self, id: PeerId) -> Option<&mut Peer> {
        Some(match self.met.entry(id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(Peer::new(self.contacts.as_ref()?.contact(id)?)?),
        })
    }

    /// Of a peer that has been met.
    pub fn get(&mut self, id: PeerId) -> &mut Peer {
        self.met.get_mut(&id).expect("a peer that was met")
    }

    pub fn named(&self, name: u64) -> Option<PeerId> {
        self.contacts.as_ref()?.peer_named(name)
    }

    /// Whether the address is known to lead to the peer's host.
    pub fn trusts(&self, id: PeerId, address: IpAddr) -> bool {
        let peer = &self.met[&id];
        peer.is_host_mate || self.proved.contains(&(peer.host, address))
    }
}

impl Peer {
    fn new(contact: Contact) -> Option<Self> {
        let Contact { card, host_name, key, name, host, is_host_mate } = contact;
        let (port, interfaces) = (decode(&card.own).ok()?, decode(&card.common).ok()?);
        let (rails, former_rails, pending) = Default::default();
        Some(Self {
            name,
            key,
            host_name,
            host,
            is_host_mate,
            port,
            interfaces,
            phase: Phase::Unconnected,
            rails,
            former_rails,
            pending,
            search: None,
        })
    }

    pub fn add_rail(&mut self, rail: usize, ends: Ends) {
        if rail == 0 {
            if self.rails.len() >= self.former_rails.len() {
                self.former_rails = std::mem::take(&mut self.rails);
            }
            self.rails.clear();
            (self.phase, self.search) = (Phase::Connected, None);
        }
        self.rails.push(ends);
    }

    pub fn why_unreachable(&self, search: &Search) -> String {
        let tried = search.queue.describe_failures();
        let tried = if tried.is_empty() { "it has no address that this host lacks" } else { &tried };
        format!(
            "no route leads to it on host {}, port {} ({tried}). Check that the hosts share a network, that \
             FERRY_RAILS allows it, and that no firewall blocks it",
            self.host_name, self.port
        )
    }
}
