//! Turns buffers into what the runtime moves, and what it has moved back into elements.
//!
//! The runtime reads and writes a program's own memory only if the element is plain, so it never sees padding, and
//! whatever it writes, even in a transfer that fails, leaves valid values. Anything else is staged in packed bytes.
//!
//! These types hold addresses and no borrow. Each constructor is therefore `unsafe`, with one contract: until the
//! transfer has ended, the value must not be dropped, and the buffer must stay alive and be borrowed as it was.

use ferry_datatype::{Basic, Datatype, Region};

use crate::buffer::Rows;
use crate::element::{self, Element};
use crate::{Buffer, BufferMut, Error, Result};

/// Elements to be read.
pub(crate) struct Outgoing {
    region: Region,
    _staged: Vec<u8>,
}

/// A buffer to be written.
pub(crate) struct Incoming {
    region: Region,
    staged: Option<Vec<u8>>,
}

/// A vector that is yet to be written.
pub(crate) struct Fresh<T> {
    plain: Vec<T>,
    staged: Vec<u8>,
    len: usize,
}

impl Outgoing {
    /// # Safety
    /// See the module. The buffer must not move.
    #[inline(always)]
    pub unsafe fn borrowing<B: Buffer + ?Sized>(buffer: &B) -> Self {
        if !B::Element::IS_PLAIN {
            return Self::copying(buffer);
        }
        // SAFETY: the elements are plain, and the caller keeps them.
        Self { region: unsafe { region_of(buffer.locate()) }, _staged: Vec::new() }
    }

    /// # Safety
    /// See the module. The buffer may move.
    #[inline(always)]
    pub unsafe fn owning<B: Buffer>(buffer: &B) -> Self {
        // SAFETY: the caller's contract, and moving this buffer does not move its elements.
        if B::STAYS_PUT { unsafe { Self::borrowing(buffer) } } else { Self::copying(buffer) }
    }

    /// Has no further need of the buffer.
    pub fn copying<B: Buffer + ?Sized>(buffer: &B) -> Self {
        let mut staged = pack(buffer);
        // SAFETY: the bytes live as long as the region, whose every use is under the module's contract.
        Self { region: unsafe { Region::bytes(staged.as_mut_ptr(), staged.len()) }, _staged: staged }
    }

    #[inline(always)]
    pub fn region(&self) -> Region {
        self.region.clone()
    }
}

impl Incoming {
    /// With `keeps_contents`, the region starts with the buffer's elements, for a transfer that also reads it.
    ///
    /// # Safety
    /// See the module. The buffer must not move.
    #[inline(always)]
    pub unsafe fn borrowing<B: BufferMut + ?Sized>(buffer: &mut B, keeps_contents: bool) -> Self {
        if !B::Element::IS_PLAIN {
            return Self::staging(buffer, keeps_contents);
        }
        // SAFETY: the elements are plain, and the caller keeps them.
        Self { region: unsafe { region_of(buffer.locate_mut()) }, staged: None }
    }

    /// # Safety
    /// See the module. The buffer may move.
    #[inline(always)]
    pub unsafe fn owning<B: BufferMut>(buffer: &mut B, keeps_contents: bool) -> Self {
        if !B::STAYS_PUT {
            return Self::staging(buffer, keeps_contents);
        }
        // SAFETY: the caller's contract, and moving this buffer does not move its elements.
        unsafe { Self::borrowing(buffer, keeps_contents) }
    }

    #[inline(always)]
    pub fn region(&self) -> Region {
        self.region.clone()
    }

    /// Puts the first `count` elements into the buffer, unless they are there already. The transfer has ended.
    #[inline(always)]
    pub fn deliver<B: BufferMut + ?Sized>(self, buffer: &mut B, count: usize) -> Result<()> {
        let Some(staged) = self.staged else { return Ok(()) };
        let mut bytes = &staged[..];
        for (index, address) in buffer.locate_mut().addresses().take(count).enumerate() {
            let value =
                B::Element::unpack(&mut bytes).ok_or_else(|| element::invalid::<B::Element>(index))?;
            // SAFETY: the address is that of an element of the buffer, which is borrowed.
            unsafe { address.write(value) };
        }
        Ok(())
    }

