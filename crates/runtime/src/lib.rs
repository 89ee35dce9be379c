//! MPI's semantics, for every language front: communicators and the services that are built on them.
//!
//! Internal to Ferry: no stable interface. A [`Runtime`] is a value with no globals, and any thread may call
//! anything. Ranks and tags are taken to be in range: the fronts check them.

mod buffered;
pub mod call;
mod channel;
mod collective;
mod comm;
mod diagnosis;
mod dynamic;
pub mod file;
mod group;
mod guard;
mod lifetime;
mod partitioned;
mod process;
mod recovery;
mod report;
mod runtime;
pub mod site;
pub mod strict;
mod topology;
pub mod window;

pub use buffered::{BUFFERED_OVERHEAD, SendBuffer};
pub use channel::{Channel, MAX_TAG, SendMode};
pub use collective::{Blocks, Call, Reducer, Root, Series, TypeSignature};
pub use comm::{Comm, MessageLimits, SplitType, hardware_resources};
pub use diagnosis::{Detail, JobView, Survey};
pub use dynamic::{Bridge, Command, MOST_RANKS, Names, close_port, open_port};
pub use ferry_bootstrap::expected_size;
pub use ferry_progress::{
    AnyOf, Error, ErrorClass, Finished, Lookout, Message, Request, Result, Runner, Source, Standing, Status,
};
pub use ferry_protocol::PeerId;
pub use ferry_transport::Level;
pub use group::{Group, Likeness};
pub use partitioned::{Partitioned, Partitions};
pub use process::Process;
pub use report::{Collector, Counters};
pub use runtime::Runtime;
pub use topology::{Adjacency, Axis, Edge, Graph, Grid, Neighbours, Topology, balanced_dimensions};
