//! Algorithms that work in the memory that a host's ranks share.

mod area;
mod brief;
pub mod moves;
pub mod reductions;
mod steps;
mod wait;

pub use area::Area;
pub(crate) use area::SLOT_BYTES;
pub use brief::Brief;
