//! Internal to Ferry: MPI's datatypes and reductions. Nothing here is a stable interface.
//!
//! A [`Datatype`] is compiled, when it is made, to a copy plan whose size follows the constructor's arguments
//! and not the data. A [`Region`] applies the plan to a buffer, from any byte. A [`Kernel`] reduces packed
//! elements.

mod basic;
mod bulk;
mod construct;
mod contents;
mod copy;
mod datatype;
mod encoding;
mod external;
mod file;
mod fortran;
mod grid;
mod handover;
mod plan;
mod reduce;
mod region;
mod shape;
mod signature;
mod walk;

pub use basic::{Basic, Class};
pub use bulk::{claim_line, copy_stalls};
pub use construct::{Constructor, Counts};
pub use contents::{Combiner, Contents, Integer};
pub use datatype::Datatype;
pub use file::Prefix;
pub use fortran::{F90, TypeClass};
pub use grid::{Darray, Distribution, Order, Subarray};
pub use handover::Handover;
pub use reduce::{Kernel, Operation};
pub use region::Region;

/// How many constructors may be stacked on one another. It bounds every recursion in this crate.
pub const MAX_DEPTH: usize = 2048;

/// Why a datatype, a kernel or a conversion is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the size or the extent does not fit in 63 bits; check the counts and displacements")]
    Overflow,
    #[error("the datatype nests more than {MAX_DEPTH} deep; list its parts in one struct instead")]
    TooDeep,
    #[error("{0}")]
    Argument(String),
    #[error("{} is not defined on {}", .0.name(), .1.name())]
    Unsuited(Operation, Basic),
    #[error("{} needs a datatype built from one predefined type; use MPI_Op_create for this one", .0.name())]
    Mixed(Operation),
    #[error("the encoded datatype is malformed")]
    Malformed,
    #[error("{0}")]
    Conversion(String),
    #[error("no memory for {0} bytes; use a smaller count or datatype")]
    NoMemory(usize),
}
