//! How the ranks of a job find each other. This crate is internal to Ferry.
//!
//! [`connect`] joins whichever launcher started this process. [`proof`] lets two ends of any
//! connection show that they belong to one job. [`server`] is the launcher's side, and [`wire`] is what the two say.

mod adoption;
mod alone;
pub mod buffers;
mod exchange;
mod ferry;
mod foreign;
pub mod frame;
pub mod poll;
pub mod proof;
pub mod seal;
pub mod server;
pub mod stdio;
pub mod sys;
pub mod wire;

use std::fmt;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};

pub use foreign::is_foreign_variable;

/// The version that every handshake checks. Raise it with any change to what ranks or launchers say to each other:
/// packets, frames or shared memory.
pub const WIRE_VERSION: u16 = 5;

/// The job's secret.
pub type JobKey = [u8; 32];

/// A rank's line to its launcher. Keep it for the life of the process.
///
/// Any thread may call any method while another waits in [`Bootstrap::fence`]. A launcher that
/// has gone, or refuses a request, ends the process with a message.
pub trait Bootstrap: Send + Sync {
    fn identity(&self) -> &Identity;

    /// Offers a value to every rank, from the next fence on. Put each key once in a job.
    fn put(&self, key: &str, value: &[u8]);

    /// Sleeps until every rank has called it, and publishes what they put.
    fn fence(&self);

    /// A value that some rank put before a fence. `owner` is a guess at which; a wrong one only
    /// costs time. Asking for a key that no one put ends the job.
    fn get(&self, key: &str, owner: u32) -> Vec<u8>;

    /// Tells the launcher that this process may now exit. Waits for no other rank.
    /// Only Ferry's own launcher takes requests after this.
    fn finalize(&self);

    /// The process may exit, after [`finalize`](Self::finalize), or may [`resume`](Self::resume) and fence again.
    fn pause(&self) {}

    /// The process is using MPI again, so that its exit would be a failure.
    fn resume(&self) {}

    /// The last call. It may wait for the jobs that this process has spawned.
    fn close(&self) {
        self.finalize();
    }

    /// A new connection to Ferry's PMI server, for a [`wire::Request::Serve`].
    fn call_launcher(&self) -> Result<UnixStream, Error> {
        let message = "the launcher that started this job cannot spawn or keep names for Ferry. Use Ferry's mpiexec; \
                       for names, setting FERRY_NAME_DIRECTORY is enough";
        Err(Error(message.into()))
    }

    /// Ends the whole job with this status, after flushing C's streams. `message` is printed
    /// after "ferry: rank N: ", so it should not name this rank: Ferry's launcher merges equal ones.
    fn abort(&self, code: i32, message: &str) -> !;

    fn rank(&self) -> u32 {
        self.identity().rank
    }

    fn size(&self) -> u32 {
        self.identity().size
    }

    /// Which of the job's programs this is: `MPI_APPNUM`.
    fn app_number(&self) -> u32 {
        self.identity().app_number
    }

    /// How many ranks the job's hosts have room for, and at least its size: `MPI_UNIVERSE_SIZE`.
    fn universe_size(&self) -> u32 {
        self.identity().universe_size.max(self.size())
    }

    /// Random, secret, and the same on every rank.
    fn job_key(&self) -> JobKey {
        self.identity().key
    }

    /// Short, unique and not secret: for naming abstract sockets.
    fn job_name(&self) -> &str {
        &self.identity().name
    }

    /// An ancestor of every rank on this host, for `PR_SET_PTRACER`.
    fn local_launcher_pid(&self) -> Option<u32> {
        self.identity().launcher_pid
    }
}

/// What a process learns when it joins a job. [`Bootstrap`]'s accessors describe the fields.
pub struct Identity {
    pub rank: u32,
    pub size: u32,
    pub app_number: u32,
    pub universe_size: u32,
    pub key: JobKey,
    pub name: String,
    pub launcher_pid: Option<u32>,
    /// `None` unless the job was spawned.
    pub parent: Option<wire::Parent>,
}

/// A message for the user.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(String);

/// Joins the job that this process was started in. With no launcher, or in the child of a
/// process that is already a rank, the job is this process alone.
pub fn connect() -> Result<Box<dyn Bootstrap>, Error> {
    static JOINED: AtomicBool = AtomicBool::new(false);
    if !is_launched() {
        foreign::check_really_alone()?;
        return alone();
    }
    if JOINED.swap(true, Ordering::Relaxed) {
        return Err(Error("this process has already joined its job".into()));
    }
    // Ferry's launcher withholds other launchers' invitations, so one that is here is the nearer.
    let rank: Option<Box<dyn Bootstrap>> = match foreign::is_invited() {
        true => foreign::Foreign::join()?.map(|rank| Box::new(rank) as _),
        false => ferry::Ferry::join()?.map(|rank| Box::new(rank) as _),
    };
    rank.map_or_else(alone, Ok)
}

/// Whether a launcher has invited this process, or one of its ancestors, into a job.
pub fn is_launched() -> bool {
    foreign::is_invited() || std::env::var_os(wire::AGENT_VARIABLE).is_some()
}

/// The size of the job that [`connect`] would join, as far as the launcher's variables tell.
pub fn expected_size() -> u32 {
    let variables: &[&str] = match foreign::is_invited() {
        true => &["PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"],
        false => &["FERRY_SIZE"],
    };
    variables.iter().copied().find_map(number_in).filter(|_| is_launched()).unwrap_or(1)
}

/// A job of one, whatever the environment says.
pub fn alone() -> Result<Box<dyn Bootstrap>, Error> {
    Ok(Box::new(alone::Alone::new()?))
}

/// The exit status for an abort code. A failure never wraps round to success.
pub fn exit_status(code: i32) -> u8 {
    if code != 0 && code as u8 == 0 { 1 } else { code as u8 }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

fn new_key() -> Result<JobKey, Error> {
    sys::random().map_err(|error| Error(format!("cannot get random bytes: {error}")))
}

fn number_in(variable: &str) -> Option<u32> {
    std::env::var(variable).ok()?.trim().parse().ok()
}

fn never_put(key: &str) -> String {
    format!("no rank published {key:?} at start-up")
}

/// Says why this rank stops, for launchers that would not.
fn announce(rank: u32, message: &str) {
    use std::io::Write;
    if !message.is_empty() {
        let _ =
            std::io::stderr().write_all(format!("ferry: rank {rank}: {}\n", message.trim_end()).as_bytes());
    }
}

/// No code under these locks leaves a half-made change behind when it panics.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
