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
    gate: UpdateGate,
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

    /// Runs an update of one word of a rank's memory, which must use only atomic instructions. A rank that has
    /// given up may pass it over.
    #[inline(always)]
    pub(super) fn update_word<T: Default>(self, slot: Slot, update: impl FnOnce() -> T) -> T {
        self.at(slot).gate.update_word(slot.into(), &self.at(self.own).hazard, update)
    }

    /// Ends this rank's waits for gates and locks, now and later, since a dead rank may hold them.
    pub(super) fn give_up(self) {
        self.at(self.own).hazard.give_up();
    }

    #[inline]
    pub(super) fn has_given_up(self) -> bool {
        self.at(self.own).hazard.has_given_up()
    }

    /// Takes only the mutex of a rank's gate, unless this rank gives up.
    pub(super) fn hold(self, slot: Slot) -> Option<GateGuard<'a>> {
        self.at(slot).gate.hold(&self.at(self.own).hazard)
    }

    /// Keeps every other update out of a rank's memory, unless this rank gives up.
    pub(super) fn exclude(self, slot: Slot) -> Option<GateGuard<'a>> {
        self.at(slot).gate.exclude(
            slot.into(),
            &self.at(self.own).hazard,
            self.all.iter().map(|control| &control.hazard),
        )
    }

    /// Waits for a rank's lock, unless this rank gives up. `clock` must be the same for all ranks of the host.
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
            lock.admits(&mut request, &clock) || self.has_given_up()
        };
        progress.until(is_admitted).await;
    }

    /// Releases a rank's lock, and gives the ranks to wake. One that has given up keeps it, so that no other sees half
    /// of its epoch.
    pub(super) fn unlock(self, slot: Slot, kind: LockKind) -> impl Iterator<Item = Slot> {
        let waiters = if self.has_given_up() { 0 } else { self.at(slot).lock.release(kind) };
        let slots = if waiters == 0 { 0 } else { self.all.len() as Slot };
        (0..slots).filter(move |slot| waiters & waiter_bit(*slot) != 0)
    }
}

/// The bit that stands for a rank among a lock's waiters. Ranks that share one are only woken in vain.
fn waiter_bit(slot: Slot) -> u64 {
    1 << (slot % 64)
}
