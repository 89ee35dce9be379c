//! Limits, and the errors of this crate.

use crate::{Basic, Operation};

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
