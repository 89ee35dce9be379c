//! Internal to Ferry: the C interface. Only the symbols that `mpi.h` declares are stable.
//!
//! A call passes through three layers. The generated `entries` widen its arguments. [`args`] checks and converts them.
//! A body in [`calls`] does the work. `docs/c-interface.md` says how to add one.

pub mod abi;
pub mod args;
pub mod calls;
mod entries;
pub mod error;
pub mod objects;
pub mod process;
pub mod raise;

/// What nearly every body needs.
pub mod prelude {
    pub use std::ffi::{OsStr, OsString};

    pub use ferry_runtime::Request;

    pub use crate::abi::{self, Handle, Status};
    pub use crate::args::{
        Address, Buffer, Callback, Data, Form, Later, RequestHandle, Root, Source, Target, WithLength, report,
    };
    pub use crate::error::{Error, Result};
    pub use crate::fail;
    pub use crate::objects::*;
}
