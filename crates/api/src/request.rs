//! Operations that are under way.
//!
//! A request's `finish` owns whatever the operation reads or writes, and is called or dropped only once the
//! operation has ended. Forgetting a request therefore leaks its buffers, and frees nothing that is in flight.

use std::mem::{self, ManuallyDrop};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::{fmt, future};

use ferry_runtime::{AnyOf, Finished, Lookout, Runner, Standing};

use crate::job::{self, runtime, without_unwinding};
use crate::relay::Relay;
use crate::transfer::Outgoing;
use crate::{Error, ErrorKind, Result, observed};

/// An operation that is under way, and will give a `T`. It advances whether or not it is polled.
///
/// [`wait`](Self::wait) for it, or `.await` it under any executor: Ferry's own thread makes the progress and wakes
/// the task. Waiting is the quicker by some tens of microseconds.
///
/// Dropping it never blocks. A send or a collective goes on, and its buffer is freed when it ends. A receive is
/// withdrawn, unless it has matched a message, which is then lost. To keep that message across a time-out, await
/// `&mut request`, or use [`cancel`](Self::cancel).
///
/// ```
/// ferry::run_on(3, |world| {
///     let others = || (0..world.size()).filter(|rank| *rank != world.rank());
///     let sends = others().map(|rank| world.to(rank).start_send(world.rank()));
///     let sends = sends.collect::<Result<Vec<_>, _>>()?;
///     let receives = others().map(|rank| world.from(rank).start_receive::<usize>());
///     let receives = receives.collect::<Result<Vec<_>, _>>()?;
///
///     let executor = tokio::runtime::Builder::new_current_thread().build()?;
///     let arrived = executor.block_on(ferry::all(receives))?;
///     assert!(arrived.into_iter().map(|(rank, _status)| rank).eq(others()));
///     ferry::wait_all(sends)?;
///     Ok(())
/// })?;
/// # Ok::<(), ferry::Error>(())
/// ```
pub struct Request<T: 'static>(Stage<T>);

enum Stage<T: 'static> {
    Running(Running<T>),
    /// The raw request says only when it ended, for [`wait_any`] to go by.
    Ended(Result<T>, ferry_runtime::Request),
    Spent,
}

struct Running<T> {
    operation: Operation,
    finish: ManuallyDrop<Box<dyn FnOnce(Finished) -> Result<T> + Send>>,
}

/// The part of a request that does not depend on its result.
struct Operation {
    raw: ferry_runtime::Request,
    kind: Kind,
    relay: Option<Relay>,
}

/// Decides what cancelling and dropping do.
pub(crate) enum Kind {
    Send,
    Receive,
    /// It can only run to its end.
    Other,
}

/// Waits for every request, even after one has failed. Gives their results in order, or else the first error.
///
/// An error that [calls for recovery](Error::calls_for_recovery) is given at once, and the other requests are dropped.
#[track_caller]
pub fn wait_all<T: 'static>(requests: impl IntoIterator<Item = Request<T>>) -> Result<Vec<T>> {
    // A lazy iterator must start them all before the first wait.
    let (mut requests, mut lookout) = (Vec::from_iter(requests).into_iter(), Lookout::default());
    let _call = observed::enter("MPI_Waitall");
    let mut results = Vec::with_capacity(requests.len());
    while let Some(request) = requests.next() {
        if !request.wait_among(|| requests.as_slice().iter(), &mut lookout) {
            return Err(failure_among(requests.filter(Request::has_failed)));
        }
        results.push(unless_recovery(request.wait())?);
    }
    results.into_iter().collect()
}

/// Waits for one request to end and removes it. Gives the index that it had and its result, or `None` if there are
/// no requests. Of several that have ended, it takes the one that ended first, so none is starved.
#[track_caller]
pub fn wait_any<T: 'static>(requests: &mut Vec<Request<T>>) -> Option<(usize, Result<T>)> {
    let _call = observed::enter("MPI_Waitany");
    if requests.is_empty() {
        return None;
    }
    let index = first_ended(requests).unwrap_or_else(|| runtime().wait_until(|| first_ended(requests)));
    Some((index, requests.remove(index).wait()))
}

/// [`wait_all`] as a future. It sees errors in the order of the requests.
pub fn all<T: 'static>(
    requests: impl IntoIterator<Item = Request<T>>,
) -> impl Future<Output = Result<Vec<T>>> {
    let requests = Vec::from_iter(requests);
    async move {
        let mut results = Vec::with_capacity(requests.len());
        for request in requests {
            results.push(unless_recovery(request.await)?);
        }
        results.into_iter().collect()
    }
}

