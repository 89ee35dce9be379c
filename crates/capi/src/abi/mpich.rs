//! The layouts of the MPICH ABI.

pub const NAME: &str = "MPICH ABI";

/// mpi4py's wheel touches these whenever it lists the predefined types. The last is Intel's `MPIX_C_BF16`.
pub const EXTENSION_DATATYPES: &[(super::Handle, &str)] =
    &[(0x4c000246, "MPIX_C_FLOAT16"), (0x4c00024c, "MPIX_BFLOAT16"), (0x4c000247, "MPIX_BFLOAT16")];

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
