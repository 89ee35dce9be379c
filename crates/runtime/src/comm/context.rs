//! Contexts, which keep one communicator's messages apart from all others.
//!
//! A new context is a hash, most often of its parent's and of how many the parent has had. Every member
//! computes the same one with no traffic, from no pool, and from any thread. A clash matters only to a process
//! that is in both communicators, and that process sees it and refuses.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use crate::{Error, ErrorClass, Group, PeerId, Result};

/// Contexts are even. The next number is that of the same communicator's collectives.
pub(super) const WORLD: u64 = 2;
pub(super) const SELF: u64 = 4;

/// What a context is derived for, so that no two uses of the same numbers agree.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Child,
    Minted,
    /// The temporary communicator on which the members of a group agree on a context.
    Agreement,
    /// The exchange between the leaders of a new intercommunicator.
    Leaders,
    /// Pairs partitioned sends with their receives.
    Partitioned,
    Shrunk,
}

/// This process's live contexts, and what is known of each.
pub(crate) struct Contexts {
    live: Mutex<BTreeMap<u64, Known>>,
    /// Differs between any two processes, of other jobs too.
    seed: u64,
    minted: AtomicU64,
}

/// What deadlock reports and the check for ended peers need to know of a live context.
struct Known {
    group: Group,
    remote: Option<Group>,
    name: Option<Box<str>>,
    window: Option<Weak<dyn Lockable>>,
    is_joined: bool,
    /// For one that serves a single call on another, that other. It is revoked with it.
    parent: Option<u64>,
}

/// Who is in a live communicator.
pub(crate) struct Members {
    pub group: Group,
    pub remote: Option<Group>,
    /// Whether they have all made it. If so, one that has since finalized will never use it again.
    pub is_joined: bool,
}

/// A window, as reports and recovery see it.
pub(crate) trait Lockable: Send + Sync {
    /// The peers whose lock this rank has or waits for, each with whether it has it.
    fn locks(&self) -> Vec<(PeerId, bool)>;

    /// Call it once its context has failed, until it gives `true`.
    fn fail(&self) -> bool;
}

impl Members {
    pub fn has_any_of(&self, peers: &[PeerId]) -> bool {
        has_any_of(&self.group, self.remote.as_ref(), peers)
    }
}

impl Contexts {
    pub fn new(job_name: &str, rank: u32) -> Self {
        let seed = derive(Purpose::Minted, job_name.bytes().map(u64::from).chain([rank.into()]));
        Self { live: Mutex::default(), seed, minted: 0.into() }
    }

    /// Makes a context that no other process will, for this one to tell the other members.
    pub fn mint(&self) -> u64 {
        derive(Purpose::Minted, [self.seed, self.minted.fetch_add(1, Relaxed)])
    }

    pub(super) fn enter(&self, context: u64, group: Group, remote: Option<Group>) -> Result<()> {
        if let Entry::Vacant(entry) = self.live().entry(context) {
            entry.insert(Known { group, remote, name: None, window: None, is_joined: true, parent: None });
            return Ok(());
        }
        let message =
            "another communicator has the same context; threads that create one at once need different tags";
        Err(Error::new(ErrorClass::Other, message))
    }

    pub(super) fn leave(&self, context: u64) {
        self.live().remove(&context);
    }

    pub(super) fn set_name(&self, context: u64, name: &str) {
        self.live().entry(context).and_modify(|known| known.name = (!name.is_empty()).then(|| name.into()));
    }

    pub fn set_window(&self, context: u64, window: Weak<dyn Lockable>) {
        self.live().entry(context).and_modify(|known| known.window = Some(window));
    }

    pub(super) fn set_not_yet_joined(&self, context: u64) {
        self.live().entry(context).and_modify(|known| known.is_joined = false);
    }

    pub(super) fn set_parent(&self, context: u64, parent: u64) {
        self.live().entry(context).and_modify(|known| known.parent = Some(parent));
    }

    pub fn children(&self, parent: u64) -> Vec<u64> {
        self.live().iter().filter(|(_, known)| known.parent == Some(parent)).map(|it| *it.0).collect()
    }

    pub fn groups(&self, context: u64) -> Option<Members> {
        let live = self.live();
        let Known { group, remote, is_joined, .. } = live.get(&context)?;
        Some(Members { group: group.clone(), remote: remote.clone(), is_joined: *is_joined })
    }

