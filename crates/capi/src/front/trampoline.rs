//! Stands in a jump table for every function: asks [`dispatch`] for the entry point, and jumps there with the
//! arguments untouched. A stub leaves its slot's address in a scratch register. No MPI function takes a real number.

use super::rebind::dispatch;

pub(super) fn address() -> *mut () {
    trampoline as *mut ()
}

/// Seven pushes and the return address keep the stack aligned.
#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
extern "C" fn trampoline() {
    std::arch::naked_asm!(
        "push rdi; push rsi; push rdx; push rcx; push r8; push r9; push rax",
        "mov rdi, r11; mov rsi, [rsp + 56]; lea rdx, [rsp + 64]; call {dispatch}; mov r11, rax",
        "pop rax; pop r9; pop r8; pop rcx; pop rdx; pop rsi; pop rdi",
        "jmp r11",
        dispatch = sym dispatch,
    )
}

#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
extern "C" fn trampoline() {
    std::arch::naked_asm!(
        "stp x29, x30, [sp, #-80]!; stp x0, x1, [sp, #16]; stp x2, x3, [sp, #32]",
        "stp x4, x5, [sp, #48]; stp x6, x7, [sp, #64]",
        "mov x0, x16; mov x1, x30; add x2, sp, #80; bl {dispatch}; mov x17, x0",
        "ldp x6, x7, [sp, #64]; ldp x4, x5, [sp, #48]",
        "ldp x2, x3, [sp, #32]; ldp x0, x1, [sp, #16]; ldp x29, x30, [sp], #80",
        "br x17",
        dispatch = sym dispatch,
    )
}
