//! Long copies.
//!
//! The C library makes them with `rep movsb`. On AMD's Zen 3 and 4 that is ten times slower when the target lies
//! 1 to 31 bytes further into its page than the source, as a buffer from `malloc` does against one of Ferry's.
//! On Intel's processors before Ice Lake it is slower than a loop at writing lines that another core holds. From Zen 5
//! on it is up to three times as fast at that, since it does not fetch the lines, but newer C libraries avoid it there.

use std::arch::asm;
use std::ptr;

/// The C library uses vector loops below this, and again once a copy outgrows the second-level cache.
pub(crate) const LEAST: usize = 2048;

/// Whether a copy by the C library or the kernel between these addresses would be that slow.
pub fn copy_stalls(from: usize, to: usize) -> bool {
    #[cfg(target_arch = "x86_64")]
    let is_prone = vectors::AMD_FAMILY.is_some_and(|family| family <= vectors::ZEN_3_AND_4);
    #[cfg(not(target_arch = "x86_64"))]
    let is_prone = false;
    is_prone && (1..32).contains(&(to.wrapping_sub(from) % 4096))
}

/// Whether a copy of this length must fetch the lines that it writes, and so gains if they were prefetched.
#[inline]
pub fn copy_fetches_target(size: usize) -> bool {
    #[cfg(target_arch = "x86_64")]
    let is_string = matches!(*vectors::WAY, vectors::Way::String);
    #[cfg(not(target_arch = "x86_64"))]
    let is_string = false;
    size < LEAST || !is_string
}

/// Hints that this core will soon read the cache line at `address`, which need not be valid.
#[inline(always)]
pub fn prefetch_for_read(address: *const u8) {
    // SAFETY: a prefetch cannot fault, and changes no memory.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("prefetcht0 [{0}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("prfm pldl1keep, [{0}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags));
    }
}

/// Hints that this core will soon write the cache line at `address`, which need not be valid.
#[inline(always)]
pub fn prefetch_for_write(address: *const u8) {
    // SAFETY: a prefetch cannot fault, and changes no memory.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("prefetchw [{0}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("prfm pstl1keep, [{0}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags));
    }
}

/// Copies like `memmove`.
///
/// # Safety
/// `from` must be readable and `to` writable for `size` bytes, which are at least [`LEAST`].
#[inline(never)]
pub(crate) unsafe fn copy(from: *const u8, to: *mut u8, size: usize) {
    #[cfg(target_arch = "x86_64")]
    if size < vectors::MOST && from.addr().abs_diff(to.addr()) >= size {
        match *vectors::WAY {
            // SAFETY: the processor has AVX2, the ranges are apart, and the caller vouches for them.
            vectors::Way::Loop => return unsafe { vectors::copy(from, to, size) },
            // SAFETY: the ranges are apart, and the caller vouches for them.
            vectors::Way::String => return unsafe { copy_as_string(from, to, size) },
            vectors::Way::Library => {}
        }
    }
    // SAFETY: the caller vouches for both ranges.
    unsafe { ptr::copy(from, to, size) }
}

/// Copies by the processor's own instruction for that, where it has a fast one.
///
/// # Safety
/// `from` must be readable and `to` writable for `size` bytes, and the ranges must be apart.
#[inline]
pub unsafe fn copy_as_string(from: *const u8, to: *mut u8, size: usize) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("ermsb") {
        // SAFETY: the caller vouches for both ranges. Later stores are ordered after the instruction's.
        return unsafe {
            asm!(
                "rep movsb",
                inout("rsi") from => _,
                inout("rdi") to => _,
                inout("rcx") size => _,
                options(nostack, preserves_flags),
            )
        };
    }
    // SAFETY: as above.
    unsafe { ptr::copy_nonoverlapping(from, to, size) }
}

