//! Synchronisation that the target takes no part in: locks and flushes.

use std::sync::MutexGuard;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use super::epoch::{Epoch, Epochs, out_of_turn};
use super::lock::Claim;
use super::order::Action;
use super::{Access, Control, LockKind, Path, Window};
use crate::Result;
use crate::comm::Lockable;

/// A loop of flushes makes progress, and may yield, once in so many.
const FLUSHES_A_LOOK: u32 = 16;

/// With `checked` false, the program promises that no one holds or wants a lock that conflicts.
impl Window {
    /// Returns with the lock held.
    pub fn lock(&self, kind: LockKind, rank: u32, checked: bool) -> Result<()> {
        let mut epochs = self.epochs();
        epochs.expect(epochs.is_idle() || epochs.access == Epoch::Locks)?;
        if self.target(rank).access() != Access::Closed {
            return Err(out_of_turn(format!("rank {rank} is already locked; call MPI_Win_unlock first")));
        }
        epochs.access = Epoch::Locks;
        self.take_lock(epochs, rank, kind, checked)
    }

    pub fn unlock(&self, rank: u32) -> Result<()> {
        let mut epochs = self.epochs();
        epochs.expect(!matches!(epochs.access, Epoch::LockAll { .. }))?;
        let at = epochs.touched.iter().rposition(|touched| *touched == rank);
        let at =
            at.filter(|_| self.target(rank).allows(Access::Unchecked)).ok_or_else(|| not_locked(rank))?;
        epochs.touched.swap_remove(at);
        if epochs.touched.is_empty() {
            epochs.access = Epoch::None;
        }
        drop(epochs);
        self.close(&[rank])
    }

    /// Counts a lock or an unlock of `MPI_PROC_NULL`, between which the program may flush all its targets.
    pub fn lock_nobody(&self, change: isize) {
        let mut epochs = self.epochs();
        epochs.null_locks = epochs.null_locks.saturating_add_signed(change);
    }

    /// The program is about to have this rank's address, so `lock_all` can no longer wait for an access to it.
    pub(super) fn lend(&self, rank: u32) {
        self.is_lent.fetch_or(rank != self.comm.rank(), Relaxed);
        let epochs = self.epochs();
        if epochs.access == (Epoch::LockAll { checked: true }) && self.target(rank).access() == Access::Closed
        {
            self.take_lock(epochs, rank, LockKind::Shared, true)
                .expect("a lock in shared memory cannot fail");
        }
    }

    /// Locks at once only what the program can load and store by itself, and any other target at its first use.
    pub fn lock_all(&self, checked: bool) -> Result<()> {
        let mut epochs = self.epochs();
        epochs.expect(epochs.is_idle())?;
        epochs.access = Epoch::LockAll { checked };
        drop(epochs);
        let own = self.comm.rank();
        let ranks = if checked && self.is_lent.load(Relaxed) { 0..self.size() } else { own..own + 1 };
        let mut mapped = ranks.filter(|rank| self.target(*rank).path == Path::Mapped);
        mapped.try_for_each(|rank| self.take_lock(self.epochs(), rank, LockKind::Shared, checked))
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
        let target = self.target(rank);
        if !target.allows(Access::Unchecked) || target.path == Path::Distant {
            return self.flush_slowly(rank, true);
        }
        // A later load, here or by another path, must not pass the stores.
        fence(SeqCst);
        self.attend();
        Ok(())
    }

    /// Returns once the buffers of this rank's accesses to the target may be used again.
    #[inline(always)]
    pub fn flush_local(&self, rank: u32) -> Result<()> {
        let target = self.target(rank);
        if !target.allows(Access::Unchecked) || target.path == Path::Distant {
            return self.flush_slowly(rank, false);
        }
        self.attend();
        Ok(())
    }

    pub fn flush_all(&self) -> Result<()> {
        self.flush_touched(true)
    }

    pub fn flush_local_all(&self) -> Result<()> {
        self.flush_touched(false)
    }

    /// Orders this rank's own loads and stores with everyone's accesses. Programs poll memory with it.
    pub fn sync(&self) {
        self.attend();
        fence(SeqCst);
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
        target.set_access(if checked { Access::Opening } else { Access::Unchecked });
        drop(epochs);
        if !checked {
            return Ok(());
        }
        match self.control(target) {
            Some(control) => runtime.block_on(self.acquire(control, kind)),
            None => {
                self.send_request(rank, Action::Lock(kind));
                self.settle(rank)?;
            }
        }
        target.set_access(if kind == LockKind::Shared { Access::Shared } else { Access::Exclusive });
        runtime.wake(runtime.rank());
        Ok(())
    }

