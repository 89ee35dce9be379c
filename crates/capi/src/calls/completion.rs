//! Waits, tests, and the calls that look at requests without completing them.
//!
//! A call that completes a failed request must still say which one. So these bodies return [`Outcome`]s, whose error is
//! raised after the outputs have been stored.

use ferry_runtime::{AnyOf, Finished, Lookout, Standing};

use crate::args::Resolved;
use crate::prelude::*;
use crate::process::runtime;

/// A call's outputs, and the error of the requests that it completed.
pub type Outcome<T> = Result<(T, Result<()>)>;

/// How many requests had finished, or `None` if none was active, and which.
pub type Several = (Option<usize>, Vec<usize>);

/// Completes one request of several. `--strict` has a way of its own.
pub(crate) trait Collect: Fn(RequestSlot, Option<Status>) -> Result<()> {}

impl<F: Fn(RequestSlot, Option<Status>) -> Result<()>> Collect for F {}

/// How one `MPI_Waitall` stands.
#[derive(Default)]
struct WaitForAll {
    /// Once a request has failed so that the program must recover, no other is waited for.
    is_given_up: bool,
    lookout: Lookout,
}

#[inline(always)]
pub fn wait(slot: RequestSlot, status: Option<Status>) -> Result<()> {
    if wait_quickly(slot, status)? { Ok(()) } else { wait_slowly(slot, status) }
}

/// Whether the fast path completed the request. It stops waiting once anything has failed.
#[inline(always)]
fn wait_quickly(slot: RequestSlot, status: Option<Status>) -> Result<bool> {
    if let Some(request) = slot.get().plain()
        && let Some(ended) = runtime()?.wait_quickly(request)
    {
        slot.set_null();
        if let Some(status) = status {
            status.fill(&ended);
        }
        return Ok(true);
    }
    Ok(false)
}

#[inline(never)]
fn wait_slowly(slot: RequestSlot, status: Option<Status>) -> Result<()> {
    let handle = slot.get();
    match handle.resolve()? {
        Resolved::Plain(request) => {
            let finished = runtime()?.wait(request).map_err(|_| handle.stale())?;
            conclude(slot, finished, status)
        }
        Resolved::Null => empty(status),
        Resolved::Generalised(request) => wait_for_generalised(slot, request, status),
    }
}

#[inline(always)]
pub fn test(slot: RequestSlot, status: Option<Status>) -> Outcome<bool> {
    let handle = slot.get();
    let Resolved::Plain(request) = handle.resolve()? else {
        let settled = have_settled([handle].into_iter())?;
        return Ok((settled, if settled { settle(slot, status) } else { Ok(()) }));
    };
    let runtime = runtime()?;
    let Some(collected) = runtime.test(|| runtime.collect(request).transpose()) else {
        return Ok((false, Ok(())));
    };
    let finished = collected.map_err(|_| handle.stale())?;
    Ok(flagged(conclude(slot, finished, status)))
}

pub fn request_get_status(handle: RequestHandle, status: Option<Status>) -> Outcome<bool> {
    let settled = have_settled([handle].into_iter())?;
    Ok(if settled { flagged(peek(handle, status)) } else { (false, Ok(())) })
}

pub fn waitany(handles: Requests, status: Option<Status>) -> Outcome<Option<usize>> {
    wait_for_any(handles, status, settle)
}

#[inline(always)]
pub(crate) fn wait_for_any(
    handles: Requests,
    status: Option<Status>,
    collect: impl Collect,
) -> Outcome<Option<usize>> {
    let index = runtime()?.wait_until(|| first_finished(handles).transpose())?;
    Ok((
        index,
        match index {
            Some(index) => collect(handles.at(index), status),
            None => empty(status),
        },
    ))
}

pub fn testany(handles: Requests, status: Option<Status>) -> Outcome<(Option<usize>, bool)> {
    test_any(handles, status, settle)
}

