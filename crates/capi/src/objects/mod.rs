//! The objects behind handles.

mod attachment;
mod attributes;
mod cell;
mod communicator;
mod datatype;
mod errhandler;
mod file;
mod freed;
mod generalised;
mod group;
mod info;
mod message;
mod object;
mod op;
mod ordered;
mod session;
mod table;
mod window;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use attachment::Attachment;
pub use attributes::Keyval;
pub use communicator::Communicator;
pub use datatype::Type;
pub use errhandler::{Errhandler, default_file_handler, set_default_file_handler};
pub use file::File;
pub use freed::bequeathed_errhandler;
pub use generalised::Generalised;
pub use group::ProcessGroup;
pub use info::{Hints, Info};
pub use message::Message;
pub use object::{Held, Kind, Object};
pub use op::Op;
pub use session::{Session, SessionBuffer};
pub use table::Table;
pub use window::Window;

/// A panic ends the process, so no lock is ever poisoned.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
