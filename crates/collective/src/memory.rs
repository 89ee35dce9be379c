//! Packed bytes, which is all that most algorithms see.
//!
//! A [`Span`] borrows the scratch, region or area that it came from, so its memory is valid. Spans may alias,
//! as they do for a call in place, so no Rust reference to their bytes outlives one copy. An algorithm leaves a
//! span alone while a transfer uses it, and awaits every transfer that it starts.

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Range;

use ferry_datatype::Region;

use crate::touch;

#[derive(Clone, Copy)]
pub(crate) struct Span<'a> {
    start: *mut u8,
    len: usize,
    owner: PhantomData<&'a ()>,
}

// SAFETY: a span is used by the one future that made it, on whichever thread polls that.
unsafe impl Send for Span<'_> {}
// SAFETY: as above.
unsafe impl Sync for Span<'_> {}

impl<'a> Span<'a> {
    pub const EMPTY: Self = Self { start: std::ptr::dangling_mut(), len: 0, owner: PhantomData };

    /// # Safety
    /// The bytes must stay valid for `'a`.
    #[inline]
    pub unsafe fn new(start: *mut u8, len: usize) -> Self {
        Self { start, len, owner: PhantomData }
    }

    /// The region's own memory, if it has no gaps.
    #[inline]
    pub fn of(region: &'a Region) -> Option<Self> {
        region.as_contiguous().map(|start| Self { start, len: region.len(), owner: PhantomData })
    }

    pub fn over<T>(storage: &'a mut MaybeUninit<T>) -> Self {
        Self { start: storage.as_mut_ptr().cast(), len: size_of::<T>(), owner: PhantomData }
    }

    #[inline]
    pub fn start(self) -> *mut u8 {
        self.start
    }

    #[inline]
    pub fn len(self) -> usize {
        self.len
    }

    /// Whether both start at the same byte.
    #[inline]
    pub fn is(self, other: Span<'_>) -> bool {
        self.start == other.start
    }

    #[inline]
    pub fn slice(self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.len);
        Self { start: self.start.wrapping_add(range.start), len: range.end - range.start, ..self }
    }

    /// One of the consecutive pieces of `bytes`. The last is short, and those past it are empty.
    #[inline]
    pub fn piece(self, index: usize, bytes: usize) -> Self {
        self.slice(piece(self.len, index, bytes))
    }

    /// Of a span of eight bytes.
    #[inline]
    pub fn load_word(self) -> u64 {
        assert_eq!(self.len, size_of::<u64>());
        touch::read(self.start, self.len);
        // SAFETY: the span is valid, and that long.
        unsafe { self.start.cast::<u64>().read_unaligned() }
    }

    #[inline]
    pub fn store_word(self, word: u64) {
        assert_eq!(self.len, size_of::<u64>());
        touch::write(self.start, self.len);
        // SAFETY: as above.
        unsafe { self.start.cast::<u64>().write_unaligned(word) }
    }

    #[inline]
    pub fn copy_from(self, source: Span<'_>) {
        assert_eq!(self.len, source.len);
        if !self.is(source) {
            touch::read(source.start, source.len);
            touch::write(self.start, self.len);
            copy(&source.into(), &self.into());
        }
    }
}

impl From<Span<'_>> for Region {
    #[inline]
    fn from(span: Span<'_>) -> Region {
        // SAFETY: the region is used for one copy, or for a transfer that is awaited while the span lives.
        unsafe { Region::bytes(span.start, span.len) }
    }
}

/// A call needs more scratch than the process can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "no memory for the {0} bytes of scratch that this call needs; use a smaller count, or a more compact datatype"
)]
pub struct NoMemory(pub usize);

/// Uninitialised bytes, aligned for any predefined type. They are the vector's spare capacity.
pub(crate) struct Scratch {
    start: *mut u8,
    len: usize,
    _words: Vec<u128>,
}

