//! The MPI call that each thread is in, for the observers: the report, the trace and `--strict`.
//!
//! A language front marks its calls only if the runtime [is observed](Runtime::is_observed).

use std::cell::Cell;

use crate::Runtime;

thread_local! {
    static CURRENT: Cell<Option<Current>> = const { Cell::new(None) };
}

#[derive(Clone, Copy)]
pub struct Current {
    /// As in C: `MPI_Send`.
    pub name: &'static str,
    /// The address that the call returns to, or zero if that is not known.
    pub caller: usize,
    /// The bytes in the buffers that the call only reads, and in those that it may write.
    pub bytes: [usize; 2],
}

/// Ends a call when it is dropped. A callback may make calls within a call.
pub struct Entered {
    outer: Option<Current>,
}

pub fn enter(name: &'static str, caller: usize) -> Entered {
    Entered { outer: CURRENT.replace(Some(Current { name, caller, bytes: [0; 2] })) }
}

pub fn current() -> Option<Current> {
    CURRENT.get()
}

/// Counts a buffer of the current call.
pub fn add_bytes(is_written: bool, bytes: usize) {
    if let Some(mut call) = current() {
        call.bytes[usize::from(is_written)] += bytes;
        CURRENT.set(Some(call));
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        CURRENT.set(self.outer);
    }
}

impl Runtime {
    /// Whether anything wants to know of each call. The answer does not change.
    pub fn is_observed(&self) -> bool {
        self.settings().is_strict()
    }
}
