//! Collectives on communicators. The algorithms are in `ferry_collective`.

mod area;
mod network;
mod plain;
mod run;
mod sequence;
mod signature;
mod state;
mod tag;

pub(crate) use area::{AreaWait, Areas};
pub use ferry_collective::{Blocks, Call, Reducer, Root};
pub use run::Series;
pub use signature::TypeSignature;
pub(crate) use state::{Collectives, Policy};
pub(crate) use tag::Tag;
