//! Starting and ending this process's part in the job, and what a panic does to it.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{panic, process};

use ferry_runtime::Runtime;

use crate::job::{ENDED, PANIC_STATUS, RUNTIME, runtime, without_unwinding};
use crate::{Comm, Error, ErrorKind, Result, launch, observed};

static BEGUN: AtomicBool = AtomicBool::new(false);

/// Joins the job that this process was started in, runs `body`, and then waits for every other rank to finish.
///
/// `body` gets the communicator of all ranks. With no launcher, the job is this process alone. A process calls this
/// or [`run_on`] once, and whatever outlives the call gives [`ErrorKind::Ended`].
///
/// An error from `body`, or a panic on any thread meanwhile, ends the whole job with this rank's number and the
/// message. So the call itself fails only if there is no job to join.
///
/// ```
/// let size = ferry::run(|world| Ok(world.size()))?;
/// assert_eq!(size, 1);
/// # Ok::<(), ferry::Error>(())
/// ```
#[track_caller]
pub fn run<T>(body: impl FnOnce(Comm) -> Result<T, Box<dyn std::error::Error>>) -> Result<T> {
    if BEGUN.swap(true, Relaxed) {
        return Err(Error::new(
            ErrorKind::Other,
            "this process has already joined a job; call `run` only once",
        ));
    }
    let started = Runtime::start().map_err(Error::of)?;
    let runtime = RUNTIME.get_or_init(|| started);
    let (world, _) = ferry_runtime::Comm::predefined(runtime).map_err(Error::of)?;
    // A job that spawned this one waits until this one has connected to it.
    world.connect_to_parents().map_err(Error::of)?;
    observed::IS_OBSERVED.store(runtime.is_observed(), Relaxed);
    end_job_on_panic();
    let value = without_unwinding(|| body(Comm::new(world.clone())));
    let value = value.unwrap_or_else(|error| runtime.abort(1, &with_causes(&*error)));
    ENDED.store(true, Relaxed);
    let _call = observed::enter("MPI_Finalize");
    runtime.finalize();
    Ok(value)
}

/// Like [`run`], but with no launcher this process becomes one, for `ranks` ranks on this host.
///
/// It then starts copies of the program with the same arguments, and exits with the job's status. So what comes
/// before the call runs in every copy and in the original, and what follows runs only in the copies. Under a
/// launcher, `ranks` is ignored. In a test, use [`macro@crate::test`].
#[track_caller]
pub fn run_on<T>(
    ranks: usize,
    body: impl FnOnce(Comm) -> Result<T, Box<dyn std::error::Error>>,
) -> Result<T> {
    if ferry_bootstrap::is_launched() {
        return run(body);
    }
    process::exit(launch::this_program(ranks)?.into())
}

fn end_job_on_panic() {
    let earlier = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        earlier(panic);
        if !ENDED.load(Relaxed) {
            let place = panic.location().map_or(String::new(), |place| format!(" at {place}"));
            let message = panic.payload_as_str().unwrap_or("a value that is not text");
            runtime().abort(PANIC_STATUS, &format!("panicked{place}: {message}"));
        }
    }));
}

fn with_causes(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
