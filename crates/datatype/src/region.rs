//! A user's buffer, seen as a sequence of packed bytes.
//!
//! Safety rests on the constructors' contract: whoever makes a region vouches for its memory whenever the region
//! or a clone is used. Every method then checks its range against the region's length.

use std::mem::MaybeUninit;
use std::ops::ControlFlow::{self, Continue};

use crate::copy::{self, Mover};
use crate::walk::{self, Visitor};
use crate::{Datatype, Error};

/// The buffer of a transfer. It keeps its datatype alive, but does not own its memory.
#[derive(Clone, Debug)]
pub struct Region {
    base: *mut u8,
    len: usize,
    /// `None` when the packed bytes are simply those at `base`.
    layout: Option<Datatype>,
}

// SAFETY: the constructors' contract covers use from any thread.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

impl Region {
    pub const EMPTY: Region = Region { base: std::ptr::dangling_mut(), len: 0, layout: None };

    /// `count` items of `datatype` at `base`, which is null for absolute addresses.
    ///
    /// # Safety
    /// `datatype.packed_size(count)` must not overflow. Whenever the region or a clone is packed from, the bytes
    /// concerned must be readable; whenever it is unpacked into, writable and not otherwise in use.
    #[inline]
    pub unsafe fn new(base: *mut u8, count: usize, datatype: &Datatype) -> Region {
        let node = datatype.node();
        let plan = &node.shape.plan;
        let len = count * plan.size;
        if node.contiguous || count == 0 || count == 1 && plan.is_run() {
            return Region { base: base.wrapping_offset(plan.offset), len, layout: None };
        }
        Region { base, len, layout: Some(datatype.clone()) }
    }

    /// # Safety
    /// As for [`Region::new`].
    #[inline]
    pub const unsafe fn bytes(base: *mut u8, len: usize) -> Region {
        Region { base, len, layout: None }
    }

    /// Packed bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The first byte, if the rest follow it in memory. It may be null when the region is empty.
    #[inline]
    pub fn as_contiguous(&self) -> Option<*mut u8> {
        self.layout.is_none().then_some(self.base)
    }

    /// The first `len` packed bytes, or all if there are fewer.
    #[inline]
    pub fn truncated(mut self, len: usize) -> Region {
        self.len = self.len.min(len);
        self
    }

    /// Fills `out` with the packed bytes from `offset`. Panics if they end past the region.
    #[inline]
    pub fn pack(&self, offset: usize, out: &mut [u8]) {
        // SAFETY: `out` is writable for its length.
        unsafe { self.transfer::<true>(offset, out.as_mut_ptr(), out.len()) }
    }

    /// As [`Region::pack`]. All of `out` is written.
    #[inline]
    pub fn pack_uninit(&self, offset: usize, out: &mut [MaybeUninit<u8>]) {
        // SAFETY: `out` is writable for its length.
        unsafe { self.transfer::<true>(offset, out.as_mut_ptr().cast(), out.len()) }
    }

    /// All the packed bytes. Where the program chooses the length, use [`Region::try_to_vec`].
    pub fn to_vec(&self) -> Vec<u8> {
        self.fill(Vec::with_capacity(self.len))
    }

    /// All the packed bytes, if there is memory for them.
    pub fn try_to_vec(&self) -> Result<Vec<u8>, Error> {
        let mut packed = Vec::new();
        packed.try_reserve_exact(self.len).map_err(|_| Error::NoMemory(self.len))?;
        Ok(self.fill(packed))
    }

    /// Packs everything into an empty vector that has the capacity.
    fn fill(&self, mut packed: Vec<u8>) -> Vec<u8> {
        self.pack_uninit(0, &mut packed.spare_capacity_mut()[..self.len]);
        // SAFETY: those bytes were just written.
        unsafe { packed.set_len(self.len) };
        packed
    }

    /// Stores `data` as the packed bytes from `offset`. Panics if they end past the region.
    #[inline]
    pub fn unpack(&self, offset: usize, data: &[u8]) {
        // SAFETY: `data` is readable for its length, and unpacking only reads it.
        unsafe { self.transfer::<false>(offset, data.as_ptr().cast_mut(), data.len()) }
    }

