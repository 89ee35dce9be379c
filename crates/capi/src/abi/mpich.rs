//! The layouts of the MPICH ABI.

pub const NAME: &str = "MPICH ABI";

/// A handle as the program holds it. Files, and the tool interface's handles, are pointers instead.
pub type RawHandle = i32;

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Status {
    bytes_low: u32,
    /// The lowest bit is the flag.
    bytes_high_and_cancelled: u32,
    pub source: i32,
    pub tag: i32,
    pub error: i32,
}

impl Status {
    pub fn bytes(&self) -> usize {
        (self.bytes_high_and_cancelled as usize >> 1) << 32 | self.bytes_low as usize
    }

    pub fn is_cancelled(&self) -> bool {
        self.bytes_high_and_cancelled & 1 != 0
    }

    #[inline]
    pub fn set_outcome(&mut self, bytes: usize, cancelled: bool) {
        self.bytes_low = bytes as u32;
        self.bytes_high_and_cancelled = ((bytes >> 32) as u32) << 1 | u32::from(cancelled);
    }
}
