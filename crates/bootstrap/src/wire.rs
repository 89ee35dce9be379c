//! What a rank and the PMI server on its host say to each other.
//!
//! A connection opens with [`Request::Hello`], and then [`Request::Join`] or [`Request::Attach`].

use std::borrow::Cow;
use std::ffi::OsString;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::{JobKey, proof};

/// The name of the PMI server's abstract socket.
pub const AGENT_VARIABLE: &str = "FERRY_JOB_AGENT";
/// The rank to join as. It is separate from `FERRY_RANK`, which a script may change.
pub const RANK_VARIABLE: &str = "FERRY_JOB_RANK";

/// Starts the number in a `PMI_FD` that Ferry's own launcher has set. Other libraries read the number all the same,
/// and a nearer launcher overwrites the mark along with it.
pub const OWN_PMI_MARK: char = '+';

/// Starts the front end for a singleton: a program that was started with no launcher.
pub const SINGLETON_FLAG: &str = "--ferry-singleton";
/// The largest count of ranks or slots.
pub const MOST_RANKS: usize = 1 << 24;

/// A port's name or nothing, or else why not.
pub type Answer = Result<String, String>;
pub type Puts = Vec<(String, Vec<u8>)>;

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    /// With the wire version. It and its reply are the same in every version.
    Hello(u16),
    /// Makes this a connection for [`Request::Serve`].
    Attach {
        key: JobKey,
    },
    /// Answered by [`Reply::Welcome`] or [`Reply::Taken`].
    Join {
        rank: u32,
    },
    Fence {
        puts: Puts,
    },
    Get {
        key: String,
    },
    Finalize,
    /// Undoes [`Request::Finalize`].
    Resume,
    Serve(Service),
    /// On an attached connection: the job may outlive this rank, whose name is `job + rank`. It is answered by a
    /// [`Reply::Died`] at once, and by another after each death.
    Watch {
        job: u64,
        rank: u32,
    },
    /// Ends the job. It has no reply: the launcher kills the process.
    Abort {
        code: i32,
        message: String,
    },
    /// The stack of a process that is about to die of a signal. It has no reply.
    Crashed {
        record: Cow<'static, [u8]>,
    },
    /// It has no reply.
    Record(Record),
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    Hello(u16),
    /// The process belongs to another user, and the launcher did not start it.
    Refused,
    Welcome(Welcome),
    /// Another live process is that rank.
    Taken,
    Fenced,
    Value(Option<Vec<u8>>),
    /// To a request that has no result.
    Done,
    Served(Answer),
    /// The names of processes, of any of the launcher's jobs.
    Died(Vec<u64>),
    /// Comes unasked, to a rank whose latest record was not its last.
    RecordWanted,
}

/// A rank's part of the report and the trace. The launcher keeps it, so that it outlives the rank.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    /// Replaces that of the rank's earlier records.
    #[serde(with = "serde_bytes")]
    pub summary: Vec<u8>,
    /// Follows those of its earlier records.
    #[serde(with = "serde_bytes")]
    pub events: Vec<u8>,
    pub is_last: bool,
}

/// What a rank learns when it joins.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Welcome {
    pub key: JobKey,
    pub host_number: usize,
    pub size: u32,
    pub app_number: u32,
    pub universe_size: u32,
    /// How many programs have been this rank before, as in `sh -c './first; ./second'`.
    pub run: u32,
    pub parent: Option<Parent>,
    pub tolerates_failures: bool,
}

/// What the agent passes on to the front end.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Service {
    /// Answered with the port of the new job's [`Service::Ready`].
    Spawn(Vec<Child>),
    /// From a spawned job's rank 0, once all its ranks are in `MPI_Init`.
    Ready {
        port: String,
    },
    Publish {
        name: String,
        port: String,
    },
    Unpublish {
        name: String,
        port: String,
    },
    LookUp {
        name: String,
    },
}

/// One program of a job to spawn. Its paths are absolute.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Child {
    pub arguments: Vec<OsString>,
    pub count: usize,
    pub directory: OsString,
    /// Where to look for the program first.
    pub search: Vec<OsString>,
    pub hosts: Option<String>,
    pub environment: Vec<(OsString, OsString)>,
}

/// Where the rank that spawned a job is, as seen from that job's rank 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Parent {
    Near,
    Afar,
}

/// From a singleton to the front end that it has started.
#[derive(Serialize, Deserialize)]
pub enum SingletonMessage {
    /// With the wire version.
    Key(u16, JobKey),
    MayExit(bool),
}

/// The name of a host's PMI server. Without the key nobody can work it out, and so bind it first.
pub fn server_name(key: &JobKey, host_number: usize) -> String {
    let digest = proof::derive(key, format!("PMI server {host_number}").as_bytes());
    format!("ferry-pmi-{}", hex::encode(&digest[..12]))
}

pub fn server_address(name: &str) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(name)
}
