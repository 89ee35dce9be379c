//! Internal to Ferry: the engine library, behind every ABI's front. Only the fronts' symbols are stable.
//!
//! A call passes through three layers. The generated `entries` widen its arguments. [`args`] checks them, and
//! converts them from the caller's ABI.
//! A body in [`calls`] does the work. `docs/c-interface.md` says how to add one.

pub mod abi;
pub mod args;
pub mod calls;
mod entries;
pub mod error;
mod front;
mod hook;
pub mod objects;
pub mod process;
pub mod raise;
pub mod strict;

/// What nearly every body needs.
pub mod prelude {
    pub use std::ffi::{OsStr, OsString};

    pub use ferry_runtime::Request;

    pub use crate::abi::{self, Abi, Handle};
    pub use crate::args::{
        Address, Buffer, Callback, Data, Form, Later, RequestHandle, RequestSlot, Requests, Root, Source,
        Status, Statuses, Target, WithLength, report,
    };
    pub use crate::error::{Error, Result};
    pub use crate::fail;
    pub use crate::objects::*;
}
