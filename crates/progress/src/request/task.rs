//! Futures that run in the background as requests. They are polled with no lock held.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, Wake, Waker};

use super::{Entry, Finished, Kind, Request, no_such_request};
use crate::{Platform, Progress, Result, State};

/// Which threads may poll a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runner {
    /// The helper thread too, so it advances while the application computes.
    Any,
    /// It calls the user's code.
    Application,
}

pub(crate) struct Task {
    stage: Stage,
    context: u64,
    freed: bool,
    /// The requests that cancelling this one cancels. It owns them until it ends.
    pub(super) parts: [Request; 2],
}

const NO_PARTS: [Request; 2] = [Request::SENT; 2];

enum Stage {
    Idle(Runnable),
    /// A thread is polling it.
    Running,
    /// It ends only by [`Progress::complete`].
    Promised,
    /// With the engine's turn at that time.
    Ended(Finished, u64),
}

struct Runnable {
    future: Pin<Box<dyn Future<Output = Finished> + Send>>,
    runner: Runner,
    index: u32,
    waker: Waker,
}

/// The tasks that have been woken. It has its own lock, since wakers run under the core's.
#[derive(Default)]
pub(crate) struct ReadyTasks {
    any: AtomicBool,
    signals: Mutex<VecDeque<Arc<Signal>>>,
}

struct Signal {
    index: u32,
    queued: AtomicBool,
    ready: std::sync::Weak<ReadyTasks>,
}

impl<P: Platform> Progress<P> {
    /// Runs the future as far as it goes now, and the rest in the background. An error belongs to `context`.
    pub fn spawn(
        &self,
        context: u64,
        runner: Runner,
        future: impl Future<Output = impl Into<Finished>> + Send + 'static,
    ) -> Request {
        let request = self.lock().add_task(Stage::Running, context, NO_PARTS);
        self.launch(request, runner, Box::pin(async { future.await.into() }))
    }

    /// Like [`spawn`](Self::spawn), for any thread. The task owns `part` until it ends, and cancelling it cancels that.
    pub fn spawn_with_part(
        &self,
        context: u64,
        part: Request,
        future: impl Future<Output = Finished> + Send + 'static,
    ) -> Request {
        let request = self.lock().add_task(Stage::Running, context, [part, Request::SENT]);
        self.launch(request, Runner::Any, Box::pin(future))
    }

    /// One request for a send and a receive, with the receive's status. It keeps `storage` until the send has ended.
    pub fn join(&self, context: u64, send: Request, receive: Request, storage: Vec<u8>) -> Request {
        let (progress, request) =
            (self.clone(), self.lock().add_task(Stage::Running, context, [send, receive]));
        let both = async move {
            let sent = progress.ending(send).await;
            drop(storage);
            let received = progress.ending(receive).await;
            Finished { error: received.error.or(sent.error), ..received }
        };
        self.launch(request, Runner::Any, Box::pin(both))
    }

    /// A request that ends when [`complete`](Self::complete) says so.
    pub fn promise(&self, context: u64) -> Request {
        self.lock().add_task(Stage::Promised, context, NO_PARTS).0
    }

