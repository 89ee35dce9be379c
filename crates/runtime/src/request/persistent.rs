//! Requests that are made once and started many times.

use std::sync::Arc;

use super::{ENTRY, Entry, Kind, Request};
use crate::progress::State;
use crate::{Error, ErrorClass, Partitioned, Result, Runtime};

type Starter = Box<dyn FnMut() -> Result<Request> + Send>;

pub(crate) struct Persistent {
    /// Out of its place while it runs, which it does with no lock held.
    starter: Option<Starter>,
    pub(super) run: Option<Request>,
    partitioned: Option<Arc<Partitioned>>,
}

impl Runtime {
    /// Each [`start`](Self::start_request) calls `starter`, which gives an ordinary request.
    pub fn persistent(&self, starter: impl FnMut() -> Result<Request> + Send + 'static) -> Request {
        let entry =
            Entry::Persistent(Persistent { starter: Some(Box::new(starter)), run: None, partitioned: None });
        Request::new(ENTRY, self.lock().entries.insert(entry))
    }

    pub fn start_request(&self, request: Request) -> Result<()> {
        let refuse = |why| Error::new(ErrorClass::Request, why);
        let mut starter = match self.lock().persistent_mut(request) {
            Some(Persistent { starter, run: None, .. }) => starter.take().ok_or_else(|| refuse(ACTIVE))?,
            Some(_) => return Err(refuse(ACTIVE)),
            None => return Err(refuse("the request is not persistent; make it with one of the _init calls")),
        };
        let run = starter();
        if let Some(persistent) = self.lock().persistent_mut(request) {
            (persistent.starter, persistent.run) = (Some(starter), run.as_ref().ok().copied());
        }
        run.map(drop)
    }
}

const ACTIVE: &str = "the request is still active; wait for it before starting it again";

impl State {
    pub(super) fn persistent(&self, request: Request) -> Option<&Persistent> {
        let Kind::Entry(index) = request.kind() else { return None };
        if let Entry::Persistent(persistent) = self.entries.get(index)? { Some(persistent) } else { None }
    }

    pub(crate) fn partitioned(&self, request: Request) -> Option<Arc<Partitioned>> {
        self.persistent(request)?.partitioned.clone()
    }

    pub(crate) fn set_partitioned(&mut self, request: Request, side: Arc<Partitioned>) {
        self.persistent_mut(request).expect("the request was just made").partitioned = Some(side);
    }

    /// Leaves the request inactive, and gives the run that it had.
    pub(super) fn end_run(&mut self, request: Request) -> Option<Request> {
        self.persistent_mut(request)?.run.take()
    }

    fn persistent_mut(&mut self, request: Request) -> Option<&mut Persistent> {
        let Kind::Entry(index) = request.kind() else { return None };
        if let Entry::Persistent(persistent) = self.entries.get_mut(index)? { Some(persistent) } else { None }
    }
}
