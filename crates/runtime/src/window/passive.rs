//! Passive-target synchronisation: locks and flushes.

use std::sync::MutexGuard;
use std::sync::atomic::Ordering::Relaxed;

use ferry_transport::rma::LockKind;
use ferry_transport::rma::ordering::complete_remotely;

use super::endpoint::{Endpoint, Route};
use super::epoch::{Epoch, Epochs, out_of_turn};
use super::state::{EpochState, Part, Target, Window};
use crate::comm::Lockable;
use crate::{Error, PeerId, Result};

/// A loop of flushes makes progress, and may yield, once in so many.
const FLUSHES_A_LOOK: u32 = 16;

/// With `checked` false, the program promises that no one holds or wants a lock that conflicts.
impl Window {
    /// Locks one target, and returns with the lock held.
    pub fn lock(&self, kind: LockKind, rank: u32, checked: bool) -> Result<()> {
        let mut epochs = self.epochs();
        epochs.expect(epochs.is_idle() || epochs.access == Epoch::Locks)?;
        if self.target(rank).access() != EpochState::Closed {
            return Err(out_of_turn(format!("rank {rank} is already locked; call MPI_Win_unlock first")));
        }
        epochs.access = Epoch::Locks;
        self.take_lock(epochs, rank, kind, checked)
    }

    pub fn unlock(&self, rank: u32) -> Result<()> {
        let mut epochs = self.epochs();
        epochs.expect(!matches!(epochs.access, Epoch::LockAll { .. }))?;
        let at = epochs.touched.iter().rposition(|touched| *touched == rank);
        let at = at.filter(|_| self.target(rank).is_passive()).ok_or_else(|| not_locked(rank))?;
        epochs.touched.swap_remove(at);
        if epochs.touched.is_empty() {
            epochs.access = Epoch::None;
        }
        drop(epochs);
        self.close([rank].into_iter())
    }

    /// Counts a lock or an unlock of `MPI_PROC_NULL`, between which the program may flush all its targets.
    pub fn lock_nobody(&self, change: isize) {
        let mut epochs = self.epochs();
        epochs.null_locks = epochs.null_locks.saturating_add_signed(change);
    }

    /// Gives a rank's part, for the program to load and store if this process can.
    ///
    /// Within `lock_all` it takes the rank's lock, which can no longer wait for a first access.
    pub fn part(&self, rank: u32) -> Part {
        let target = self.target(rank);
        let bounds = &target.endpoint.bounds;
        if !target.endpoint.has_route(Route::Mapped) {
            return Part { base: std::ptr::null_mut(), size: 0, unit: bounds.unit };
        }
        self.has_shared_addresses.fetch_or(rank != self.comm().rank(), Relaxed);
        let epochs = self.epochs();
        if epochs.access == (Epoch::LockAll { checked: true }) && target.access() == EpochState::Closed {
            // If the window has failed, the epoch's end says so.
            let _ = self.take_lock(epochs, rank, LockKind::Shared, true);
        }
        Part { base: bounds.base as *mut u8, size: bounds.size, unit: bounds.unit }
    }

    /// Locks at once only what the program can load and store by itself, and any other target at its first use.
    pub fn lock_all(&self, checked: bool) -> Result<()> {
        let mut epochs = self.epochs();
        epochs.expect(epochs.is_idle())?;
        epochs.access = Epoch::LockAll { checked };
        drop(epochs);
        let lock = |rank| self.take_lock(self.epochs(), rank, LockKind::Shared, checked);
        if checked && self.has_shared_addresses.load(Relaxed) {
            return self.parts.mapped_ranks().try_for_each(lock);
        }
        lock(self.comm().rank())
    }

    pub fn unlock_all(&self) -> Result<()> {
        let mut epochs = self.epochs();
        if !matches!(epochs.access, Epoch::LockAll { .. }) {
            return Err(out_of_turn("the ranks are not all locked; call MPI_Win_lock_all first"));
        }
        epochs.access = Epoch::None;
        self.close_touched(epochs)
    }

    /// Returns once this rank's accesses to the target are in its memory.
    #[inline(always)]
    pub fn flush(&self, rank: u32) -> Result<()> {
        self.flush_one(rank, true)
    }

    /// Returns once the buffers of this rank's accesses to the target may be used again.
    #[inline(always)]
    pub fn flush_local(&self, rank: u32) -> Result<()> {
        self.flush_one(rank, false)
    }

    pub fn flush_all(&self) -> Result<()> {
        self.flush_incomplete(true)
    }

    pub fn flush_local_all(&self) -> Result<()> {
        self.flush_incomplete(false)
    }

    /// Orders this rank's own loads and stores with everyone's accesses. Programs poll memory with it.
    pub fn sync(&self) {
        let _ = self.count_flush();
        complete_remotely();
    }