    /// Ends a promise, even one that has been freed.
    pub fn complete(&self, request: Request, finished: Finished) -> Result<()> {
        let mut state = self.lock();
        match request.kind() {
            Kind::Entry(index) if state.is_promised(index) => self.end_task(&mut state, index, finished),
            _ => return Err(no_such_request()),
        }
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn has_ready_tasks(&self) -> bool {
        self.shared.ready_tasks.any.load(Relaxed)
    }

    /// Polls the tasks that have been woken, and that `runner` may run. Tells whether any took a step.
    #[inline(always)]
    pub fn run_ready_tasks(&self, runner: Runner) -> bool {
        self.has_ready_tasks() && self.run_each_ready_task(runner)
    }

    fn launch(
        &self,
        (request, index): (Request, u32),
        runner: Runner,
        future: Pin<Box<dyn Future<Output = Finished> + Send>>,
    ) -> Request {
        let signal =
            Arc::new(Signal { index, queued: false.into(), ready: Arc::downgrade(&self.shared.ready_tasks) });
        self.run(Runnable { future, runner, index, waker: signal.into() });
        request
    }

    #[inline(never)]
    fn run_each_ready_task(&self, runner: Runner) -> bool {
        let steps = self.shared.steps.read();
        // Tasks that wake themselves wait for the next call.
        let mut most = usize::MAX;
        while most > 0
            && let Some((signal, others)) = self.shared.ready_tasks.pop()
        {
            most = others.min(most - 1);
            signal.queued.swap(false, AcqRel);
            let runnable = self.lock().take_runnable(&signal, runner);
            runnable.into_iter().for_each(|runnable| self.run(runnable));
        }
        self.shared.steps.read() != steps
    }

    fn run(&self, mut runnable: Runnable) {
        let index = runnable.index;
        match runnable.future.as_mut().poll(&mut Context::from_waker(&runnable.waker)) {
            Poll::Pending => self.lock().task_mut(index).stage = Stage::Idle(runnable),
            Poll::Ready(finished) => {
                drop(runnable);
                self.end_task(&mut self.lock(), index, finished);
            }
        }
    }

    fn end_task(&self, state: &mut State<P>, index: u32, finished: Finished) {
        for part in std::mem::replace(&mut state.task_mut(index).parts, NO_PARTS) {
            state.free(part).expect("the task owns its parts");
        }
        let (turn, request) = (state.engine.next_turn(), state.generations.of_entry(index));
        let task = state.task_mut(index);
        task.stage = Stage::Ended(Finished { context: task.context, ..finished }, turn);
        if task.freed {
            state.entries.remove(index);
        }
        state.wake_awaiter(request);
        self.shared.steps.bump();
        self.notify_waiters(state);
    }
}

impl<P: Platform> State<P> {
    pub(super) fn task(&self, index: u32) -> &Task {
        let Entry::Task(task) = &self.entries[index] else {
            unreachable!("a run is never itself persistent")
        };
        task
    }

    pub(super) fn free_task(&mut self, index: u32) {
        self.task_mut(index).freed = true;
        if self.task(index).finished().is_some() {
            self.entries.remove(index);
        }
    }

    fn task_mut(&mut self, index: u32) -> &mut Task {
        let Entry::Task(task) = &mut self.entries[index] else {
            unreachable!("a task keeps its entry until it ends")
        };
        task
    }

    fn add_task(&mut self, stage: Stage, context: u64, parts: [Request; 2]) -> (Request, u32) {
        let slot = self.entries.insert(Entry::Task(Task { stage, context, freed: false, parts }));
        (self.generations.of_entry(slot), slot)
    }

    fn is_promised(&self, index: u32) -> bool {
        matches!(self.entries.get(index), Some(Entry::Task(Task { stage: Stage::Promised, .. })))
    }

    /// A task that this thread cannot run now is left ready for one that can.
    fn take_runnable(&mut self, signal: &Arc<Signal>, runner: Runner) -> Option<Runnable> {
        let Entry::Task(task) = self.entries.get_mut(signal.index)? else { return None };
        match std::mem::replace(&mut task.stage, Stage::Running) {
            Stage::Idle(runnable) if runner == Runner::Application || runnable.runner == Runner::Any => {
                return Some(runnable);
            }
            stage @ (Stage::Idle(_) | Stage::Running) => {
                task.stage = stage;
                signal.wake_by_ref();
            }
            stage => task.stage = stage,
        }
        None
    }
}

impl Task {
    pub(super) fn context(&self) -> u64 {
        self.context
    }

    /// Whether it is up to some thread, rather than to a message.
    pub(super) fn is_elsewhere(&self) -> bool {
        matches!(self.stage, Stage::Running | Stage::Promised)
    }

    pub(super) fn is_freed(&self) -> bool {
        self.freed
    }

    pub(super) fn finished(&self) -> Option<&Finished> {
        if let Stage::Ended(finished, _) = &self.stage { Some(finished) } else { None }
    }

    pub(super) fn end_turn(&self) -> Option<u64> {
        if let Stage::Ended(_, turn) = self.stage { Some(turn) } else { None }
    }
}

impl ReadyTasks {
    /// Gives the oldest, and how many others there are.
    fn pop(&self) -> Option<(Arc<Signal>, usize)> {
        let mut signals = self.signals.lock().unwrap_or_else(PoisonError::into_inner);
        self.any.store(signals.len() > 1, Relaxed);
        signals.pop_front().map(|signal| (signal, signals.len()))
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        let Some(ready) = self.ready.upgrade().filter(|_| !self.queued.swap(true, AcqRel)) else { return };
        let mut signals = ready.signals.lock().unwrap_or_else(PoisonError::into_inner);
        signals.push_back(self);
        ready.any.store(true, Relaxed);
    }
}
