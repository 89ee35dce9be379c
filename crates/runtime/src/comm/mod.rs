//! Communicators, their contexts, and every way of making one from another.

mod communicator;
mod context;
mod create;
mod hardware;

pub(crate) use communicator::process_names;
pub use communicator::{Comm, MessageLimits};
pub(crate) use context::{Contexts, Lockable, Members, Purpose, derive};
pub use hardware::{SplitType, hardware_resources};