/// The first error of requests that [have failed](Request::has_failed).
#[cold]
pub(crate) fn failure_among<T: 'static>(failed: impl Iterator<Item = Request<T>>) -> Error {
    let mut errors = failed.filter_map(|request| request.wait_regardless().err());
    // Another thread may have acknowledged the death since.
    errors.next().unwrap_or_else(|| Error::new(ErrorKind::ProcessFailed, "a rank has died"))
}

/// Passes on at once an error that calls for recovery, and leaves any other for later.
fn unless_recovery<T>(result: Result<T>) -> Result<Result<T>> {
    match result {
        Err(error) if error.calls_for_recovery() => Err(error),
        other => Ok(other),
    }
}

/// [`wait_any`] as a future. Dropping it loses nothing.
pub async fn any<T: 'static>(requests: &mut Vec<Request<T>>) -> Option<(usize, Result<T>)> {
    future::poll_fn(|context| {
        if let Some(index) = first_ended(requests) {
            return Poll::Ready(Some((index, requests.remove(index).wait_unobserved())));
        }
        for index in 0..requests.len() {
            if let Poll::Ready(result) = Pin::new(&mut requests[index]).poll(context) {
                requests.remove(index);
                return Poll::Ready(Some((index, result)));
            }
        }
        if requests.is_empty() { Poll::Ready(None) } else { Poll::Pending }
    })
    .await
}

/// The place of the request that ended first. Once the job has ended, so have they all.
fn first_ended<T>(requests: &[Request<T>]) -> Option<usize> {
    if requests.is_empty() || job::check_running().is_err() {
        return (!requests.is_empty()).then_some(0);
    }
    match runtime().first_ended(requests.iter().map(|request| Some(request.raw()))) {
        AnyOf::Ended(index) | AnyOf::Invalid(index) => Some(index),
        AnyOf::Pending | AnyOf::Inactive => None,
    }
}

impl<T> Request<T> {
    /// Blocks until the operation has ended.
    #[inline]
    #[track_caller]
    pub fn wait(self) -> Result<T> {
        let _call = observed::enter("MPI_Wait");
        self.wait_unobserved()
    }

    /// Makes progress, and tells whether [`wait`](Self::wait) would return at once.
    #[track_caller]
    pub fn is_finished(&self) -> bool {
        let _call = observed::enter("MPI_Test");
        self.has_ended() || runtime().test(|| self.has_ended().then_some(())).is_some()
    }

    /// Asks for a send or a receive to be withdrawn. The request then gives [`ErrorKind::Cancelled`], or its usual
    /// result if the message was already matched. Other operations cannot be withdrawn.
    #[track_caller]
    pub fn cancel(&mut self) {
        let _call = observed::enter("MPI_Cancel");
        if let (Stage::Running(running), Ok(())) = (&self.0, job::check_running()) {
            running.operation.cancel();
        }
    }

    /// Changes the result, so that requests of different kinds can be kept together.
    pub fn map<U>(mut self, change: impl FnOnce(T) -> U + Send + 'static) -> Request<U> {
        Request(match mem::replace(&mut self.0, Stage::Spent) {
            Stage::Running(Running { operation, finish }) => {
                // Unwrapped here, so that dropping the new closure uncalled frees the buffers too.
                let finish = ManuallyDrop::into_inner(finish);
                let finish = move |finished| finish(finished).map(change);
                Stage::Running(Running { operation, finish: ManuallyDrop::new(Box::new(finish)) })
            }
            Stage::Ended(result, date) => Stage::Ended(result.map(change), date),
            Stage::Spent => Stage::Spent,
        })
    }

    #[inline]
    fn wait_unobserved(self) -> Result<T> {
        if matches!(self.0, Stage::Running(_)) {
            job::check_running()?;
        }
        self.wait_regardless()
    }

    #[inline]
    pub(crate) fn new(
        raw: ferry_runtime::Request,
        kind: Kind,
        finish: impl FnOnce(Finished) -> Result<T> + Send + 'static,
    ) -> Self {
        let operation = Operation { raw: job::dated(raw), kind, relay: None };
        Self(Stage::Running(Running { operation, finish: ManuallyDrop::new(Box::new(finish)) }))
    }

    #[inline]
    pub(crate) fn ended(result: Result<T>) -> Self {
        Self(Stage::Ended(result, job::dated(ferry_runtime::Request::SENT)))
    }

    #[inline]
    pub(crate) fn of_send(raw: ferry_runtime::Request, outgoing: Outgoing, result: T) -> Self
    where
        T: Send,
    {
        if raw == ferry_runtime::Request::SENT {
            return Self::ended(Ok(result));
        }
        Self::new(raw, Kind::Send, move |finished| {
            drop(outgoing);
            if finished.into_result().map_err(Error::of)?.cancelled { Err(cancelled()) } else { Ok(result) }
        })
    }

