//! The buffers that real transports move.

use std::sync::LazyLock;

use ferry_datatype::Region;
use ferry_protocol::Buffer;
use ferry_settings::parse_size;

/// A region, as the engine sees it.
#[derive(Clone)]
pub struct Memory(pub Region);

impl Memory {
    /// Call it before a peer or an adapter writes these bytes.
    pub(crate) fn mark_filled_elsewhere(&self, offset: usize, len: usize) {
        if let Some(start) = self.0.as_contiguous() {
            crate::mark_filled_elsewhere(start.wrapping_add(offset), len);
        }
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
        // The senders' buffers and other ranks' data need the rest of the cache.
        if inflow >= *LARGEST_CACHE / 4 {
            self.0.unpack_past_cache(offset, bytes)
        } else {
            self.store(offset, bytes)
        }
    }
}

/// In bytes. Where the kernel does not say, nothing is thought too large for it.
static LARGEST_CACHE: LazyLock<usize> = LazyLock::new(|| {
    let size =
        |index| std::fs::read_to_string(format!("/sys/devices/system/cpu/cpu0/cache/index{index}/size")).ok();
    (0..).map_while(size).filter_map(|text| parse_size(text.trim())).max().unwrap_or(usize::MAX)
});
