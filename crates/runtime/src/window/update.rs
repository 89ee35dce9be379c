//! What an accumulating call does to the target's elements.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use ferry_datatype::{Basic, Class, Datatype, Kernel, Operation, Region};

use crate::{Error, ErrorClass, Result};

/// A multiple of every element's size, so data may be cut at its multiples.
pub(super) const GRAIN: usize = 480;

/// How much is updated before other origins get a turn, and how much is staged at once.
pub(super) const PIECE: usize = 64 * GRAIN;

/// The longest element that can be compared and swapped.
pub(super) const MOST_COMPARED: usize = 16;

const LONGEST_ELEMENT: usize = 32;

/// Each of the target's elements becomes `operand op element`.
#[derive(Clone, Copy)]
pub struct Update<'a> {
    pub operation: Operation,
    /// Empty for [`Operation::NoOp`]. Elements past its end stay as they are.
    pub operand: &'a Region,
    /// For [`Operation::Replace`] on one element: what that must equal to be replaced.
    pub expected: Option<&'a Region>,
    /// Receives the elements as they were before.
    pub result: Option<&'a Region>,
}

impl Update<'_> {
    /// Finds the operation's kernel for a datatype, if the standard allows the pair.
    #[inline(always)]
    pub(super) fn kernel(&self, datatype: &Datatype) -> Result<Kernel> {
        let is_comparable = |basic: Basic| {
            matches!(basic.class(), Class::Signed | Class::Unsigned | Class::Logical | Class::Byte)
        };
        if self.expected.is_some() && !datatype.as_predefined().is_some_and(is_comparable) {
            return Err(incomparable(datatype));
        }
        Kernel::find(self.operation, datatype).map_err(|error| Error::new(ErrorClass::Op, error.to_string()))
    }

    /// Whether the update of `len` bytes at `address` is one for [`apply_to_word`](Self::apply_to_word).
    #[inline(always)]
    pub(super) fn fits_word(&self, address: usize, len: usize) -> bool {
        matches!(len, 1 | 2 | 4 | 8)
            && address & (len - 1) == 0
            && (self.operand.len() == len || self.operation == Operation::NoOp)
    }

    /// Uses one atomic instruction where the processor has it, and compare-and-swap for the rest.
    ///
    /// # Safety
    /// The bytes are writable, and [`fits_word`](Self::fits_word) holds.
    #[inline(always)]
    pub(super) unsafe fn apply_to_word(
        &self,
        address: usize,
        len: usize,
        element: Option<Basic>,
        kernel: Kernel,
    ) {
        let is_one_integer = |basic| is_integer(basic, len);
        macro_rules! apply {
            ($atomic:ty, $word:ty) => {{
                // SAFETY: the caller's contract. While this runs, the gate lets only atomics update the word.
                let word = unsafe { <$atomic>::from_ptr(address as *mut _) };
                let read = |region| <$word>::from_ne_bytes(first_bytes(region));
                let before = match (self.operation, self.expected) {
                    (Operation::NoOp, _) => word.load(SeqCst),
                    (Operation::Sum, _) if element.is_some_and(is_one_integer) => {
                        word.fetch_add(read(self.operand), SeqCst)
                    }
                    (Operation::Replace, None) => word.swap(read(self.operand), SeqCst),
                    (_, Some(expected)) => word
                        .compare_exchange(read(expected), read(self.operand), SeqCst, SeqCst)
                        .unwrap_or_else(|found| found),
                    (_, None) => {
                        let operand = read(self.operand).to_ne_bytes();
                        let combine = |before: $word| {
                            let mut bytes = before.to_ne_bytes();
                            kernel.reduce(&operand, &mut bytes);
                            Some(<$word>::from_ne_bytes(bytes))
                        };
                        word.fetch_update(SeqCst, SeqCst, combine).unwrap_or_else(|found| found)
                    }
                };
                if let Some(result) = self.result {
                    result.unpack(0, &before.to_ne_bytes());
                }
            }};
        }
        match len {
            8 => apply!(AtomicU64, u64),
            4 => apply!(AtomicU32, u32),
            2 => apply!(AtomicU16, u16),
            _ => apply!(AtomicU8, u8),
        }
    }

    /// Updates `elements`, which are the target's packed bytes from `offset`, and gives those it changed to `store`.
    ///
    /// If `store` gives `false`, the same update can be made again.
    pub(super) fn apply_to_bytes(
        &self,
        offset: usize,
        elements: &mut [u8],
        kernel: Kernel,
        store: impl FnOnce(&[u8]) -> bool,
    ) {
        // Programs fetch one element into the very variable that holds its operand, or its expected value.
        let (mut before, len) = ([0; LONGEST_ELEMENT], elements.len());
        match self.result {
            Some(_) if len <= LONGEST_ELEMENT => before[..len].copy_from_slice(elements),
            Some(result) => result.unpack(offset, elements),
            None => {}
        }
        let changed = self.combine(offset, elements, kernel);
        if store(&elements[..changed])
            && let Some(result) = self.result.filter(|_| len <= LONGEST_ELEMENT)
        {
            result.unpack(offset, &before[..len]);
        }
    }

    /// Combines the operand into `elements`, and gives how many of their bytes it changed.
    fn combine(&self, offset: usize, elements: &mut [u8], kernel: Kernel) -> usize {
        let is_unexpected = self.expected.is_some_and(|expected| {
            let wanted = &mut [0; MOST_COMPARED][..elements.len()];
            expected.pack(0, wanted);
            wanted != elements
        });
        if is_unexpected {
            return 0;
        }
        let len = self.operand.len().saturating_sub(offset).min(elements.len());
        match self.operand.as_contiguous() {
            // SAFETY: both have `len` bytes. The standard keeps an origin's buffer apart from what it updates.
            Some(operand) => unsafe {
                kernel.apply(operand.wrapping_add(offset), elements.as_mut_ptr(), len)
            },
            None => {
                let mut stage = [0; 8 * GRAIN];
                for (piece, at) in
                    elements[..len].chunks_mut(stage.len()).zip((offset..).step_by(stage.len()))
                {
                    let operand = &mut stage[..piece.len()];
                    self.operand.pack(at, operand);
                    kernel.reduce(operand, piece);
                }
            }
        }
        len
    }
}

#[inline(always)]
pub(super) fn is_integer(basic: Basic, size: usize) -> bool {
    basic.size() == size && matches!(basic.class(), Class::Signed | Class::Unsigned)
}

#[inline(always)]
fn first_bytes<const N: usize>(region: &Region) -> [u8; N] {
    let mut bytes = [0; N];
    region.pack(0, &mut bytes);
    bytes
}

#[cold]
#[inline(never)]
fn incomparable(datatype: &Datatype) -> Error {
    let message = format!("datatype is {datatype:?}, but must be a predefined integer, logical or byte type");
    Error::new(ErrorClass::Type, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_element_is_cut_at_the_grain() {
        assert!(Basic::ALL.iter().all(|basic| GRAIN.is_multiple_of(basic.size().max(1))));
    }
}
