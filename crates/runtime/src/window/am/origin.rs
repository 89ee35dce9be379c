//! The origin's side: starts active messages, and tracks them and RDMA operations until they are complete.
//!
//! A target answers one origin's messages in turn. So the origin's mutex is held while a message and the receives
//! for its replies are posted, and never while waiting. State is kept only for targets with something left to do,
//! so completing costs by those, and not by the targets ever touched.
//!
//! An origin keeps only so many bytes *in flight* to a target: sent, and not yet known to be carried out. It asks for
//! an acknowledgement after every half of them. So the origins together leave most of a target's budget free.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Release;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use ferry_datatype::Region;
use ferry_protocol::MESSAGE_OVERHEAD;
use ferry_transport::rma::{LockKind, RdmaOperation};

use super::channel::{Carrier, Channel};
use super::pending::{Entry, Message, Pending, Queue};
use super::transfer::{Transfer, post_acknowledged, post_bare};
use super::wire::{Action, Header, LONGEST_MESSAGE, Signal, UPDATE_PIECE, tag};
use crate::guard::guard;
use crate::window::bounds::Bounds;
use crate::{Error, Request, Result, Runner, Status};

/// The wait after which a target's helper thread is woken, since the target is probably outside MPI.
const NUDGE_AFTER: Duration = Duration::from_micros(100);

/// All origins' bytes in flight may take this share of a target's budget.
const IN_FLIGHT_SHARE: usize = 4;
/// The limits of one origin's part. Less would leave a network idle, and more gains nothing.
const IN_FLIGHT: (usize, usize) = (64 << 10, 2 << 20);

/// What tells the program that an access is locally complete.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CompletedBy {
    /// A flush, or the end of the epoch.
    Synchronisation,
    Request,
}

/// One rank's outstanding operations on all the targets of one window.
pub struct Origin<P: Carrier> {
    channel: Channel<P>,
    outstanding: Mutex<Outstanding>,
    most_in_flight: usize,
}

#[derive(Default)]
struct Outstanding {
    /// No queue is empty.
    queues: BTreeMap<u32, Queue>,
    next_number: u64,
    /// The targets that were sent an access that no reply will account for, and the charge for those.
    unacknowledged: BTreeMap<u32, usize>,
    /// The targets that were written by RDMA since their last flush.
    written: BTreeSet<u32>,
    /// Each target's first error since it was last waited for.
    errors: BTreeMap<u32, Error>,
}

impl<P: Carrier> Origin<P> {
    /// `budget` is a rank's for unexpected messages.
    pub fn new(channel: Channel<P>, budget: usize) -> Self {
        let share = budget / IN_FLIGHT_SHARE / channel.group.size() as usize;
        Self { channel, outstanding: Mutex::default(), most_in_flight: share.clamp(IN_FLIGHT.0, IN_FLIGHT.1) }
    }

    pub fn channel(&self) -> &Channel<P> {
        &self.channel
    }

    /// Sends an access. It waits only if the origin is far ahead of the target.
    pub fn start(&self, transfer: &Transfer<'_>, completion: CompletedBy) -> Request {
        let mut skip = transfer.skip;
        // A long update goes as several, so that only some of it is in flight. Each carries the datatype again.
        let is_divisible =
            matches!(transfer.action, Action::Update(_)) && transfer.place.datatype.is_contiguous();
        while is_divisible
            && completion == CompletedBy::Synchronisation
            && transfer.data.len() > skip + UPDATE_PIECE
        {
            let cut = |region: &Region| region.clone().truncated(skip + UPDATE_PIECE);
            let (data, result) = (&cut(transfer.data), transfer.result.map(cut));
            self.start_whole(&Transfer { data, result: result.as_ref(), skip, ..*transfer }, completion);
            skip += UPDATE_PIECE;
        }
        self.start_whole(&Transfer { skip, ..*transfer }, completion)
    }

    fn start_whole(&self, transfer: &Transfer<'_>, completion: CompletedBy) -> Request {
        let (rank, mut outstanding) = (transfer.target.rank, self.outstanding());
        let first = outstanding.next_number;
        let mut charge = self.charge(transfer);
        let unacknowledged = transfer.result.is_none().then(|| {
            let total = outstanding.unacknowledged.entry(rank).or_default();
            *total += std::mem::take(&mut charge);
            *total
        });
        let (messages, mut request) = (transfer.post(&self.channel), Request::SENT);
        if completion == CompletedBy::Request && !messages.is_empty() {
            let task;
            (request, task) = self.spawn(self.finish_all(messages));
            outstanding.push(rank, task, charge);
        } else {
            outstanding.push_all(rank, messages, charge);
        }
        if unacknowledged.is_some_and(|total| total >= self.most_in_flight / 2) {
            self.post(&mut outstanding, transfer.target, Action::Flush);
        }
        self.throttle(outstanding, rank, first);
        request
    }

