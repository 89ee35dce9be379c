//! Requests: one small id for anything that is under way, and the ways of seeing it end.

mod all;
mod any;
mod completing;
mod id;
mod inspect;
mod persistent;
mod status;
mod task;

pub use all::Lookout;
pub use any::AnyOf;
pub use completing::Completing;
use ferry_protocol::{Failure, Op, Outcome};
pub(crate) use id::Generations;
use id::Kind;
pub use id::Request;
use persistent::Persistent;
pub use status::{Finished, Source, Status};
pub(crate) use task::ReadyTasks;
pub use task::Runner;
use task::Task;

use crate::{Awaited, Error, ErrorClass, Message, Platform, Progress, Result, State};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// Persistent, and not started.
    Inactive,
    Pending,
    Finished,
}

pub(crate) enum Entry {
    Task(Task),
    Persistent(Persistent),
}

/// Each of these fails only for a request that does not exist. An operation's own error is in [`Finished`].
impl<P: Platform> Progress<P> {
    /// Makes no progress. Use it within [`test`](Self::test) or [`wait_until`](Self::wait_until).
    #[inline(always)]
    pub fn standing(&self, request: Request) -> Result<Standing> {
        if request.is_sent() { Ok(Standing::Finished) } else { self.lock().standing(request) }
    }

    /// Waits, and then frees the request, or leaves it inactive if it is persistent.
    #[inline(always)]
    pub fn wait(&self, request: Request) -> Result<Finished> {
        match self.collect(request)? {
            Some(finished) => Ok(finished),
            None => self.wait_for_pending(request),
        }
    }

    /// The fast path of [`wait`](Self::wait), for a send that is over and for most receives of a small message. After
    /// `None`, the request is still to be waited for. It does not wait once anything has failed.
    ///
    /// It keeps its result in registers. A [`Finished`] would be copied through memory, in loads that span several
    /// stores, and each of those stalls the processor.
    #[inline(always)]
    pub fn wait_quickly(&self, request: Request) -> Option<Status> {
        if request.is_sent() {
            return Some(Status::EMPTY);
        }
        loop {
            let mut state = self.lock();
            let slot = state.generations.early_receive(request)?;
            if !state.engine.is_posted(slot) {
                let arrival = state.engine.take_received(slot)?;
                state.generations.retire_early_receive(request, slot);
                return Some(arrival.into());
            }
            drop(state);
            self.wait_for_match(request)?;
        }
    }

    #[inline(never)]
    fn wait_for_match(&self, request: Request) -> Option<()> {
        let is_over = |state: &mut State<P>| !state.is_posted(request) || self.has_failures();
        self.wait_locked(Awaited::Request(request), |state| is_over(state).then_some(()));
        (!self.has_failures()).then_some(())
    }

    #[inline(never)]
    fn wait_for_pending(&self, request: Request) -> Result<Finished> {
        self.wait_locked(Awaited::Request(request), |state| state.collect(request).transpose())
    }

    /// Like [`wait`](Self::wait) if the request has ended or is inactive. Makes no progress.
    #[inline(always)]
    pub fn collect(&self, request: Request) -> Result<Option<Finished>> {
        if request.is_sent() { Ok(Some(Finished::EMPTY)) } else { self.lock().collect(request) }
    }

    /// Like [`collect`](Self::collect), but leaves the request as it is.
    pub fn peek(&self, request: Request) -> Result<Option<Finished>> {
        self.lock().peek(request)
    }

    /// The message that a [posted matched probe](Self::post_mprobe) has set aside.
    pub fn probed_by(&self, request: Request) -> Option<Message> {
        let state = self.lock();
        let Kind::Op(op) = state.generations.resolve(request) else { return None };
        state.engine.probed_by(op).map(|message| Message(message.0))
    }

    /// Whether it is a send that will end with no further call by its receiver.
    pub fn is_pushing(&self, request: Request) -> bool {
        let state = self.lock();
        matches!(state.generations.resolve(request), Kind::Op(op) if state.engine.is_pushing(op))
    }

    /// Gives a request up. Its operation goes on.
    pub fn free(&self, request: Request) -> Result<()> {
        // What an entry owns may call back into the core as it is dropped, so the lock goes first.
        let entry = self.lock().free(request)?;
        drop(entry);
        Ok(())
    }

    /// Asks for a send or receive to be withdrawn. It still has to be waited for; its status tells the result.
    pub fn cancel(&self, request: Request) -> Result<()> {
        let mut state = self.lock();
        let Some(active) = state.active(request)? else { return Ok(()) };
        let parts = if let Kind::Entry(index) = active.kind() {
            state.task(index).parts
        } else {
            [active, Request::SENT]
        };
        for part in parts {
            if let Kind::Op(op) = part.kind() {
                state.engine.cancel(op);
            }
        }
        self.notify_waiters(&mut state);
        // The question and its answer: programs expect a send to oneself to be withdrawn by the time this returns.
        self.advance(&mut state);
        self.advance(&mut state);
        Ok(())
    }
}

