//! All that the simulated threads share: the scheduler, and each rank's inbox and doorbells.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use ferry_protocol::PeerId;
use ferry_transport::Sleeper;

use super::scheduler::{Scheduler, ThreadId};
use super::{Cluster, Ending};

const STACK: usize = 256 << 10;

thread_local! {
    /// The machine that this thread runs on, and its id there.
    static THIS: Cell<Option<(Arc<Machine>, ThreadId)>> = const { Cell::new(None) };
}

pub(super) struct Machine {
    pub cluster: Cluster,
    pub origin: Instant,
    state: Mutex<MachineState>,
    all_ended: Condvar,
}

pub(super) struct MachineState {
    pub scheduler: Scheduler,
    pub ranks: Vec<RankState>,
    /// The threads that wait in the launcher's fence.
    pub fenced: Vec<ThreadId>,
    ending: Option<Ending>,
    live_threads: usize,
}

#[derive(Default)]
pub(super) struct RankState {
    /// By sender, each in order, with the time at which a packet arrives.
    pub inbox: BTreeMap<PeerId, VecDeque<(Duration, Vec<u8>, Vec<u8>)>>,
    pub bells: [Bell; 2],
    pub wants_room: bool,
    pub is_nudged: bool,
    pub waiters: u32,
    pub application_threads: usize,
}

#[derive(Default)]
pub(super) struct Bell {
    pub is_armed: bool,
    pub is_rung: bool,
    /// The thread that sleeps on it, and whether that watches the network too.
    pub watcher: Option<(ThreadId, bool)>,
}

/// Happens once. Threads can wait for it.
#[derive(Default)]
pub struct Latch(Mutex<(bool, Vec<ThreadId>)>);

/// Unwinds the threads of a job that has ended.
struct Ended;

impl Machine {
    pub fn new(cluster: Cluster, seed: u64) -> Arc<Self> {
        let ranks = (0..cluster.ranks).map(|_| RankState::default()).collect();
        let state = MachineState {
            scheduler: Scheduler::new(seed),
            ranks,
            fenced: vec![],
            ending: None,
            live_threads: 0,
        };
        Arc::new(Self { cluster, origin: Instant::now(), state: state.into(), all_ended: Condvar::new() })
    }

    pub fn this_thread() -> (Arc<Self>, ThreadId) {
        let this = THIS.take();
        THIS.set(this.clone());
        this.expect("only a simulated thread waits")
    }

    pub fn lock(&self) -> MutexGuard<'_, MachineState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn shares_host(&self, one: PeerId, other: PeerId) -> bool {
        one / self.cluster.ranks_a_host == other / self.cluster.ranks_a_host
    }

    /// The latch opens when the thread has ended.
    pub fn spawn(self: &Arc<Self>, body: impl FnOnce() + Send + 'static) -> Arc<Latch> {
        let (machine, ended, mut state) = (self.clone(), Arc::<Latch>::default(), self.lock());
        let (id, latch) = (state.scheduler.add(), ended.clone());
        state.live_threads += 1;
        let thread = std::thread::Builder::new().stack_size(STACK).spawn(move || {
            THIS.set(Some((machine.clone(), id)));
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                machine.await_turn(machine.lock(), id);
                body();
                latch.open();
            }));
            let mut state = machine.lock();
            state.live_threads -= 1;
            if outcome.is_err() {
                state.end(Ending::Panicked);
            } else if state.ending.is_none() && !state.scheduler.switch() {
                let ending = if state.live_threads == 0 { Ending::Finished } else { Ending::Asleep };
                state.end(ending);
            }
            if state.live_threads == 0 {
                machine.all_ended.notify_all();
            }
        });
        state.scheduler.set_handle(id, thread.expect("a thread starts").thread().clone());
        ended
    }

    pub fn run(&self) -> Ending {
        let mut state = self.lock();
        state.scheduler.switch();
        let state = self.all_ended.wait_while(state, |state| state.live_threads > 0);
        state
            .unwrap_or_else(PoisonError::into_inner)
            .ending
            .take()
            .expect("the last thread says how it ended")
    }

    /// Lets other threads run until this one is woken, or for at most `longest`.
    pub fn block(&self, mut state: MutexGuard<'_, MachineState>, longest: Option<Duration>) {
        if let (Some(id), None) = (state.scheduler.running, &state.ending) {
            let now = state.scheduler.now;
            longest.into_iter().for_each(|longest| state.scheduler.wake_at(id, now + longest));
            if !state.scheduler.switch() {
                state.end(Ending::Asleep);
            } else if state.scheduler.now > self.cluster.time_limit {
                state.end(Ending::TimedOut);
            }
            return self.await_turn(state, id);
        }
        drop(state);
        unwind();
    }

    pub fn abort(&self, ending: Ending) -> ! {
        self.lock().end(ending);
        resume_unwind(Box::new(Ended))
    }

    fn await_turn<'a>(&'a self, mut state: MutexGuard<'a, MachineState>, id: ThreadId) {
        while state.ending.is_none() {
            if state.scheduler.running == Some(id) {
                return;
            }
            drop(state);
            std::thread::park();
            state = self.lock();
        }
        drop(state);
        unwind();
    }
}

impl MachineState {
    pub fn ring(&mut self, rank: PeerId, sleeper: Sleeper) {
        let bell = &mut self.ranks[rank as usize].bells[sleeper as usize];
        bell.is_rung = true;
        if let Some((thread, _)) = bell.watcher {
            self.scheduler.wake_at(thread, self.scheduler.now);
        }
    }

    /// Rings the sleepers that have asked for it, as a peer on the same host does.
    pub fn wake(&mut self, rank: PeerId) {
        self.ranks[rank as usize].wants_room = false;
        for sleeper in [Sleeper::Application, Sleeper::Helper] {
            if std::mem::take(&mut self.ranks[rank as usize].bells[sleeper as usize].is_armed) {
                self.ring(rank, sleeper);
            }
        }
    }

    /// The first cause counts.
    fn end(&mut self, ending: Ending) {
        if self.ending.is_none() {
            self.ending = Some(ending);
            self.scheduler.unpark_all();
        }
    }
}

impl Latch {
    pub(super) fn open(&self) {
        let (_, waiters) = std::mem::replace(&mut *self.lock(), (true, Vec::new()));
        let (machine, _) = Machine::this_thread();
        let scheduler = &mut machine.lock().scheduler;
        waiters.into_iter().for_each(|thread| scheduler.wake_at(thread, scheduler.now));
    }

    pub(super) fn wait(&self, longest: Option<Duration>) {
        let (machine, id) = Machine::this_thread();
        let mut latch = self.lock();
        if !latch.0 {
            latch.1.push(id);
            drop(latch);
            machine.block(machine.lock(), longest);
            self.lock().1.retain(|waiter| *waiter != id);
        }
    }

    fn lock(&self) -> MutexGuard<'_, (bool, Vec<ThreadId>)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Destructors may still ask for the time while their thread unwinds.
fn unwind() {
    if !std::thread::panicking() {
        resume_unwind(Box::new(Ended));
    }
}
