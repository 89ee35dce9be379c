//! A sender's pool: the shared bytes in which its payloads travel, to whichever rank of the host.
//!
//! The pool is used round and round, and is twice the size of the second-level cache. So by the time a line is
//! written again it has left its last reader's cache, and need not be taken back from there. Where ranks share
//! processors they share caches too, so there a payload comes here only if its ring's own bytes are full.
//!
//! Who may touch what: the sender owns an extent until a ring publishes it. That ring's reader then owns it until it
//! has taken the packet. Extents return in the order of lending, so a reader that stalls can hold up the whole pool.
//! Payloads then travel in the rings' own bytes.

use std::collections::VecDeque;
use std::ops::Range;

use super::mailbox::ChannelRef;
use super::ring::{INLINE_BYTES, LONGEST_HEAD, Receipt};
use crate::cell::Bytes;
use crate::host::Shareable;
use crate::topology::{Level, own_cache_bytes};

const LEAST_BYTES: usize = 1 << 20;
const MOST_BYTES: usize = 4 << 20;
const LINE: usize = 64;

const _: () = assert!(LONGEST_HEAD + Extent::ENCODED <= INLINE_BYTES);

/// Bounds the sender's record of loans. It looks for returned ones at least this often.
const MOST_LOANS: usize = 512;

/// A pool's place in the host's memory. Only the pages that its sender uses are ever touched.
#[repr(C, align(4096))]
pub struct PoolBytes(Bytes<MOST_BYTES>);

// SAFETY: the module's rule gives every byte one owner at a time.
unsafe impl Sync for PoolBytes {}
// SAFETY: any bytes are valid, and they are in a cell.
unsafe impl Shareable for PoolBytes {}

/// Where a payload lies in its sender's pool.
#[derive(Clone, Copy)]
pub struct Extent {
    start: u32,
    len: u32,
}

/// The sender's private record of its pool.
pub struct Pool {
    /// Whether it serves only payloads for which their ring has no room.
    pub is_overflow: bool,
    /// Zero until the pool is first wanted.
    size: usize,
    next: usize,
    /// Bytes from `next` on, going round, that no reader may still need.
    free: usize,
    /// Oldest first.
    loans: VecDeque<Loan>,
}

/// An extent that a ring has published, with any bytes that were skipped before it.
struct Loan {
    channel: ChannelRef,
    receipt: Receipt,
    bytes: u32,
}

impl Pool {
    pub fn new(is_crowded: bool) -> Self {
        Self { is_overflow: is_crowded, size: 0, next: 0, free: 0, loans: VecDeque::new() }
    }

    /// Finds room for a payload. It stays free until it is [lent](Self::lend).
    #[inline(always)]
    pub fn find(&mut self, len: usize) -> Option<Extent> {
        self.try_find(len).or_else(|| {
            self.reclaim();
            self.try_find(len)
        })
    }

    /// Records that the extent which was last found now belongs to a channel's reader.
    #[inline(always)]
    pub fn lend(&mut self, extent: Extent, channel: ChannelRef, receipt: Receipt) {
        let bytes = self.cost(extent);
        self.free -= bytes;
        self.next = extent.range().end.next_multiple_of(LINE);
        self.loans.push_back(Loan { channel, receipt, bytes: bytes as u32 });
    }

    /// Prefetches these bytes past the next extent's start for writing, unless a reader may still need them.
    pub fn prefetch(&mut self, bytes: &PoolBytes, ahead: Range<usize>) -> bool {
        if ahead.end > self.free {
            self.reclaim();
        }
        let is_free = ahead.end <= self.free;
        if is_free {
            let start = std::ptr::from_ref(bytes).cast::<u8>();
            for at in ahead.step_by(LINE).map(|at| self.next + at) {
                ferry_datatype::prefetch_for_write(
                    start.wrapping_add(at.checked_sub(self.size).unwrap_or(at)),
                );
            }
        }
        is_free
    }

    #[inline(always)]
    fn try_find(&self, len: usize) -> Option<Extent> {
        let start = if self.next + len <= self.size { self.next } else { 0 };
        let extent = Extent { start: start as u32, len: len as u32 };
        (self.cost(extent) <= self.free && self.loans.len() < MOST_LOANS).then_some(extent)
    }

    /// A payload is in one piece, so it may skip the pool's last bytes.
    #[inline(always)]
    fn cost(&self, extent: Extent) -> usize {
        let skipped = if extent.start as usize == self.next { 0 } else { self.size - self.next };
        skipped + (extent.len as usize).next_multiple_of(LINE)
    }

    /// Takes back the oldest extents, as far as their readers have finished with them.
    #[inline(never)]
    fn reclaim(&mut self) {
        if self.size == 0 {
            let wanted = 2 * own_cache_bytes(Level::L2).unwrap_or(LEAST_BYTES);
            self.size = wanted.clamp(LEAST_BYTES, MOST_BYTES).next_multiple_of(LINE);
            self.free = self.size;
            self.loans.reserve(MOST_LOANS);
        }
        while let Some(loan) = self.loans.pop_front_if(|loan| loan.channel.queue.is_taken(loan.receipt)) {
            self.free += loan.bytes as usize;
        }
    }
}

impl PoolBytes {
    /// # Safety
    /// The extent is in a packet from this pool's sender, which the caller is taking.
    #[inline(always)]
    pub unsafe fn read(&self, extent: Extent) -> &[u8] {
        // SAFETY: the packet handed the bytes over.
        unsafe { self.0.get(extent.range()) }
    }

    /// # Safety
    /// This is the caller's own pool, in which it has found the extent and not yet lent it.
    #[inline(always)]
    pub unsafe fn write(&self, extent: Extent, fill: impl FnOnce(&mut [u8])) {
        // SAFETY: no reader needs these bytes.
        fill(unsafe { self.0.get_mut(extent.range()) });
    }
}

impl Extent {
    pub const ENCODED: usize = 8;

    #[inline(always)]
    pub fn encode(self) -> [u8; Self::ENCODED] {
        (u64::from(self.len) << 32 | u64::from(self.start)).to_ne_bytes()
    }

    #[inline(always)]
    pub fn decode(bytes: &[u8]) -> Self {
        let word = u64::from_ne_bytes(bytes.try_into().expect("a pooled packet holds an extent"));
        Self { start: word as u32, len: (word >> 32) as u32 }
    }

    #[inline(always)]
    fn range(self) -> Range<usize> {
        self.start as usize..self.start as usize + self.len as usize
    }
}
