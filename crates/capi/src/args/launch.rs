//! The three forms of a collective, which share one body.

use std::ffi::c_void;

use ferry_runtime::Request;

use super::{Pointer, RequestSlot, Value, input, output};
use crate::abi::Abi;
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
    info: i64,
    request: *mut c_void,
    abi: &'static Abi,
}

impl Launch {
    #[inline]
    pub fn blocking(abi: &'static Abi) -> Launch {
        Launch { form: Form::Blocking, info: 0, request: std::ptr::null_mut(), abi }
    }

    /// # Safety
    /// As for [`Pointer::new`].
    #[inline]
    pub unsafe fn immediate(request: *mut c_void, abi: &'static Abi) -> Launch {
        Launch { form: Form::Immediate, info: 0, request, abi }
    }

    /// # Safety
    /// As for [`Pointer::new`].
    #[inline]
    pub unsafe fn persistent(info: i64, request: *mut c_void, abi: &'static Abi) -> Launch {
        Launch { form: Form::Persistent, info, request, abi }
    }

    #[inline]
    pub fn form(&self) -> Result<Form> {
        if self.form == Form::Persistent {
            input::hints(Value::new("info", self.info, self.abi))?;
        }
        if self.form != Form::Blocking {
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

    /// Where its request goes, if it has one.
    pub fn slot(&self) -> Option<RequestSlot> {
        (self.form != Form::Blocking).then(|| input::request_to_change(self.request()).ok())?
    }

    #[inline]
    fn request(&self) -> Pointer {
        // SAFETY: the constructors' callers made the promise.
        unsafe { Pointer::new("request", self.request, self.abi.wide_handles, self.abi) }
    }
}
