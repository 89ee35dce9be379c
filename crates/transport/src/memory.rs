//! The buffers that real transports move.

use ferry_datatype::Region;
use ferry_protocol::Buffer;

use crate::stores::{pack_uncached, unpack_past_cache};
use crate::topology::{Level, own_cache_bytes};

/// Only a large message has pieces this long, so the others never ask for the size of the cache.
const PIECE: usize = 32 << 10;

/// A region, as the engine sees it.
#[derive(Clone)]
pub struct Memory(pub Region);

impl Memory {
    /// Fills `out` with the packed bytes from `offset`.
    #[inline(always)]
    pub(crate) fn load(&self, offset: usize, out: &mut [u8]) {
        if out.len() >= PIECE && outgrows_cache(self.0.len()) {
            pack_uncached(&self.0, offset, out)
        } else {
            self.0.pack(offset, out)
        }
    }

    /// Tells valgrind that a peer or an adapter is about to write these bytes.
    pub(crate) fn mark_filled_elsewhere(&self, offset: usize, len: usize) {
        if let Some(start) = self.0.as_contiguous() {
            crate::mark_filled_elsewhere(start.wrapping_add(offset), len);
        }
    }
}

impl From<Region> for Memory {
    #[inline(always)]
    fn from(region: Region) -> Self {
        Self(region)
    }
}

impl Buffer for Memory {
    #[inline(always)]
    fn size(&self) -> usize {
        self.0.len()
    }

    #[inline(always)]
    fn store(&mut self, offset: usize, bytes: &[u8]) {
        self.0.unpack(offset, bytes);
    }

    fn store_bulk(&mut self, offset: usize, bytes: &[u8], inflow: usize) {
        if outgrows_cache(inflow) {
            unpack_past_cache(&self.0, offset, bytes)
        } else {
            self.store(offset, bytes)
        }
    }
}

/// Whether so many bytes would not stay in the last-level cache, which the other end's buffers and other ranks also
/// need. Where the kernel gives no size, nothing is thought too large.
fn outgrows_cache(bytes: usize) -> bool {
    own_cache_bytes(Level::L3).or(own_cache_bytes(Level::L2)).is_some_and(|cache| bytes >= cache / 4)
}
