//! What a rank knows of a peer: its ports, the rails that reach it, and the connections that it waits for.

use std::time::{Duration, Instant};

use ferry_bootstrap::JobKey;
use ferry_protocol::PeerId;
use serde::{Deserialize, Serialize};

use super::address::{self, Address};
use super::device::AddressHandle;
use super::handshake::End;
use crate::codec::decode;
use crate::network::{Contact, Locality};

/// The common part of a card. The rank's own part is the number of each rail's handshake queue pair, and its locality.
#[derive(Clone, Serialize, Deserialize)]
pub struct HostInfo {
    pub addresses: Vec<Address>,
    pub longest_payload: usize,
    /// Whether the user vouches for routes between subnets.
    pub routed: bool,
}

pub struct Peer {
    /// The rails that reach it, in an order that both ranks share. There is at least one, and the first, which
    /// carries the small messages, is the nearest to both.
    pub routes: Vec<Route>,
    pub longest_payload: usize,
    pub host_name: String,
    pub key: JobKey,
}

pub struct Route {
    /// The rail's place among this rank's, and among the peer's.
    pub ours: usize,
    pub theirs: usize,
    pub address: Address,
    pub connection: Option<u32>,
    /// How many of its connections have closed.
    pub epoch: u32,
    /// The peer's end in this epoch, once it has one.
    pub their_end: Option<End>,
    /// Whether this rank has a [`ConnectRequest`] for it.
    pub is_requested: bool,
    /// Whether it waits for room for a queue pair.
    pub is_waiting: bool,
    /// The number of the peer's handshake queue pair on this rail.
    pub handshake_queue: u32,
    pub handle: Option<AddressHandle>,
}

/// A connection that this rank is waiting for.
pub struct ConnectRequest {
    pub peer: PeerId,
    pub rail: usize,
    pub due: Instant,
    pub pause: Duration,
    pub waited: Duration,
}

impl Peer {
    /// `None` unless some rail reaches it. `is_first` says whether this rank is the lower of the two.
    pub fn new(ours: &HostInfo, locality: &Locality, is_first: bool, contact: &Contact) -> Option<Self> {
        let (theirs, (handshake_queues, their_locality)): (HostInfo, (Vec<u32>, Locality)) =
            (decode(&contact.card.common).ok()?, decode(&contact.card.own).ok()?);
        let pairs = if is_first {
            rails((ours, locality), (&theirs, &their_locality))
        } else {
            rails((&theirs, &their_locality), (ours, locality)).into_iter().map(|(a, b)| (b, a)).collect()
        };
        let route = |(ours, at): (usize, usize)| {
            let (address, handshake_queue) = (theirs.addresses[at], *handshake_queues.get(at)?);
            Some(Route {
                ours,
                theirs: at,
                address,
                connection: None,
                epoch: 0,
                their_end: None,
                is_requested: false,
                is_waiting: false,
                handshake_queue,
                handle: None,
            })
        };
        let routes: Vec<_> = pairs.into_iter().map(route).collect::<Option<_>>()?;
        let (longest_payload, host_name) =
            (ours.longest_payload.min(theirs.longest_payload), contact.host_name.clone());
        (!routes.is_empty()).then_some(Self { routes, longest_payload, host_name, key: contact.key })
    }
}

/// The places of the two ports of each rail, the nearest first. Both ranks give the lower one's ports first.
fn rails(lower: (&HostInfo, &Locality), higher: (&HostInfo, &Locality)) -> Vec<(usize, usize)> {
    let mut pairs = address::pair(&lower.0.addresses, &higher.0.addresses, lower.0.routed && higher.0.routed);
    let nearest = lower.1.rail_to(higher.1, &pairs);
    pairs.rotate_left(nearest);
    pairs
}
