//! What governs one rank's part of a window, in memory that the ranks of its host share.
//!
//! Origins on the host use it directly, and the rank's active-message handler uses it for all others. So one lock
//! and one gate serve every route.

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use ferry_progress::{Platform, Progress};
use ferry_transport::rma::{FairLock, GateGuard, Hazard, LockKind, LockRequest, UpdateGate};

use super::attached::LogHeader;

/// A rank's place among the window's ranks on its host.
pub(super) type Slot = u16;

/// One rank's lock and gate. It holds only atomics, and starts as zeroes.
#[derive(Default)]
#[repr(C)]
pub struct Control {
    lock: FairLock,
    pub(super) gate: UpdateGate,
    hazard: Hazard,
    pub(super) attachments: LogHeader,
    /// Set by an origin that needs the rank's active-message handler.
    pub(super) handler_wanted: AtomicBool,
    pub(super) handler_running: AtomicBool,
}

/// The controls of one host's ranks, as one of them sees them.
#[derive(Clone, Copy)]
pub struct Controls<'a> {
    pub all: &'a [Control],
    pub own: Slot,
}

impl<'a> Controls<'a> {
    #[inline(always)]
    pub(super) fn at(self, slot: Slot) -> &'a Control {
        &self.all[usize::from(slot)]
    }

    /// Runs an update of one word of a rank's memory, which must use only atomic instructions.
    #[inline(always)]
    pub(super) fn update_word<T>(self, slot: Slot, update: impl FnOnce() -> T) -> T {
        self.at(slot).gate.update_word(slot.into(), &self.at(self.own).hazard, update)
    }

    /// Keeps every other update out of a rank's memory.
    pub(super) fn exclude(self, slot: Slot) -> GateGuard<'a> {
        self.at(slot).gate.exclude(slot.into(), self.all.iter().map(|control| &control.hazard))
    }

    /// Waits for a rank's lock. `clock` must be the same for all ranks of the host.
    pub(super) async fn lock<P: Platform>(
        self,
        progress: &Progress<P>,
        (slot, kind): (Slot, LockKind),
        clock: impl Fn() -> Duration,
    ) {
        let lock = &self.at(slot).lock;
        let mut request = lock.request(kind);
        if lock.admits(&mut request, &clock) {
            return;
        }
        let is_admitted = || {
            if matches!(request, LockRequest::Reader { .. }) {
                // A reader in the queue goes ahead by itself in the end.
                progress.not_blocked();
            }
            lock.await_release(waiter_bit(self.own));
            lock.admits(&mut request, &clock)
        };
        progress.until(is_admitted).await;
    }

    /// Releases a rank's lock, and gives the ranks to wake.
    pub(super) fn unlock(self, slot: Slot, kind: LockKind) -> impl Iterator<Item = Slot> {
        let waiters = self.at(slot).lock.release(kind);
        let slots = if waiters == 0 { 0 } else { self.all.len() as Slot };
        (0..slots).filter(move |slot| waiters & waiter_bit(*slot) != 0)
    }
}

/// The bit that stands for a rank among a lock's waiters. Ranks that share one are only woken in vain.
fn waiter_bit(slot: Slot) -> u64 {
    1 << (slot % 64)
}