impl<P: Platform> State<P> {
    /// The request that does the work: itself, or a persistent one's current run, if it has one.
    #[inline]
    fn active(&self, request: Request) -> Result<Option<Request>> {
        match self.generations.resolve(request) {
            Kind::Sent | Kind::NoPeer => Ok(Some(request)),
            Kind::Op(op) => self.engine.context(op).map(|_| Some(request)).ok_or_else(no_such_request),
            Kind::Entry(index) => match self.entries.get(index) {
                Some(Entry::Task(task)) if !task.is_freed() => Ok(Some(request)),
                Some(Entry::Persistent(persistent)) => Ok(persistent.run),
                _ => Err(no_such_request()),
            },
            Kind::Invalid => Err(no_such_request()),
        }
    }

    #[inline(always)]
    fn standing(&self, request: Request) -> Result<Standing> {
        match self.generations.resolve(request) {
            Kind::Op(op) if self.engine.context(op).is_some() => {
                Ok(if self.engine.outcome(op).is_some() { Standing::Finished } else { Standing::Pending })
            }
            _ => self.standing_of_other(request),
        }
    }

    #[inline(never)]
    fn standing_of_other(&self, request: Request) -> Result<Standing> {
        let Some(active) = self.active(request)? else { return Ok(Standing::Inactive) };
        let has_ended = match active.kind() {
            Kind::Op(op) => self.engine.outcome(op).is_some(),
            Kind::Entry(index) => self.task(index).finished().is_some(),
            _ => true,
        };
        Ok(if has_ended { Standing::Finished } else { Standing::Pending })
    }

    fn peek(&self, request: Request) -> Result<Option<Finished>> {
        let finished = match self.active(request)?.map(Request::kind) {
            Some(Kind::Op(op)) if self.is_kept_pending(op) => {
                return Ok(self.engine.context(op).map(Finished::interrupted));
            }
            Some(Kind::Op(op)) => self.finished_op(op)?,
            Some(Kind::Entry(index)) => self.task(index).finished().cloned(),
            Some(Kind::NoPeer) => Some(Finished::NO_PEER),
            _ => Some(Finished::EMPTY),
        };
        let persistent = self.persistent(request).is_some();
        Ok(finished.map(|finished| Finished { persistent, ..finished }))
    }

    #[inline(always)]
    pub(crate) fn collect(&mut self, request: Request) -> Result<Option<Finished>> {
        let Kind::Op(op) = self.generations.resolve(request) else { return self.collect_other(request) };
        let Some(context) = self.engine.context(op) else { return Err(no_such_request()) };
        if self.is_kept_pending(op) {
            return Ok(Some(Finished::interrupted(context)));
        }
        let Some(outcome) = self.engine.collect(op) else { return Ok(None) };
        self.generations.retire(request);
        Ok(Some(Finished::new(outcome, context)))
    }

    #[inline(always)]
    fn is_kept_pending(&self, op: Op) -> bool {
        self.engine.outcome(op) == Some(Outcome::Failed(Failure::Unacknowledged))
            && self.keeps_pending_receives
    }

    /// Whether it is an [early receive](Generations::early_receive) that no message has matched yet.
    #[inline(always)]
    fn is_posted(&self, request: Request) -> bool {
        self.generations.early_receive(request).is_some_and(|slot| self.engine.is_posted(slot))
    }

    #[inline(never)]
    fn collect_other(&mut self, request: Request) -> Result<Option<Finished>> {
        match self.generations.resolve(request) {
            Kind::Sent => Ok(Some(Finished::EMPTY)),
            Kind::NoPeer => Ok(Some(Finished::NO_PEER)),
            Kind::Entry(index) => self.collect_entry(request, index),
            _ => Err(no_such_request()),
        }
    }

    #[inline(always)]
    fn collect_entry(&mut self, request: Request, index: u32) -> Result<Option<Finished>> {
        match self.entries.get(index) {
            Some(Entry::Task(task)) if !task.is_freed() => {
                let Some(finished) = task.finished().cloned() else { return Ok(None) };
                // A task that has ended owns nothing of its caller's.
                self.free(request).map(|_| Some(finished))
            }
            Some(&Entry::Persistent(Persistent { run, .. })) => {
                let Some(finished) = self.collect(run.unwrap_or(Request::SENT))? else { return Ok(None) };
                // A run that lives on has only been interrupted.
                if !finished.persistent {
                    self.end_run(index);
                }
                Ok(Some(Finished { persistent: true, ..finished }))
            }
            _ => Err(no_such_request()),
        }
    }

    fn finished_op(&self, op: Op) -> Result<Option<Finished>> {
        let context = self.engine.context(op).ok_or_else(no_such_request)?;
        Ok(self.engine.outcome(op).map(|outcome| Finished::new(outcome, context)))
    }

    fn free(&mut self, request: Request) -> Result<Option<Entry>> {
        let active = self.active(request)?;
        if let Some(active) = active {
            self.wakers.remove(&active);
            match active.kind() {
                Kind::Op(op) => self.engine.release(op),
                Kind::Entry(index) => self.free_task(index),
                _ => {}
            }
            if matches!(active.kind(), Kind::Op(_) | Kind::Entry(_)) {
                self.generations.retire(active);
            }
        }
        Ok(match request.kind() {
            Kind::Entry(index) if active != Some(request) => {
                self.generations.retire(request);
                self.entries.remove(index)
            }
            _ => None,
        })
    }
}

#[cold]
fn no_such_request() -> Error {
    Error::new(
        ErrorClass::Request,
        "no such request is outstanding; it may have been completed or freed already",
    )
}