#[cfg(target_arch = "x86_64")]
mod vectors {
    use std::arch::x86_64::{__cpuid, __m256i, _mm256_loadu_si256, _mm256_storeu_si256};
    use std::sync::LazyLock;

    pub const MOST: usize = 1 << 20;
    const STEP: usize = 4 * size_of::<__m256i>();
    /// Lines that another core holds are prefetched this far ahead of the stores.
    const AHEAD: usize = 1024;

    /// In leaf 7's EDX: "fast short `rep movsb`", which came with Ice Lake.
    const FSRM: u32 = 1 << 4;

    pub const ZEN_3_AND_4: u32 = 0x19;

    #[derive(Clone, Copy)]
    pub enum Way {
        Library,
        Loop,
        String,
    }

    pub static AMD_FAMILY: LazyLock<Option<u32>> = LazyLock::new(|| {
        let signature = __cpuid(1).eax;
        (__cpuid(0).ebx.to_le_bytes() == *b"Auth")
            .then_some((signature >> 8 & 0xf) + (signature >> 20 & 0xff))
    });
    pub static WAY: LazyLock<Way> = LazyLock::new(|| match *AMD_FAMILY {
        Some(family) if family > ZEN_3_AND_4 => Way::String,
        family if is_x86_feature_detected!("avx2") && (family.is_some() || __cpuid(7).edx & FSRM == 0) => {
            Way::Loop
        }
        _ => Way::Library,
    });

    /// # Safety
    /// The ranges are valid, apart, and at least [`STEP`] long.
    #[target_feature(enable = "avx2")]
    pub unsafe fn copy(from: *const u8, to: *mut u8, size: usize) {
        // SAFETY: each step ends within the ranges.
        let step = |at: usize| unsafe {
            super::prefetch_for_write(to.wrapping_add(at + AHEAD));
            super::prefetch_for_write(to.wrapping_add(at + AHEAD + 64));
            let (from, to) = (from.add(at).cast::<__m256i>(), to.add(at).cast::<__m256i>());
            let vectors = [0, 1, 2, 3].map(|part| _mm256_loadu_si256(from.add(part)));
            for (part, vector) in vectors.into_iter().enumerate() {
                _mm256_storeu_si256(to.add(part), vector);
            }
        };
        // The first and last steps overlap the others, whose stores then never straddle two lines.
        step(0);
        let mut at = STEP - to.addr() % 64;
        while at < size - STEP {
            step(at);
            at += STEP;
        }
        step(size - STEP);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(target_arch = "x86_64")]
    fn every_way_copies_exactly_the_range() {
        let source: Vec<u8> = (0..2 * LEAST).map(|at| (at % 251) as u8).collect();
        let by_loop = is_x86_feature_detected!("avx2").then_some(vectors::copy as unsafe fn(_, _, _));
        for way in by_loop.into_iter().chain([copy_as_string as _]) {
            for skew in 0..200 {
                let (mut target, range) = (vec![255; source.len()], skew..LEAST + 3 * skew);
                let mut wanted = target.clone();
                wanted[range.clone()].copy_from_slice(&source[..range.len()]);
                // SAFETY: both ranges are within their vectors.
                unsafe { way(source.as_ptr(), target.as_mut_ptr().add(skew), range.len()) };
                assert!(target == wanted, "{range:?}");
            }
        }
    }

    #[test]
    fn any_alignment_length_and_overlap_gives_what_memmove_does() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut bytes = vec![0; 4 * LEAST];
            random.fill(&mut bytes);
            let (mut wanted, size) = (bytes.clone(), LEAST + random.usize(..300));
            let [from, to] = [0; 2].map(|_| random.usize(..=bytes.len() - size));
            wanted.copy_within(from..from + size, to);
            let base = bytes.as_mut_ptr();
            // SAFETY: both ranges are within the vector.
            unsafe { copy(base.add(from), base.add(to), size) };
            assert!(bytes == wanted, "{size} bytes from {from} to {to}");
        }
    }
}