// SAFETY: it owns its allocation.
unsafe impl Send for Scratch {}
// SAFETY: shared only as spans are.
unsafe impl Sync for Scratch {}

impl Scratch {
    pub fn new(len: usize) -> Result<Self, NoMemory> {
        let mut words = Vec::new();
        words.try_reserve_exact(len.div_ceil(size_of::<u128>())).map_err(|_| NoMemory(len))?;
        Ok(Self::within(words, len))
    }

    /// As [`Scratch::new`], for a length that a constant of this crate bounds.
    pub fn bounded(len: usize) -> Self {
        Self::within(Vec::with_capacity(len.div_ceil(size_of::<u128>())), len)
    }

    pub fn zeroed(len: usize) -> Result<Self, NoMemory> {
        // SAFETY: the bytes were just allocated.
        Self::new(len).inspect(|scratch| unsafe { scratch.start.write_bytes(0, len) })
    }

    #[inline]
    pub fn span(&self) -> Span<'_> {
        Span { start: self.start, len: self.len, owner: PhantomData }
    }

    fn within(mut words: Vec<u128>, len: usize) -> Self {
        Self { start: words.as_mut_ptr().cast(), len, _words: words }
    }
}

/// A region as one span: its own memory if that has no gaps, or else scratch.
pub(crate) enum Staged<'a> {
    Direct(Span<'a>),
    Copied(&'a Region, Scratch),
}

impl<'a> Staged<'a> {
    /// Holds the region's bytes if `filled`, and otherwise only has room for them.
    #[inline]
    pub fn new(region: &'a Region, filled: bool) -> Result<Self, NoMemory> {
        if let Some(span) = Span::of(region) {
            return Ok(Self::Direct(span));
        }
        let scratch = Scratch::new(region.len())?;
        if filled {
            pack(region, 0, scratch.span());
        }
        Ok(Self::Copied(region, scratch))
    }

    #[inline]
    pub fn span(&self) -> Span<'_> {
        match self {
            Self::Direct(span) => *span,
            Self::Copied(_, scratch) => scratch.span(),
        }
    }

    /// Puts what was written to the span into the region.
    #[inline]
    pub fn store(&self) {
        if let Self::Copied(region, scratch) = self {
            unpack(scratch.span(), region, 0);
        }
    }
}

/// Where [`Span::piece`] lies in `len` bytes.
#[inline]
pub(crate) fn piece(len: usize, index: usize, bytes: usize) -> Range<usize> {
    len.min(index * bytes)..len.min((index + 1) * bytes)
}

/// Copies as much as both hold.
#[inline]
pub(crate) fn copy(data: &Region, space: &Region) {
    space.copy_from(data);
}

/// Copies the region's bytes from `offset`, until they or `out` end.
#[inline]
pub(crate) fn pack(region: &Region, offset: usize, out: Span<'_>) {
    with_room(region, offset, out, |out| region.pack_uninit(offset, out));
}

/// Has `fill` write as much of `out` as the region has bytes from `offset`.
#[inline]
pub(crate) fn with_room(
    region: &Region,
    offset: usize,
    out: Span<'_>,
    fill: impl FnOnce(&mut [MaybeUninit<u8>]),
) {
    let len = out.len.min(region.len().saturating_sub(offset));
    if len > 0 {
        touch::write(out.start, len);
        // SAFETY: the span is valid, and is not the region's memory.
        fill(unsafe { std::slice::from_raw_parts_mut(out.start.cast(), len) });
    }
}

/// Copies `data` to the region's bytes from `offset`, until either ends.
#[inline]
pub(crate) fn unpack(data: Span<'_>, region: &Region, offset: usize) {
    let len = data.len.min(region.len().saturating_sub(offset));
    if len > 0 {
        touch::read(data.start, len);
        // SAFETY: the span is valid, and is not the region's memory.
        region.unpack(offset, unsafe { std::slice::from_raw_parts(data.start, len) });
    }
}
