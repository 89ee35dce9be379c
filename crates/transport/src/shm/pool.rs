//! A sender's pool: the shared bytes in which its payloads travel, to whichever rank of the host.
//!
//! The pool is used round and round, and is twice the size of the second-level cache. So by the time a line is
//! written again it has left its last reader's cache, and need not be taken back from there. Where ranks share
//! processors they share caches too, so there a payload comes here only if its ring's own bytes are full.
//!
//! Extents return in the order of lending, so a reader that stalls can hold up the whole pool. Payloads then travel
//! in the own bytes of the inbox and of the first fast boxes.

use std::collections::VecDeque;
use std::ops::Range;

use super::extent::{Extent, MOST_BYTES, PoolBytes};
use super::mailbox::ChannelRef;
use super::ring::Receipt;
use crate::own_l2_bytes;

const LEAST_BYTES: usize = 512 << 10;
const LINE: usize = 64;

/// Bounds the sender's record of loans. It looks for returned ones at least this often.
const MOST_LOANS: usize = 512;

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
    /// `None` once its reader has died.
    receipt: Option<Receipt>,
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
        self.loans.push_back(Loan { channel, receipt: Some(receipt), bytes: bytes as u32 });
    }

    /// Gives up waiting for a channel whose reader has died.
    pub fn write_off(&mut self, channel: ChannelRef) {
        self.loans.iter_mut().filter(|loan| loan.channel == channel).for_each(|loan| loan.receipt = None);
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
            self.size = (2 * own_l2_bytes()).clamp(LEAST_BYTES, MOST_BYTES).next_multiple_of(LINE);
            self.free = self.size;
            self.loans.reserve(MOST_LOANS);
        }
        while let Some(loan) =
            self.loans.pop_front_if(|loan| loan.receipt.is_none_or(|it| loan.channel.queue.is_taken(it)))
        {
            self.free += loan.bytes as usize;
        }
    }
}
