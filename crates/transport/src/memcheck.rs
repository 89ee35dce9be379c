//! Tells valgrind of bytes that another process or an adapter writes, which it cannot see, and asks it about buffers.

/// `VG_USERREQ__MAKE_MEM_DEFINED_IF_ADDRESSABLE`.
const MAKE_DEFINED: usize = (b'M' as usize) << 24 | (b'C' as usize) << 16 | 11;
/// `VG_USERREQ__CHECK_MEM_IS_ADDRESSABLE`.
const CHECK_ADDRESSABLE: usize = (b'M' as usize) << 24 | (b'C' as usize) << 16 | 4;
const RUNNING_ON_VALGRIND: usize = 0x1001;

/// Outside valgrind this is five instructions that do nothing.
#[inline]
pub fn mark_filled_elsewhere(start: *const u8, len: usize) {
    request(&[MAKE_DEFINED, start as usize, len, 0, 0, 0]);
}

pub fn is_under_valgrind() -> bool {
    request(&[RUNNING_ON_VALGRIND, 0, 0, 0, 0, 0]) != 0
}

/// Null if there is none, or no valgrind. Otherwise valgrind reports it too, with where the memory was allocated.
pub fn first_unaddressable(start: *const u8, len: usize) -> *const u8 {
    std::ptr::without_provenance(request(&[CHECK_ADDRESSABLE, start as usize, len, 0, 0, 0]))
}

#[cfg(target_arch = "x86_64")]
#[inline]
fn request(words: &[usize; 6]) -> usize {
    let answer;
    // SAFETY: the rotations add up to two whole turns and the exchange changes nothing. Valgrind reads `words`.
    unsafe {
        std::arch::asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") words, inout("rdx") 0_usize => answer, options(nostack),
        );
    }
    answer
}

#[cfg(target_arch = "aarch64")]
#[inline]
fn request(words: &[usize; 6]) -> usize {
    let answer;
    // SAFETY: the rotations add up to two whole turns and the `orr` changes nothing. Valgrind reads `words`.
    unsafe {
        std::arch::asm!(
            "ror x12, x12, #3", "ror x12, x12, #13", "ror x12, x12, #51", "ror x12, x12, #61", "orr x10, x10, x10",
            in("x4") words, inout("x3") 0_usize => answer, options(nostack),
        );
    }
    answer
}
