//! What the switchboard knows of one peer.

use std::collections::{BTreeSet, VecDeque};
use std::net::IpAddr;
use std::time::Duration;

use ferry_bootstrap::JobKey;
use ferry_protocol::PeerId;

use crate::network::{Contact, decode};
use crate::tcp::interfaces::Interface;
use crate::tcp::routes::{Ends, Route};

/// A listener that is flooded hangs up on the callers that have been silent longest, which may include us.
const REDIALS: usize = 64;

/// Each host, with the addresses that have led to some rank of it.
pub type Proved = BTreeSet<(PeerId, IpAddr)>;

pub struct Party {
    pub name: u64,
    pub key: JobKey,
    pub host_name: String,
    pub host: PeerId,
    pub is_host_mate: bool,
    pub port: u16,
    pub interfaces: Vec<Interface>,
    pub rails: Vec<Ends>,
    /// Its connections that are still being set up, whichever end called.
    pub calls: Vec<u32>,
    /// Lasts from the first wish to send until there is a rail.
    pub search: Option<Search>,
}

pub struct Search {
    pub untried: VecDeque<Route>,
    /// By the switchboard's clock.
    pub last_dialled: Duration,
    /// An entry for each time that an address was called again.
    redials: Vec<IpAddr>,
    failures: Vec<(IpAddr, String)>,
}

impl Party {
    pub fn new(contact: Contact) -> Option<Self> {
        let Contact { card, host_name, key, name, host, is_host_mate } = contact;
        let (port, interfaces) = (decode(&card.own).ok()?, decode(&card.common).ok()?);
        let (rails, calls) = Default::default();
        Some(Self { name, key, host_name, host, is_host_mate, port, interfaces, rails, calls, search: None })
    }

    /// Whether the route is known to lead to its host.
    pub fn trusts(&self, route: &Route, proved: &Proved) -> bool {
        self.is_host_mate || proved.contains(&(self.host, route.to))
    }

    pub fn why_unreachable(&self, search: &Search) -> String {
        let tried: Vec<_> = search.failures.iter().map(|(to, cause)| format!("{to}: {cause}")).collect();
        let tried =
            if tried.is_empty() { "it has no address that this host lacks".into() } else { tried.join("; ") };
        format!(
            "no route leads to it on host {}, port {} ({tried}). Check that the hosts share a network, that \
             FERRY_RAILS allows it, and that no firewall blocks it",
            self.host_name, self.port
        )
    }
}

impl Search {
    pub fn new(routes: Vec<Route>) -> Self {
        Self {
            untried: routes.into(),
            last_dialled: Duration::ZERO,
            redials: Vec::new(),
            failures: Vec::new(),
        }
    }

    pub fn note_failure(&mut self, route: Route, cause: String, was_hung_up_on: bool) {
        if was_hung_up_on && self.redials.iter().filter(|to| **to == route.to).count() < REDIALS {
            self.redials.push(route.to);
            self.untried.push_back(route.clone());
        }
        self.failures.retain(|(to, _)| *to != route.to);
        self.failures.push((route.to, cause));
    }
}
