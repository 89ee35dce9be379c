//! Calls into the program, in the ABI through which it gave the function.
//!
//! A [`Callback`] does not record its C type. Each method is for the one kind of argument that it names.

use std::ffi::c_int;

use super::{Address, Status};
use crate::abi::{self, Abi, Family, Handle};
use crate::error::{Error, Result};

/// A handle as an argument. It is passed in a register, whose low half serves where handles are `int`s.
type RawHandle = i64;

/// A function of the program's, null, or a sentinel such as `MPI_COMM_DUP_FN`.
#[derive(Clone, Copy)]
pub struct Callback {
    pub(super) name: &'static str,
    pub(super) function: Address,
    /// Whether it came through a large-count function, and so takes an `MPI_Count`.
    pub(super) large: bool,
    pub(super) abi: &'static Abi,
    /// If the function is a relay, the program's function and the relay's state. They are passed as two further
    /// arguments, which on both platforms any other function may ignore.
    pub(super) relayed: (Address, Address),
}

impl Callback {
    pub fn is_null(self) -> bool {
        self.function == Address::NULL
    }

    /// Refuses null.
    pub fn required(self) -> Result<Callback> {
        if self.is_null() {
            Err(Error::new(abi::ERR_ARG, format!("{} is NULL", self.name)))
        } else {
            Ok(self)
        }
    }

    pub fn is_large(self) -> bool {
        self.large
    }

    /// Calls an `MPI_User_function`, whose count must fit an `int` unless it is large.
    ///
    /// # Safety
    /// Both buffers must hold `count` items of the datatype.
    pub unsafe fn reduce(self, input: *const u8, inout: *mut u8, count: usize, datatype: Handle) {
        // Both platforms are little-endian, so a pointer to 64 bits also serves as one to 32.
        let (mut count, mut datatype) = (count as i64, self.abi.export(datatype));
        type Reduce = extern "C" fn(*const u8, *mut u8, &mut i64, &mut Handle, Address, Address);
        // SAFETY: that is the argument's C type, and the caller vouches for the buffers.
        let function = unsafe { self.cast::<Reduce>() };
        if let Some(function) = function {
            function(input, inout, &mut count, &mut datatype, self.relayed.0, self.relayed.1);
        }
    }

    /// Calls an error handler of any kind, with a code of the ABI `caller`.
    pub fn handle_error(self, object: Handle, mut code: i32, caller: &Abi) {
        let mut object = self.abi.export(object);
        if caller != self.abi {
            code = self.abi.export_value(Family::ErrorCode, caller.import_value(Family::ErrorCode, code));
        }
        // SAFETY: that is the argument's C type, on a little-endian machine.
        unsafe {
            if let Some(function) = self.cast::<unsafe extern "C" fn(&mut Handle, &mut c_int, ...)>() {
                function(&mut object, &mut code, self.relayed.0.0, self.relayed.1.0);
            }
        }
    }

    /// Calls an attribute's copy function, and gives the value for the duplicate if it is to have one.
    pub fn copy_attribute(
        self,
        old: Handle,
        key: i32,
        state: Address,
        value: Address,
    ) -> Result<Option<Address>> {
        type Copy = extern "C" fn(
            RawHandle,
            c_int,
            Address,
            Address,
            &mut Address,
            &mut c_int,
            Address,
            Address,
        ) -> c_int;
        if self.function.0 as isize == self.abi.constants.dup_fn {
            return Ok(Some(value));
        }
        let (mut copy, mut keep) = (Address::NULL, 0);
        // SAFETY: that is the argument's C type.
        let function = unsafe { self.cast::<Copy>() };
        let (old, (relayed, relay_state)) = (self.abi.export(old), self.relayed);
        self.outcome(
            function
                .map(|function| function(old, key, state, value, &mut copy, &mut keep, relayed, relay_state)),
        )?;
        Ok((keep != 0).then_some(copy))
    }

