//! Algorithms that work in the memory that a host's ranks share.

mod area;
#[cfg(all(test, loom))]
mod loom_tests;
pub mod moves;
pub mod personalised;
pub mod reductions;
mod small;
mod steps;
mod wait;

pub use area::Area;
pub(crate) use area::SLOT_BYTES;
pub use small::SmallCollective;
