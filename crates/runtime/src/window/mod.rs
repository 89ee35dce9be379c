//! One-sided communication. `docs/one-sided.md` says what each call guarantees, and why.
//!
//! An origin reaches each target by one [`Path`], fixed when the window is made. On a direct path the origin does
//! the work within its call. Otherwise it sends an order, and the target's service runs the same code on the
//! origin's behalf. Either way, locks and atomicity come from the target's one [`Control`].

mod access;
mod adapters;
mod attached;
mod block;
mod create;
mod direct;
mod epoch;
mod gate;
mod lanes;
mod lock;
mod order;
mod outbox;
mod passive;
mod range;
mod service;
mod update;

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

pub use access::Place;
use adapters::Adapters;
use attached::Attached;
use block::{Block, Control};
pub use create::{Flavor, Offer};
use epoch::Epochs;
use ferry_transport::Local;
pub use lock::LockKind;
use outbox::Outbox;
pub use update::Update;

use crate::{Comm, Request, Runtime};

/// Any thread may call anything.
pub struct Window {
    /// The window's own, so nothing else matches its messages.
    comm: Comm,
    flavor: Flavor,
    targets: Box<[Target]>,
    block: Block,
    epochs: Mutex<Epochs>,
    attached: Attached,
    adapters: Adapters,
    /// It runs only if some origin reaches some target by messages.
    service: OnceLock<Request>,
    /// Whether the program may load and store other ranks' memory by itself.
    is_lent: AtomicBool,
    has_ended: AtomicBool,
    /// Whether a loop of flushes could hold up what it waits for, and how many there have been.
    must_attend: bool,
    flushes: AtomicU32,
}

/// One rank's part of a window.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    /// Null unless this process can load and store it.
    pub base: *mut u8,
    pub size: usize,
    pub unit: usize,
}

/// What an origin knows of one rank.
struct Target {
    /// The part's address: in this process if the path is [`Path::Mapped`], or else in its owner.
    base: usize,
    /// Zero in a dynamic window, so that every access takes the longer check.
    size: usize,
    unit: usize,
    path: Path,
    /// The rank's place in the [`Block`], if it has one there.
    seat: Option<Local>,
    access: AtomicU8,
    outbox: OnceLock<Box<Mutex<Outbox>>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Path {
    /// Loads, stores and the processor's atomics.
    Mapped,
    /// Cross-memory calls.
    Cross(Local),
    /// RDMA where both sides of a put or a get lie in a row and adapters reach them, and orders for the rest.
    Distant,
}

/// Why this origin may access a target now, if it may. Later ones allow more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
enum Access {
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
        &self.comm
    }

    #[inline(always)]
    pub fn size(&self) -> u32 {
        self.targets.len() as u32
    }

    pub fn flavor(&self) -> Flavor {
        self.flavor
    }

    /// The lowest rank whose part is not empty, whether or not this process can load it.
    pub fn first_with_memory(&self) -> Option<u32> {
        (0..self.size()).find(|rank| self.target(*rank).size > 0)
    }

    /// Within `lock_all`, it may wait for the rank's lock.
    pub fn part(&self, rank: u32) -> Part {
        let target = self.target(rank);
        if target.path != Path::Mapped {
            return Part { base: std::ptr::null_mut(), size: 0, unit: target.unit };
        }
        self.lend(rank);
        Part { base: target.base as *mut u8, size: target.size, unit: target.unit }
    }

    #[inline(always)]
    fn runtime(&self) -> &Runtime {
        self.comm.runtime()
    }

    #[inline(always)]
    fn target(&self, rank: u32) -> &Target {
        &self.targets[rank as usize]
    }

    /// `None` for a target that shares no memory with this rank.
    #[inline(always)]
    fn control(&self, target: &Target) -> Option<&Control> {
        target.seat.map(|seat| self.block.control(seat))
    }
}

impl Target {
    #[inline(always)]
    fn allows(&self, least: Access) -> bool {
        self.access.load(Acquire) >= least as u8
    }

    fn access(&self) -> Access {
        use Access::*;
        [Closed, Opening, Active, Unchecked, Shared, Exclusive][usize::from(self.access.load(Acquire))]
    }

    fn set_access(&self, access: Access) {
        self.access.store(access as u8, Release);
    }
}

/// A panic ends the process, so no lock is ever poisoned.
fn guard<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