    /// Always goes through a copy, which has no gaps.
    pub fn staging<B: BufferMut + ?Sized>(buffer: &B, keeps_contents: bool) -> Self {
        // A message that ends within an array leaves the rest of that as it was.
        let keeps_contents = keeps_contents || B::Element::GRAIN != B::Element::PACKED_SIZE;
        let mut staged = if keeps_contents { pack(buffer) } else { vec![0; packed_size(buffer)] };
        // SAFETY: the bytes live as long as the region, whose every use is under the module's contract.
        Self { region: unsafe { Region::bytes(staged.as_mut_ptr(), staged.len()) }, staged: Some(staged) }
    }
}

impl<T: Element> Fresh<T> {
    /// The length may come from another rank, so one that is too large is an error.
    pub fn new(len: usize) -> Result<Self> {
        let mut fresh = Self { plain: Vec::new(), staged: Vec::new(), len };
        let reserved = match T::IS_PLAIN {
            true => fresh.plain.try_reserve_exact(len),
            false => fresh.staged.try_reserve_exact(len.saturating_mul(T::PACKED_SIZE)),
        };
        reserved
            .map(|()| fresh)
            .map_err(|_| Error::argument(format!("there is no memory for {len} elements")))
    }

    /// # Safety
    /// See the module. The bytes are uninitialised.
    pub unsafe fn region(&mut self) -> Region {
        let start = if T::IS_PLAIN { self.plain.as_mut_ptr().cast() } else { self.staged.as_mut_ptr() };
        // SAFETY: that much is reserved, and the caller keeps it.
        unsafe { Region::bytes(start, self.len * T::PACKED_SIZE) }
    }

    /// Forgets the elements past `len`.
    pub fn truncated(self, len: usize) -> Self {
        Self { len: self.len.min(len), ..self }
    }

    /// # Safety
    /// A transfer has ended that wrote all of the region.
    pub unsafe fn into_vec(mut self) -> Result<Vec<T>> {
        if T::IS_PLAIN {
            // SAFETY: the bytes are written, and any bytes are elements.
            unsafe { self.plain.set_len(self.len) };
            return Ok(self.plain);
        }
        // SAFETY: the bytes are written.
        unsafe { self.staged.set_len(self.len * T::PACKED_SIZE) };
        let mut bytes = &self.staged[..];
        (0..self.len).map(|index| T::unpack(&mut bytes).ok_or_else(|| element::invalid::<T>(index))).collect()
    }
}

#[inline(always)]
pub(crate) fn len<B: Buffer + ?Sized>(buffer: &B) -> usize {
    buffer.locate().len()
}

/// An element may be larger packed than in memory, as an enum with one variant is.
#[inline]
pub(crate) fn packed_size<B: Buffer + ?Sized>(buffer: &B) -> usize {
    len(buffer).saturating_mul(B::Element::PACKED_SIZE)
}

fn pack<B: Buffer + ?Sized>(buffer: &B) -> Vec<u8> {
    if B::Element::IS_PLAIN {
        // SAFETY: the elements are plain, and are borrowed while they are read.
        return unsafe { region_of(buffer.locate()) }.to_vec();
    }
    let mut bytes = Vec::with_capacity(packed_size(buffer));
    // SAFETY: each address is that of an element of the buffer, which is borrowed.
    buffer.locate().addresses().for_each(|address| unsafe { address.read() }.pack(&mut bytes));
    bytes
}

/// # Safety
/// The elements are plain, and valid for whatever the region is used for.
#[inline(always)]
unsafe fn region_of<T>(rows: Rows<T>) -> Region {
    let (start, size) = (rows.start.cast(), size_of::<T>());
    if !rows.has_gaps() {
        // SAFETY: the caller's contract.
        return unsafe { Region::bytes(start, rows.len() * size) };
    }
    let stride = (rows.stride * size) as isize;
    let layout = Datatype::vector(rows.count, rows.width * size, stride, Basic::Byte.datatype());
    // SAFETY: the caller's contract. The layout covers the rows, and not the gaps.
    unsafe { Region::new(start, 1, &layout.expect("the rows lie within one slice")) }
}
