//! Request handles. The runtime checks its own requests, so they need no table.

use crate::abi::{self, RawHandle};

/// A request handle, in the program's memory.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct RequestHandle(pub(super) RawHandle);

impl RequestHandle {
    pub const NULL: RequestHandle = RequestHandle(abi::REQUEST_NULL as _);
}
