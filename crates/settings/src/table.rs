//! Every setting, declared once.
//!
//! To add one: declare it here, list it in [`ALL`], and add its row to `docs/settings.md`
//! (the `manual` test prints the row).

use crate::transport::Transport::{self, Ofi, Shm, Tcp, Verbs};
use crate::value::Kind;

/// The declaration of one setting.
#[derive(Debug)]
pub struct Setting {
    /// The name in a settings file. The environment has it in capitals, after `FERRY_`.
    pub name: &'static str,
    pub kind: Kind,
    pub scope: Scope,
    pub help: &'static str,
}

/// What a setting applies to, with its default as a user would write it. `""` means no value.
#[derive(Debug)]
pub enum Scope {
    Job(&'static str),
    /// In the order of [`Transport::ALL`].
    Transport([&'static str; 4]),
}

pub static ALL: &[&Setting] = &[
    &TRANSPORTS,
    &RAILS,
    &EAGER_LIMIT,
    &SEGMENT_LIMIT,
    &RENDEZVOUS,
    &RENDEZVOUS_PREFIX,
    &WRITE_THRESHOLD,
    &MAX_TRANSFER,
    &UNEXPECTED_BUDGET,
    &ON_DEADLOCK,
    &HANG_WARNING,
    &CRASH_STACK,
    &STRICT,
    &ON_MISTAKE,
    &FAULT_TOLERANCE,
    &NAP_TIMER,
    &ALGORITHMS,
    &REPRODUCIBLE,
    &FILE_COHERENCE,
    &REGISTRATION_CACHE,
    &VERBS_GID_INDEX,
    &VERBS_PARTITION_KEY,
    &VERBS_SERVICE_LEVEL,
    &VERBS_TRAFFIC_CLASS,
    &VERBS_MTU,
    &REPORT,
    &TRACE,
    &TRACE_LIMIT,
    &REDIRECT,
    &SSH,
    &FAN_OUT,
    &HOST_TIMEOUT,
    &TERM_GRACE,
    &REMOTE_PORTS,
    &CONNECT_TIMEOUT,
    &NAME_DIRECTORY,
    &CC,
    &CXX,
    &FC,
];

pub static TRANSPORTS: Setting = Setting {
    name: "transports",
    kind: Kind::Choices(&Transport::NAMES),
    scope: Scope::Job(""),
    help: "The transports that may carry messages. Naming one that cannot be had is an error. \
           Unset, Ferry picks the best for each peer.",
};

pub static RAILS: Setting = Setting {
    name: "rails",
    kind: Kind::Names,
    scope: Scope::Transport([""; 4]),
    help: "The network interfaces or RDMA devices to use. Unset, all of the best kind that reach the peer.",
};

pub static EAGER_LIMIT: Setting = Setting {
    name: "eager_limit",
    kind: Kind::Size,
    scope: Scope::Transport(["16KiB", "256KiB", "8KiB", "8KiB"]),
    help: "The largest message that travels in one piece with its header.",
};

pub static SEGMENT_LIMIT: Setting = Setting {
    name: "segment_limit",
    kind: Kind::Size,
    scope: Scope::Transport(["256KiB", "256KiB", "128KiB", "128KiB"]),
    help: "The largest standard send that completes with no receive posted, while the receiver's budget has room.",
};

pub static RENDEZVOUS: Setting = Setting {
    name: "rendezvous",
    kind: Kind::Choice(&["auto", "read", "write", "copy"]),
    scope: Scope::Transport(["auto"; 4]),
    help: "How a larger message moves after its match: the receiver reads it, the sender writes it, \
           or both copy it through the link.",
};

pub static RENDEZVOUS_PREFIX: Setting = Setting {
    name: "rendezvous_prefix",
    kind: Kind::Size,
    scope: Scope::Transport(["16KiB", "8KiB", "8KiB", "8KiB"]),
    help: "The payload that rides with a rendezvous header, from 0 to the eager limit. One value for all transports is cut to the limit of each.",
};

pub static WRITE_THRESHOLD: Setting = Setting {
    name: "write_threshold",
    kind: Kind::Size,
    scope: Scope::Transport(["", "", "1MiB", ""]),
    help: "The size from which the `auto` rendezvous writes instead of reading, on `shm` and `verbs`.",
};

pub static MAX_TRANSFER: Setting = Setting {
    name: "max_transfer",
    kind: Kind::Size,
    scope: Scope::Transport([""; 4]),
    help: "Lowers the transport's largest single transfer. Longer messages go in pieces. 0 counts as 1.",
};

pub static UNEXPECTED_BUDGET: Setting = Setting {
    name: "unexpected_budget",
    kind: Kind::Size,
    scope: Scope::Job("64MiB"),
    help: "The memory that one rank spends on messages whose receives are not yet posted. The default grows when senders stay stalled; a value that you set does not.",
};

pub static ON_DEADLOCK: Setting = Setting {
    name: "on_deadlock",
    kind: Kind::Choice(&["buffer", "abort", "report", "ignore"]),
    scope: Scope::Job("buffer"),
    help: "What to do when no rank can go on: buffer sends if that ends it and otherwise abort, always abort, \
           report it and wait, or not look for it.",
};

pub static HANG_WARNING: Setting = Setting {
    name: "hang_warning",
    kind: Kind::Count,
    scope: Scope::Job("10"),
    help: "The seconds after which Ferry warns of a deadlock that it cannot prove. 0 never warns.",
};

pub static CRASH_STACK: Setting = Setting {
    name: "crash_stack",
    kind: Kind::Switch,
    scope: Scope::Job("on"),
    help: "Prints the stack of a rank that crashes. Off, Ferry installs no signal handler.",
};

pub static STRICT: Setting = Setting {
    name: "strict",
    kind: Kind::Switch,
    scope: Scope::Job("off"),
    help: "Buffers nothing, aborts on a deadlock, names mistakes in the use of MPI, and lists what is left at the end.",
};

pub static ON_MISTAKE: Setting = Setting {
    name: "on_mistake",
    kind: Kind::Choice(&["abort", "warn"]),
    scope: Scope::Job("abort"),
    help: "What `--strict` does on a mistake: end the job, or warn once for its lines and go on.",
};

pub static FAULT_TOLERANCE: Setting = Setting {
    name: "fault_tolerance",
    kind: Kind::Switch,
    scope: Scope::Job("off"),
    help: "Lets the job outlive a rank or a host that dies. It needs Ferry's mpiexec.",
};

pub static NAP_TIMER: Setting = Setting {
    name: "nap_timer",
    kind: Kind::Switch,
    scope: Scope::Job("on"),
    help: "A sleeping rank wakes now and then to look for deadlocks and stalls. \
           Off, a rank that uses no network sleeps until a peer wakes it.",
};

pub static ALGORITHMS: Setting = Setting {
    name: "algorithms",
    kind: Kind::Text,
    scope: Scope::Job(""),
    help: "Collective algorithms to use instead of the table's, such as `allreduce=halving,bcast=binomial`.",
};

pub static REPRODUCIBLE: Setting = Setting {
    name: "reproducible",
    kind: Kind::Switch,
    scope: Scope::Job("off"),
    help: "Reductions give the same bits wherever the ranks run, and on any transport.",
};

pub static FILE_COHERENCE: Setting = Setting {
    name: "file_coherence",
    kind: Kind::Choice(&["auto", "trust", "flush", "direct", "lock"]),
    scope: Scope::Job("auto"),
    help: "How MPI-IO keeps hosts' caches in step, on file systems that Ferry does not know to be coherent.",
};

pub static REGISTRATION_CACHE: Setting = Setting {
    name: "registration_cache",
    kind: Kind::Size,
    scope: Scope::Job("1GiB"),
    help: "The most of a program's memory that one rank keeps registered with RDMA devices between messages.",
};

pub static VERBS_GID_INDEX: Setting = Setting {
    name: "verbs_gid_index",
    kind: Kind::Code(255),
    scope: Scope::Job(""),
    help: "The entry of each port's GID table to use. Unset, Ferry picks one.",
};

pub static VERBS_PARTITION_KEY: Setting = Setting {
    name: "verbs_partition_key",
    kind: Kind::Code(0xffff),
    scope: Scope::Job(""),
    help: "The InfiniBand partition, such as `0x8001`. Unset, each port's first full membership.",
};

pub static VERBS_SERVICE_LEVEL: Setting = Setting {
    name: "verbs_service_level",
    kind: Kind::Code(15),
    scope: Scope::Job("0"),
    help: "The InfiniBand service level, or the priority on RoCE v1.",
};

pub static VERBS_TRAFFIC_CLASS: Setting = Setting {
    name: "verbs_traffic_class",
    kind: Kind::Code(255),
    scope: Scope::Job("0"),
    help: "The traffic class of routed packets. On RoCE v2 it is four times the DSCP.",
};

pub static VERBS_MTU: Setting = Setting {
    name: "verbs_mtu",
    kind: Kind::Choice(&["256", "512", "1024", "2048", "4096"]),
    scope: Scope::Job("4096"),
    help: "The most payload in one packet on the wire, for switches that allow less than the ports.",
};

pub static REPORT: Setting = Setting {
    name: "report",
    kind: Kind::SwitchOrFile(&["json", "html"]),
    scope: Scope::Job("off"),
    help: "Reports at the end on the job's calls, waits and traffic: to standard error, or to a file.",
};

pub static TRACE: Setting = Setting {
    name: "trace",
    kind: Kind::SwitchOrFile(&["json"]),
    scope: Scope::Job("off"),
    help: "Writes a timeline of the job's calls and messages, for Perfetto. `on` means ferry-trace.json.",
};

pub static TRACE_LIMIT: Setting = Setting {
    name: "trace_limit",
    kind: Kind::Count,
    scope: Scope::Job("500000"),
    help: "The most events in a trace. Each rank has an equal share, and keeps its first.",
};

pub static REDIRECT: Setting = Setting {
    name: "redirect",
    kind: Kind::Switch,
    scope: Scope::Job("on"),
    help: "`mpiexec` gives Ferry to a program that asks for another MPI library.",
};

pub static SSH: Setting = Setting {
    name: "ssh",
    kind: Kind::Text,
    scope: Scope::Job("ssh"),
    help: "The command, with any flags, by which `mpiexec` reaches another host.",
};

pub static FAN_OUT: Setting = Setting {
    name: "fan_out",
    kind: Kind::Count,
    scope: Scope::Job("32"),
    help: "How many hosts `mpiexec` reaches by ssh itself. Those start the rest, as a tree. 0 means no limit.",
};

pub static HOST_TIMEOUT: Setting = Setting {
    name: "host_timeout",
    kind: Kind::Count,
    scope: Scope::Job("120"),
    help: "The seconds of network outage that a job survives, with one warning after 10. \
           A longer one may end it. 0 waits for ever.",
};

pub static TERM_GRACE: Setting = Setting {
    name: "term_grace",
    kind: Kind::Count,
    scope: Scope::Job("10"),
    help: "The seconds that ranks have to save their work after `mpiexec` passes on SIGTERM.",
};

pub static REMOTE_PORTS: Setting = Setting {
    name: "remote_ports",
    kind: Kind::Switch,
    scope: Scope::Job("off"),
    help: "`MPI_Open_port` takes calls from other hosts, even in a job that runs on one.",
};

pub static CONNECT_TIMEOUT: Setting = Setting {
    name: "connect_timeout",
    kind: Kind::Count,
    scope: Scope::Job("180"),
    help: "The seconds for which `MPI_Comm_connect` waits for the port's owner to accept. 0 waits for ever.",
};

pub static NAME_DIRECTORY: Setting = Setting {
    name: "name_directory",
    kind: Kind::Text,
    scope: Scope::Job(""),
    help: "A directory in which jobs that are started apart share published names. Unset, each launcher keeps its own.",
};

pub static CC: Setting = Setting {
    name: "cc",
    kind: Kind::Text,
    scope: Scope::Job("cc"),
    help: "The compiler that `mpicc` runs.",
};

pub static CXX: Setting = Setting {
    name: "cxx",
    kind: Kind::Text,
    scope: Scope::Job("c++"),
    help: "The compiler that `mpicxx` runs.",
};

pub static FC: Setting = Setting {
    name: "fc",
    kind: Kind::Text,
    scope: Scope::Job("gfortran"),
    help: "The compiler that `mpifort` runs.",
};

impl Setting {
    /// The environment variable that sets it, for one transport or for all.
    pub fn variable(&self, transport: Option<Transport>) -> String {
        format!("FERRY_{}", self.key(transport).to_ascii_uppercase())
    }

    /// The transports for which it can be set alone.
    pub fn transports(&self) -> &'static [Transport] {
        match self.scope {
            Scope::Job(_) => &[],
            Scope::Transport(_) => &Transport::ALL,
        }
    }

    /// The transports on which it has an effect. All of them, for a setting that concerns none.
    pub fn acts_on(&self) -> &'static [Transport] {
        match self.name {
            name if name == RAILS.name => &[Tcp, Verbs, Ofi],
            // Under `auto`, TCP only writes and libfabric only reads.
            name if name == WRITE_THRESHOLD.name => &[Shm, Verbs],
            name if name == REGISTRATION_CACHE.name => &[Verbs, Ofi],
            name if name.starts_with("verbs_") => &[Verbs],
            _ => &Transport::ALL,
        }
    }

    /// The variable by which `mpiexec` passes a file's value to another host.
    pub(crate) fn forwarded_variable(&self, transport: Option<Transport>) -> String {
        format!("FERRY_JOB_FILE_{}", self.key(transport).to_ascii_uppercase())
    }

    pub(crate) fn key(&self, transport: Option<Transport>) -> String {
        transport.map_or_else(|| self.name.to_owned(), |transport| format!("{transport}_{}", self.name))
    }

    pub(crate) fn default(&self, transport: Option<Transport>) -> &'static str {
        match self.scope {
            Scope::Job(text) => text,
            Scope::Transport(texts) => transport.map_or("", |transport| texts[transport as usize]),
        }
    }
}

/// The setting that a name means, in any of its spellings: `FERRY_TCP_EAGER_LIMIT`, `tcp.eager-limit`.
pub fn find(name: &str) -> Option<(&'static Setting, Option<Transport>)> {
    let key = normalise(name);
    every_name().find(|(setting, transport)| key.ends_with(setting.name) && setting.key(*transport) == key)
}

/// The environment variable for a name in any spelling, known or not.
pub fn variable_for(name: &str) -> String {
    format!("FERRY_{}", normalise(name).to_ascii_uppercase())
}

pub(crate) fn normalise(name: &str) -> String {
    let key = name.trim().to_ascii_lowercase().replace(['-', '.'], "_");
    key.strip_prefix("ferry_").unwrap_or(&key).to_owned()
}

/// Each setting for the whole job, and then for each transport that it can be set for.
pub fn every_name() -> impl Iterator<Item = (&'static Setting, Option<Transport>)> {
    ALL.iter().flat_map(|&setting| {
        let alone = setting.transports().iter().copied().map(Some);
        [None].into_iter().chain(alone).map(move |transport| (setting, transport))
    })
}
