//! Equal buffers in one mapping, which is registered once.
//!
//! A slot belongs to the device from the moment it is posted until its completion, and to the link otherwise.

use std::io;
use std::ops::Range;

use ferry_protocol::Payload;
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous, munmap};

use crate::Memory;

pub struct Pool {
    start: usize,
    slot_size: usize,
    slots: usize,
    /// The last to be given back is taken first, while it is still in the cache.
    free: Vec<u32>,
}

/// The buffers of one rail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PoolSizes {
    /// The longest payload that a slot holds after its head.
    pub payload: usize,
    pub receives: usize,
    pub sends: usize,
}

const CACHE_LINE: usize = 64;
/// The bounds of a slot's payload. Copied rendezvous needs pieces of a useful size, however low the eager limit.
const PAYLOADS: Range<usize> = 8 << 10..256 << 10;
const RECEIVES: Range<usize> = 8..256;
const MOST_RECEIVE_BYTES: usize = 4 << 20;

impl PoolSizes {
    /// Sizes that leave three quarters of what may be pinned to the program's own buffers, where it can.
    pub fn fitting(eager_limit: usize, rails: usize, lock_limit: Option<usize>) -> Self {
        let bytes = lock_limit.map_or(usize::MAX, |limit| limit / 6 / rails).min(MOST_RECEIVE_BYTES);
        let payload = eager_limit.min(bytes / RECEIVES.start).clamp(PAYLOADS.start, PAYLOADS.end);
        let receives = (bytes / payload).clamp(RECEIVES.start, RECEIVES.end);
        Self { payload, receives, sends: receives / 2 }
    }
}

impl Pool {
    pub fn new(slots: usize, slot_size: usize) -> io::Result<Self> {
        let slot_size = slot_size.next_multiple_of(CACHE_LINE);
        let (len, access) = (slots * slot_size, ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: a new mapping, anywhere.
        let start = unsafe { mmap_anonymous(std::ptr::null_mut(), len, access, MapFlags::PRIVATE) }?;
        let pool = Self { start: start as usize, slot_size, slots, free: (0..slots as u32).rev().collect() };
        // SAFETY: a child has no use for it, and this way no fork can part the process from the pinned pages.
        unsafe { madvise(start, len, Advice::LinuxDontFork) }?;
        Ok(pool)
    }

    pub fn range(&self) -> Range<usize> {
        self.start..self.start + self.slots * self.slot_size
    }

    pub fn slot_size(&self) -> usize {
        self.slot_size
    }

    pub fn slots(&self) -> usize {
        self.slots
    }

    pub fn free_slots(&self) -> usize {
        self.free.len()
    }

    #[inline]
    pub fn take(&mut self) -> Option<u32> {
        self.free.pop()
    }

    #[inline]
    pub fn give_back(&mut self, slot: u32) {
        self.free.push(slot);
    }

    #[inline]
    pub fn address(&self, slot: u32) -> usize {
        assert!((slot as usize) < self.slots);
        self.start + slot as usize * self.slot_size
    }

    /// A slot's memory. Do not call it while the device has the slot.
    #[inline]
    pub fn bytes(&mut self, slot: u32) -> &mut [u8] {
        // SAFETY: the slot is within the mapping, and `self` is borrowed for as long.
        unsafe { std::slice::from_raw_parts_mut(self.address(slot) as *mut u8, self.slot_size) }
    }

    /// Lays a packet's parts end to end, and gives its length.
    #[inline]
    pub fn fill(out: &mut [u8], head: &[u8], payload: Option<&Payload<'_, Memory>>) -> usize {
        let (out_head, rest) = out.split_at_mut(head.len());
        out_head.copy_from_slice(head);
        let Some(payload) = payload else { return head.len() };
        payload.buffer.0.pack(payload.offset, &mut rest[..payload.len]);
        head.len() + payload.len
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // SAFETY: the mapping is this pool's own. A failure would only leak it.
        let _ = unsafe { munmap(self.start as *mut _, self.range().len()) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pools_shrink_with_the_lock_limit() {
        assert_eq!(PoolSizes::fitting(0, 2, None), PoolSizes { payload: 8192, receives: 256, sends: 128 });
        for (eager_limit, rails, limit) in [(8192, 2, 8 << 20), (1 << 30, 2, 8 << 20), (0, 1, 512 << 10)] {
            let sizes = PoolSizes::fitting(eager_limit, rails, Some(limit));
            assert!((sizes.receives + sizes.sends) * sizes.payload * rails <= limit / 4, "{sizes:?}");
        }
        assert_eq!(PoolSizes::fitting(8192, 8, Some(0)), PoolSizes { payload: 8192, receives: 8, sends: 4 });
    }
}
