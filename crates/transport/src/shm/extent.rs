//! The shared bytes of a sender's pool, and the extents of them that packets name.
//!
//! Who may touch what: the sender owns an extent until a ring publishes it. That ring's reader then owns it until it
//! has taken the packet.

use std::ops::Range;

use super::ring::{INLINE_BYTES, LONGEST_HEAD};
use crate::cell::Bytes;
use crate::host::Shareable;

/// The largest pool.
pub const MOST_BYTES: usize = 4 << 20;

const _: () = assert!(LONGEST_HEAD + Extent::ENCODED <= INLINE_BYTES);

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
    pub start: u32,
    pub len: u32,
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
    pub fn range(self) -> Range<usize> {
        self.start as usize..self.start as usize + self.len as usize
    }
}
