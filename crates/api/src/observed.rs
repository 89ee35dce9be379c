//! Shows each call to the report, the trace and `--strict`, under its name in C and with its caller's line.

use std::panic::Location;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ferry_runtime::call::{self, Entered, Origin};

use crate::{Comm, job};

pub(crate) static IS_OBSERVED: AtomicBool = AtomicBool::new(false);

/// Marks a call until the result is dropped. The calls that it is made of are not marked again.
#[inline(always)]
#[track_caller]
pub(crate) fn enter(name: &'static str) -> Option<Entered> {
    enter_with(name, || 0)
}

/// The same for a call with a buffer.
#[inline(always)]
#[track_caller]
pub(crate) fn enter_with(name: &'static str, bytes: impl FnOnce() -> usize) -> Option<Entered> {
    enter_at(name, Location::caller(), bytes)
}

#[inline(always)]
pub(crate) fn enter_at(
    name: &'static str,
    location: &'static Location<'static>,
    bytes: impl FnOnce() -> usize,
) -> Option<Entered> {
    if IS_OBSERVED.load(Relaxed) { observe(name, location, bytes()) } else { None }
}

/// Counts a buffer whose size the call has only now learnt.
pub(crate) fn add_bytes(bytes: usize) {
    if IS_OBSERVED.load(Relaxed) {
        call::add_bytes(true, bytes);
    }
}

#[cold]
#[inline(never)]
fn observe(name: &'static str, location: &'static Location<'static>, bytes: usize) -> Option<Entered> {
    let entered = call::current().is_none().then(|| call::enter(name, Origin::Source(location)))?;
    call::add_bytes(false, bytes);
    Some(entered)
}

impl Comm {
    /// Stops or resumes this process's part of `--report` and `--trace`, as `MPI_Pcontrol` does.
    pub fn set_profiling(&self, is_on: bool) {
        if job::check_running().is_ok() {
            self.raw.runtime().set_profiling(is_on);
        }
    }
}
