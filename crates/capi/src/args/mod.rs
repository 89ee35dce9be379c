//! Arguments: as C passes them, and as bodies take them.
//!
//! All of this crate's access to the program's memory is here. It rests on one promise, made when a [`Pointer`] is: the
//! address is null, a sentinel, or what the standard asks for. Every type that is made from one inherits that promise.

mod buffer;
mod callback;
pub mod input;
mod kept;
mod launch;
pub mod output;
mod raw;
mod relay;
mod request;
mod status;

pub use buffer::{Buffer, Data};
pub use callback::Callback;
pub use kept::KeptInt;
pub use launch::{Form, Launch};
pub use raw::{Address, Pointer, Value};
pub use relay::{RELAYS, Relay, RelaySlot};
pub use request::{RequestHandle, RequestSlot, Requests, Resolved};
pub use status::{Field, Status, Statuses, report};

use crate::error::Result;
use crate::objects::{Object, Type};

/// An argument that not every rank supplies. Call it to check and convert it.
pub type Later<'a, T> = &'a dyn Fn() -> Result<T>;

/// An array whose length the body knows. Call it with that length.
pub type WithLength<'a, T> = &'a dyn Fn(usize) -> Result<T>;

/// What a rank argument is checked against.
pub trait Ranks {
    /// How many ranks can be addressed: those of the remote group, in an intercommunicator.
    fn peers(&self) -> u32;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// `None` is any rank.
    Rank(Option<u32>),
    /// `MPI_PROC_NULL`.
    Nobody,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Root {
    Rank(u32),
    /// `MPI_ROOT`, on an intercommunicator.
    Here,
    /// `MPI_PROC_NULL`, on an intercommunicator.
    Bystander,
}

/// The remote side of a one-sided call.
#[derive(Clone, Copy)]
pub struct Target {
    /// `None` is `MPI_PROC_NULL`.
    pub rank: Option<u32>,
    pub displacement: i64,
    /// The packed size of this many items does not overflow.
    pub count: usize,
    pub datatype: &'static Object<Type>,
}
