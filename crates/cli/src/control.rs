//! What the front end and the agent on each host say to each other.
//!
//! It travels on the agent's standard input and output, so ssh or a scheduler's command
//! carries it. The agent first writes the line of [`greeting`]; then both sides send frames.

use std::ffi::OsString;
use std::os::fd::RawFd;
use std::path::PathBuf;
use std::time::Duration;

use ferry_bootstrap::WIRE_VERSION;
use ferry_bootstrap::seal::Sealed;
use ferry_bootstrap::server::{LocalJob, Phase};
use ferry_bootstrap::wire::{Puts, Record};
use ferry_transport::Level;
use serde::{Deserialize, Serialize};

use crate::liveness::Endpoint;

pub const AGENT_FLAG: &str = "--ferry-agent";
/// Starts an agent whose standard streams others can read, as under a scheduler's command. Each side's first frame is then its public key, and the plan is sealed.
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
    /// The names of processes that the job has outlived.
    Died(Vec<u64>),
    Signal(i32),
    Resize(TerminalSize),
    /// Stops the debugged rank in its debugger.
    InterruptDebugged,
    /// Asks where the ranks are.
    Survey,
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
    /// Every reader here has the piece, or has closed its input.
    InputTaken {
        wants_more: bool,
    },
    Warning(String),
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
    /// A rank is about to die of a signal, with this stack.
    Crashed {
        rank: u32,
        #[serde(with = "serde_bytes")]
        record: Vec<u8>,
    },
    Survey(ferry_runtime::Survey),
    /// A rank has ended, other than by the agent's doing.
    Ended {
        rank: u32,
        exit: Exit,
        phase: Phase,
        /// Its job's number, if the job can outlive it.
        watching: Option<u64>,
    },
    /// The job, which has this number, can outlive all the ranks here.
    AllWatching(u64),
    /// One rank's part of the report and the trace, once the ranks here have ended.
    Record(Record),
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
    /// Which ranks share a host, as PMI-1 says it.
    pub process_mapping: Option<String>,
    /// The launcher's own standard input, which the agent has inherited for the one rank that reads.
    pub input_file: Option<RawFd>,
}

/// How the ranks are to be started.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct RankOptions {
    pub cpus: CpuRequest,
    pub report_bindings: bool,
    pub readers: Readers,
    pub debugged_rank: Option<u32>,
    /// That of the terminal which the ranks' standard output goes to, if it goes to one.
    pub terminal: Option<TerminalSize>,
    /// Standard error goes to standard output.
    pub merges_streams: bool,
}

/// Rows, columns, width and height.
pub type TerminalSize = [u16; 4];

/// The ranks that get standard input.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Readers {
    #[default]
    None,
    Listed(Vec<u32>),
    All,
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

/// Which CPUs the ranks of a host are to have.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CpuRequest {
    pub binding: Binding,
    /// The only CPUs to use.
    pub within: Option<CpuList>,
    /// Lists count hardware threads, and not cores.
    pub counts_threads: bool,
    pub shortage: Shortage,
}

/// What to do if a host has too few CPUs for the binding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Shortage {
    #[default]
    Fail,
    Overload,
    Unbind,
}

/// CPUs that the user has named.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum CpuList {
    /// By the kernel's numbers.
    Numbers(Vec<usize>),
    /// Cores by their order, in a socket or else in the host. `None` for the cores means all of them.
    Cores(Vec<(Option<usize>, Option<Vec<usize>>)>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Binding {
    /// Each rank gets an equal share of the CPUs.
    #[default]
    Share,
    None,
    /// Each rank gets this many cores or threads.
    Each(usize, Level),
    /// Each rank's share, widened to whole units of this level.
    Within(Level),
    /// The host's ranks take these in turn.
    Listed(Vec<CpuList>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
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

impl Exit {
    /// Whether it is a death, to a job that can outlive one.
    pub fn is_death(self, phase: Phase) -> bool {
        !matches!((self, phase), (Exit::Status(_), Phase::Finalized))
    }
}

impl CpuRequest {
    /// Whether the user has asked for these CPUs, so that the job must not run without them.
    pub fn is_firm(&self) -> bool {
        (self.binding != Binding::Share || self.within.is_some()) && self.shortage != Shortage::Unbind
    }
}

impl Readers {
    pub fn has(&self, rank: u32) -> bool {
        match self {
            Self::None => false,
            Self::Listed(ranks) => ranks.contains(&rank),
            Self::All => true,
        }
    }
}

pub fn greeting() -> String {
    format!("{GREETING_START}{WIRE_VERSION}\n")
}
