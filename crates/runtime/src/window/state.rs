//! A window, and what its origin knows of each target.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use ferry_transport::rma::LockKind;

use super::am::Handler;
use super::endpoint::{Endpoint, Resources};
use super::epoch::Epochs;
use super::failure::Quiescence;
use super::parts::Parts;
use super::targets::Targets;
use crate::guard::guard;
use crate::{Comm, Runtime};

/// One rank's view of a window. Any thread may call anything.
pub struct Window {
    pub(super) resources: Resources,
    pub(super) flavor: Flavor,
    pub(super) size: u32,
    pub(super) parts: Parts,
    pub(super) targets: Targets,
    pub(super) epochs: Mutex<Epochs>,
    /// It runs only once some origin needs active messages.
    pub(super) handler: OnceLock<Handler>,
    /// Whether the program may load and store other ranks' memory by itself.
    pub(super) has_shared_addresses: AtomicBool,
    pub(super) has_ended: AtomicBool,
    /// Whether a flush is more than a fence: a loop of them could hold up what it waits for, or the window has failed.
    pub(super) flushes_do_more: AtomicBool,
    pub(super) quiescence: Option<Arc<Quiescence>>,
    pub(super) flushes: AtomicU32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    /// Over the program's own memory.
    Created,
    Allocated,
    /// Allocated, and every rank can load and store all of it.
    Shared,
    /// Over whatever is attached. Displacements are addresses.
    Dynamic,
}

/// One rank's part of a window.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    /// Null unless this process can load and store it.
    pub base: *mut u8,
    pub size: usize,
    pub unit: usize,
}

pub(super) struct Target {
    pub endpoint: Endpoint,
    access: AtomicU8,
}

/// Why this origin may access a target now, if it may. Later ones allow more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
pub(super) enum EpochState {
    Closed,
    /// A thread is waiting for the lock.
    Opening,
    /// By a fence or a start.
    Active,
    /// By a lock that the program promised no one contends, so none was taken.
    Unchecked,
    Shared,
    Exclusive,
}

impl Window {
    /// The window's ranks, and the context of its requests.
    #[inline(always)]
    pub fn comm(&self) -> &Comm {
        &self.resources.comm
    }

    #[inline(always)]
    pub fn size(&self) -> u32 {
        self.size
    }

    pub fn flavor(&self) -> Flavor {
        self.flavor
    }

    /// The lowest rank whose part is not empty, whether or not this process can load it.
    pub fn first_with_memory(&self) -> Option<u32> {
        self.parts.first_with_memory()
    }

    /// Whether the window took up the promise that every update is of aligned 64-bit elements.
    pub fn uses_adapter_atomics(&self) -> bool {
        self.resources.registrations.adapters_do_atomics
    }

    /// Whether this rank has no epoch open, so that the window can end.
    pub fn is_idle(&self) -> bool {
        let epochs = self.epochs();
        epochs.is_idle() && epochs.exposure.is_none()
    }

    #[inline(always)]
    pub(super) fn runtime(&self) -> &Runtime {
        self.comm().runtime()
    }

    /// A target, which is made at its first use.
    #[inline]
    pub(super) fn target(&self, rank: u32) -> &Target {
        self.targets.get(rank).unwrap_or_else(|| self.targets.get_or_add(rank, || self.new_target(rank)))
    }

    /// The endpoint of a target that the epoch has opened, for the fast paths.
    #[inline(always)]
    pub(super) fn open_endpoint(&self, rank: u32, least: EpochState) -> Option<&Endpoint> {
        self.targets.get(rank).filter(|target| target.allows(least)).map(|target| &target.endpoint)
    }

    pub(super) fn epochs(&self) -> MutexGuard<'_, Epochs> {
        guard(&self.epochs)
    }

    fn new_target(&self, rank: u32) -> Target {
        let (bounds, route, slot) = self.parts.of(rank);
        let local = || self.runtime().host().local(self.comm().group().peer(rank));
        let on_host = slot.and_then(|slot| Some((slot, local()?)));
        Target::new(Endpoint::new(bounds, route, on_host, &self.resources.registrations))
    }
}

impl Target {
    pub fn new(endpoint: Endpoint) -> Self {
        Self { endpoint, access: (EpochState::Closed as u8).into() }
    }

    #[inline(always)]
    pub fn is_passive(&self) -> bool {
        self.allows(EpochState::Unchecked)
    }

    #[inline(always)]
    pub fn allows(&self, least: EpochState) -> bool {
        self.access.load(Acquire) >= least as u8
    }

    pub fn access(&self) -> EpochState {
        use EpochState::*;
        [Closed, Opening, Active, Unchecked, Shared, Exclusive][usize::from(self.access.load(Acquire))]
    }

    pub fn set_access(&self, access: EpochState) {
        self.access.store(access as u8, Release);
    }

    /// The lock that this rank holds on the target.
    pub fn held_lock(&self) -> Option<LockKind> {
        match self.access() {
            EpochState::Shared => Some(LockKind::Shared),
            EpochState::Exclusive => Some(LockKind::Exclusive),
            _ => None,
        }
    }
}
