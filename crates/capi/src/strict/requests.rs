//! Starting, completing and freeing requests. An operation is checked just before its request is collected.

use ferry_runtime::Standing;

use super::checks;
use crate::calls::completion::{self, Outcome, Several};
use crate::calls::requests as bodies;
use crate::prelude::*;
use crate::process::runtime;

pub fn wait(slot: RequestSlot, status: Option<Status>) -> Result<()> {
    if let Some(request) = slot.get().plain() {
        runtime()?;
        checks().await_end(request);
        checks().conclude(request, true);
    }
    completion::wait(slot, status)
}

pub fn test(slot: RequestSlot, status: Option<Status>) -> Outcome<bool> {
    let Some(request) = slot.get().plain() else { return completion::test(slot, status) };
    let runtime = runtime()?;
    if runtime.test(|| (runtime.standing(request) != Ok(Standing::Pending)).then_some(())).is_none() {
        return Ok((false, Ok(())));
    }
    checks().conclude(request, true);
    completion::test(slot, status)
}

pub fn waitany(handles: Requests, status: Option<Status>) -> Outcome<Option<usize>> {
    completion::wait_for_any(handles, status, wait)
}

pub fn testany(handles: Requests, status: Option<Status>) -> Outcome<(Option<usize>, bool)> {
    completion::test_any(handles, status, wait)
}

pub fn waitall(handles: Requests, statuses: Option<Statuses>) -> Result<()> {
    completion::wait_for_all(handles, statuses, |_, _| Ok(false), wait)
}

pub fn testall(handles: Requests, statuses: Option<Statuses>) -> Outcome<bool> {
    completion::test_all("MPI_Testall", handles, statuses, wait)
}

pub fn waitsome(handles: Requests, statuses: Option<Statuses>) -> Outcome<Several> {
    // Programs expect it to give every send that has been received, as it would if those were buffered.
    runtime()?.progress();
    completion::wait_for_some(handles, statuses, wait)
}

pub fn testsome(handles: Requests, statuses: Option<Statuses>) -> Outcome<Several> {
    completion::test_some(handles, statuses, wait)
}

pub fn request_get_status(handle: RequestHandle, status: Option<Status>) -> Outcome<bool> {
    completion::request_get_status(handle, status).inspect(|(has_ended, _)| seen(has_ended.then_some(handle)))
}

pub fn request_get_status_any(handles: Requests, status: Option<Status>) -> Outcome<(Option<usize>, bool)> {
    completion::request_get_status_any(handles, status)
        .inspect(|((index, _), _)| seen(index.map(|index| handles.at(index).get())))
}

pub fn request_get_status_all(handles: Requests, statuses: Option<Statuses>) -> Outcome<bool> {
    completion::request_get_status_all(handles, statuses)
        .inspect(|(have_ended, _)| seen(handles.handles().take_while(|_| *have_ended)))
}

pub fn request_get_status_some(handles: Requests, statuses: Option<Statuses>) -> Outcome<Several> {
    completion::request_get_status_some(handles, statuses)
        .inspect(|((_, indices), _)| seen(indices.iter().map(|index| handles.at(*index).get())))
}

pub fn start(slot: RequestSlot) -> Result<()> {
    slot.get().plain().into_iter().for_each(|request| checks().restart(request));
    bodies::start(slot).inspect_err(|_| seen([slot.get()]))
}

pub fn startall(handles: Requests) -> Result<()> {
    handles.slots().try_for_each(start)
}

pub fn cancel(slot: RequestSlot) -> Result<()> {
    slot.get().plain().into_iter().for_each(|request| checks().note_cancellation(request));
    bodies::cancel(slot)
}

pub fn request_free(slot: RequestSlot) -> Result<()> {
    slot.get().plain().into_iter().for_each(|request| checks().release(request));
    bodies::request_free(slot)
}

/// The program knows that these have ended, and still has them.
fn seen(handles: impl IntoIterator<Item = RequestHandle>) {
    handles
        .into_iter()
        .filter_map(RequestHandle::plain)
        .for_each(|request| checks().conclude(request, false));
}
