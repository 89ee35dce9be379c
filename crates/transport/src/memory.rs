//! The buffers that real transports move.

use ferry_datatype::Region;
use ferry_protocol::Buffer;

/// A region, as the engine sees it.
#[derive(Clone)]
pub struct Memory(pub Region);

impl Buffer for Memory {
    #[inline(always)]
    fn size(&self) -> usize {
        self.0.len()
    }

    #[inline(always)]
    fn store(&mut self, offset: usize, bytes: &[u8]) {
        self.0.unpack(offset, bytes);
    }
}
