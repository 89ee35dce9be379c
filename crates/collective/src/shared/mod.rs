//! Algorithms that work in the memory that a host's ranks share.

mod area;
mod buffers;
mod layout;
#[cfg(all(test, loom))]
mod loom_tests;
mod members;
#[cfg(all(test, not(loom)))]
mod model_tests;
pub mod moves;
pub mod personalised;
pub mod reductions;
mod rounds;
pub mod slices;
mod small;
mod staging;
mod steps;
mod tree;
mod wait;

pub use area::Area;
pub(crate) use layout::SLOT_BYTES;
pub use small::SmallCollective;
pub use staging::{Priority, Staging};
pub use tree::Seat;
pub(crate) use tree::{FLAT_RANKS, FLAT_RANKS_IF_CROWDED};
