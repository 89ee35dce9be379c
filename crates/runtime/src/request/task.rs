//! Futures that run in the background as requests. They are polled with no lock held.

use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, Wake, Waker};

use super::{ENTRY, Entry, Finished, Kind, Request, no_such_request};
use crate::progress::State;
use crate::{Result, Runtime};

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
    Idle(Job),
    /// A thread has the job.
    Running,
    /// It ends only by [`Runtime::complete`].
    Promised,
    Ended(Finished),
}

struct Job {
    future: Pin<Box<dyn Future<Output = Finished> + Send>>,
    runner: Runner,
    signal: Arc<Signal>,
}

/// The tasks that have been woken. It has its own lock, since wakers run under the runtime's.
#[derive(Default)]
pub(crate) struct ReadyTasks {
    any: AtomicBool,
    signals: Mutex<Vec<Arc<Signal>>>,
}

struct Signal {
    index: u32,
    queued: AtomicBool,
    ready: std::sync::Weak<ReadyTasks>,
}

impl Runtime {
    /// Runs the future as far as it goes now, and the rest in the background. An error belongs to `context`.
    pub fn spawn(
        &self,
        context: u64,
        runner: Runner,
        future: impl Future<Output = impl Into<Finished>> + Send + 'static,
    ) -> Request {
        let index = self.lock().add_task(Stage::Running, context, NO_PARTS);
        self.launch(index, runner, Box::pin(async { future.await.into() }))
    }

    /// One request for a send and a receive, with the receive's status. It keeps `storage` until the send has ended.
    pub fn join(&self, context: u64, send: Request, receive: Request, storage: Vec<u8>) -> Request {
        let (runtime, index) = (self.clone(), self.lock().add_task(Stage::Running, context, [send, receive]));
        let both = async move {
            runtime.ending(send).await;
            drop(storage);
            runtime.ending(receive).await
        };
        self.launch(index, Runner::Any, Box::pin(both))
    }

    /// A request that ends when [`complete`](Self::complete) says so.
    pub fn promise(&self, context: u64) -> Request {
        Request::new(ENTRY, self.lock().add_task(Stage::Promised, context, NO_PARTS))
    }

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

    #[inline(always)]
    pub(crate) fn run_ready_tasks(&self, runner: Runner) {
        if self.has_ready_tasks() {
            self.run_each_ready_task(runner);
        }
    }

    fn launch(
        &self,
        index: u32,
        runner: Runner,
        future: Pin<Box<dyn Future<Output = Finished> + Send>>,
    ) -> Request {
        let signal =
            Arc::new(Signal { index, queued: false.into(), ready: Arc::downgrade(&self.shared.ready_tasks) });
        self.run(Job { future, runner, signal });
        Request::new(ENTRY, index)
    }

    #[inline(never)]
    fn run_each_ready_task(&self, runner: Runner) {
        for signal in self.shared.ready_tasks.take() {
            signal.queued.swap(false, AcqRel);
            let job = self.lock().take_job(&signal, runner);
            job.into_iter().for_each(|job| self.run(job));
        }
    }

    fn run(&self, mut job: Job) {
        let (index, waker) = (job.signal.index, Waker::from(job.signal.clone()));
        match job.future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Pending => self.lock().task_mut(index).stage = Stage::Idle(job),
            Poll::Ready(finished) => {
                drop(job);
                self.end_task(&mut self.lock(), index, finished);
            }
        }
    }

    fn end_task(&self, state: &mut State, index: u32, finished: Finished) {
        for part in std::mem::replace(&mut state.task_mut(index).parts, NO_PARTS) {
            state.free(part).expect("the task owns its parts");
        }
        let task = state.task_mut(index);
        task.stage = Stage::Ended(Finished { context: task.context, ..finished });
        if task.freed {
            state.entries.remove(index);
        }
        state.wake_awaiter(Request::new(ENTRY, index));
        self.shared.steps.beat();
        self.stir(state);
    }
}

impl State {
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

    fn add_task(&mut self, stage: Stage, context: u64, parts: [Request; 2]) -> u32 {
        self.entries.insert(Entry::Task(Task { stage, context, freed: false, parts }))
    }

    fn is_promised(&self, index: u32) -> bool {
        matches!(self.entries.get(index), Some(Entry::Task(Task { stage: Stage::Promised, .. })))
    }

    /// A task that this thread cannot run now is left ready for one that can.
    fn take_job(&mut self, signal: &Arc<Signal>, runner: Runner) -> Option<Job> {
        let Entry::Task(task) = self.entries.get_mut(signal.index)? else { return None };
        match std::mem::replace(&mut task.stage, Stage::Running) {
            Stage::Idle(job) if runner == Runner::Application || job.runner == Runner::Any => {
                return Some(job);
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
        if let Stage::Ended(finished) = &self.stage { Some(finished) } else { None }
    }
}

impl ReadyTasks {
    fn take(&self) -> Vec<Arc<Signal>> {
        let mut signals = self.signals.lock().unwrap_or_else(PoisonError::into_inner);
        self.any.store(false, Relaxed);
        std::mem::take(&mut signals)
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        let Some(ready) = self.ready.upgrade().filter(|_| !self.queued.swap(true, AcqRel)) else { return };
        let mut signals = ready.signals.lock().unwrap_or_else(PoisonError::into_inner);
        signals.push(self);
        ready.any.store(true, Relaxed);
    }
}
