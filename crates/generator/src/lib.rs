//! Internal to Ferry: turns the table of MPI functions into `mpi.h`, the engine's entry points, the fronts and the Fortran bindings.
//! Nothing here is a stable interface.
//!
//! `docs/c-interface.md` describes the table. It is part of this crate, so a mistake in it is a panic that quotes the
//! row.

pub mod bad_arguments;
pub mod bodies;
pub mod constants;
pub mod entries;
mod families;
pub mod fortran;
pub mod fronts;
pub mod header;
mod kinds;
mod signature;
mod table;
