//! The buffers that real transports move.

use std::sync::LazyLock;

use ferry_datatype::Region;
use ferry_protocol::Buffer;

use crate::topology::{Level, Topology, allowed_cpus};

/// Only a large message has pieces this long, so the others never ask for the size of the cache.
const PIECE: usize = 32 << 10;

/// A region, as the engine sees it.
#[derive(Clone)]
pub struct Memory(pub Region);

impl Memory {
    #[inline(always)]
    pub(crate) fn load(&self, offset: usize, out: &mut [u8]) {
        if out.len() >= PIECE && outgrows_cache(self.0.len()) {
            self.0.pack_uncached(offset, out)
        } else {
            self.0.pack(offset, out)
        }
    }

    /// Call it before a peer or an adapter writes these bytes.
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
            self.0.unpack_past_cache(offset, bytes)
        } else {
            self.store(offset, bytes)
        }
    }
}

/// The other end's buffers and other ranks' data need the rest of the cache.
fn outgrows_cache(bytes: usize) -> bool {
    bytes >= *LARGEST_CACHE / 4
}

/// In bytes. Where the kernel does not say, nothing is thought too large for it.
static LARGEST_CACHE: LazyLock<usize> = LazyLock::new(|| {
    let topology = Topology::of(allowed_cpus().take(1));
    topology.cache_bytes(Level::L3).or(topology.cache_bytes(Level::L2)).unwrap_or(usize::MAX)
});
