//! Unchecked arguments, each with its caller's ABI and the name that messages call it by.

use std::ffi::c_void;

use crate::abi::{self, Abi, Family};
use crate::error::{Error, Result};

/// An integer or a handle.
#[derive(Clone, Copy)]
pub struct Value {
    pub(super) name: &'static str,
    pub(super) value: i64,
    pub(super) abi: &'static Abi,
}

#[derive(Clone, Copy)]
pub struct Pointer {
    pub(super) name: &'static str,
    pub(super) address: *mut c_void,
    /// Whether the integers or handles that it points to have 64 bits.
    pub(super) wide: bool,
    pub(super) abi: &'static Abi,
    /// The constants that its integers may be, which are converted as they are read and written.
    pub(super) family: Option<Family>,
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
    pub fn new(name: &'static str, value: i64, abi: &'static Abi) -> Value {
        Value { name, value, abi }
    }

    /// Converts an `int` that may be one of the family's constants.
    pub fn of(self, family: Family) -> Value {
        Value { value: self.abi.import_value(family, self.value as i32).into(), ..self }
    }
}

impl Pointer {
    /// # Safety
    /// `address` must be null, a sentinel, or what the standard asks of this argument, for as long as it asks. The
    /// pointer must go only to the conversion for the argument's kind, with the argument's true length.
    #[inline(always)]
    pub const unsafe fn new(
        name: &'static str,
        address: *mut c_void,
        wide: bool,
        abi: &'static Abi,
    ) -> Pointer {
        Pointer { name, address, wide, abi, family: None }
    }

    #[inline(always)]
    pub fn of(self, family: Family) -> Pointer {
        Pointer { family: Some(family), ..self }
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
        Value::new(self.name, self.read_or_zero(), self.abi)
    }

    pub fn read_or_zero(self) -> i64 {
        if self.address.is_null() { 0 } else { self.read(0).value }
    }

    #[inline]
    pub(super) fn is(self, sentinel: isize) -> bool {
        self.address as isize == sentinel
    }

    /// The pointer is not null, and `at` is within its array.
    #[inline(always)]
    pub(super) fn read(self, at: usize) -> Value {
        // SAFETY: by the promise of `new`, the array has items of this width.
        let value = unsafe {
            if self.wide {
                *self.address.cast::<i64>().add(at)
            } else {
                (*self.address.cast::<i32>().add(at)).into()
            }
        };
        let value = Value::new(self.name, value, self.abi);
        if let Some(family) = self.family { value.of(family) } else { value }
    }

    /// As for `read`. A value too large for an `int` becomes `MPI_UNDEFINED`.
    #[inline(always)]
    pub(super) fn write(self, at: usize, value: i64) {
        if self.wide {
            // SAFETY: by the promise of `new`, the array has items of this width.
            unsafe { *self.address.cast::<i64>().add(at) = value };
        } else {
            let value = value.try_into().unwrap_or(abi::UNDEFINED);
            self.write_int(at, self.family.map_or(value, |family| self.abi.export_value(family, value)));
        }
    }

    /// As for `read`, in an array of `int`s.
    #[inline(always)]
    pub(super) fn write_int(self, at: usize, value: i32) {
        // SAFETY: by the promise of `new`, the array has that item.
        unsafe { *self.address.cast::<i32>().add(at) = value };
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
