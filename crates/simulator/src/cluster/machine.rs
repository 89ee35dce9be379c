//! All that the simulated threads share: the scheduler, and each rank's inbox and doorbells.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use ferry_protocol::PeerId;
use ferry_transport::Sleeper;

use super::coroutine::{Coroutine, suspend};
use super::scheduler::{Scheduler, ThreadId};
use super::{Cluster, Ending};

/// When it is due, its head and its payload.
type Packet = (Duration, Vec<u8>, Vec<u8>);

thread_local! {
    /// The machine that this real thread runs.
    static THIS: RefCell<Option<Arc<Machine>>> = const { RefCell::new(None) };
}

pub(super) struct Machine {
    pub cluster: Cluster,
    pub origin: Instant,
    state: Mutex<MachineState>,
}

pub(super) struct MachineState {
    pub scheduler: Scheduler,
    pub ranks: Vec<RankState>,
    /// The threads that wait in the launcher's fence.
    pub fenced: Vec<ThreadId>,
    ending: Option<Ending>,
    /// The threads that have been spawned since the last switch.
    starting: Vec<Box<dyn FnOnce() + Send>>,
}

#[derive(Default)]
pub(super) struct RankState {
    /// By sender, each in order, with the time at which a packet arrives.
    pub inbox: BTreeMap<PeerId, VecDeque<Packet>>,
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

impl Machine {
    pub fn new(cluster: Cluster, seed: u64) -> Arc<Self> {
        let ranks = (0..cluster.ranks).map(|_| RankState::default()).collect();
        let state = MachineState {
            scheduler: Scheduler::new(seed),
            ranks,
            fenced: vec![],
            ending: None,
            starting: vec![],
        };
        Arc::new(Self { cluster, origin: Instant::now(), state: state.into() })
    }

    pub fn this() -> Arc<Self> {
        THIS.with_borrow(Option::clone).expect("only a simulated thread waits")
    }

    pub fn lock(&self) -> MutexGuard<'_, MachineState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn shares_host(&self, one: PeerId, other: PeerId) -> bool {
        one / self.cluster.ranks_a_host == other / self.cluster.ranks_a_host
    }

    /// The latch opens when the thread has ended.
    pub fn spawn(&self, body: impl FnOnce() + Send + 'static) -> Arc<Latch> {
        let (ended, mut state) = (Arc::<Latch>::default(), self.lock());
        let latch = ended.clone();
        state.scheduler.add();
        state.starting.push(Box::new(move || {
            body();
            latch.open();
        }));
        ended
    }

    pub fn run(self: Arc<Self>) -> Ending {
        THIS.set(Some(self.clone()));
        let mut threads = Vec::new();
        loop {
            let mut state = self.lock();
            threads.extend(state.starting.drain(..).map(Coroutine::new).map(Some));
            let id = match (state.ending.take(), state.scheduler.switch()) {
                (Some(ending), _) => return ending,
                (None, None) if threads.iter().all(Option::is_none) => return Ending::Finished,
                (None, None) => return Ending::Asleep,
                _ if state.scheduler.now > self.cluster.time_limit => return Ending::TimedOut,
                (None, Some(id)) => id,
            };
            drop(state);
            threads[id].take_if(Coroutine::resume);
        }
    }

    /// Lets other threads run until this one is woken, or for at most `longest`.
    pub fn block(&self, mut state: MutexGuard<'_, MachineState>, longest: Option<Duration>) {
        let (id, now) = (state.scheduler.running, state.scheduler.now);
        longest.into_iter().for_each(|longest| state.scheduler.wake_at(id, now + longest));
        drop(state);
        suspend();
    }

    pub fn abort(&self, ending: Ending) -> ! {
        self.lock().ending = Some(ending);
        suspend();
        unreachable!("a job that has ended is not resumed")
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
}

impl Latch {
    pub(super) fn open(&self) {
        let (_, waiters) = std::mem::replace(&mut *self.lock(), (true, Vec::new()));
        let machine = Machine::this();
        let scheduler = &mut machine.lock().scheduler;
        waiters.into_iter().for_each(|thread| scheduler.wake_at(thread, scheduler.now));
    }

    pub(super) fn wait(&self, longest: Option<Duration>) {
        let machine = Machine::this();
        let (id, mut latch) = (machine.lock().scheduler.running, self.lock());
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
