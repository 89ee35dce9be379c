//! The layout of the shared memory that one rank writes for its collectives.
//!
//! Collectives advance in *steps*, which every rank of an area numbers alike. Each rank gives the area one of its
//! outboxes, which has a ring of slots and a count of the steps that it has finished. Data that does not fit its slot
//! lies in one of the rank's buffers, which all of its areas share. A rank writes nothing else, so no access is a
//! read-modify-write, and first touch puts every page on its writer's NUMA node.
//!
//! Who may touch what: the owner fills a slot or a buffer once the readers of its last use have finished that step, and
//! then stamps the slot (release). They read it from seeing the stamp (acquire) until they count the step as finished
//! (release, paired with the owner's acquire).

use std::arch::asm;
use std::cell::UnsafeCell;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{self, Relaxed};
#[cfg(not(all(test, loom)))]
pub(super) use std::sync::atomic::{AtomicU64, fence};

#[cfg(all(test, loom))]
pub(super) use loom::sync::atomic::{AtomicU64, fence};

use crate::memory::Span;
use crate::touch;

/// How far a writer can run ahead of its readers. An outbox is then 16 KiB.
pub(crate) const SLOTS: u64 = if cfg!(loom) { 2 } else { 63 };
/// The most data in one step, and the size of a buffer.
pub(crate) const SLOT_BYTES: usize = if cfg!(loom) { 512 } else { 64 * 1024 };
/// The most data in the slot itself. The first 48 bytes share the stamp's cache line.
pub(super) const INLINE_BYTES: usize = 224;

/// The most areas that a rank is part of at once.
pub(super) const OUTBOXES: usize = if cfg!(loom) { 1 } else { 24 };
/// The most buffers in a rank's pool. One more for each area lies behind them.
pub(super) const POOLED_BUFFERS: usize = if cfg!(loom) { 1 } else { 64 };
pub(super) const BUFFERS: usize = POOLED_BUFFERS + OUTBOXES;

const LENGTH_BITS: u32 = 48;
/// Stands for the length on a rank that has found that the ranks' lengths differ.
pub(super) const DISPUTED: usize = (1 << LENGTH_BITS) - 1;

/// Data starts on a multiple of this in its buffer.
pub(super) const PLACE_BYTES: usize = 128;
const _: () = assert!(BUFFERS * SLOT_BYTES / PLACE_BYTES < u16::MAX as usize);

/// All zeroes is unused memory. Only the pages that calls use are ever touched.
#[repr(C)]
pub(super) struct RankMemory {
    pub outboxes: [Outbox; OUTBOXES],
    /// The last is padding, so that a slot's worth of bytes from any place is in bounds.
    buffers: UnsafeCell<[[u8; SLOT_BYTES]; BUFFERS + 1]>,
}

#[repr(C)]
#[cfg_attr(not(loom), repr(align(4096)))]
pub(super) struct Outbox {
    pub finished: Word,
    /// Counts the areas that have closed it.
    pub generation: Word,
    pub note: Note,
    slots: [Slot; SLOTS as usize],
}

/// What the owner last waited for. It has its own cache line, which others read only while the owner sleeps.
/// Loom does not model its words, since every mix of their old values would be too many cases.
#[repr(C, align(128))]
pub(super) struct Note(pub [std::sync::atomic::AtomicU64; 4]);

#[repr(C, align(128))]
pub(super) struct Slot {
    pub stamp: Word,
    /// The data's [`Place`], above the bytes that the owner gave to the whole call.
    extent: Word,
    data: UnsafeCell<[u8; INLINE_BYTES]>,
    /// The stamp again, above the number of the last stage whose result the owner has added to the data.
    pub stage: Word,
    /// The owner's, in its last call that had one. It is stored only when it changes, so readers keep the line.
    pub fingerprint: Word,
}

/// Where a step's data lies: in the slot, or else in its owner's buffers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Place(u16);

#[derive(Default)]
#[repr(transparent)]
pub(super) struct Word(AtomicU64);

/// An outbox and its owner's buffers, with no lookup on each use. It is kept only beside the memory's owner.
#[derive(Clone, Copy)]
pub(super) struct OutboxRef {
    outbox: NonNull<Outbox>,
    buffers: *mut u8,
}

