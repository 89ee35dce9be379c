//! The record of the peers and contexts that have failed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::PeerId;

/// Why an operation failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    Peer(PeerId),
    Context(Breach),
    /// It accepts any source, and a member has died that the program has not acknowledged.
    Unacknowledged,
}

/// How a context has failed. Each kind overrides those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
// With a byte in it, every outcome would be copied in odd pieces.
#[repr(u32)]
pub enum Breach {
    /// A member has died. Only the odd twin, which carries collectives, has failed.
    Collectives,
    /// A member has died, and nothing in the context can do without it.
    Everything,
    Revoked,
}

/// While there are no failures, each question costs one branch.
#[derive(Default)]
pub(super) struct Failures {
    /// Whether there are any. An observer also raises it, to lead receives off their fast path.
    pub any: bool,
    /// Whether there are any, for other threads.
    pub flag: Arc<AtomicBool>,
    peers: BTreeSet<PeerId>,
    /// Each without its lowest bit, which marks a collective's messages.
    contexts: BTreeMap<u64, Breach>,
    /// The contexts with a death that the program has not acknowledged.
    pub unacknowledged: BTreeSet<u64>,
    /// The messages that a matched probe had set aside, and whose senders died before they were whole.
    pub lost_messages: BTreeSet<u32>,
}

impl Breach {
    pub(crate) const ALL: [Self; 3] = [Self::Collectives, Self::Everything, Self::Revoked];

    /// Whether it fails this one of its two contexts.
    pub(super) fn covers(self, context: u64) -> bool {
        self != Self::Collectives || context & 1 == 1
    }
}

impl Failures {
    /// Tells whether it is new.
    pub fn add_peer(&mut self, peer: PeerId) -> bool {
        self.raise();
        self.peers.insert(peer)
    }

    /// Tells whether it is new, or worse than before.
    pub fn add_context(&mut self, context: u64, breach: Breach) -> bool {
        self.raise();
        let before = self.contexts.get(&(context & !1)).copied();
        self.contexts.insert(context & !1, before.map_or(breach, |before| before.max(breach)));
        before < Some(breach)
    }

    #[inline(always)]
    pub fn has_peer(&self, peer: PeerId) -> bool {
        self.any && self.look_up(None, Some(peer)).is_some()
    }

    #[inline(always)]
    pub fn has_context(&self, context: u64) -> bool {
        self.of(context, None).is_some()
    }

    #[inline(always)]
    pub fn of(&self, context: u64, peer: Option<PeerId>) -> Option<Failure> {
        if self.any { self.look_up(Some(context), peer) } else { None }
    }

    pub fn raise(&mut self) {
        self.any = true;
        self.flag.store(true, Relaxed);
    }

    #[cold]
    #[inline(never)]
    fn look_up(&self, context: Option<u64>, peer: Option<PeerId>) -> Option<Failure> {
        let breach =
            |context: u64| self.contexts.get(&(context & !1)).filter(|breach| breach.covers(context));
        let of_peer = || peer.filter(|peer| self.peers.contains(peer)).map(Failure::Peer);
        context.and_then(breach).copied().map(Failure::Context).or_else(of_peer)
    }
}
