//! The layout of a communicator's shared memory on one host.
//!
//! Collectives advance in *steps*, which every rank numbers alike. Each rank owns an outbox, with a ring of slots
//! and a count of the steps that it has finished. It writes nothing else, so no access is a read-modify-write.
//!
//! Who may touch what: the owner fills step n's slot once every rank has finished step n − `SLOTS`, and then
//! stamps it (release). Others read it from seeing the stamp (acquire) until they count n as finished
//! (release, paired with the owner's acquire).

use std::arch::asm;
use std::cell::UnsafeCell;
use std::ptr::NonNull;
#[cfg(not(all(test, loom)))]
pub(super) use std::sync::atomic::{AtomicU32, AtomicU64, fence};

#[cfg(all(test, loom))]
pub(super) use loom::sync::atomic::{AtomicU32, AtomicU64, fence};

use crate::memory::Span;

pub(crate) const SLOTS: u64 = if cfg!(loom) { 2 } else { 16 };
pub(crate) const SLOT_BYTES: usize = if cfg!(loom) { 64 } else { 64 * 1024 };

/// The data that shares the stamp's cache line.
const INLINE_BYTES: usize = 48;

/// One rank's handle on the area.
pub struct Area {
    outboxes: NonNull<Outbox>,
    ranks: usize,
    /// The first step of this rank's next call. Like `room`, it is private, and atomic only to be `Sync`.
    pub(super) next: AtomicU64,
    /// Slots are known to be free for the steps before this one.
    pub(super) room: AtomicU64,
}

// SAFETY: the memory is reached through atomics, or as the module's rules allow.
unsafe impl Send for Area {}
// SAFETY: as above.
unsafe impl Sync for Area {}

#[repr(C, align(128))]
pub(super) struct Outbox {
    pub finished: AtomicU64,
    pub note: Note,
    slots: [Slot; SLOTS as usize],
}

/// What the owner last waited for. It has its own cache line, which others read only while the owner sleeps.
/// Loom does not model its words, since every mix of their old values would be too many cases.
#[repr(C, align(128))]
pub(super) struct Note(pub [std::sync::atomic::AtomicU64; 4]);

#[repr(C, align(128))]
pub(super) struct Slot {
    pub stamp: AtomicU64,
    /// The bytes that the owner gave to the whole call.
    pub length: AtomicU64,
    data: UnsafeCell<[u8; INLINE_BYTES + SLOT_BYTES]>,
    /// A second stamp, for a result that the owner adds to the slot later.
    pub result_stamp: AtomicU64,
    /// The owner's, in its last call that had one. It is stored only when it changes, so readers keep the line.
    pub fingerprint: AtomicU32,
}

impl Area {
    pub const ALIGN: usize = align_of::<Outbox>();

    /// The memory that `ranks` ranks need. Only pages that calls use are ever touched.
    pub const fn bytes(ranks: usize) -> usize {
        ranks * size_of::<Outbox>()
    }

    /// `ranks` counts the group's ranks on this host only.
    ///
    /// # Safety
    /// `memory` is [`Area::bytes`] long, aligned to [`Area::ALIGN`], zeroed at first, shared by those ranks for
    /// this use alone, and valid until all have dropped their areas.
    pub unsafe fn new(memory: NonNull<u8>, ranks: usize) -> Self {
        Self { outboxes: memory.cast(), ranks, next: AtomicU64::new(0), room: AtomicU64::new(SLOTS) }
    }

    #[inline]
    pub(super) fn outbox(&self, rank: usize) -> &Outbox {
        assert!(rank < self.ranks);
        // SAFETY: within the memory, by `new`'s contract, and every field allows shared writes.
        unsafe { self.outboxes.add(rank).as_ref() }
    }
}

impl Outbox {
    /// What zeroed memory holds. Loom's atomics cannot be made by zeroing.
    #[cfg(all(test, loom))]
    pub fn empty() -> Self {
        let slot = |_| {
            let (stamp, length, result_stamp, fingerprint) = Default::default();
            Slot { stamp, length, data: [0; _].into(), result_stamp, fingerprint }
        };
        Self { finished: 0.into(), note: Note(Default::default()), slots: std::array::from_fn(slot) }
    }

    #[inline]
    pub fn slot(&self, step: u64) -> &Slot {
        &self.slots[(step % SLOTS) as usize]
    }
}

impl Slot {
    /// Starts taking the stamp's cache line back from its last readers, so that a later store need not wait.
    #[inline]
    pub fn prepare(&self) {
        // SAFETY: a prefetch has no effect on memory.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("prefetchw [{}]", in(reg) self, options(nostack, preserves_flags, readonly));
            #[cfg(target_arch = "aarch64")]
            asm!("prfm pstl1keep, [{}]", in(reg) self, options(nostack, preserves_flags, readonly));
        }
    }

    /// Where the data of a call of `length` bytes lies: right behind the stamp if it is short, and otherwise
    /// on a cache line's boundary.
    #[inline]
    pub fn data(&self, length: usize) -> Span<'_> {
        let skipped = if length <= 256 { 0 } else { INLINE_BYTES };
        // SAFETY: within `data`.
        unsafe { Span::new(self.data.get().cast::<u8>().add(skipped), SLOT_BYTES) }
    }
}
