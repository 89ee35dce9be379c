//! What a rank can ask of its launcher, whichever that is.

use std::fmt;
use std::os::fd::RawFd;
use std::os::unix::net::UnixStream;

use crate::{JobKey, sys, wire};

/// A rank's connection to its launcher. Keep it for the life of the process.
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

    /// Tells the launcher that the process may exit, after [`finalize`](Self::finalize), or may [`resume`](Self::resume) and fence again.
    fn pause(&self) {}

    /// Tells the launcher that the process is using MPI again, so that its exit would be a failure.
    fn resume(&self) {}

    /// Leaves the job for good. It may wait for the jobs that this process has spawned.
    fn close(&self) {
        self.finalize();
    }

    /// A new connection to Ferry's PMI server, for a [`wire::Request::Serve`].
    fn call_launcher(&self) -> Result<UnixStream, Error> {
        let message = "the launcher that started this job cannot spawn or keep names for Ferry. Use Ferry's mpiexec; \
                       for names, setting FERRY_NAME_DIRECTORY is enough";
        Err(Error(message.into()))
    }

    /// The launcher, if it keeps the ranks' records and writes the report.
    fn record_keeper(&self) -> Option<&dyn RecordKeeper> {
        None
    }

    /// Ends the whole job with this status, after flushing C's streams. `message` is printed
    /// after "ferry: rank N: ", so it should not name this rank: Ferry's launcher merges equal ones.
    fn abort(&self, code: i32, message: &str) -> !;

    /// Where a signal handler may write a [`wire::Request::Crashed`]. It stays open until the process ends.
    fn crash_socket(&self) -> Option<RawFd> {
        None
    }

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

    /// The job's key: random, secret, and the same on every rank.
    fn job_key(&self) -> JobKey {
        self.identity().key
    }

    /// The job's name: short, unique and not secret. It is for naming abstract sockets.
    fn job_name(&self) -> &str {
        &self.identity().name
    }

    /// An ancestor of every rank on this host, for `PR_SET_PTRACER`.
    fn local_launcher_pid(&self) -> Option<u32> {
        self.identity().launcher_pid
    }
}

/// A launcher that keeps each rank's latest record. Neither call minds if it has gone.
pub trait RecordKeeper {
    fn keep(&self, record: wire::Record);

    /// Sleeps until the launcher wants a newer record. `false` if it never will.
    fn await_request(&self) -> bool;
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
    /// Whether the launcher lets the job outlive a rank, and answers [`wire::Request::Watch`].
    pub tolerates_failures: bool,
}

/// A message for the user.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(pub(crate) String);

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

pub(crate) fn new_key() -> Result<JobKey, Error> {
    sys::random().map_err(|error| Error(format!("cannot get random bytes: {error}")))
}

pub(crate) fn number_in(variable: &str) -> Option<u32> {
    std::env::var(variable).ok()?.trim().parse().ok()
}

pub(crate) fn never_put(key: &str) -> String {
    format!("no rank published {key:?} at start-up")
}

/// Prints why this rank stops, where the launcher would not.
pub(crate) fn announce(rank: u32, message: &str) {
    use std::io::Write;
    if !message.is_empty() {
        let _ =
            std::io::stderr().write_all(format!("ferry: rank {rank}: {}\n", message.trim_end()).as_bytes());
    }
}