    /// Adds a target to the epoch. Other threads see it as opening until the lock is held.
    pub(super) fn take_lock(
        &self,
        mut epochs: MutexGuard<'_, Epochs>,
        rank: u32,
        kind: LockKind,
        checked: bool,
    ) -> Result<()> {
        let (runtime, target) = (self.runtime(), self.target(rank));
        epochs.touched.push(rank);
        target.set_access(if checked { EpochState::Opening } else { EpochState::Unchecked });
        drop(epochs);
        if !checked {
            return Ok(());
        }
        let locked = target.endpoint.lock(&self.resources, kind);
        target.set_access(match kind {
            // The target stays in the epoch, for the program's unlock to end.
            _ if locked.is_err() => EpochState::Unchecked,
            LockKind::Shared => EpochState::Shared,
            LockKind::Exclusive => EpochState::Exclusive,
        });
        runtime.wake(runtime.rank());
        locked
    }

    /// Ends the accesses to every target of the epoch.
    pub(super) fn close_touched(&self, mut epochs: MutexGuard<'_, Epochs>) -> Result<()> {
        let touched = std::mem::take(&mut epochs.touched);
        drop(epochs);
        self.close(touched.iter().copied())
    }

    /// Completes the accesses to these targets, all at once, and gives up any locks on them.
    pub(super) fn close(&self, ranks: impl Iterator<Item = u32> + Clone) -> Result<()> {
        let targets = ranks.map(|rank| self.target(rank));
        let close = |_accessing| {
            Endpoint::close(&self.resources, targets.clone().map(|it| (&it.endpoint, it.held_lock())))
        };
        let closed = self.begin_access().inspect_err(|_| self.resources.origin.drain_all()).and_then(close);
        targets.for_each(|target| target.set_access(EpochState::Closed));
        self.count_flush().and(closed)
    }

    #[inline(always)]
    fn flush_one(&self, rank: u32, remotely: bool) -> Result<()> {
        let Some(endpoint) = self.open_endpoint(rank, EpochState::Unchecked) else {
            return self.flush_slow(rank, remotely);
        };
        if !endpoint.try_flush(&self.resources, remotely) {
            return self.flush_slow(rank, remotely);
        }
        self.count_flush()
    }

    #[inline(never)]
    fn flush_slow(&self, rank: u32, remotely: bool) -> Result<()> {
        if !self.target(rank).is_passive() && !matches!(self.epochs().access, Epoch::LockAll { .. }) {
            return Err(not_locked(rank));
        }
        self.flush_each(&[rank], remotely)
    }

    fn flush_incomplete(&self, remotely: bool) -> Result<()> {
        let epochs = self.epochs();
        if !matches!(epochs.access, Epoch::Locks | Epoch::LockAll { .. }) && epochs.null_locks == 0 {
            return Err(out_of_turn("no rank is locked; call MPI_Win_lock or MPI_Win_lock_all first"));
        }
        drop(epochs);
        self.flush_each(&self.resources.origin.incomplete_targets(remotely), remotely)
    }

    fn flush_each(&self, ranks: &[u32], remotely: bool) -> Result<()> {
        // A lock that another thread is waiting for must not hold this one up.
        let open = ranks.iter().map(|rank| self.target(*rank)).filter(|it| it.is_passive());
        let flush =
            |_accessing| Endpoint::flush(&self.resources, open.map(|target| &target.endpoint), remotely);
        let flushed = self.begin_access().inspect_err(|_| self.resources.origin.drain_all()).and_then(flush);
        self.count_flush().and(flushed)
    }

    /// Makes progress now and then. A program that polls a window may be waiting for this rank's handler, or for a
    /// rank that needs its processor. It also reports the window's failure.
    #[inline(always)]
    fn count_flush(&self) -> Result<()> {
        if self.flushes_do_more.load(Relaxed) { self.count_flush_slow() } else { Ok(()) }
    }

    #[inline(never)]
    fn count_flush_slow(&self) -> Result<()> {
        // A count that threads lose does no harm.
        let flushes = self.flushes.load(Relaxed).wrapping_add(1);
        self.flushes.store(flushes, Relaxed);
        if flushes.is_multiple_of(FLUSHES_A_LOOK) {
            self.runtime().test(|| None::<()>);
        }
        self.check_alive()
    }
}

#[cold]
fn not_locked(rank: u32) -> Error {
    out_of_turn(format!("rank {rank} is not locked; call MPI_Win_lock first"))
}

impl Lockable for Window {
    fn fail(&self) -> bool {
        self.give_up()
    }

    fn locks(&self) -> Vec<(PeerId, bool)> {
        let peer = |target: &Target| self.comm().group().peer(target.endpoint.bounds.rank);
        let lock = |target: &Target| match target.access() {
            EpochState::Opening => Some((peer(target), false)),
            EpochState::Shared | EpochState::Exclusive => Some((peer(target), true)),
            _ => None,
        };
        self.targets.all().into_iter().filter_map(lock).collect()
    }
}
