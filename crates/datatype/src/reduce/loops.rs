//! The loops of the kernels. Each has the contract of `Kernel::combine`.

use super::operation::Function;
use crate::copy;

/// An operation on two elements, for which every bit pattern is valid.
pub(super) trait Rule<T> {
    fn apply(a: T, b: T) -> T;
}

/// The best loop for this processor. `LANES` elements fill a few vector registers.
#[inline]
pub(super) fn vectorised<T: Copy, R: Rule<T>, const LANES: usize>() -> Function {
    #[cfg(target_arch = "x86_64")]
    if std::arch::is_x86_feature_detected!("avx2") {
        return avx2::<T, R, LANES>;
    }
    baseline::<T, R, LANES>
}

pub(super) unsafe extern "C" fn first(a: *const u8, _: *const u8, out: *mut u8, len: usize) {
    if a != out {
        // SAFETY: the caller's contract.
        unsafe { copy::bytes(a, out, len) }
    }
}

pub(super) unsafe extern "C" fn second(a: *const u8, b: *const u8, out: *mut u8, len: usize) {
    // SAFETY: the caller's contract.
    unsafe { first(b, a, out, len) }
}

pub(super) unsafe extern "C" fn scalar<T: Copy, R: Rule<T>>(
    a: *const u8,
    b: *const u8,
    out: *mut u8,
    len: usize,
) {
    // SAFETY: the caller's contract.
    unsafe { groups::<T, R, 1>(a, b, out, 0, len) };
}

unsafe extern "C" fn baseline<T: Copy, R: Rule<T>, const LANES: usize>(
    a: *const u8,
    b: *const u8,
    out: *mut u8,
    len: usize,
) {
    // SAFETY: the caller's contract.
    unsafe { groups::<T, R, 1>(a, b, out, groups::<T, R, LANES>(a, b, out, 0, len), len) };
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe extern "C" fn avx2<T: Copy, R: Rule<T>, const LANES: usize>(
    a: *const u8,
    b: *const u8,
    out: *mut u8,
    len: usize,
) {
    // SAFETY: the caller's contract.
    unsafe { groups::<T, R, 1>(a, b, out, groups::<T, R, LANES>(a, b, out, 0, len), len) };
}

/// Reduces the whole groups of `LANES` elements in bytes `at..len`, and returns where they end.
///
/// A group is read before any of it is written, so the compiler vectorises it although `out` may be an operand.
#[inline(always)]
unsafe fn groups<T: Copy, R: Rule<T>, const LANES: usize>(
    a: *const u8,
    b: *const u8,
    out: *mut u8,
    mut at: usize,
    len: usize,
) -> usize {
    while len - at >= size_of::<[T; LANES]>() {
        // SAFETY: the group ends within `len` bytes, for which the caller vouches.
        unsafe {
            let mut left = a.add(at).cast::<[T; LANES]>().read_unaligned();
            let right = b.add(at).cast::<[T; LANES]>().read_unaligned();
            for lane in 0..LANES {
                left[lane] = R::apply(left[lane], right[lane]);
            }
            out.add(at).cast::<[T; LANES]>().write_unaligned(left);
        }
        at += size_of::<[T; LANES]>();
    }
    at
}
