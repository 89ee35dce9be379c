//! Error handlers.

use std::sync::Mutex;

use super::object::kind;
use super::{Communicator, File, Held, Kind, Object, Session, Window, lock};
use crate::args::{Callback, RELAYS, RelaySlot};
use crate::error::Result;
use crate::{abi, fail};

const KINDS: [&str; RELAYS] = [Communicator::NAME, File::NAME, Window::NAME, Session::NAME];

pub enum Errhandler {
    /// Ends the job. Ferry cannot end only part of one, so `MPI_ERRORS_ABORT` is this too.
    Fatal,
    Return,
    User {
        function: Callback,
        /// The name of the kind of object that it is for.
        kind: &'static str,
        /// Its places are those of [`KINDS`]. The handler also suits each kind that it has a relay for.
        relay: RelaySlot,
    },
}

kind!(Errhandler, "error handler", 5, ERRHANDLER_NULL, ERR_ERRHANDLER, {
    const FREES_PREDEFINED: bool = true;

    fn predefine() {
        Object::predefine(abi::ERRORS_ARE_FATAL, "MPI_ERRORS_ARE_FATAL", Errhandler::Fatal);
        Object::predefine(abi::ERRORS_ABORT, "MPI_ERRORS_ABORT", Errhandler::Fatal);
        Object::predefine(abi::ERRORS_RETURN, "MPI_ERRORS_RETURN", Errhandler::Return);
        // MPICH's C++ bindings throw once the call has returned.
        Object::predefine(abi::ERRORS_THROW_EXCEPTIONS, "MPI::ERRORS_THROW_EXCEPTIONS", Errhandler::Return);
    }
});

impl Errhandler {
    pub fn for_kind<K: Kind>(function: Callback) -> Result<Errhandler> {
        Ok(Errhandler::User { function: function.required()?, kind: K::NAME, relay: RelaySlot::default() })
    }

    /// The place among a handler's relays of the kind of object with this name.
    pub fn place(kind: &str) -> usize {
        KINDS.iter().position(|name| *name == kind).unwrap_or_default()
    }

    pub fn check_suits<K: Kind>(&self) -> Result<()> {
        match *self {
            Errhandler::User { kind, ref relay, .. }
                if kind != K::NAME && !relay.has(Self::place(K::NAME)) =>
            {
                fail!(ERR_ERRHANDLER, "errhandler was made for a {kind}, not for a {}", K::NAME)
            }
            _ => Ok(()),
        }
    }
}

static DEFAULT_FOR_FILES: Mutex<Option<Held<Errhandler>>> = Mutex::new(None);

/// The handler of `MPI_FILE_NULL`, which each new file inherits.
pub fn default_file_handler() -> Held<Errhandler> {
    lock(&DEFAULT_FOR_FILES).clone().unwrap_or_else(|| Object::predefined(abi::ERRORS_RETURN))
}

pub fn set_default_file_handler(handler: &Object<Errhandler>) -> Result<()> {
    handler.check_suits::<File>()?;
    *lock(&DEFAULT_FOR_FILES) = Some(handler.hold());
    Ok(())
}