    /// Tracks an RDMA read or write that has been queued.
    pub fn track(&self, rank: u32, operation: Arc<RdmaOperation>, completion: CompletedBy) -> Request {
        let (request, pending) = match completion {
            CompletedBy::Synchronisation => (Request::SENT, Pending::Rdma(operation)),
            CompletedBy::Request => {
                let (progress, context) = (self.channel.progress.clone(), self.channel.context);
                self.spawn(async move {
                    let is_done = || {
                        progress.not_blocked();
                        operation.is_done()
                    };
                    progress.until(is_done).await;
                    progress.check_alive(context, None)
                })
            }
        };
        let mut outstanding = self.outstanding();
        let first = outstanding.next_number;
        outstanding.push(rank, pending, 0);
        self.throttle(outstanding, rank, first);
        request
    }

    /// Notes that an adapter was given something to store, which the next flush must cover.
    pub fn note_rdma_write(&self, rank: u32) {
        self.outstanding().written.insert(rank);
    }

    /// Tracks the RDMA flush that `flush` queues, if the target needs one.
    pub fn start_rdma_flush(&self, rank: u32, flush: impl FnOnce() -> Option<Arc<RdmaOperation>>) {
        let mut outstanding = self.outstanding();
        if let Some(operation) = outstanding.written.remove(&rank).then(flush).flatten() {
            outstanding.push(rank, Pending::Rdma(operation), 0);
        }
    }

    /// Asks for remote completion, unless the replies that are on their way will show it.
    pub fn start_flush(&self, target: &Bounds) {
        let mut outstanding = self.outstanding();
        if outstanding.unacknowledged.contains_key(&target.rank) {
            self.post(&mut outstanding, target, Action::Flush);
        }
    }

    /// Asks for the target's lock.
    pub fn start_lock(&self, target: &Bounds, kind: LockKind) {
        self.post(&mut self.outstanding(), target, Action::Lock(kind));
    }

    /// Asks for remote completion, and then for the lock's release.
    pub fn start_unlock(&self, target: &Bounds, kind: LockKind) {
        self.post(&mut self.outstanding(), target, Action::Unlock(kind));
    }

    /// Sends a signal that the target gets only once it has carried out all earlier messages.
    pub fn start_signal(&self, target: &Bounds, signal: Signal) {
        let mut outstanding = self.outstanding();
        outstanding.push_all(target.rank, post_bare(&self.channel, target, Action::Signal(signal)), 0);
    }

