//! The predefined reduction operations, on packed elements.

mod loops;
mod operation;
mod select;
pub(crate) mod wide;

use operation::Function;
pub use operation::Operation;

use crate::{Datatype, Error};

/// One operation on one type of element. Lengths are packed **bytes**, a multiple of the element's size.
#[derive(Clone, Copy, Debug)]
pub struct Kernel {
    function: Function,
    element_size: u32,
    operation: Operation,
}

impl Kernel {
    /// The kernel for a predefined type, or for a derived type built from just one.
    #[inline]
    pub fn find(operation: Operation, datatype: &Datatype) -> Result<Kernel, Error> {
        let function = match (operation, datatype.element()) {
            (Operation::Replace, _) => loops::first,
            (Operation::NoOp, _) => loops::second,
            (_, Some(basic)) => {
                select::function(operation, basic).ok_or(Error::Unsuited(operation, basic))?
            }
            (_, None) if datatype.size() == 0 => loops::second,
            (_, None) => return Err(Error::Mixed(operation)),
        };
        let element_size = datatype.element().map_or(1, |basic| basic.size().max(1) as u32);
        Ok(Kernel { function, element_size, operation })
    }

    pub fn operation(&self) -> Operation {
        self.operation
    }

    /// Packed bytes of one element: the unit at which the data may be cut.
    #[inline]
    pub fn element_size(&self) -> usize {
        self.element_size as usize
    }

    /// `inout = input op inout`. Panics if the lengths differ.
    #[inline]
    pub fn reduce(&self, input: &[u8], inout: &mut [u8]) {
        assert_eq!(input.len(), inout.len());
        // SAFETY: both slices have that length, and they cannot overlap.
        unsafe { self.apply(input.as_ptr(), inout.as_mut_ptr(), input.len()) }
    }

    /// `inout = input op inout`, over `len` bytes.
    ///
    /// # Safety
    /// As for [`Kernel::combine`].
    #[inline]
    pub unsafe fn apply(&self, input: *const u8, inout: *mut u8, len: usize) {
        // SAFETY: the caller's contract.
        unsafe { self.combine(input, inout, inout, len) }
    }

    /// `out = a op b`, over `len` bytes.
    ///
    /// # Safety
    /// Each pointer must be valid for `len` bytes, at any alignment. `out` may equal `a` or `b`, but may not
    /// otherwise overlap them.
    #[inline]
    pub unsafe fn combine(&self, a: *const u8, b: *const u8, out: *mut u8, len: usize) {
        // SAFETY: the caller's contract.
        unsafe { (self.function)(a, b, out, len) }
    }
}
