//! Request handles. The runtime checks its own requests, so only generalised ones need a table.

use ferry_runtime::Request;

use super::{Pointer, Value, input};
use crate::abi::{self, Abi, Handle};
use crate::error::{Error, Result};
use crate::objects::{Generalised, Held, Object};

/// Marks a handle whose low bits are the runtime's request. No table uses this range.
const TAG: Handle = 0x6000_0000;
const _: () = assert!(TAG % Request::LIMIT as Handle == 0);

/// A canonical request handle.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct RequestHandle(Handle);

/// A place in the program's memory that holds a request handle.
#[derive(Clone, Copy)]
pub struct RequestSlot {
    array: Pointer,
    place: usize,
}

/// An array of such places.
#[derive(Clone, Copy)]
pub struct Requests {
    pub(super) array: Pointer,
    pub(super) length: usize,
}

/// What a request handle stands for.
#[derive(Clone, Copy)]
pub enum Resolved {
    Null,
    Plain(Request),
    Generalised(&'static Object<Generalised>),
}

impl Requests {
    #[inline(always)]
    pub fn at(self, place: usize) -> RequestSlot {
        assert!(place < self.length);
        RequestSlot { array: self.array, place }
    }

    #[inline(always)]
    pub fn slots(self) -> impl ExactSizeIterator<Item = RequestSlot> + Clone {
        (0..self.length).map(move |place| RequestSlot { array: self.array, place })
    }

    #[inline(always)]
    pub fn handles(self) -> impl ExactSizeIterator<Item = RequestHandle> + Clone {
        self.slots().map(RequestSlot::get)
    }
}

impl RequestSlot {
    #[inline(always)]
    pub fn get(self) -> RequestHandle {
        RequestHandle::import(self.array.read(self.place).value, self.array.abi)
    }

    pub fn address(self) -> usize {
        self.array.address.addr() + (self.place << if self.array.wide { 3 } else { 2 })
    }

    #[inline(always)]
    pub fn set_null(self) {
        self.array.write(self.place, self.array.abi.export(abi::REQUEST_NULL));
    }
}

impl RequestHandle {
    #[inline(always)]
    pub(super) fn import(handle: i64, abi: &Abi) -> RequestHandle {
        RequestHandle(match handle {
            _ if is_plain(handle) => handle,
            _ if handle == abi.export(abi::REQUEST_NULL) => abi::REQUEST_NULL,
            _ => abi.import(abi::REQUEST_NULL, handle),
        })
    }

    #[inline(always)]
    pub fn resolve(self) -> Result<Resolved> {
        match self.plain() {
            Some(request) => Ok(Resolved::Plain(request)),
            None if self.0 == abi::REQUEST_NULL => Ok(Resolved::Null),
            None => self.generalised().map(Resolved::Generalised),
        }
    }

    /// The runtime's request, if the handle is neither null nor generalised.
    #[inline(always)]
    pub fn plain(self) -> Option<Request> {
        is_plain(self.0).then(|| Request::from_bits((self.0 - TAG) as u32))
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
        input::object(Value::new("request", self.0, &abi::STANDARD))
    }

    /// The error for a handle that the runtime does not know.
    #[cold]
    #[inline(never)]
    pub fn stale(self) -> Error {
        let message =
            format!("request is {:#x}, which is no request, or has been completed or freed", self.0);
        Error::new(abi::ERR_REQUEST, message)
    }

    #[inline(always)]
    pub fn handle(self) -> Handle {
        self.0
    }
}

impl From<Request> for RequestHandle {
    #[inline(always)]
    fn from(request: Request) -> RequestHandle {
        let request = crate::process::started_runtime().map_or(request, |runtime| runtime.dated(request));
        RequestHandle(TAG | Handle::from(request.to_bits()))
    }
}

impl From<Held<Generalised>> for RequestHandle {
    fn from(request: Held<Generalised>) -> RequestHandle {
        RequestHandle(request.export())
    }
}

#[inline(always)]
fn is_plain(handle: i64) -> bool {
    (handle.wrapping_sub(TAG) as u64) < Request::LIMIT.into()
}
