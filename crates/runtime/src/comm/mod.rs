//! Communicators, their contexts, and every way of making one from another.

mod communicator;
mod context;
mod create;
mod hardware;

pub use communicator::{Comm, MessageLimits};
pub(crate) use communicator::{comes_first, process_names};
pub(crate) use context::{Contexts, Lockable, Members, Purpose, derive};
pub use hardware::{SplitType, hardware_resources};
