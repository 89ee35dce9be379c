//! The layouts of the MPI 5.0 standard ABI.

pub const NAME: &str = "standard ABI";

pub const EXTENSION_DATATYPES: &[(super::Handle, &str)] = &[];

/// A handle as the program holds it.
pub type RawHandle = i64;

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Status {
    pub source: i32,
    pub tag: i32,
    pub error: i32,
    bytes_low: u32,
    bytes_high: u32,
    cancelled: i32,
    unused: [i32; 2],
}

impl Status {
    pub fn bytes(&self) -> usize {
        (self.bytes_high as usize) << 32 | self.bytes_low as usize
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancelled != 0
    }

    #[inline]
    pub fn set_outcome(&mut self, bytes: usize, cancelled: bool) {
        (self.bytes_low, self.bytes_high, self.cancelled) =
            (bytes as u32, (bytes >> 32) as u32, cancelled.into());
    }
}