    /// Asks a target for its descriptor, and waits for it. Gives the part of `space` that it fills.
    pub fn fetch_descriptor<'a>(&self, rank: u32, space: &'a mut [u8]) -> Result<&'a [u8]> {
        let (channel, mut message) = (&self.channel, Header::bare(Action::Describe).encode());
        // SAFETY: both transfers end before this returns.
        let [reply, request] = [&mut *space, &mut message]
            .map(|bytes| unsafe { Region::bytes(bytes.as_mut_ptr(), bytes.len()) });
        let [received, sent] =
            [channel.receive(reply, Some(rank), tag::DESCRIPTOR), channel.send(request, rank, tag::ACTIVE)]
                .map(|request| channel.progress.wait(request).expect("only this call has the request"));
        sent.into_result()?;
        Ok(&space[..received.into_result()?.len])
    }

    /// Waits for all that has been started on a target, and gives its first error since the last call.
    pub fn wait(&self, rank: u32) -> Result<()> {
        let error = self.wait_before(self.outstanding(), rank, u64::MAX).errors.remove(&rank);
        error.map_or(Ok(()), Err)
    }

    /// Like [`wait`](Self::wait), but leaves any error for that.
    pub fn drain(&self, rank: u32) {
        drop(self.wait_before(self.outstanding(), rank, u64::MAX));
    }

    /// Waits for all that has been started on any target.
    pub fn drain_all(&self) {
        self.incomplete_targets(false).into_iter().for_each(|rank| self.drain(rank));
    }

    /// Whether every operation is locally complete.
    pub fn is_idle(&self) -> bool {
        let mut outstanding = self.outstanding();
        let ranks = Vec::from_iter(outstanding.queues.keys().copied());
        ranks.into_iter().all(|rank| self.reap(&mut outstanding, rank).is_none())
    }

    /// The targets that have accesses without local completion, or with `remotely` without remote completion.
    pub fn incomplete_targets(&self, remotely: bool) -> Vec<u32> {
        let Outstanding { queues, unacknowledged, written, errors, .. } = &*self.outstanding();
        let mut ranks: Vec<u32> = queues.keys().chain(errors.keys()).copied().collect();
        if remotely {
            ranks.extend(unacknowledged.keys().chain(written));
        }
        ranks.sort_unstable();
        ranks.dedup();
        ranks
    }

    /// About what an access could cost the target while it waits there.
    fn charge(&self, transfer: &Transfer<'_>) -> usize {
        let mut len = transfer.data.len().saturating_sub(transfer.skip);
        if len > LONGEST_MESSAGE && transfer.action == Action::Put {
            // The rest of a rendezvous waits with its sender.
            let limits =
                self.channel.progress.lock().engine.limits(self.channel.group.peer(transfer.target.rank));
            len = if len > limits.segment { limits.prefix } else { len };
        }
        Header::SIZE + MESSAGE_OVERHEAD + len
    }

    fn post(&self, outstanding: &mut Outstanding, target: &Bounds, action: Action) {
        let charge = outstanding.unacknowledged.remove(&target.rank).unwrap_or(0);
        outstanding.push_all(target.rank, post_acknowledged(&self.channel, target, action), charge);
    }

    fn finish_all(&self, messages: Vec<Message>) -> impl Future<Output = Result<()>> + use<P> {
        let progress = self.channel.progress.clone();
        async move {
            let mut outcome = Ok(());
            for Message { request, role } in messages {
                outcome = outcome.and(role.finish(progress.completing(request).await));
            }
            outcome
        }
    }

    /// Runs `work` as a request for the program, and gives the entry that stands for it in a queue.
    ///
    /// The request ends before the entry does, so a test of it after a flush is true whichever thread ran the task.
    fn spawn(&self, work: impl Future<Output = Result<()>> + Send + 'static) -> (Request, Pending) {
        let (progress, has_ended) = (self.channel.progress.clone(), Arc::new(AtomicBool::new(false)));
        let (request, pending) = (progress.promise(self.channel.context), Pending::Task(has_ended.clone()));
        let task = self.channel.progress.spawn(0, Runner::Any, async move {
            let completed = progress.complete(request, work.await.map(|()| Status::EMPTY).into());
            has_ended.store(true, Release);
            completed.map(|()| Status::EMPTY)
        });
        self.channel.progress.free(task).expect("the task was just made");
        (request, pending)
    }

    /// Waits while too much is in flight, but never for the latest access, whose entries begin at `latest`.
    fn throttle(&self, mut outstanding: MutexGuard<'_, Outstanding>, rank: u32, latest: u64) {
        if let Some(number) =
            self.reap(&mut outstanding, rank).and_then(|queue| queue.excess(self.most_in_flight))
        {
            drop(self.wait_before(outstanding, rank, number.min(latest)));
        }
    }

    /// Waits for the target's operations that have been started and are numbered below `end`.
    fn wait_before<'a>(
        &'a self,
        outstanding: MutexGuard<'a, Outstanding>,
        rank: u32,
        end: u64,
    ) -> MutexGuard<'a, Outstanding> {
        if !outstanding.queues.contains_key(&rank) {
            return outstanding;
        }
        let (progress, end) = (&self.channel.progress, end.min(outstanding.next_number));
        drop(outstanding);
        let mut nudge_at = Some(progress.platform().now() + NUDGE_AFTER);
        progress.wait_until(|| {
            let mut outstanding = self.outstanding();
            if self.reap(&mut outstanding, rank).and_then(Queue::oldest).is_none_or(|oldest| oldest >= end) {
                return Some(outstanding);
            }
            drop(outstanding);
            if nudge_at.take_if(|at| progress.platform().now() > *at).is_some() {
                progress.nudge(self.channel.group.peer(rank));
            }
            None
        })
    }

    /// Forgets a target's operations that have ended, and gives its queue if any are left.
    fn reap<'a>(
        &self,
        Outstanding { queues, errors, .. }: &'a mut Outstanding,
        rank: u32,
    ) -> Option<&'a Queue> {
        let queue = queues.get_mut(&rank)?;
        if let Some(error) = queue.reap(&self.channel.progress) {
            errors.entry(rank).or_insert(error);
        }
        if queue.oldest().is_none() {
            queues.remove(&rank);
        }
        queues.get(&rank)
    }

    fn outstanding(&self) -> MutexGuard<'_, Outstanding> {
        guard(&self.outstanding)
    }
}

impl Outstanding {
    fn push(&mut self, rank: u32, operation: Pending, charge: usize) {
        self.queues.entry(rank).or_default().push(Entry { number: self.next_number, operation, charge });
        self.next_number += 1;
    }

    /// Adds an access's messages, of which the last bears the charge.
    fn push_all(&mut self, rank: u32, messages: impl IntoIterator<Item = Message>, charge: usize) {
        let mut messages = messages.into_iter().peekable();
        while let Some(message) = messages.next() {
            self.push(rank, Pending::Message(message), if messages.peek().is_none() { charge } else { 0 });
        }
    }
}
