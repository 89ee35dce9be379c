//! Error handlers.

use std::sync::Mutex;

use super::object::kind;
use super::{File, Held, Kind, Object, lock};
use crate::args::Callback;
use crate::error::Result;
use crate::{abi, fail};

pub enum Errhandler {
    /// Ends the job. Ferry cannot end only part of one, so `MPI_ERRORS_ABORT` is this too.
    Fatal,
    Return,
    User {
        function: Callback,
        /// The name of the kind of object that it is for.
        kind: &'static str,
    },
}

kind!(Errhandler, "error handler", 5, ERRHANDLER_NULL, ERR_ERRHANDLER, {
    const FREES_PREDEFINED: bool = true;

    fn predefine() {
        Object::predefine(abi::ERRORS_ARE_FATAL, "MPI_ERRORS_ARE_FATAL", Errhandler::Fatal);
        Object::predefine(abi::ERRORS_ABORT, "MPI_ERRORS_ABORT", Errhandler::Fatal);
        Object::predefine(abi::ERRORS_RETURN, "MPI_ERRORS_RETURN", Errhandler::Return);
    }
});

impl Errhandler {
    pub fn check_suits<K: Kind>(&self) -> Result<()> {
        match *self {
            Errhandler::User { kind, .. } if kind != K::NAME => {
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