    pub(super) async fn acquire(&self, control: &Control, kind: LockKind) {
        let (lock, mut claim) = (&control.lock, control.lock.claim(kind));
        if lock.admits(&mut claim, host_time) {
            return;
        }
        let is_admitted = || {
            if matches!(claim, Claim::Reader { .. }) {
                self.runtime().not_blocked();
            }
            lock.await_release(self.block.own_bit());
            lock.admits(&mut claim, host_time)
        };
        self.runtime().until(is_admitted).await;
    }

    pub(super) fn release(&self, control: &Control, kind: LockKind) {
        self.block.mates_among(control.lock.release(kind)).for_each(|peer| self.runtime().wake(peer));
    }

    /// Completes the accesses to these targets, all at once, and gives up any locks on them.
    pub(super) fn close(&self, ranks: &[u32]) -> Result<()> {
        let held = |rank| match self.target(rank).access() {
            Access::Shared => Some(LockKind::Shared),
            Access::Exclusive => Some(LockKind::Exclusive),
            _ => None,
        };
        self.flush_lanes(ranks.iter().copied());
        for &rank in ranks {
            match held(rank).filter(|_| self.target(rank).seat.is_none()) {
                Some(kind) => self.send_request(rank, Action::Unlock(kind)),
                None => self.send_flush(rank),
            }
        }
        fence(SeqCst);
        let mut outcome = Ok(());
        for &rank in ranks {
            outcome = outcome.and(self.settle(rank));
            if let Some((control, kind)) = self.control(self.target(rank)).zip(held(rank)) {
                self.release(control, kind);
            }
            self.target(rank).set_access(Access::Closed);
        }
        self.attend();
        outcome
    }

    #[inline(never)]
    fn flush_slowly(&self, rank: u32, is_remote: bool) -> Result<()> {
        if !self.target(rank).allows(Access::Unchecked)
            && !matches!(self.epochs().access, Epoch::LockAll { .. })
        {
            return Err(not_locked(rank));
        }
        self.flush_each(&[rank], is_remote)
    }

    fn flush_touched(&self, is_remote: bool) -> Result<()> {
        let epochs = self.epochs();
        if !matches!(epochs.access, Epoch::Locks | Epoch::LockAll { .. }) && epochs.null_locks == 0 {
            return Err(out_of_turn("no rank is locked; call MPI_Win_lock or MPI_Win_lock_all first"));
        }
        let is_distant = |rank: &u32| self.target(*rank).path == Path::Distant;
        let distant: Vec<_> = epochs.touched.iter().copied().filter(is_distant).collect();
        drop(epochs);
        self.flush_each(&distant, is_remote)
    }

    fn flush_each(&self, ranks: &[u32], is_remote: bool) -> Result<()> {
        // A lock that another thread is waiting for must not hold this one up.
        let open = || ranks.iter().copied().filter(|rank| self.target(*rank).allows(Access::Unchecked));
        if is_remote {
            open().for_each(|rank| self.send_flush(rank));
            self.flush_lanes(open());
            fence(SeqCst);
        }
        self.attend();
        open().map(|rank| self.settle(rank)).fold(Ok(()), Result::and)
    }

    /// A program that polls a window may be waiting for this rank's service, or for a rank that needs its processor.
    #[inline(always)]
    fn attend(&self) {
        if self.must_attend {
            self.attend_now_and_then();
        }
    }

    #[inline(never)]
    fn attend_now_and_then(&self) {
        // A count that threads lose does no harm.
        let flushes = self.flushes.load(Relaxed).wrapping_add(1);
        self.flushes.store(flushes, Relaxed);
        if flushes.is_multiple_of(FLUSHES_A_LOOK) {
            self.runtime().test(|| None::<()>);
        }
    }
}

/// The same for every process of a host.
fn host_time() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().expect("the clock starts at zero")
}

#[cold]
fn not_locked(rank: u32) -> crate::Error {
    out_of_turn(format!("rank {rank} is not locked; call MPI_Win_lock first"))
}

impl Lockable for Window {
    fn locks(&self) -> Vec<(crate::PeerId, bool)> {
        let lock = |(peer, target): (_, &super::Target)| match target.access() {
            Access::Opening => Some((peer, false)),
            Access::Shared | Access::Exclusive => Some((peer, true)),
            _ => None,
        };
        self.comm.group().peers().zip(&self.targets).filter_map(lock).collect()
    }
}
