//! This process's runtime, and whether its job is still running.

use std::mem;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ferry_runtime::Runtime;

use crate::{Error, ErrorKind, Result};

pub(crate) type AnyError = Box<dyn std::error::Error>;

/// What Rust gives a process that panics.
pub(crate) const PANIC_STATUS: i32 = 101;

/// The runtime. It is never dropped, so whatever outlives the job refers to nothing that has been freed.
pub(crate) static RUNTIME: OnceLock<Runtime> = OnceLock::new();
pub(crate) static ENDED: AtomicBool = AtomicBool::new(false);

#[inline(always)]
pub(crate) fn runtime() -> &'static Runtime {
    RUNTIME.get().expect("whatever calls this came from a communicator")
}

/// Marks a request that is already over with the time, which `wait_any` goes by.
#[inline(always)]
pub(crate) fn dated(request: ferry_runtime::Request) -> ferry_runtime::Request {
    RUNTIME.get().map_or(request, |runtime| runtime.dated(request))
}

#[inline(always)]
pub(crate) fn check_running() -> Result<()> {
    if ENDED.load(Relaxed) {
        return Err(Error::new(ErrorKind::Ended, "the job has ended; make this call before `run` returns"));
    }
    Ok(())
}

/// Ends the job if `work` unwinds, since that could free a buffer in flight. The hook would have ended it already,
/// but a program may replace the hook.
#[inline(always)]
pub(crate) fn without_unwinding<T>(work: impl FnOnce() -> T) -> T {
    struct AbortOnUnwind;
    impl Drop for AbortOnUnwind {
        #[cold]
        fn drop(&mut self) {
            runtime().abort(PANIC_STATUS, "panicked");
        }
    }
    let guard = AbortOnUnwind;
    let result = work();
    mem::forget(guard);
    result
}