#[inline(always)]
pub(crate) fn test_any(
    handles: Requests,
    status: Option<Status>,
    collect: impl Collect,
) -> Outcome<(Option<usize>, bool)> {
    Ok(match runtime()?.test(|| first_finished(handles).transpose()).transpose()? {
        Some(Some(index)) => chosen(index, collect(handles.at(index), status)),
        Some(None) => ((None, true), empty(status)),
        None => ((None, false), Ok(())),
    })
}

pub fn request_get_status_any(handles: Requests, status: Option<Status>) -> Outcome<(Option<usize>, bool)> {
    Ok(match runtime()?.test(|| first_finished(handles).transpose()).transpose()? {
        Some(Some(index)) => chosen(index, peek(handles.at(index).get(), status)),
        Some(None) => ((None, true), empty(status)),
        None => ((None, false), Ok(())),
    })
}

/// Waiting for one request advances them all, so the order does not matter.
pub fn waitall(handles: Requests, statuses: Option<Statuses>) -> Result<()> {
    wait_for_all(handles, statuses, wait_quickly, wait_slowly)
}

#[inline(always)]
pub(crate) fn wait_for_all(
    handles: Requests,
    statuses: Option<Statuses>,
    quickly: impl Fn(RequestSlot, Option<Status>) -> Result<bool>,
    collect: impl Collect + Copy,
) -> Result<()> {
    handles.handles().try_for_each(|handle| handle.resolve().map(drop))?;
    let mut all = WaitForAll::default();
    each("MPI_Waitall", 0..handles.slots().len(), statuses, |index, status| {
        if quickly(handles.at(index), status)? {
            Ok(())
        } else {
            all.wait_slowly(handles, index, status, collect)
        }
    })
}

impl WaitForAll {
    #[inline(never)]
    fn wait_slowly(
        &mut self,
        handles: Requests,
        index: usize,
        status: Option<Status>,
        collect: impl Collect,
    ) -> Result<()> {
        let slot = handles.at(index);
        if let Some(request) = slot.get().request().filter(|_| !self.is_given_up) {
            let later = || (index + 1..handles.slots().len()).filter_map(|at| handles.at(at).get().request());
            self.is_given_up = !runtime()?.wait_among(request, later, &mut self.lookout);
        }
        if self.is_given_up {
            refuse_pending(slot.get())?;
        }
        collect(slot, status).inspect_err(|error| self.is_given_up |= error.calls_for_recovery())
    }
}

pub fn testall(handles: Requests, statuses: Option<Statuses>) -> Outcome<bool> {
    test_all("MPI_Testall", handles, statuses, settle)
}

pub fn request_get_status_all(handles: Requests, statuses: Option<Statuses>) -> Outcome<bool> {
    test_all("MPI_Request_get_status_all", handles, statuses, |slot, status| peek(slot.get(), status))
}

/// Finishes all the requests or none, unless one has failed so that the program must recover.
#[inline(always)]
pub(crate) fn test_all(
    call: &str,
    handles: Requests,
    statuses: Option<Statuses>,
    finish: impl Collect,
) -> Outcome<bool> {
    let settled = have_settled(handles.handles())?;
    if !settled && !runtime()?.any_failed(handles.handles().filter_map(RequestHandle::request)) {
        return Ok((false, Ok(())));
    }
    let mut are_over = true;
    let errors = each(call, 0..handles.slots().len(), statuses, |index, status| {
        let (slot, may_finish) =
            (handles.at(index), if settled { Ok(()) } else { refuse_pending(handles.at(index).get()) });
        let (is_over, outcome) = flagged(may_finish.and_then(|()| finish(slot, status)));
        are_over &= is_over;
        outcome
    });
    Ok((are_over, errors))
}

pub fn waitsome(handles: Requests, statuses: Option<Statuses>) -> Outcome<Several> {
    wait_for_some(handles, statuses, settle)
}

