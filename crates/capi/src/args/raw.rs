//! Unchecked arguments, each with the name that messages call it by.

use std::ffi::c_void;

use crate::abi;
use crate::error::{Error, Result};

/// An integer or a handle.
#[derive(Clone, Copy)]
pub struct Value {
    pub(super) name: &'static str,
    pub(super) value: i64,
}

#[derive(Clone, Copy)]
pub struct Pointer {
    pub(super) name: &'static str,
    pub(super) address: *mut c_void,
    /// Whether the integers or handles that it points to have 64 bits.
    pub(super) wide: bool,
}

/// A pointer that Ferry only keeps and hands back.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Address(pub *mut c_void);

// SAFETY: nothing is read or written through it.
unsafe impl Send for Address {}
// SAFETY: as above.
unsafe impl Sync for Address {}

impl Address {
    pub const NULL: Address = Address(std::ptr::null_mut());

    pub fn of<T>(value: &T) -> Address {
        Address(std::ptr::from_ref(value).cast_mut().cast())
    }
}

impl Value {
    #[inline(always)]
    pub fn new(name: &'static str, value: i64) -> Value {
        Value { name, value }
    }
}

impl Pointer {
    /// # Safety
    /// `address` must be null, a sentinel, or what the standard asks of this argument, for as long as it asks. The
    /// pointer must go only to the conversion for the argument's kind, with the argument's true length.
    #[inline(always)]
    pub const unsafe fn new(name: &'static str, address: *mut c_void, wide: bool) -> Pointer {
        Pointer { name, address, wide }
    }

    #[inline]
    pub fn require(self) -> Result<()> {
        if self.address.is_null() { Err(null(self.name)) } else { Ok(()) }
    }

    /// An empty array may be null.
    #[inline]
    pub fn require_for(self, length: usize) -> Result<()> {
        if length == 0 { Ok(()) } else { self.require() }
    }

    #[inline]
    pub fn value(self) -> Result<Value> {
        self.require().map(|()| self.read(0))
    }

    pub fn optional_value(self) -> Value {
        Value::new(self.name, self.read_or_zero())
    }

    pub fn read_or_zero(self) -> i64 {
        if self.address.is_null() { 0 } else { self.read(0).value }
    }

    #[inline]
    pub(super) fn is(self, sentinel: isize) -> bool {
        self.address as isize == sentinel
    }

    /// The pointer is not null, and `at` is within its array.
    #[inline]
    pub(super) fn read(self, at: usize) -> Value {
        // SAFETY: by the promise of `new`, the array has items of this width.
        let value = unsafe {
            if self.wide {
                *self.address.cast::<i64>().add(at)
            } else {
                (*self.address.cast::<i32>().add(at)).into()
            }
        };
        Value::new(self.name, value)
    }

    /// As for `read`. A value too large for an `int` becomes `MPI_UNDEFINED`.
    #[inline]
    pub(super) fn write(self, at: usize, value: i64) {
        // SAFETY: by the promise of `new`, the array has items of this width.
        unsafe {
            if self.wide {
                *self.address.cast::<i64>().add(at) = value;
            } else {
                *self.address.cast::<i32>().add(at) = value.try_into().unwrap_or(abi::UNDEFINED);
            }
        }
    }

    /// `T` is the type of the argument's items.
    #[inline]
    pub(super) fn slice<T>(self, length: usize) -> Result<&'static [T]> {
        self.require_for(length)?;
        // SAFETY: the pointer is not null, so by the promise of `new` it has that many items.
        Ok(if length == 0 { &[] } else { unsafe { std::slice::from_raw_parts(self.address.cast(), length) } })
    }

    /// As for `slice`, of an argument that the call may change.
    #[inline]
    pub(super) fn slice_mut<T>(self, length: usize) -> Result<&'static mut [T]> {
        self.require_for(length)?;
        if length == 0 {
            return Ok(&mut []);
        }
        // SAFETY: as in `slice`, and the standard forbids aliasing an argument that is written.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.address.cast(), length) })
    }
}

#[cold]
#[inline(never)]
fn null(name: &str) -> Error {
    Error::new(abi::ERR_ARG, format!("{name} is NULL"))
}
