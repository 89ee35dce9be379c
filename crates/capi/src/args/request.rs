//! Request handles. The runtime checks its own requests, so only generalised ones need a table.

use ferry_runtime::Request;

use super::{Value, input};
use crate::abi::{self, Handle, RawHandle};
use crate::error::{Error, Result};
use crate::objects::{Generalised, Held, Object};

/// Marks a handle whose low bits are the runtime's request. No ABI and no table uses this range.
const TAG: Handle = 0x6000_0000;
const _: () = assert!(TAG % Request::LIMIT as Handle == 0);

/// A request handle, as it lies in the program's memory.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct RequestHandle(pub(super) RawHandle);

/// What a request handle stands for.
#[derive(Clone, Copy)]
pub enum Resolved {
    Null,
    Plain(Request),
    Generalised(&'static Object<Generalised>),
}

impl RequestHandle {
    pub const NULL: RequestHandle = RequestHandle(abi::REQUEST_NULL as _);

    #[inline(always)]
    pub fn resolve(self) -> Result<Resolved> {
        match self.handle().wrapping_sub(TAG) as u64 {
            bits if bits < Request::LIMIT.into() => Ok(Resolved::Plain(Request::from_bits(bits as u32))),
            _ if self == Self::NULL => Ok(Resolved::Null),
            _ => self.generalised().map(Resolved::Generalised),
        }
    }

    /// What waits and tests look at. `None` is the null handle, and a bad one gives a request that does not exist.
    #[inline(always)]
    pub fn request(self) -> Option<Request> {
        match self.resolve() {
            Ok(Resolved::Null) => None,
            Ok(Resolved::Plain(request)) => Some(request),
            Ok(Resolved::Generalised(request)) => Some(request.promise),
            Err(_) => Some(Request::from_bits(u32::MAX)),
        }
    }

    #[inline(never)]
    pub fn generalised(self) -> Result<&'static Object<Generalised>> {
        input::object(Value::new("request", self.handle()))
    }

    /// The error for a handle that the runtime does not know.
    #[cold]
    #[inline(never)]
    pub fn stale(self) -> Error {
        Error::new(
            abi::ERR_REQUEST,
            format!("request is {:#x}, which is no request, or has been completed or freed", self.0),
        )
    }

    #[inline(always)]
    pub fn handle(self) -> Handle {
        self.0 as _
    }
}

impl From<Request> for RequestHandle {
    #[inline(always)]
    fn from(request: Request) -> RequestHandle {
        let request = crate::process::started_runtime().map_or(request, |runtime| runtime.dated(request));
        RequestHandle((TAG | Handle::from(request.to_bits())) as _)
    }
}

impl From<Held<Generalised>> for RequestHandle {
    fn from(request: Held<Generalised>) -> RequestHandle {
        RequestHandle(request.export() as _)
    }
}