#[inline(always)]
pub(crate) fn wait_for_some(
    handles: Requests,
    statuses: Option<Statuses>,
    collect: impl Collect,
) -> Outcome<Several> {
    let (count, indices) = runtime()?.wait_until(|| all_finished(handles).transpose())?;
    let errors = each("MPI_Waitsome", indices.iter().copied(), statuses, |index, status| {
        collect(handles.at(index), status)
    });
    Ok(((count, indices), errors))
}

pub fn testsome(handles: Requests, statuses: Option<Statuses>) -> Outcome<Several> {
    test_some(handles, statuses, settle)
}

#[inline(always)]
pub(crate) fn test_some(
    handles: Requests,
    statuses: Option<Statuses>,
    collect: impl Collect,
) -> Outcome<Several> {
    let (count, indices) = finished_now(handles)?;
    let errors = each("MPI_Testsome", indices.iter().copied(), statuses, |index, status| {
        collect(handles.at(index), status)
    });
    Ok(((count, indices), errors))
}

pub fn request_get_status_some(handles: Requests, statuses: Option<Statuses>) -> Outcome<Several> {
    let (count, indices) = finished_now(handles)?;
    let call = "MPI_Request_get_status_some";
    let errors =
        each(call, indices.iter().copied(), statuses, |index, status| peek(handles.at(index).get(), status));
    Ok(((count, indices), errors))
}

#[inline(always)]
fn standing(handle: RequestHandle) -> Result<Standing> {
    let Some(request) = handle.request() else { return Ok(Standing::Inactive) };
    runtime()?.standing(request).map_err(|_| handle.stale())
}

fn refuse_pending(handle: RequestHandle) -> Result<()> {
    if standing(handle)? == Standing::Pending {
        fail!(ERR_PENDING, "the request is still pending");
    }
    Ok(())
}

/// A test's flag, which is false for a request that has an error but stays active.
#[inline(always)]
fn flagged(outcome: Result<()>) -> (bool, Result<()>) {
    let stays = |error: &Error| matches!(error.class(), abi::ERR_PENDING | abi::ERR_PROC_FAILED_PENDING);
    (!outcome.as_ref().is_err_and(stays), outcome)
}

#[inline(always)]
fn chosen(index: usize, outcome: Result<()>) -> ((Option<usize>, bool), Result<()>) {
    let (flag, outcome) = flagged(outcome);
    ((Some(index), flag), outcome)
}

/// Whether, after one turn of progress, no request is pending.
#[inline(never)]
fn have_settled(handles: impl Iterator<Item = RequestHandle>) -> Result<bool> {
    let mut rest = handles.peekable();
    let settled = runtime()?.test(|| {
        while let Some(first) = rest.peek() {
            match standing(*first) {
                Ok(Standing::Pending) => return None,
                Ok(_) => rest.next(),
                Err(error) => return Some(Err(error)),
            };
        }
        Some(Ok(()))
    });
    Ok(settled.transpose()?.is_some())
}

/// `None` while the caller must wait, and `Some(None)` if no request is active.
#[inline(always)]
fn first_finished(handles: Requests) -> Result<Option<Option<usize>>> {
    let requests = handles.handles().map(RequestHandle::request);
    match runtime()?.first_ended(requests) {
        AnyOf::Ended(index) => Ok(Some(Some(index))),
        AnyOf::Pending => Ok(None),
        AnyOf::Inactive => Ok(Some(None)),
        AnyOf::Invalid(index) => Err(handles.at(index).get().stale()),
    }
}

/// `None` while the caller must wait.
fn all_finished(handles: Requests) -> Result<Option<Several>> {
    let (mut indices, mut pending) = (Vec::new(), false);
    for (index, handle) in handles.handles().enumerate() {
        match standing(handle)? {
            Standing::Finished => indices.push(index),
            Standing::Pending => pending = true,
            Standing::Inactive => {}
        }
    }
    Ok(if indices.is_empty() {
        (!pending).then_some((None, indices))
    } else {
        Some((Some(indices.len()), indices))
    })
}

