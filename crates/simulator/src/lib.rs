//! Many ranks of the real protocol engine in one thread, over a link that does everything that a link may:
//! it delays, reorders across rails, refuses, gives up on direct access, and reports a write as done before
//! its bytes have landed. A seed fixes the whole run. It panics where the engine breaks the link's rules.
//!
//! [`Cluster`] runs the layer above: the progress core, with its threads, its sleep and its clock.
//!
//! Internal to Ferry: no stable interface.

mod adapters;
mod cluster;
mod link;

use std::cell::RefCell;
use std::rc::Rc;

pub use adapters::{Adapters, Work};
pub use cluster::{Cluster, Ending, Rank, Simulated};
use ferry_protocol::{Direct, Engine, Limits, PeerId, Rendezvous, opening_credit};
use link::Network;
pub use link::{Bytes, Delivery, SimulatedLink, Traffic};

#[derive(Clone, Debug)]
pub struct Conditions {
    pub ranks: u32,
    pub limits: Limits,
    pub budget: usize,
    pub rails: usize,
    pub direct: Direct,
    /// Anything takes up to this many ticks, times one more than its rail's number.
    pub delay: u64,
    /// The chance that a packet or a piece is refused for now.
    pub refusals: f32,
    /// The chance that exposing a buffer, or starting a piece, turns out to be impossible.
    pub inability: f32,
}

pub struct Simulation {
    pub engines: Vec<Engine<SimulatedLink>>,
    network: Rc<RefCell<Network>>,
}

impl Default for Conditions {
    /// A kind network, and limits so small that short messages meet them all.
    fn default() -> Self {
        let limits = Limits {
            eager: 256,
            segment: 2048,
            prefix: 64,
            rendezvous: Rendezvous::Auto,
            write_threshold: 8192,
            max_transfer: 4096,
            copy_piece: 512,
            stripe: 1024,
        };
        let direct = Direct::EITHER;
        Self { ranks: 2, limits, budget: 1 << 20, rails: 1, direct, delay: 0, refusals: 0.0, inability: 0.0 }
    }
}

impl Simulation {
    pub fn new(conditions: &Conditions, seed: u64) -> Self {
        let network = Rc::new(RefCell::new(Network::new(conditions.clone(), seed)));
        let credit = opening_credit(conditions.budget, conditions.ranks as usize);
        let engine = |rank| {
            Engine::new(
                SimulatedLink::new(rank, network.clone()),
                conditions.ranks,
                conditions.budget,
                credit,
            )
        };
        Self { engines: (0..conditions.ranks).map(engine).collect(), network }
    }

    /// Stops a rank for good. What it has sent still arrives.
    pub fn kill(&mut self, rank: PeerId) {
        self.network.borrow_mut().dead.insert(rank);
    }

    pub fn is_alive(&self, rank: PeerId) -> bool {
        !self.network.borrow().dead.contains(&rank)
    }

    /// Tells a rank that a peer is dead. No write of that peer's lands afterwards, but its packets do.
    pub fn fail_peer(&mut self, rank: PeerId, peer: PeerId) {
        self.network.borrow_mut().cut_off(peer, rank);
        self.engines[rank as usize].fail_peer(peer);
    }

    /// Lets a tick pass and one rank make progress. Tells whether anything moved.
    pub fn step(&mut self, rank: PeerId) -> bool {
        self.network.borrow_mut().now += 1;
        if !self.is_alive(rank) {
            return false;
        }
        let engine = &mut self.engines[rank as usize];
        let moved = engine.progress();
        assert_eq!(engine.take_news().filter(|news| !matches!(news, ferry_protocol::News::Revoked(_))), None);
        moved
    }

    /// Runs until nothing more can happen without a new call.
    pub fn settle(&mut self) {
        loop {
            let moved = (0..self.engines.len() as PeerId).fold(false, |moved, rank| self.step(rank) | moved);
            let has_output =
                (0..).zip(&self.engines).any(|(rank, it)| it.has_output() && self.is_alive(rank));
            if !moved && self.network.borrow().is_quiet() && !has_output {
                return;
            }
        }
    }

    /// The packets that have been delivered since the last call, in order.
    pub fn take_deliveries(&mut self) -> Vec<Delivery> {
        std::mem::take(&mut self.network.borrow_mut().deliveries)
    }

    pub fn traffic(&self) -> Traffic {
        self.network.borrow().traffic
    }

    /// How many buffers of living ranks some peer could read or write now.
    pub fn exposed(&self) -> usize {
        self.network.borrow().exposed.values().filter(|exposure| self.is_alive(exposure.owner)).count()
    }
}