    /// What reports call the context. It is the same on all members, unless they have named it differently.
    pub fn name(&self, context: u64) -> String {
        let (live, id) = (self.live(), context >> 48);
        match (live.get(&context), context) {
            (_, WORLD) => "MPI_COMM_WORLD".into(),
            (_, SELF) => "MPI_COMM_SELF".into(),
            (None, _) => format!("context {id:04x} (freed or internal, with ranks of its own)"),
            (Some(Known { name: Some(name), .. }), _) => format!("{name:?}"),
            (Some(Known { window: Some(_), .. }), _) => format!("window {id:04x}"),
            (Some(Known { remote: Some(_), .. }), _) => format!("intercommunicator {id:04x}"),
            (Some(Known { group, .. }), _) => format!("communicator {id:04x} of size {}", group.size()),
        }
    }

    /// The peer that a source rank stands for. Once the communicator is freed, only the rank itself is known.
    pub fn peer(&self, context: u64, rank: u32) -> PeerId {
        let live = self.live();
        let peers = live.get(&context).map(|known| known.remote.as_ref().unwrap_or(&known.group));
        peers.filter(|peers| rank < peers.size()).map_or(rank, |peers| peers.peer(rank))
    }

    pub fn members(&self, context: u64) -> Vec<PeerId> {
        let live = self.live();
        let groups =
            live.get(&context).into_iter().flat_map(|known| known.remote.iter().chain([&known.group]));
        groups.flat_map(Group::peers).collect()
    }

    pub fn is_live(&self, context: u64) -> bool {
        self.live().contains_key(&context)
    }

    /// Whether some communicator has such a member, among the peers from `first` up.
    pub fn has_member(&self, first: PeerId, is_wanted: impl Fn(PeerId) -> bool) -> bool {
        let live = self.live();
        let mut groups = live.values().flat_map(|known| known.remote.iter().chain([&known.group]));
        groups.any(|group| group.peers().any(|peer| peer >= first && is_wanted(peer)))
    }

    /// The peers from `first` up that are in some communicator.
    pub fn members_from(&self, first: PeerId) -> BTreeSet<PeerId> {
        let live = self.live();
        let groups = live.values().flat_map(|known| known.remote.iter().chain([&known.group]));
        groups.flat_map(Group::peers).filter(|peer| *peer >= first).collect()
    }

    /// The contexts that have one of these peers as a member.
    pub fn with_any_of(&self, peers: &[PeerId]) -> Vec<u64> {
        let live = self.live();
        live.iter()
            .filter(|(_, it)| has_any_of(&it.group, it.remote.as_ref(), peers))
            .map(|it| *it.0)
            .collect()
    }

    /// Do not drop it under the engine's lock.
    pub fn window(&self, context: u64) -> Option<Arc<dyn Lockable>> {
        self.live().get(&context)?.window.as_ref()?.upgrade()
    }

    /// The contexts of the live windows.
    pub fn windows(&self) -> Vec<u64> {
        self.live().iter().filter(|(_, known)| known.window.is_some()).map(|(context, _)| *context).collect()
    }

    pub fn all(&self) -> Vec<u64> {
        self.live().keys().copied().collect()
    }

    pub fn is_window(&self, context: u64) -> bool {
        self.live().get(&context).is_some_and(|known| known.window.is_some())
    }

    /// Every window's [`locks`](Lockable::locks), each with its context.
    pub fn locks(&self) -> Vec<(u64, PeerId, bool)> {
        // A window that is dropped here leaves its context, so none is touched under the lock.
        let windows: Vec<_> = self
            .live()
            .iter()
            .filter_map(|(context, known)| Some((*context, known.window.clone()?)))
            .collect();
        let locks = |(context, window): (u64, Weak<dyn Lockable>)| {
            let locks = window.upgrade().map_or(Vec::new(), |window| window.locks());
            locks.into_iter().map(move |(peer, held)| (context, peer, held))
        };
        windows.into_iter().flat_map(locks).collect()
    }

    fn live(&self) -> MutexGuard<'_, BTreeMap<u64, Known>> {
        self.live.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn has_any_of(group: &Group, remote: Option<&Group>, peers: &[PeerId]) -> bool {
    remote.into_iter().chain([group]).any(|group| peers.iter().any(|peer| group.rank_of(*peer).is_some()))
}

/// Hashes some words into a context.
pub(crate) fn derive(purpose: Purpose, words: impl IntoIterator<Item = u64>) -> u64 {
    words.into_iter().fold(mix(purpose as u64), |hash, word| mix(hash ^ word)) & !1
}

/// One step of SplitMix64: one to one, and every bit depends on every other.
fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ value >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ value >> 31
}
