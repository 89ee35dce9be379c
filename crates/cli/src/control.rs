//! What the front end and the agent on each host say to each other.
//!
//! It travels on the agent's standard input and output, so ssh or `srun` carries it and the launcher
//! opens no port. The agent first writes the line of [`greeting`]; then both sides send frames.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use ferry_bootstrap::WIRE_VERSION;
use ferry_bootstrap::seal::Sealed;
use ferry_bootstrap::server::{LocalJob, Phase};
use ferry_bootstrap::wire::Puts;
use ferry_transport::Level;
use serde::{Deserialize, Serialize};

use crate::liveness::Endpoint;

pub const AGENT_FLAG: &str = "--ferry-agent";
/// Starts an agent whose standard streams others can read, as under `srun`. Each side's first frame is then its public key, and the plan is sealed.
pub const SEALED_AGENT_FLAG: &str = "--ferry-sealed-agent";
pub const GREETING_START: &str = "ferry agent, wire version ";

/// Output that an agent may send before the front end has written any of it.
pub const OUTPUT_WINDOW: usize = 1 << 20;

/// From the front end to an agent.
#[derive(Serialize, Deserialize)]
pub enum ToAgent {
    Start(Box<Plan>),
    /// Every rank has entered the fence, and put these.
    Fenced(Puts),
    /// A piece of standard input, empty at its end. The next piece waits for [`FromAgent::InputTaken`].
    Input(#[serde(with = "serde_bytes")] Vec<u8>),
    /// This much output has been written.
    Credit(usize),
    Answer {
        ticket: u64,
        answer: Sealed,
    },
    Signal(i32),
    /// Stops the debugged rank in its debugger.
    InterruptDebugged,
    /// End the ranks, asking with SIGTERM first if there is a time for it.
    End {
        term_after: Option<Duration>,
        kill_after: Duration,
    },
    Heartbeat,
}

/// From an agent to the front end.
#[derive(Serialize, Deserialize)]
pub enum FromAgent {
    /// A piece of a rank's output. Empty `bytes` close the stream.
    Output {
        rank: u32,
        stream: Stream,
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
    },
    InputTaken,
    /// The agent's end of the TCP connection that carries the link.
    Endpoint(Endpoint),
    Bound {
        rank: u32,
        cpus: Option<Vec<usize>>,
    },
    /// The first rank here has called `MPI_Init`.
    Joined,
    /// The first rank here has entered the fence.
    Waiting,
    /// The last rank here has entered the fence.
    Fence(Puts),
    /// A rank's request, whose [`ToAgent::Answer`] quotes the ticket. Both are sealed, since they may hold a port's
    /// name and `srun` encrypts nothing.
    Service {
        ticket: u64,
        service: Sealed,
    },
    Aborted {
        rank: u32,
        code: i32,
        message: String,
    },
    /// A rank has ended, other than by the agent's doing.
    Ended {
        rank: u32,
        exit: Exit,
        phase: Phase,
    },
    /// The agent cannot go on.
    Failed {
        status: u8,
        message: String,
    },
    /// Someone sent SIGTERM to the agent.
    Terminated,
    Heartbeat,
    /// No process is left, and all output has been sent.
    Done,
}

/// What an agent is to start.
#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub job: LocalJob,
    pub programs: Vec<Program>,
    /// Changes to the agent's own environment, in order. `None` removes.
    pub environment: Vec<(OsString, Option<OsString>)>,
    pub options: RankOptions,
    /// The seconds for which the other side may be unreachable. `None` within one machine.
    pub host_timeout: Option<usize>,
}

/// How the ranks are to be started.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct RankOptions {
    pub binding: Binding,
    pub report_bindings: bool,
    pub input_rank: Option<u32>,
    pub debugged_rank: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Program {
    pub arguments: Vec<OsString>,
    /// The working directory, or `None` for the agent's own.
    pub directory: Option<PathBuf>,
    /// Where to look for it before the `PATH`.
    pub search: Vec<OsString>,
    pub environment: Vec<(OsString, OsString)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Binding {
    /// Each rank gets an equal share of the CPUs.
    #[default]
    Share,
    None,
    /// Each rank gets this many cores or threads.
    Each(usize, Level),
    /// Each rank's share, widened to whole units of this level.
    Within(Level),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stream {
    Out,
    Err,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Exit {
    Status(u8),
    Signal(i32),
    /// The MPI process went, but the wrapper that started it runs on.
    Vanished,
}

pub fn greeting() -> String {
    format!("{GREETING_START}{WIRE_VERSION}\n")
}