// SAFETY: the memory is reached through atomics, or as the module's rule allows.
unsafe impl Send for OutboxRef {}
// SAFETY: as above.
unsafe impl Sync for OutboxRef {}

impl RankMemory {
    /// What zeroed memory holds. Loom's atomics cannot be made by zeroing.
    #[cfg(all(test, loom))]
    pub fn empty() -> Self {
        let slot = |_| {
            let (stamp, extent, stage, fingerprint) = Default::default();
            Slot { stamp, extent, data: [0; _].into(), stage, fingerprint }
        };
        let outbox = |_| {
            let (finished, generation, note) = Default::default();
            Outbox { finished, generation, note: Note(note), slots: std::array::from_fn(slot) }
        };
        Self { outboxes: std::array::from_fn(outbox), buffers: [[0; _]; _].into() }
    }

    pub fn outbox(&self, index: usize) -> Option<OutboxRef> {
        let buffers = self.buffers.get().cast();
        self.outboxes.get(index).map(|outbox| OutboxRef { outbox: outbox.into(), buffers })
    }
}

impl OutboxRef {
    #[inline(always)]
    pub fn get(&self) -> &Outbox {
        // SAFETY: the memory outlives this, and every field allows shared writes.
        unsafe { self.outbox.as_ref() }
    }

    /// [`SLOT_BYTES`] from a place. Only what the owner has reserved there means anything, so ranks that disagree on a
    /// size read wrong bytes, but none out of bounds.
    #[inline(always)]
    pub fn data(&self, step: u64, place: Place) -> Span<'_> {
        let start = match place.0.checked_sub(1) {
            None => self.get().slot(step).data.get().cast(),
            Some(units) => self.buffers.wrapping_add(usize::from(units) * PLACE_BYTES),
        };
        // SAFETY: every slot and every place has that much of the rank's memory behind it.
        unsafe { Span::new(start, SLOT_BYTES) }
    }
}

impl Outbox {
    #[inline(always)]
    pub fn slot(&self, step: u64) -> &Slot {
        &self.slots[(step % SLOTS) as usize]
    }

    /// Makes it fit for a new area. No rank may still use it.
    pub fn clear(&self) {
        let marks = self.slots.iter().flat_map(|slot| [&slot.stamp, &slot.stage, &slot.fingerprint]);
        marks.chain([&self.finished]).for_each(|word| word.store(0, Relaxed));
        self.note.0[0].store(0, Relaxed);
    }
}

impl Slot {
    /// Starts taking the stamp's cache line back from its last readers, so that a later store need not wait.
    #[inline(always)]
    pub fn prepare(&self) {
        // SAFETY: a prefetch has no effect on memory.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("prefetchw [{}]", in(reg) self, options(nostack, preserves_flags, readonly));
            #[cfg(target_arch = "aarch64")]
            asm!("prfm pstl1keep, [{}]", in(reg) self, options(nostack, preserves_flags, readonly));
        }
    }

    #[inline(always)]
    pub fn set_extent(&self, place: Place, length: usize) {
        self.extent.store(u64::from(place.0) << LENGTH_BITS | length.min(DISPUTED) as u64, Relaxed);
    }

    #[inline(always)]
    pub fn place(&self) -> Place {
        Place((self.extent.load(Relaxed) >> LENGTH_BITS) as u16)
    }

    #[inline(always)]
    pub fn length(&self) -> usize {
        self.extent.load(Relaxed) as usize & DISPUTED
    }
}

impl Place {
    pub const INLINE: Self = Self(0);

    pub fn in_buffer(buffer: usize, offset: usize) -> Self {
        assert!(buffer < BUFFERS && offset < SLOT_BYTES);
        Self(((buffer * SLOT_BYTES + offset) / PLACE_BYTES + 1) as u16)
    }
}

impl Word {
    #[inline(always)]
    pub fn load(&self, order: Ordering) -> u64 {
        touch::read(self, size_of::<u64>());
        self.0.load(order)
    }

    #[inline(always)]
    pub fn store(&self, value: u64, order: Ordering) {
        touch::write(self, size_of::<u64>());
        self.0.store(value, order);
    }
}
