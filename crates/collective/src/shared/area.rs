//! One rank's handle on the outboxes through which a group's ranks on one host run a sequence of collectives.

use std::cell::Cell;
use std::sync::Arc;

use super::layout::{INLINE_BYTES, Place, SLOTS};
use super::members::{Laggard, Members, Peers, Usage};
use super::staging::Staging;

pub struct Area {
    pub(super) members: Arc<Members>,
    /// The first step of this rank's next call.
    pub(super) next: Cell<u64>,
    /// What each of this rank's slots was last filled for.
    usages: [Cell<Usage>; SLOTS as usize],
    /// The readers that were last looked at, and the fewest steps that they had finished.
    seen: Cell<(Peers, u64)>,
    outbox: u16,
    staging: Arc<Staging>,
}

// SAFETY: only a call uses the cells, and no two calls run in one area at once.
unsafe impl Sync for Area {}

impl Area {
    pub(super) fn new(staging: Arc<Staging>, members: Members, outbox: u16) -> Self {
        let usages = std::array::from_fn(|_| Usage { step: 0, readers: Peers::NONE }.into());
        let seen = (Peers::NONE, u64::MAX).into();
        Self { members: members.into(), next: 0.into(), usages, seen, outbox, staging }
    }

    /// Takes this rank's slot for a step, with room for `bytes`, unless a rank has yet to read what is there.
    #[inline(always)]
    pub(super) fn reserve(&self, usage: Usage, bytes: usize) -> Result<Place, Laggard> {
        let last = &self.usages[(usage.step % SLOTS) as usize];
        if usage.step >= self.members.all_finished() + SLOTS {
            self.check_read(last.get())?;
        }
        let place = if bytes <= INLINE_BYTES { Place::INLINE } else { self.borrow(usage, bytes)? };
        last.set(usage);
        Ok(place)
    }

    #[inline(never)]
    fn check_read(&self, usage: Usage) -> Result<(), Laggard> {
        let (readers, finished) = self.seen.get();
        if usage.step >= self.members.all_finished() && (readers != usage.readers || finished <= usage.step) {
            self.seen.set((usage.readers, self.members.check_read(usage)?));
        }
        Ok(())
    }

    #[inline(never)]
    fn borrow(&self, usage: Usage, bytes: usize) -> Result<Place, Laggard> {
        self.staging.buffers().lend(&self.members, usage, bytes)
    }
}

impl Drop for Area {
    fn drop(&mut self) {
        self.staging.retire(self.outbox, self.members.clone());
    }
}