    /// Calls an attribute's delete function.
    pub fn delete_attribute(self, object: Handle, key: i32, value: Address, state: Address) -> Result<()> {
        type Delete = extern "C" fn(RawHandle, c_int, Address, Address, Address, Address) -> c_int;
        // SAFETY: that is the argument's C type.
        let function = unsafe { self.cast::<Delete>() };
        let (object, (relayed, relay_state)) = (self.abi.export(object), self.relayed);
        self.outcome(function.map(|function| function(object, key, value, state, relayed, relay_state)))
    }

    /// Calls an `MPI_Grequest_query_function`, and lets it fill in all of the status but its error field.
    pub fn query_request(self, state: Address, status: Option<Status>) -> Result<()> {
        // SAFETY: that is the argument's C type.
        let function = unsafe { self.cast::<extern "C" fn(Address, Address) -> c_int>() };
        Status::with_scratch(self.abi, |filled| {
            let code = function.map(|function| function(state, filled.address()));
            status.inspect(|status| status.copy_from(filled));
            self.outcome(code)
        })
    }

    /// Calls an `MPI_Grequest_free_function`.
    pub fn free_request(self, state: Address) -> Result<()> {
        // SAFETY: that is the argument's C type.
        let function = unsafe { self.cast::<extern "C" fn(Address) -> c_int>() };
        self.outcome(function.map(|function| function(state)))
    }

    /// Calls an `MPI_Grequest_cancel_function`.
    pub fn cancel_request(self, state: Address, complete: bool) -> Result<()> {
        // SAFETY: that is the argument's C type.
        let function = unsafe { self.cast::<extern "C" fn(Address, c_int) -> c_int>() };
        self.outcome(function.map(|function| function(state, complete.into())))
    }

    /// Calls an `MPI_Datarep_extent_function`.
    pub fn file_extent(self, datatype: Handle, state: Address) -> Result<isize> {
        let mut extent = 0;
        // SAFETY: that is the argument's C type.
        let function = unsafe { self.cast::<extern "C" fn(RawHandle, &mut isize, Address) -> c_int>() };
        self.outcome(function.map(|function| function(self.abi.export(datatype), &mut extent, state)))
            .map(|()| extent)
    }

    /// Calls an `MPI_Datarep_conversion_function`, for elements whose number fits an `int`.
    ///
    /// # Safety
    /// `memory` must hold those elements of the datatype, and `file` as many in the file's representation.
    pub unsafe fn convert(
        self,
        (memory, datatype): (*mut u8, Handle),
        elements: std::ops::Range<usize>,
        file: *mut u8,
        state: Address,
    ) -> Result<()> {
        // On both platforms the count is in a register, whose low half serves as an `int`.
        type Convert = extern "C" fn(*mut u8, RawHandle, i64, *mut u8, i64, Address) -> c_int;
        let (count, position) = (elements.len() as i64, elements.start as i64);
        // SAFETY: that is the argument's C type, and the caller vouches for the buffers.
        let function = unsafe { self.cast::<Convert>() };
        self.outcome(
            function
                .map(|function| function(memory, self.abi.export(datatype), count, file, position, state)),
        )
    }

    /// # Safety
    /// `F` must be a function pointer with the argument's C type.
    unsafe fn cast<F>(self) -> Option<F> {
        // SAFETY: an optional function pointer is laid out as an address.
        unsafe { std::mem::transmute_copy(&self.function) }
    }

    /// `code` is `None` if there was no function to call.
    fn outcome(self, code: Option<c_int>) -> Result<()> {
        match code {
            None | Some(abi::SUCCESS) => Ok(()),
            Some(code) => {
                // A callback may return any number, but the call that ran it must return an error code.
                let canonical = self.abi.import_value(Family::ErrorCode, code);
                let known =
                    if crate::error::class_of(canonical).is_some() { canonical } else { abi::ERR_OTHER };
                Err(Error::new(known, format!("the callback {} returned {code}", self.name)))
            }
        }
    }
}
