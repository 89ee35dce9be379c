//! Moves bytes between ranks, and says what each way of doing so can do. It knows nothing of tags or MPI.
//!
//! Internal to Ferry: no stable interface. [`Links`] is the one link that the engine sees; it picks a
//! transport for each peer. [`Host`] is what the ranks of one machine share besides.

mod cell;
mod codec;
mod host;
mod interjob;
mod limits;
mod links;
mod loopback;
mod machine;
mod memcheck;
mod memory;
mod network;
mod ofi;
mod rdma;
pub mod rma;
mod selection;
mod shm;
mod stores;
mod survey;
mod tcp;
mod thread;
mod topology;
mod verbs;

pub use host::{
    Applicant, Assist, Host, Local, MOST_ASSISTED, Mapping, Password, STAGING_BYTES, Segment, Sleeper,
    admit_descendants_of, is_same_user, register_for_barriers,
};
pub use interjob::{EndpointAddress, Register};
pub use links::Links;
pub use machine::machine;
pub use memcheck::{first_unaddressable, is_under_valgrind, mark_filled_elsewhere};
pub use memory::Memory;
pub use network::{Device, Directory};
pub use rdma::{Published, Reach, Rma, RmaKind};
pub use stores::StoreChoice;
pub use survey::Survey;
pub use tcp::{OobChannel, Port, nap};
pub use thread::spawn_without_signals;
pub use topology::{Cpu, Level, Topology, own_l2_bytes};
