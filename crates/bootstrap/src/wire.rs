//! What a rank and the launcher's agent on its host say to each other, after [`crate::proof`].

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::SocketAddr;

use serde::{Deserialize, Serialize};

/// The job's key, in hexadecimal.
pub const KEY_VARIABLE: &str = "FERRY_JOB_KEY";
/// The name of the agent's abstract socket.
pub const AGENT_VARIABLE: &str = "FERRY_JOB_AGENT";
/// The rank to claim. Apart from `FERRY_RANK`, which a script may change.
pub const RANK_VARIABLE: &str = "FERRY_JOB_RANK";

pub type Puts = Vec<(String, Vec<u8>)>;

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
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
    /// Never answered: the agent ends the process.
    Abort {
        code: i32,
        message: String,
    },
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    /// `run` counts the programs that have been this rank before, as in `sh -c './first; ./second'`.
    Welcome {
        size: u32,
        app_number: u32,
        universe_size: u32,
        run: u32,
    },
    /// Another live process is that rank.
    Taken,
    Fenced,
    Value(Option<Vec<u8>>),
    Finalized,
    Resumed,
}

pub fn agent_address(name: &str) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(name)
}
