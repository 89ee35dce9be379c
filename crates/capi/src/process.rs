//! The process's one runtime, which runs while the world model or some session uses it.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Mutex, OnceLock};

use ferry_runtime::Runtime;
use ferry_settings::Settings;

use crate::calls::tools::performance::count_for_early_tools;
use crate::error::{Error, Result};
use crate::objects::lock;
use crate::{abi, fail};

static RUNTIME: OnceLock<Runtime> = OnceLock::new();
static PAUSED: AtomicBool = AtomicBool::new(false);
/// Whether a thread may make a call while another waits in one.
static MANY_CALLERS: AtomicBool = AtomicBool::new(true);
static WORLD_ENDED: AtomicBool = AtomicBool::new(false);
/// The process that has asked to close the runtime at its exit, or zero. A forked child must leave it alone.
static CLOSER: AtomicU32 = AtomicU32::new(0);
static USERS: Mutex<Users> = Mutex::new(Users { count: 0, threaded: 0, closed: false });
/// The variables that tools have set. Its lock is held while the runtime starts.
static CHANGES: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());

/// The world model and the sessions.
struct Users {
    count: usize,
    /// Those with `MPI_THREAD_MULTIPLE`.
    threaded: usize,
    closed: bool,
}

/// Adds a user of the runtime. The first joins the job.
pub fn start(thread_level: i32) -> Result<&'static Runtime> {
    let mut users = lock(&USERS);
    let runtime = match RUNTIME.get() {
        _ if users.closed => fail!(ERR_OTHER, "the process is exiting, and has left its job"),
        Some(runtime) => runtime,
        None => {
            let changes = lock(&CHANGES);
            let started = Runtime::start_with(&changes)?;
            let runtime = RUNTIME.get_or_init(|| started);
            runtime.keep_pending_receives();
            count_for_early_tools(runtime);
            crate::hook::attach(runtime);
            runtime
        }
    };
    if PAUSED.swap(false, Relaxed) {
        runtime.resume();
    }
    users.count += 1;
    users.threaded += usize::from(thread_level == abi::THREAD_MULTIPLE);
    users.promise(runtime);
    Ok(runtime)
}

#[inline(always)]
pub fn runtime() -> Result<&'static Runtime> {
    RUNTIME.get().filter(|_| !PAUSED.load(Relaxed)).ok_or_else(not_running)
}

#[inline(always)]
pub fn has_many_callers() -> bool {
    MANY_CALLERS.load(Relaxed)
}

/// Whether no session goes on, and the world's thread level is below `MPI_THREAD_MULTIPLE`. Ask once it has begun.
pub fn is_world_alone_with_one_caller() -> bool {
    !has_many_callers() && !WORLD_ENDED.load(Relaxed)
}

/// Ends the world model, once every rank does.
pub fn end_world(thread_level: i32) -> Result<()> {
    let (runtime, mut users) = (runtime()?, lock(&USERS));
    if users.count == 1 {
        runtime.end_world(true);
        rest();
    } else {
        // Other ranks may be waiting for what this one's sessions have yet to do.
        drop(users);
        runtime.end_world(false);
        WORLD_ENDED.store(true, Relaxed);
        return end_session(thread_level);
    }
    WORLD_ENDED.store(true, Relaxed);
    users.remove(runtime, thread_level);
    Ok(())
}

pub fn end_session(thread_level: i32) -> Result<()> {
    let (runtime, mut users) = (runtime()?, lock(&USERS));
    if users.count == 1 {
        runtime.pause();
        rest();
    }
    users.remove(runtime, thread_level);
    Ok(())
}

/// The runtime once it has started, even if nothing uses it any more.
pub fn started_runtime() -> Option<&'static Runtime> {
    RUNTIME.get()
}

/// The job's settings, or those that it would start with now.
pub fn settings() -> Result<Settings> {
    RUNTIME.get().map_or_else(|| settings_with(&lock(&CHANGES)), |runtime| Ok(runtime.settings().clone()))
}

/// Sets `FERRY_` variables for this process's runtime alone: all of them, or none if the result would be refused.
pub fn change_settings(variables: impl Iterator<Item = (String, String)>) -> Result<()> {
    let mut changes = lock(&CHANGES);
    if RUNTIME.get().is_some() {
        fail!(T_ERR_CVAR_SET_NEVER, "the settings are fixed once the process has joined its job");
    }
    let wanted = changes.clone().into_iter().chain(variables).collect();
    settings_with(&wanted).map(|_| *changes = wanted)
}

/// Ends the job with `status`, and says why and at which line of the program.
pub fn abort(status: i32, reason: &str) -> ! {
    let place = ferry_runtime::site::current_line().map_or(String::new(), |line| format!(" (at {line})"));
    let reason = &format!("{}{place}", reason.trim_end());
    if let Ok(runtime) = runtime() {
        runtime.abort(status, reason);
    }
    eprintln!("ferry: {reason}");
    std::process::exit(status)
}

/// Ends this process alone, which the others take as its failure. Exit handlers are skipped, since they may call MPI.
pub fn die(status: i32, reason: &str) -> ! {
    eprintln!("ferry: {reason}");
    // SAFETY: a null stream stands for all of them, and `_exit` takes only a number.
    unsafe {
        libc::fflush(std::ptr::null_mut());
        libc::_exit(status)
    }
}

impl Users {
    fn remove(&mut self, runtime: &Runtime, thread_level: i32) {
        self.count -= 1;
        self.threaded -= usize::from(thread_level == abi::THREAD_MULTIPLE);
        self.promise(runtime);
    }

    /// A thread level binds only the calls of its own session, so two sessions may have a thread each.
    fn promise(&self, runtime: &Runtime) {
        let has_one_caller = self.count == 1 && self.threaded == 0;
        MANY_CALLERS.store(!has_one_caller, Relaxed);
        runtime.expect_one_caller(has_one_caller);
    }
}

/// Follows a pause. The handler is added only now, because the program's own exit handlers may be what ends MPI.
fn rest() {
    PAUSED.store(true, Relaxed);
    if CLOSER.swap(std::process::id(), Relaxed) == 0 {
        // SAFETY: the library is never unloaded, so the function outlives the process's exit.
        unsafe { libc::atexit(close) };
    }
}

extern "C" fn close() {
    if CLOSER.swap(0, Relaxed) != std::process::id() {
        return;
    }
    // Another thread that holds the lock is still using MPI.
    if let (Ok(mut users), Some(runtime)) = (USERS.try_lock(), RUNTIME.get())
        && users.count == 0
    {
        users.closed = true;
        runtime.close();
    }
}

fn settings_with(changes: &BTreeMap<String, String>) -> Result<Settings> {
    Settings::load_over(changes).map_err(|error| Error::new(abi::T_ERR_INVALID, error.to_string()))
}

#[cold]
#[inline(never)]
fn not_running() -> Error {
    let message = match (WORLD_ENDED.load(Relaxed), PAUSED.load(Relaxed)) {
        (true, _) => "MPI_Finalize has already been called",
        (false, true) => "every session has been finalized; call MPI_Session_init or MPI_Init first",
        (false, false) => "call MPI_Init first",
    };
    Error::new(abi::ERR_OTHER, message.into())
}
