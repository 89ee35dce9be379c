//! The bodies of the MPI functions.
//!
//! The build takes every `pub fn` at the top level of a file here as the body of the function with that name.
//! `cargo run -p ferry-generator bodies` prints the signature that each must have.

#![allow(clippy::too_many_arguments, reason = "the standard fixes the parameter lists")]

pub mod attributes;

pub mod bindings;

pub mod buffered;

pub mod communicators;

pub mod completion;

pub mod collectives;

pub mod constructors;

pub mod datatypes;

pub mod environment;

pub mod errors;

pub mod files;

pub mod groups;

pub mod info;

pub mod lifecycle;

pub mod operations;

pub mod partitioned;

pub mod point_to_point;

pub mod processes;

pub mod recovery;

pub mod requests;

pub mod sessions;

pub mod statuses;

pub mod tools;

pub mod topologies;

pub mod windows;