    /// Copies as many packed bytes as both regions have, and returns how many.
    #[inline]
    pub fn copy_from(&self, source: &Region) -> usize {
        let len = self.len.min(source.len);
        match (&self.layout, &source.layout) {
            // SAFETY: this region is `len` or more contiguous bytes.
            (None, _) => unsafe { source.transfer::<true>(0, self.base, len) },
            // SAFETY: the source is `len` or more contiguous bytes.
            (_, None) => unsafe { self.transfer::<false>(0, source.base, len) },
            _ => self.copy_staged(source, len),
        }
        len
    }

    /// Calls `visit(address, length)` for each maximal run among packed bytes `offset..offset + len`, in order.
    /// Panics if they end past the region.
    ///
    /// No memory is touched, so the region may describe another process's memory, or offsets in a file.
    pub fn for_each_run(&self, offset: usize, len: usize, mut visit: impl FnMut(*mut u8, usize)) {
        let Continue(()) = self.try_for_each_run::<std::convert::Infallible>(offset, len, |at, size| {
            visit(at, size);
            Continue(())
        });
    }

    /// As [`Region::for_each_run`], until `visit` breaks.
    pub fn try_for_each_run<B>(
        &self,
        offset: usize,
        len: usize,
        mut visit: impl FnMut(*mut u8, usize) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        self.check(offset, len);
        if len == 0 {
            return Continue(());
        }
        let Some(datatype) = &self.layout else { return visit(self.base.wrapping_add(offset), len) };
        let mut merger = Merger { at: self.base, size: 0, visit };
        walk::items(&datatype.node().shape.plan, datatype.extent(), self.base, offset, len, &mut merger)?;
        (merger.visit)(merger.at, merger.size)
    }

    #[inline(always)]
    fn check(&self, offset: usize, len: usize) {
        if offset > self.len || len > self.len - offset {
            out_of_range(offset, len, self.len);
        }
    }

    /// # Safety
    /// `packed` must be valid for `len` bytes: to write if `PACK`, else to read.
    #[inline(always)]
    unsafe fn transfer<const PACK: bool>(&self, offset: usize, packed: *mut u8, len: usize) {
        self.check(offset, len);
        let at = self.base.wrapping_add(offset);
        // SAFETY: the range is within the region, and the caller vouches for `packed`.
        unsafe {
            match &self.layout {
                None if PACK => copy::bytes(at, packed, len),
                None => copy::bytes(packed, at, len),
                Some(datatype) => self.follow(datatype, offset, len, Mover::<PACK>::new(packed)),
            }
        }
    }

    #[inline(never)]
    fn follow<const PACK: bool>(
        &self,
        datatype: &Datatype,
        offset: usize,
        len: usize,
        mut mover: Mover<PACK>,
    ) {
        if len > 0 {
            let plan = &datatype.node().shape.plan;
            let Continue(()) = walk::items(plan, datatype.extent(), self.base, offset, len, &mut mover);
        }
    }

    /// Copies between two layouts through a buffer that stays in the first-level cache.
    #[inline(never)]
    fn copy_staged(&self, source: &Region, len: usize) {
        const STAGE: usize = 8192;
        let mut stage = [MaybeUninit::uninit(); STAGE];
        for offset in (0..len).step_by(STAGE) {
            let piece = &mut stage[..STAGE.min(len - offset)];
            source.pack_uninit(offset, piece);
            // SAFETY: the piece was just written.
            self.unpack(offset, unsafe { piece.assume_init_ref() });
        }
    }
}

impl Default for Region {
    fn default() -> Region {
        Region::EMPTY
    }
}

/// Holds each run back until it is known not to touch the next.
struct Merger<F> {
    at: *mut u8,
    size: usize,
    visit: F,
}

impl<B, F: FnMut(*mut u8, usize) -> ControlFlow<B>> Visitor for Merger<F> {
    type Break = B;

    #[inline]
    fn run(&mut self, at: *mut u8, size: usize) -> ControlFlow<B> {
        if at != self.at.wrapping_add(self.size) {
            if self.size > 0 {
                (self.visit)(self.at, self.size)?;
            }
            (self.at, self.size) = (at, 0);
        }
        self.size += size;
        Continue(())
    }
}

#[cold]
#[inline(never)]
fn out_of_range(offset: usize, len: usize, region: usize) -> ! {
    panic!("{len} bytes at offset {offset} end past a region of {region} bytes")
}
