//! The process's one runtime.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};

use ferry_runtime::Runtime;

use crate::abi;
use crate::error::{Error, Result};
use crate::objects::lock;

static RUNTIME: OnceLock<Runtime> = OnceLock::new();
static ENDED: AtomicBool = AtomicBool::new(false);

/// Joins the job, unless this process already has.
pub fn start() -> Result<&'static Runtime> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _guard = lock(&ONE_AT_A_TIME);
    if RUNTIME.get().is_none() {
        let started = Runtime::start()?;
        RUNTIME.get_or_init(|| started);
    }
    runtime()
}

#[inline(always)]
pub fn runtime() -> Result<&'static Runtime> {
    RUNTIME.get().filter(|_| !ENDED.load(Relaxed)).ok_or_else(not_running)
}

/// Leaves the job for good, once every rank does.
pub fn end() -> Result<()> {
    runtime()?.finalize();
    ENDED.store(true, Relaxed);
    Ok(())
}

/// Ends the job with `status`, and says why.
pub fn abort(status: i32, reason: &str) -> ! {
    if let Ok(runtime) = runtime() {
        runtime.abort(status, reason);
    }
    eprintln!("ferry: {reason}");
    std::process::exit(status)
}

#[cold]
#[inline(never)]
fn not_running() -> Error {
    let message =
        if ENDED.load(Relaxed) { "MPI_Finalize has already been called" } else { "call MPI_Init first" };
    Error::new(abi::ERR_OTHER, message.into())
}
