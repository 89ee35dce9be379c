//! Requests that are made once and started many times.

use std::any::Any;
use std::sync::Arc;

use super::{Entry, Kind, Request};
use crate::{Error, ErrorClass, Platform, Progress, Result, State};

type Starter = Box<dyn FnMut() -> Result<Request> + Send>;

pub(crate) struct Persistent {
    /// Out of its place while it runs, which it does with no lock held.
    starter: Option<Starter>,
    pub(super) run: Option<Request>,
    /// What the service that made it wants to find by it.
    owner: Option<Arc<dyn Any + Send + Sync>>,
}

impl<P: Platform> Progress<P> {
    /// Each [`start`](Self::start_request) calls `starter`, which gives an ordinary request.
    pub fn persistent(&self, starter: impl FnMut() -> Result<Request> + Send + 'static) -> Request {
        let entry =
            Entry::Persistent(Persistent { starter: Some(Box::new(starter)), run: None, owner: None });
        let mut state = self.lock();
        let slot = state.entries.insert(entry);
        state.generations.of_entry(slot)
    }

    pub fn is_persistent(&self, request: Request) -> bool {
        self.lock().persistent(request).is_some()
    }

    /// Gives a persistent request an owner, which it keeps alive.
    pub fn set_owner(&self, request: Request, owner: Arc<dyn Any + Send + Sync>) {
        self.lock().persistent_mut(request).expect("the request was just made").owner = Some(owner);
    }

    /// The owner of a persistent request, if it has one of this type.
    pub fn owner<T: Any + Send + Sync>(&self, request: Request) -> Option<Arc<T>> {
        let owner = self.lock().persistent(request)?.owner.clone();
        owner?.downcast().ok()
    }

    pub fn start_request(&self, request: Request) -> Result<()> {
        let refuse = |why| Error::new(ErrorClass::Request, why);
        let mut starter = match self.lock().persistent_mut(request) {
            Some(Persistent { starter, run: None, .. }) => starter.take().ok_or_else(|| refuse(ACTIVE))?,
            Some(_) => return Err(refuse(ACTIVE)),
            None => return Err(refuse("the request is not persistent; make it with one of the _init calls")),
        };
        let run = starter().map(|run| self.dated(run));
        if let Some(persistent) = self.lock().persistent_mut(request) {
            (persistent.starter, persistent.run) = (Some(starter), run.as_ref().ok().copied());
        }
        run.map(drop)
    }
}

const ACTIVE: &str = "the request is still active; wait for it before starting it again";

impl<P: Platform> State<P> {
    pub(super) fn persistent(&self, request: Request) -> Option<&Persistent> {
        let Kind::Entry(index) = self.generations.resolve(request) else { return None };
        if let Entry::Persistent(persistent) = self.entries.get(index)? { Some(persistent) } else { None }
    }

    /// Leaves the persistent request in this slot inactive.
    #[inline(always)]
    pub(super) fn end_run(&mut self, index: u32) {
        if let Entry::Persistent(persistent) = &mut self.entries[index] {
            persistent.run = None;
        }
    }

    #[inline]
    fn persistent_mut(&mut self, request: Request) -> Option<&mut Persistent> {
        let Kind::Entry(index) = self.generations.resolve(request) else { return None };
        if let Entry::Persistent(persistent) = self.entries.get_mut(index)? { Some(persistent) } else { None }
    }
}
