//! An `int` of the program's that outlives the call.

use super::Pointer;

/// The program leaves it alone until the call's request has ended, so any thread may write it before then.
pub struct KeptInt(pub(super) Pointer);

// SAFETY: only its holder uses the address, until the request has ended.
unsafe impl Send for KeptInt {}

impl KeptInt {
    pub fn get(&self) -> i32 {
        self.0.read(0).value as i32
    }

    pub fn set(self, value: i32) {
        self.0.write_int(0, value);
    }
}
