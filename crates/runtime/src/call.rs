//! The MPI call that each thread is in, for the observers: the report, the trace and `--strict`.
//!
//! A language front marks its calls only if the runtime [is observed](Runtime::is_observed).

use std::cell::Cell;
use std::panic::Location;

use crate::Runtime;
use crate::report::log::{self, Logged};
use crate::site::Return;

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

/// Where in the program a call is.
#[derive(Clone, Copy)]
pub enum Origin {
    Return(Return),
    Source(&'static Location<'static>),
}

/// Ends a call when it is dropped. A callback may make calls within a call.
pub struct Entered {
    outer: Option<Current>,
    logged: Option<Logged>,
}

#[inline]
pub fn enter(name: &'static str, origin: Origin) -> Entered {
    let caller = if let Origin::Return(back) = origin { back.address() } else { 0 };
    let outer = CURRENT.replace(Some(Current { name, caller, bytes: [0; 2] }));
    Entered { outer, logged: log::begin(name, origin) }
}

#[inline]
pub fn current() -> Option<Current> {
    CURRENT.get()
}

/// Counts a buffer of the current call.
#[inline]
pub fn add_bytes(is_written: bool, bytes: usize) {
    log::note_buffer(bytes);
    if let Some(mut call) = current() {
        let sum = &mut call.bytes[usize::from(is_written)];
        *sum = sum.saturating_add(bytes);
        CURRENT.set(Some(call));
    }
}

impl Origin {
    /// Differs between sites.
    #[inline(always)]
    pub(crate) fn address(self) -> usize {
        match self {
            Self::Return(back) => back.address(),
            Self::Source(location) => std::ptr::from_ref(location).addr(),
        }
    }
}

impl Drop for Entered {
    #[inline]
    fn drop(&mut self) {
        if let (Some(Current { bytes: [read, written], .. }), Some(logged)) =
            (CURRENT.replace(self.outer), self.logged)
        {
            logged.end(if read > 0 { read } else { written });
        }
    }
}

impl Runtime {
    /// Whether anything wants to know of each call. The answer does not change.
    pub fn is_observed(&self) -> bool {
        self.settings().is_strict() || self.platform().reporter.is_wanted()
    }
}
