//! The loops that move bytes between a user's layout and packed form.

use std::convert::Infallible;
use std::mem::MaybeUninit;
use std::ops::ControlFlow::{self, Continue};

use crate::plan::{Part, Run};
use crate::walk::{Visitor, step};

/// Copies like `memmove`, with no call up to 32 bytes.
///
/// # Safety
/// `from` must be readable and `to` writable for `size` bytes. Either may be null if `size` is zero.
#[inline(always)]
pub(crate) unsafe fn bytes(from: *const u8, to: *mut u8, size: usize) {
    // SAFETY: each arm's width is at most `size`.
    unsafe {
        if size > 32 {
            std::ptr::copy(from, to, size);
        } else if size > 16 {
            both_ends::<16>(from, to, size);
        } else if size >= 8 {
            both_ends::<8>(from, to, size);
        } else if size >= 4 {
            both_ends::<4>(from, to, size);
        } else if size >= 2 {
            both_ends::<2>(from, to, size);
        } else if size == 1 {
            both_ends::<1>(from, to, 1);
        }
    }
}

/// Packs (or unpacks) the runs that it visits to (or from) consecutive bytes.
pub(crate) struct Mover<const PACK: bool> {
    packed: *mut u8,
}

impl<const PACK: bool> Mover<PACK> {
    /// # Safety
    /// Every run visited must be valid memory, and `packed` must be valid for their total size.
    pub unsafe fn new(packed: *mut u8) -> Self {
        Mover { packed }
    }

    /// The source and destination for a run.
    #[inline(always)]
    fn ends(at: *mut u8, packed: *mut u8) -> (*const u8, *mut u8) {
        if PACK { (at, packed) } else { (packed, at) }
    }

    /// Moves runs of exactly `N` bytes, four at a time so that the packed side uses wide accesses.
    #[inline(always)]
    fn exact<const N: usize>(&self, mut at: *mut u8, count: usize, stride: isize) {
        let mut packed = self.packed.cast::<[Chunk<N>; 4]>();
        for _ in 0..count / 4 {
            let run = |index| step(at, index, stride).cast::<Chunk<N>>();
            // SAFETY: these four runs and their packed bytes are valid, as `new` requires.
            unsafe {
                if PACK {
                    packed.write([run(0).read(), run(1).read(), run(2).read(), run(3).read()]);
                } else {
                    let [a, b, c, d] = packed.read();
                    run(0).write(a);
                    run(1).write(b);
                    run(2).write(c);
                    run(3).write(d);
                }
            }
            (at, packed) = (step(at, 4, stride), packed.wrapping_add(1));
        }
        Mover::<PACK> { packed: packed.cast() }.between::<N>(at, N, count % 4, stride);
    }

    /// Moves runs of `N` to `2 * N` bytes.
    #[inline(always)]
    fn between<const N: usize>(&self, at: *mut u8, size: usize, count: usize, stride: isize) {
        for index in 0..count {
            let (from, to) = Self::ends(step(at, index, stride), self.packed.wrapping_add(index * size));
            // SAFETY: the run and its packed bytes are valid, as `new` requires.
            unsafe { both_ends::<N>(from, to, size) };
        }
    }
}

impl<const PACK: bool> Visitor for Mover<PACK> {
    type Break = Infallible;

    #[inline(always)]
    fn run(&mut self, at: *mut u8, size: usize) -> ControlFlow<Infallible> {
        let (from, to) = Self::ends(at, self.packed);
        // SAFETY: the run and its packed bytes are valid, as `new` requires.
        unsafe { bytes(from, to, size) };
        self.packed = self.packed.wrapping_add(size);
        Continue(())
    }

    #[inline(never)]
    fn strided(&mut self, at: *mut u8, size: usize, count: usize, stride: isize) -> ControlFlow<Infallible> {
        match size {
            1 => self.exact::<1>(at, count, stride),
            2 => self.exact::<2>(at, count, stride),
            4 => self.exact::<4>(at, count, stride),
            8 => self.exact::<8>(at, count, stride),
            16 => self.exact::<16>(at, count, stride),
            3 => self.between::<2>(at, size, count, stride),
            5..8 => self.between::<4>(at, size, count, stride),
            9..16 => self.between::<8>(at, size, count, stride),
            17..=32 => self.between::<16>(at, size, count, stride),
            33..=64 => self.between::<32>(at, size, count, stride),
            65..=128 => self.between::<64>(at, size, count, stride),
            _ => return (0..count).try_for_each(|index| self.run(step(at, index, stride), size)),
        }
        self.packed = self.packed.wrapping_add(count * size);
        Continue(())
    }

    #[inline(never)]
    fn runs(
        &mut self,
        base: *mut u8,
        runs: &[Part<Run>],
        count: usize,
        stride: isize,
    ) -> ControlFlow<Infallible> {
        // A local cursor stays in a register.
        let mut local = Mover::<PACK> { packed: self.packed };
        for index in 0..count {
            let base = step(base, index, stride);
            for Part { item, .. } in runs {
                local.run(base.wrapping_offset(item.offset), item.size)?;
            }
        }
        *self = local;
        Continue(())
    }
}

/// Unaligned bytes, which may be padding.
type Chunk<const N: usize> = MaybeUninit<[u8; N]>;

/// Copies `N..=2 * N` bytes as their first `N` and their last `N`.
///
/// # Safety
/// As for [`bytes`], and `size` must be at least `N`.
#[inline(always)]
unsafe fn both_ends<const N: usize>(from: *const u8, to: *mut u8, size: usize) {
    // SAFETY: both chunks lie within `size` bytes.
    unsafe {
        let (head, tail) = (from.cast::<Chunk<N>>().read(), from.add(size - N).cast::<Chunk<N>>().read());
        to.cast::<Chunk<N>>().write(head);
        to.add(size - N).cast::<Chunk<N>>().write(tail);
    }
}
