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
mod elements;
mod encoding;
mod error;
mod external;
mod file;
mod fortran;
mod grid;
mod plan;
mod reduce;
mod region;
mod shape;
mod signature;
mod walk;

pub use basic::{Basic, Class};
pub use bulk::{copy_as_string, copy_fetches_target, copy_stalls, prefetch_for_read, prefetch_for_write};
pub use contents::{Combiner, Contents, Integer};
pub use datatype::{Constructor, Counts, Datatype};
pub use error::{Error, MAX_DEPTH};
pub use file::Prefix;
pub use fortran::{F90, TypeClass};
pub use grid::{Darray, Distribution, Order, Subarray};
pub use reduce::{Kernel, Operation};
pub use region::Region;
