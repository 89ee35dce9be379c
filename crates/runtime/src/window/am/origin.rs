//! The origin's side: starts active messages, and tracks them and RDMA operations until they are complete.
//!
//! A target answers one origin's messages in turn. So the origin's mutex is held while a message and the receives
//! for its replies are posted, and never while waiting. State is kept only for targets with something left to do,
//! so completing costs by those, and not by the targets ever touched.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Release;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use ferry_transport::rma::{LockKind, RdmaOperation};

use super::channel::{Carrier, Channel};
use super::pending::{Entry, Message, Pending, Queue, Role};
use super::transfer::{Transfer, post_acknowledged};
use super::wire::Action;
use crate::guard::guard;
use crate::window::bounds::Bounds;
use crate::{Error, Request, Result, Runner, Status};

/// A target that has not answered by now is probably outside MPI.
const NUDGE_AFTER: Duration = Duration::from_micros(100);

/// What tells the program that an access is locally complete.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Completion {
    /// A flush, or the end of the epoch.
    Synchronisation,
    Request,
}

/// One rank's outstanding operations on all the targets of one window.
pub struct Origin<P: Carrier> {
    channel: Channel<P>,
    outstanding: Mutex<Outstanding>,
}

#[derive(Default)]
struct Outstanding {
    /// No queue is empty.
    queues: BTreeMap<u32, Queue>,
    next_number: u64,
    /// The targets that were sent an access that no reply will account for.
    unacknowledged: BTreeSet<u32>,
    /// The targets that were written by RDMA since their last flush.
    written: BTreeSet<u32>,
    /// Each target's first error since it was last waited for.
    errors: BTreeMap<u32, Error>,
}

impl<P: Carrier> Origin<P> {
    pub fn new(channel: Channel<P>) -> Self {
        Self { channel, outstanding: Mutex::default() }
    }

    pub fn channel(&self) -> &Channel<P> {
        &self.channel
    }

    /// Sends an access. It waits only if the origin is far ahead of the target.
    pub fn start(&self, transfer: &Transfer<'_>, completion: Completion) -> Request {
        let (rank, mut outstanding) = (transfer.target.rank, self.outstanding());
        if transfer.result.is_none() {
            outstanding.unacknowledged.insert(rank);
        }
        let messages = transfer.post(&self.channel);
        let is_unsent = messages.first().is_some_and(|first| matches!(first.role, Role::Send { .. }));
        let mut request = Request::SENT;
        if completion == Completion::Request && !messages.is_empty() {
            let task;
            (request, task) = self.spawn(self.finish_all(messages));
            outstanding.push(rank, task, is_unsent);
        } else {
            let count = messages.len();
            for (message, place) in messages.into_iter().zip(1..) {
                outstanding.push(rank, Pending::Message(message), is_unsent && place == count);
            }
        }
        self.throttle(outstanding, rank);
        request
    }

    /// Tracks an RDMA read or write that has been queued.
    pub fn track(&self, rank: u32, operation: Arc<RdmaOperation>, completion: Completion) -> Request {
        let (request, pending) = match completion {
            Completion::Synchronisation => (Request::SENT, Pending::Rdma(operation)),
            Completion::Request => {
                let progress = self.channel.progress.clone();
                self.spawn(async move {
                    let is_done = || {
                        progress.not_blocked();
                        operation.is_done()
                    };
                    progress.until(is_done).await;
                    Ok(())
                })
            }
        };
        let mut outstanding = self.outstanding();
        outstanding.push(rank, pending, false);
        self.throttle(outstanding, rank);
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
            outstanding.push(rank, Pending::Rdma(operation), false);
        }
    }

    /// Asks for remote completion, unless the replies that are on their way will show it.
    pub fn start_flush(&self, target: &Bounds) {
        let mut outstanding = self.outstanding();
        if outstanding.unacknowledged.contains(&target.rank) {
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

    /// Waits for all that has been started on a target, and gives its first error since the last call.
    pub fn wait(&self, rank: u32) -> Result<()> {
        self.wait_before(self.outstanding(), rank, u64::MAX).errors.remove(&rank).map_or(Ok(()), Err)
    }

    /// Like [`wait`](Self::wait), but leaves any error for that.
    pub fn drain(&self, rank: u32) {
        drop(self.wait_before(self.outstanding(), rank, u64::MAX));
    }

    /// The targets that have accesses without local completion, or with `remotely` without remote completion.
    pub fn incomplete_targets(&self, remotely: bool) -> Vec<u32> {
        let Outstanding { queues, unacknowledged, written, errors, .. } = &*self.outstanding();
        let mut ranks: Vec<u32> = queues.keys().chain(errors.keys()).copied().collect();
        if remotely {
            ranks.extend(unacknowledged.iter().chain(written));
        }
        ranks.sort_unstable();
        ranks.dedup();
        ranks
    }

    fn post(&self, outstanding: &mut Outstanding, target: &Bounds, action: Action) {
        outstanding.unacknowledged.remove(&target.rank);
        for message in post_acknowledged(&self.channel, target, action) {
            outstanding.push(target.rank, Pending::Message(message), false);
        }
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

    fn throttle(&self, mut outstanding: MutexGuard<'_, Outstanding>, rank: u32) {
        if let Some(number) = self.reap(&mut outstanding, rank).and_then(Queue::excess) {
            drop(self.wait_before(outstanding, rank, number));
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
    fn push(&mut self, rank: u32, operation: Pending, is_unsent: bool) {
        self.queues.entry(rank).or_default().push(Entry { number: self.next_number, operation, is_unsent });
        self.next_number += 1;
    }
}