    /// Like [`wait`](Self::wait), but it never returns before the operation has ended, even once the job has.
    #[inline]
    pub(crate) fn wait_regardless(mut self) -> Result<T> {
        match mem::replace(&mut self.0, Stage::Spent) {
            Stage::Running(Running { operation, finish }) => {
                let finished = without_unwinding(|| operation.wait());
                ManuallyDrop::into_inner(finish)(finished)
            }
            Stage::Ended(result, _) => result,
            Stage::Spent => Err(Error::argument("the request has already given its result")),
        }
    }

    /// Waits for the operation to end, and leaves its result. Gives false if one of the `others` first fails so that
    /// the program must recover.
    #[inline]
    pub(crate) fn wait_among<'a, I: Iterator<Item = &'a Self>>(
        &self,
        others: impl Fn() -> I,
        lookout: &mut Lookout,
    ) -> bool {
        !matches!(self.0, Stage::Running(_))
            || job::check_running().is_err()
            || without_unwinding(|| runtime().wait_among(self.raw(), || others().map(Self::raw), lookout))
    }

    /// Waits for the operation to end, and leaves its result. Only a task of the runtime's may poll it.
    pub(crate) fn ending(&self) -> impl Future<Output = ()> + use<T> {
        let raw = self.raw();
        async move { _ = runtime().ending(raw).await }
    }

    fn raw(&self) -> ferry_runtime::Request {
        match &self.0 {
            Stage::Running(running) => running.operation.raw,
            Stage::Ended(_, date) => *date,
            Stage::Spent => ferry_runtime::Request::SENT,
        }
    }

    /// Whether it will give an error that calls for recovery.
    pub(crate) fn has_failed(&self) -> bool {
        runtime().any_failed([self.raw()].into_iter())
    }

    pub(crate) fn has_ended(&self) -> bool {
        let Stage::Running(running) = &self.0 else { return true };
        job::check_running().is_err() || running.operation.has_ended()
    }
}

impl<T> Future for Request<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        let has_ended = self.has_ended();
        if let (Stage::Running(Running { operation, .. }), false) = (&mut self.0, has_ended) {
            let relay = operation.relay.get_or_insert_with(|| Relay::start(operation.raw));
            if !relay.notify(Some(context.waker().clone())) {
                return Poll::Pending;
            }
        }
        Poll::Ready(Self(mem::replace(&mut self.0, Stage::Spent)).wait_unobserved())
    }
}

/// Nothing that is in flight lies within the request itself.
impl<T> Unpin for Request<T> {}

impl<T> Drop for Request<T> {
    #[inline]
    fn drop(&mut self) {
        if matches!(self.0, Stage::Running(_))
            && let Stage::Running(Running { operation, finish }) = mem::replace(&mut self.0, Stage::Spent)
        {
            operation.abandon(Box::new(move || drop(ManuallyDrop::into_inner(finish))));
        }
    }
}

impl<T> fmt::Debug for Request<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Request").field("has_ended", &self.has_ended()).finish()
    }
}

impl Operation {
    fn has_ended(&self) -> bool {
        match &self.relay {
            Some(relay) => relay.has_ended(),
            None => runtime().standing(self.raw) == Ok(Standing::Finished),
        }
    }

    #[inline]
    fn wait(self) -> Finished {
        if let Some(relay) = &self.relay {
            if !relay.has_ended() {
                // Waiting for the task instead would never end if it is the task's waker that has called this.
                runtime().wait_until(|| relay.has_ended().then_some(()));
            }
            runtime().free(relay.task).expect("only the relay knows its task");
        }
        let finished = runtime().wait(self.raw).expect("only this value knows the request");
        self.relay.and_then(|relay| relay.outcome()).unwrap_or(finished)
    }

    fn cancel(&self) {
        match &self.kind {
            Kind::Send | Kind::Receive => {
                runtime().cancel(self.raw).expect("only this value knows the request")
            }
            Kind::Other => {}
        }
    }

    /// Calls `release` once the operation has ended. After the job's end it never does.
    fn abandon(self, release: Box<dyn FnOnce() + Send>) {
        if job::check_running().is_err() {
            return;
        }
        if let Some(relay) = &self.relay {
            relay.notify(None);
        }
        if !matches!(self.kind, Kind::Send) {
            self.cancel();
        }
        let (relay, raw) = (self.relay.map(|relay| relay.task), self.raw);
        let task = runtime().spawn(0, Runner::Any, async move {
            for request in relay.into_iter().chain([raw]) {
                runtime().completing(request).await;
            }
            without_unwinding(release);
            Finished::EMPTY
        });
        runtime().free(task).expect("the task was just made");
    }
}

pub(crate) fn cancelled() -> Error {
    Error::new(ErrorKind::Cancelled, "the request was cancelled")
}