fn finished_now(handles: Requests) -> Result<Several> {
    runtime()?.test(|| all_finished(handles).transpose()).unwrap_or(Ok((Some(0), Vec::new())))
}

/// Completes a request that is not pending.
#[inline(never)]
fn settle(slot: RequestSlot, status: Option<Status>) -> Result<()> {
    if wait_quickly(slot, status)? {
        return Ok(());
    }
    let handle = slot.get();
    let Resolved::Plain(request) = handle.resolve()? else { return wait_slowly(slot, status) };
    let finished = runtime()?.collect(request).map_err(|_| handle.stale())?;
    finished.map_or_else(interrupted, |finished| conclude(slot, finished, status))
}

/// For a receive that was interrupted when the caller looked, and has since been matched or acknowledged.
#[cold]
fn interrupted() -> Result<()> {
    fail!(ERR_PROC_FAILED_PENDING, "a process that could have sent the message has failed")
}

/// Describes a request that is not pending.
fn peek(handle: RequestHandle, status: Option<Status>) -> Result<()> {
    match handle.resolve()? {
        Resolved::Plain(request) => match runtime()?.peek(request)? {
            Some(finished) if !is_blank(&finished) => report(finished, status),
            Some(_) => empty(status),
            None => interrupted(),
        },
        Resolved::Null => empty(status),
        Resolved::Generalised(request) => request.describe(status),
    }
}

#[inline(always)]
fn conclude(slot: RequestSlot, finished: Finished, status: Option<Status>) -> Result<()> {
    if !finished.persistent {
        slot.set_null();
    }
    if is_blank(&finished) { empty(status) } else { report(finished, status) }
}

/// Whether it is that of an inactive request. A persistent send looks the same, and may have the empty status too.
#[inline(always)]
fn is_blank(finished: &Finished) -> bool {
    finished.persistent && finished.error.is_none() && finished.status == ferry_runtime::Status::EMPTY
}

fn empty(status: Option<Status>) -> Result<()> {
    status.into_iter().for_each(Status::clear);
    Ok(())
}

#[inline(never)]
fn wait_for_generalised(
    slot: RequestSlot,
    request: &Object<Generalised>,
    status: Option<Status>,
) -> Result<()> {
    let (runtime, request) = (runtime()?, request.hold());
    runtime.wait_until(|| (runtime.standing(request.promise) != Ok(Standing::Pending)).then_some(()));
    slot.set_null();
    let described = request.describe(status);
    described.and(request.release(runtime))
}

/// Finishes the requests at `indices`, with a status for each in turn. If any fails, the statuses get the codes.
#[inline(always)]
fn each(
    call: &str,
    indices: impl ExactSizeIterator<Item = usize>,
    statuses: Option<Statuses>,
    mut finish: impl FnMut(usize, Option<Status>) -> Result<()>,
) -> Result<()> {
    let (count, mut failures) = (indices.len(), Vec::new());
    for (place, index) in indices.enumerate() {
        if let Err(error) = finish(index, statuses.map(|statuses| statuses.at(place))) {
            failures.push((place, index, error));
        }
    }
    if failures.is_empty() { Ok(()) } else { Err(in_status(call, &failures, statuses, count)) }
}

#[cold]
fn in_status(
    call: &str,
    failures: &[(usize, usize, Error)],
    statuses: Option<Statuses>,
    count: usize,
) -> Error {
    if let Some(statuses) = statuses {
        (0..count).for_each(|place| statuses.at(place).set_error(abi::SUCCESS));
        failures.iter().for_each(|(place, _, error)| statuses.at(*place).set_error(error.to_code(call)));
    }
    let (_, index, first) =
        failures.iter().find(|it| it.2.class() != abi::ERR_PENDING).unwrap_or(&failures[0]);
    let error =
        Error::new(abi::ERR_IN_STATUS, first.describe(&format!("the request at index {index} failed")));
    match first.scope() {
        Some(scope) => error.on(scope),
        None => error,
    }
}
