//! Generalised requests: the program's own operations, which it completes itself.

use std::sync::Mutex;

use ferry_runtime::{Finished, Request, Runtime};

use super::object::kind;
use super::{Object, lock};
use crate::args::{Address, Callback, Status};
use crate::error::Result;
use crate::fail;

pub struct Generalised {
    /// What waits and tests look at.
    pub promise: Request,
    pub query: Callback,
    pub free: Callback,
    pub cancel: Callback,
    pub state: Address,
    pub progress: Mutex<Progress>,
}

/// The request ends when both have happened, in either order.
#[derive(Default)]
pub struct Progress {
    completed: bool,
    released: bool,
}

kind!(Generalised, "request", 10, REQUEST_NULL, ERR_REQUEST);

impl Object<Generalised> {
    pub fn complete(&self, runtime: &Runtime) -> Result<()> {
        // A waiting thread may free the handle as soon as the promise is kept.
        let this = self.hold();
        let mut progress = lock(&this.progress);
        if std::mem::replace(&mut progress.completed, true) {
            fail!(ERR_REQUEST, "request has already been completed");
        }
        runtime.complete(this.promise, Finished::EMPTY)?;
        let released = progress.released;
        drop(progress);
        if released { this.end(runtime) } else { Ok(()) }
    }

    /// Gives the request up. Its handle stays valid for `MPI_Grequest_complete`.
    pub fn release(&self, runtime: &Runtime) -> Result<()> {
        let mut progress = lock(&self.progress);
        if std::mem::replace(&mut progress.released, true) {
            fail!(ERR_REQUEST, "request has already been freed");
        }
        let completed = progress.completed;
        drop(progress);
        if completed { self.end(runtime) } else { Ok(()) }
    }

    /// Lets the program fill in the status, except for its error field.
    pub fn describe(&self, status: Option<Status>) -> Result<()> {
        self.query.query_request(self.state, status)
    }

    pub fn ask_to_cancel(&self) -> Result<()> {
        let completed = lock(&self.progress).completed;
        self.cancel.cancel_request(self.state, completed)
    }

    fn end(&self, runtime: &Runtime) -> Result<()> {
        let (free, state) = (self.free, self.state);
        runtime.free(self.promise)?;
        Object::free(self.hold());
        free.free_request(state)
    }
}
