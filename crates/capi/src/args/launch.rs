//! The three forms of a collective, which share one body.

use std::ffi::c_void;

use ferry_runtime::Request;

use super::{Pointer, Value, input, output};
use crate::abi::{self, Handle};
use crate::error::Result;

/// The body returns a request unless the form is blocking.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Blocking,
    Immediate,
    Persistent,
}

/// A form, and the arguments that it adds.
#[derive(Clone, Copy)]
pub struct Launch {
    form: Form,
    info: Handle,
    request: *mut c_void,
}

impl Launch {
    pub const BLOCKING: Launch =
        Launch { form: Form::Blocking, info: abi::INFO_NULL, request: std::ptr::null_mut() };

    /// # Safety
    /// As for [`Pointer::new`].
    #[inline]
    pub unsafe fn immediate(request: *mut c_void) -> Launch {
        Launch { form: Form::Immediate, info: abi::INFO_NULL, request }
    }

    /// # Safety
    /// As for [`Pointer::new`].
    #[inline]
    pub unsafe fn persistent(info: Handle, request: *mut c_void) -> Launch {
        Launch { form: Form::Persistent, info, request }
    }

    #[inline]
    pub fn form(&self) -> Result<Form> {
        if self.form != Form::Blocking {
            input::hints(Value::new("info", self.info))?;
            self.request().require()?;
        }
        Ok(self.form)
    }

    #[inline]
    pub fn finish(&self, request: Option<Request>) -> Result<()> {
        request
            .filter(|_| self.form != Form::Blocking)
            .map_or(Ok(()), |request| output::request(self.request(), request))
    }

    #[inline]
    fn request(&self) -> Pointer {
        // SAFETY: the constructors' callers made the promise.
        unsafe { Pointer::new("request", self.request, abi::WIDE_HANDLES) }
    }
}
