//! Fills in the program's statuses.

use ferry_runtime::{Finished, Source};

use crate::abi::{self, Status};
use crate::error::{Error, Result};
use crate::raise::Scope;

impl Status {
    /// Leaves the error field alone, as the standard asks.
    #[inline(always)]
    pub fn fill(&mut self, status: &ferry_runtime::Status) {
        self.source = match status.source {
            Source::Rank(rank) => rank as i32,
            Source::Any => abi::ANY_SOURCE,
            Source::NoPeer => abi::PROC_NULL,
        };
        self.tag = status.tag.map_or(abi::ANY_TAG, |tag| tag as i32);
        self.set_outcome(status.len, status.cancelled);
    }

    /// Makes it the empty status, which a null or inactive request has.
    pub fn clear(&mut self) {
        self.fill(&ferry_runtime::Status::EMPTY);
        self.error = abi::SUCCESS;
    }
}

/// Fills in the status, and gives the operation's error to the object that it belongs to.
#[inline(always)]
pub fn report(finished: Finished, status: Option<&mut Status>) -> Result<()> {
    if let Some(status) = status {
        status.fill(&finished.status);
    }
    finished.error.map_or(Ok(()), |error| Err(failure(error, finished.context)))
}

#[cold]
#[inline(never)]
fn failure(error: ferry_runtime::Error, context: u64) -> Error {
    Error::from(error).on(Scope::of_context(context))
}
