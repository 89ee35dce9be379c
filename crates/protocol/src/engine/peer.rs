//! What a rank keeps for each peer that it has really talked to.

use std::collections::{BTreeMap, VecDeque};

use crate::budget::{Account, Budget};
use crate::list::Ends;
use crate::wire::{Head, Target};
use crate::{Limits, PeerCounters, PeerId};

/// Whether a peer may exit, or has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Here,
    /// It has finished for now, and may exit.
    Leaving,
    /// The link has lost it.
    Gone,
}

pub(super) struct Peer {
    /// Unknown until something is sent.
    pub limits: Option<Limits>,
    /// What this rank may still send without asking.
    pub credit: usize,
    /// The same, in the other direction.
    pub account: Account,
    /// Heads with no payload. They go first: the peer may be waiting for one.
    pub replies: VecDeque<Head>,
    /// Sends whose envelope or segments have yet to leave, in the order that matching needs.
    pub backlog: Ends,
    /// Rendezvous with pieces left to start.
    pub transfers: VecDeque<u32>,
    /// Whether the peer is in the engine's list of those with output.
    pub busy: bool,
    /// The segmented message that is arriving. A peer sends one at a time.
    pub assembling: Option<Assembly>,
    /// RTS and CTS packets that the peer has yet to answer in full.
    pub unanswered: usize,
    pub presence: Presence,
    /// Over all pairs of ranks, these two are equal when nothing is in flight.
    pub packets_sent: u64,
    pub packets_received: u64,
    pub counters: PeerCounters,
}

#[derive(Clone, Copy)]
pub(super) struct Assembly {
    /// `None` if the message is being discarded.
    pub target: Option<Target>,
    pub filled: usize,
    pub len: usize,
}

pub(super) struct Peers {
    /// This job's ranks.
    by_id: Vec<Option<Box<Peer>>>,
    /// The processes of other jobs, which come and go.
    foreign: BTreeMap<PeerId, Box<Peer>>,
    /// What was sent to the peers that have been forgotten.
    pub forgotten: PeerCounters,
    met: Vec<PeerId>,
    ranks: u32,
    opening_credit: usize,
}

impl Peer {
    pub fn has_output(&self) -> bool {
        !(self.replies.is_empty() && self.backlog.is_empty() && self.transfers.is_empty())
    }

    /// Whether some message to or from the peer is under way.
    pub fn is_engaged(&self) -> bool {
        let is_housekeeping = |head: &Head| {
            matches!(
                head,
                Head::Note { .. }
                    | Head::Credit { .. }
                    | Head::Recall
                    | Head::Revoke { .. }
                    | Head::Refund { .. }
            )
        };
        !(self.backlog.is_empty() && self.transfers.is_empty() && self.replies.iter().all(is_housekeeping))
            || self.unanswered > 0
            || self.assembling.is_some()
    }

    /// Whether the peer must act before something here can go on.
    pub fn is_awaited(&self) -> bool {
        self.has_output() || self.unanswered > 0 || self.assembling.is_some() || self.account.is_recalled()
    }
}

impl Peers {
    pub fn new(ranks: u32, opening_credit: usize) -> Self {
        let (by_id, foreign, forgotten, met) = Default::default();
        Self { by_id, foreign, forgotten, met, ranks, opening_credit }
    }

    #[inline(always)]
    pub fn get(&mut self, id: PeerId) -> Option<&mut Peer> {
        match self.by_id.get_mut(id as usize) {
            Some(rank) => rank.as_deref_mut(),
            None => find_foreign(&mut self.foreign, id),
        }
    }

    #[inline(always)]
    pub fn get_or_meet(&mut self, id: PeerId, budget: &mut Budget) -> &mut Peer {
        if self.get(id).is_none() {
            self.meet(id, budget);
        }
        self.get(id).expect("just met")
    }

    /// Whether the peer is a rank of this job.
    pub fn is_rank(&self, id: PeerId) -> bool {
        id < self.ranks
    }

    pub fn met(&self) -> &[PeerId] {
        &self.met
    }

    pub fn iter(&self) -> impl Iterator<Item = (PeerId, &Peer)> {
        let find = |id| self.by_id.get(id as usize).map_or_else(|| self.foreign.get(&id), Option::as_ref);
        self.met.iter().filter_map(move |id| Some((*id, &**find(*id)?)))
    }

    /// Drops a process of another job, and keeps only its counts.
    pub fn forget(&mut self, id: PeerId) {
        self.foreign.remove(&id).into_iter().for_each(|peer| self.forgotten.add(&peer.counters));
        self.met.retain(|other| *other != id);
    }

    #[cold]
    fn meet(&mut self, id: PeerId, budget: &mut Budget) {
        let credit = if id < self.ranks { self.opening_credit } else { 0 };
        self.met.push(id);
        let peer = Box::new(Peer {
            limits: None,
            credit,
            account: budget.open_account(credit),
            replies: VecDeque::new(),
            backlog: Ends::default(),
            transfers: VecDeque::new(),
            busy: false,
            assembling: None,
            unanswered: 0,
            presence: Presence::Here,
            packets_sent: 0,
            packets_received: 0,
            counters: PeerCounters::default(),
        });
        if id >= self.ranks {
            self.foreign.insert(id, peer);
            return;
        }
        self.by_id.resize_with(self.by_id.len().max(id as usize + 1), || None);
        self.by_id[id as usize] = Some(peer);
    }
}

/// Out of line, so that a send within the job pays nothing for it.
#[cold]
#[inline(never)]
fn find_foreign(foreign: &mut BTreeMap<PeerId, Box<Peer>>, id: PeerId) -> Option<&mut Peer> {
    foreign.get_mut(&id).map(|peer| &mut **peer)
}
