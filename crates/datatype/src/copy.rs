//! The loops that move bytes between a user's layout and packed form.

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::uint64x2_t as Vector;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::__m128i as Vector;
use std::convert::Infallible;
use std::mem::MaybeUninit;
use std::ops::ControlFlow::{self, Continue};
use std::ptr;

use crate::bulk;
use crate::plan::{Part, Run};
use crate::walk::{Visitor, step};

/// Copies like `memmove`, with no call up to 32 bytes.
///
/// # Safety
/// `from` must be readable and `to` writable for `size` bytes. Either may be null if `size` is zero.
#[inline(always)]
pub(crate) unsafe fn bytes(from: *const u8, to: *mut u8, size: usize) {
    // SAFETY: each arm's word is at most `size` bytes.
    unsafe {
        if size > 32 {
            if size < bulk::LEAST { ptr::copy(from, to, size) } else { bulk::copy(from, to, size) }
        } else if size > 16 {
            both_ends::<Vector>(from, to, size);
        } else if size >= 8 {
            both_ends::<u64>(from, to, size);
        } else if size >= 4 {
            both_ends::<u32>(from, to, size);
        } else if size >= 2 {
            both_ends::<u16>(from, to, size);
        } else if size == 1 {
            both_ends::<u8>(from, to, 1);
        }
    }
}

/// Packs (or unpacks) the runs that it visits to (or from) consecutive bytes.
pub(crate) struct Mover<const PACK: bool> {
    packed: *mut u8,
}

/// Items of a few runs are moved a run at a time, this many together, so that each loop has one size.
const TILE: usize = 64;

impl<const PACK: bool> Mover<PACK> {
    /// # Safety
    /// Every run visited must be valid memory, and `packed` must be valid for their total size.
    pub unsafe fn new(packed: *mut u8) -> Self {
        Mover { packed }
    }

    /// Moves `count` runs of `size` bytes, whose user-side and packed addresses `ends` gives.
    #[inline(always)]
    fn equal_runs(size: usize, count: usize, ends: impl Fn(usize) -> (*mut u8, *mut u8)) {
        macro_rules! each {
            (|$from:ident, $to:ident| $copy:expr) => {
                for (at, packed) in (0..count).map(ends) {
                    let ($from, $to) = if PACK { (at, packed) } else { (packed, at) };
                    // SAFETY: the run and its packed bytes are valid, as `new` requires.
                    unsafe { $copy }
                }
            };
            (exactly $size:expr) => {
                each!(|from, to| ptr::copy(from, to, $size))
            };
            (up to twice $half:literal) => {
                each!(|from, to| {
                    ptr::copy(from, to, $half);
                    ptr::copy(from.add(size - $half), to.add(size - $half), $half);
                })
            };
        }
        match size {
            1 => each!(exactly 1),
            2 => each!(exactly 2),
            3 => each!(exactly 3),
            4 => each!(exactly 4),
            5..8 => each!(up to twice 4),
            8 => each!(exactly 8),
            9..16 => each!(up to twice 8),
            16 => each!(exactly 16),
            17..=32 => each!(up to twice 16),
            33..=64 => each!(up to twice 32),
            65..=128 => each!(up to twice 64),
            _ => each!(exactly size),
        }
    }

    /// Moves equal runs to or from consecutive packed bytes.
    #[inline(always)]
    fn consecutive(&mut self, size: usize, count: usize, at: impl Fn(usize) -> *mut u8) {
        let packed = self.packed;
        let done = match size {
            4 if PACK => self.gather::<u32, 4>(count, &at),
            8 if PACK => self.gather::<u64, 2>(count, &at),
            _ => 0,
        };
        Self::equal_runs(size, count - done, |index| {
            (at(done + index), packed.wrapping_add((done + index) * size))
        });
        self.packed = packed.wrapping_add(count * size);
    }

    /// Packs runs of one `Word` through a vector register, because stores are scarcer than loads.
    /// Returns how many it packed.
    #[inline(always)]
    fn gather<Word: Copy, const LANES: usize>(&self, count: usize, at: impl Fn(usize) -> *mut u8) -> usize {
        const { assert!(size_of::<[Word; LANES]>() == size_of::<Vector>()) };
        for group in 0..count / LANES {
            // SAFETY: the runs and their packed bytes are valid, as `new` requires, and the sizes are equal.
            unsafe {
                let words: [_; LANES] = std::array::from_fn(|lane| load::<Word>(at(group * LANES + lane)));
                store::<Vector>(
                    self.packed.add(group * size_of::<Vector>()),
                    std::mem::transmute_copy(&words),
                );
            }
        }
        count - count % LANES
    }
}

impl<const PACK: bool> Visitor for Mover<PACK> {
    type Break = Infallible;

    #[inline(always)]
    fn run(&mut self, at: *mut u8, size: usize) -> ControlFlow<Infallible> {
        let (from, to) = if PACK { (at, self.packed) } else { (self.packed, at) };
        // SAFETY: the run and its packed bytes are valid, as `new` requires.
        unsafe { bytes(from, to, size) };
        self.packed = self.packed.wrapping_add(size);
        Continue(())
    }

    #[inline(never)]
    fn strided(&mut self, at: *mut u8, size: usize, count: usize, stride: isize) -> ControlFlow<Infallible> {
        self.consecutive(size, count, |index| step(at, index, stride));
        Continue(())
    }

    #[inline(never)]
    fn scattered(&mut self, base: *mut u8, size: usize, offsets: &[isize]) -> ControlFlow<Infallible> {
        self.consecutive(size, offsets.len(), |index| {
            // SAFETY: `consecutive` asks only for indices below the count.
            base.wrapping_offset(unsafe { *offsets.get_unchecked(index) })
        });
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
        if count >= 8 && stride.unsigned_abs() <= 256 {
            let item: usize = runs.iter().map(|run| run.item.size).sum();
            for first in (0..count).step_by(TILE) {
                let mut packed = local.packed.wrapping_add(first * item);
                for &Part { item: Run { offset, size }, .. } in runs {
                    let at = step(base, first, stride).wrapping_offset(offset);
                    let ends = |index| (step(at, index, stride), packed.wrapping_add(index * item));
                    Self::equal_runs(size, TILE.min(count - first), ends);
                    packed = packed.wrapping_add(size);
                }
            }
            self.packed = local.packed.wrapping_add(count * item);
            return Continue(());
        }
        for index in 0..count {
            for Part { item, .. } in runs {
                local.run(step(base, index, stride).wrapping_offset(item.offset), item.size)?;
            }
        }
        *self = local;
        Continue(())
    }
}

/// Copies one to two words as the first and the last.
///
/// # Safety
/// As for [`bytes`], and `size` must be at least a word.
#[inline(always)]
unsafe fn both_ends<Word: Copy>(from: *const u8, to: *mut u8, size: usize) {
    let last = size - size_of::<Word>();
    // SAFETY: both words lie within `size` bytes.
    unsafe {
        let (head, tail) = (load::<Word>(from), load::<Word>(from.add(last)));
        store(to, head);
        store(to.add(last), tail);
    }
}

/// The word may be unaligned, and may be padding.
#[inline(always)]
unsafe fn load<Word>(from: *const u8) -> MaybeUninit<Word> {
    // SAFETY: the caller vouches for the word's bytes.
    unsafe { from.cast::<MaybeUninit<Word>>().read_unaligned() }
}

#[inline(always)]
unsafe fn store<Word>(to: *mut u8, word: MaybeUninit<Word>) {
    // SAFETY: the caller vouches for the word's bytes.
    unsafe { to.cast::<MaybeUninit<Word>>().write_unaligned(word) }
}
