//! Steps from a call in Ferry's Fortran libraries to the program's, at the cost of one load.
//!
//! Each function of those has a frame of one size at each of its calls. So the unwinder is asked once where the frame
//! keeps its return address, and the answer holds for every later call from there.

use std::ffi::{c_int, c_void};

use super::loaded::Caller;
use super::stack::is_among;

/// How the names of the libraries start.
const LIBRARIES: [&str; 4] = ["libferry_fortran.", "libmpifort.", "libmpichfort.", "libmpi_mpifh."];
const WORD: usize = size_of::<usize>();

/// Where a call that is under way will return to.
#[derive(Clone, Copy)]
pub struct Return {
    address: usize,
    /// The stack pointer once it has.
    stack: usize,
}

/// What makes a call.
pub(crate) enum Role {
    Program,
    /// A Fortran procedure, which passes the program's call on.
    Binding,
    /// Any other function of a Fortran library.
    BindingsOwn,
}

/// The frame of the function that one address is in.
pub(crate) struct Frame {
    size: usize,
    /// Where its return address is, from its lowest byte.
    slot: usize,
}

unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: extern "C" fn(*mut c_void, *mut c_void) -> c_int,
        state: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetIP(context: *mut c_void) -> usize;
    fn _Unwind_GetCFA(context: *mut c_void) -> usize;
}

impl Return {
    pub const UNKNOWN: Self = Self { address: 0, stack: 0 };

    /// # Safety
    /// They must be those of a call that the calling thread is in, for as long as the value is used.
    #[inline(always)]
    pub unsafe fn new(address: usize, stack: usize) -> Self {
        Self { address, stack }
    }

    #[inline(always)]
    pub fn address(self) -> usize {
        self.address
    }
}

impl Role {
    pub fn of(back: Return) -> Self {
        let is_fortrans = |caller: &Caller| is_among(&caller.file, &LIBRARIES);
        let is_procedure =
            |name: String| name.to_ascii_lowercase().trim_start_matches('p').starts_with("mpi");
        match Caller::of(back.address)
            .filter(is_fortrans)
            .map(|caller| caller.symbol.is_some_and(is_procedure))
        {
            Some(true) => Self::Binding,
            Some(false) => Self::BindingsOwn,
            None => Self::Program,
        }
    }
}

impl Frame {
    /// That of the function which the call returns to.
    pub fn of(back: Return) -> Option<Self> {
        let outer = returns().into_iter().find(|outer| outer.stack > back.stack)?;
        let size = outer.stack - back.stack;
        // SAFETY: the word is within the frame, which is on this thread's stack.
        let holds_it = |slot: &usize| unsafe { word_at(back.stack + slot) } == outer.address;
        // A call pushes it on x86-64. On AArch64 the function stores it, below its variables.
        let mut slots = (0..size).step_by(WORD);
        let slot = if cfg!(target_arch = "x86_64") { slots.rfind(holds_it) } else { slots.find(holds_it) };
        Some(Self { size, slot: slot? })
    }

    /// Where the function itself will return to.
    ///
    /// # Safety
    /// The frame must have been made from a call that returns to the same address as this one.
    #[inline]
    pub unsafe fn leave(&self, back: Return) -> Return {
        // SAFETY: the frame has the size that it had then.
        Return { address: unsafe { word_at(back.stack + self.slot) }, stack: back.stack + self.size }
    }
}

/// Those of all the calling thread's calls, the innermost first.
fn returns() -> Vec<Return> {
    extern "C" fn visit(context: *mut c_void, found: *mut c_void) -> c_int {
        // SAFETY: the unwinder passes its own context, and the vector below.
        unsafe {
            let back = Return { address: _Unwind_GetIP(context), stack: _Unwind_GetCFA(context) };
            (*found.cast::<Vec<Return>>()).push(back);
        }
        0
    }
    let mut found = Vec::<Return>::new();
    // SAFETY: the vector outlives the call.
    unsafe { _Unwind_Backtrace(visit, (&raw mut found).cast()) };
    found
}

/// # Safety
/// The address must be within a frame of the calling thread.
#[inline]
unsafe fn word_at(address: usize) -> usize {
    // SAFETY: the caller's contract.
    unsafe { std::ptr::with_exposed_provenance::<usize>(address).read_volatile() }
}
