//! The core's state, its lock, and one turn of progress.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::task::Waker;

use ferry_protocol::{Engine, Link, PeerId, Slab};
use foldhash::fast::FixedState;

use crate::helper::Helper;
use crate::idle::Idleness;
use crate::pace::Pace;
use crate::polling::polling_waker;
use crate::request::{Entry, Generations, ReadyTasks};
use crate::sleep::Sleepers;
use crate::{BiasedLock, BlockedWaits, Guard, Platform, Request, Runner, WaitableLink, World};

/// The bytes of a send or a receive on a platform.
pub type Buffer<P> = <<P as Platform>::Link as Link>::Buffer;

/// Cheap to clone, and any thread may call anything. It is fastest on the thread that made it.
pub struct Progress<P: Platform> {
    pub(crate) shared: Arc<Shared<P>>,
}

pub(crate) struct Shared<P: Platform> {
    state: BiasedLock<State<P>>,
    pub ready_tasks: Arc<ReadyTasks>,
    /// Counts the application's looks for work.
    pub looks: Activity,
    /// Counts the steps that futures take by something other than a message.
    pub steps: Activity,
    /// Counts the looks of waits that may end with no other rank's help.
    pub unaided_looks: Activity,
    /// The engine's logical clock, as of the last choice among requests.
    pub last_choice: AtomicU32,
    /// Whether the program has promised that only one thread calls at a time.
    pub one_caller: AtomicBool,
    /// Whether any peer or context has failed.
    pub has_failures: Arc<AtomicBool>,
    pub pace: Pace,
    pub idleness: Idleness,
    pub helper: Helper<P>,
    /// Given to futures that are polled in a loop.
    pub polling_waker: Waker,
    rank: PeerId,
    platform: P,
}

/// All that the core's one lock guards.
pub struct State<P: Platform> {
    pub engine: Engine<P::Link>,
    pub world: World,
    pub blocked: BlockedWaits<P>,
    /// Requests that are more than one send or receive.
    pub(crate) entries: Slab<Entry>,
    pub(crate) generations: Generations,
    /// Who awaits which request.
    pub(crate) wakers: HashMap<Request, Waker, FixedState>,
    pub(crate) sleepers: Sleepers<P::Gate>,
    /// Counts the changes that could end another thread's wait.
    pub(crate) epoch: u32,
    /// Counts the choices among requests that left some pending.
    pub(crate) partial_choices: u32,
    pub(crate) keeps_pending_receives: bool,
}

/// A counter that is read only to see whether it has changed, so a lost update does no harm.
#[derive(Default)]
pub(crate) struct Activity(AtomicU32);

impl<P: Platform> Progress<P> {
    /// The helper thread is yet to be [started](Self::start_helper).
    pub fn new(platform: P, engine: Engine<P::Link>, rank: PeerId, ranks_a_processor: u32) -> Self {
        let has_failures = engine.failure_flag();
        let state = State {
            engine,
            world: World::Unborn,
            blocked: BlockedWaits::default(),
            entries: Slab::default(),
            generations: Generations::default(),
            wakers: HashMap::default(),
            sleepers: Sleepers::default(),
            epoch: 0,
            partial_choices: 0,
            keeps_pending_receives: false,
        };
        let shared = Shared {
            state: BiasedLock::new(state),
            ready_tasks: Arc::default(),
            looks: Activity::default(),
            steps: Activity::default(),
            unaided_looks: Activity::default(),
            last_choice: 0.into(),
            one_caller: false.into(),
            has_failures,
            pace: Pace::new(ranks_a_processor, platform.now()),
            idleness: Idleness::default(),
            helper: Helper::default(),
            polling_waker: polling_waker(),
            rank,
            platform,
        };
        Self { shared: Arc::new(shared) }
    }

    #[inline(always)]
    pub fn platform(&self) -> &P {
        &self.shared.platform
    }

    /// This process's rank in its job, which is also its peer id.
    #[inline(always)]
    pub fn rank(&self) -> PeerId {
        self.shared.rank
    }

    /// Whether this host's ranks outnumber their processors. They all get the same answer.
    #[inline]
    pub fn is_crowded(&self) -> bool {
        self.shared.pace.is_crowded()
    }

    /// Changes whenever an application thread looks for work.
    pub fn looks(&self) -> u32 {
        self.shared.looks.read()
    }

    /// Changes to something other than zero whenever a [test](Self::test) finds nothing to do.
    pub fn empty_tests(&self) -> u32 {
        self.shared.pace.empty_tests.load(Relaxed)
    }

    /// Call it when a future gets further by something other than a message, so that waits do not go to sleep.
    #[inline(always)]
    pub fn note_step(&self) {
        self.shared.steps.bump();
    }

    /// Does what can be done without waiting, on an application thread. Tells whether anything moved.
    #[inline]
    pub fn progress(&self) -> bool {
        self.shared.looks.bump();
        self.progress_as(Runner::Application)
    }

    /// Has a peer attend to what was sent to it now, even while it computes.
    pub fn nudge(&self, peer: PeerId) {
        self.lock().engine.link().nudge(peer);
    }

    /// Lends the link to a service that needs more of it than messages: its rails, its limits or RDMA.
    #[inline]
    pub fn with_link<T>(&self, action: impl FnOnce(&mut P::Link) -> T) -> T {
        let mut state = self.lock();
        let result = action(state.engine.link());
        // The action may have made work for a thread that sleeps, or changed what it should sleep on.
        self.notify_waiters(&mut state);
        result
    }

    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, State<P>> {
        self.shared.state.lock()
    }

    /// Call it after anything that may have ended an operation, or given a sleeping thread new work.
    #[inline(always)]
    pub fn notify_waiters(&self, state: &mut State<P>) {
        state.epoch = state.epoch.wrapping_add(1);
        if state.engine.has_news() || state.sleepers.any() {
            self.wake_waiters(state);
        }
    }

    #[inline(always)]
    pub(crate) fn doorbell(&self) -> &P::Doorbell {
        self.platform().doorbell()
    }

    #[inline(always)]
    pub(crate) fn progress_as(&self, runner: Runner) -> bool {
        let moved = self.advance(&mut self.lock());
        self.run_ready_tasks(runner);
        moved
    }

    /// Takes what has arrived on any connection, even those that a poll seldom looks at. Tells whether anything moved.
    #[cold]
    pub fn advance_everywhere(&self, state: &mut State<P>) -> bool {
        state.engine.link().arm();
        self.advance(state)
    }

    #[inline(always)]
    pub(crate) fn advance(&self, state: &mut State<P>) -> bool {
        let moved = state.engine.progress();
        if moved {
            self.notify_waiters(state);
        }
        moved
    }

    #[inline(never)]
    fn wake_waiters(&self, state: &mut State<P>) {
        while let Some(news) = state.engine.take_news() {
            P::hear(self, state, news);
        }
        while let Some(op) = state.engine.next_finished() {
            let request = state.generations.of_op(op);
            state.wake_awaiter(request);
        }
        state.sleepers.wake(self.doorbell());
    }
}

impl<P: Platform> Clone for Progress<P> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone() }
    }
}

impl<P: Platform> State<P> {
    pub(crate) fn wake_awaiter(&mut self, request: Request) {
        if let Some(waker) = self.wakers.remove(&request) {
            waker.wake();
        }
    }

    /// Has the peers that hold this rank up look for work.
    pub(crate) fn nudge_stalled(&mut self) {
        let stalled: Vec<_> = self.engine.stalled_on().collect();
        stalled.iter().for_each(|peer| self.engine.link().nudge(*peer));
    }
}

impl Activity {
    #[inline(always)]
    pub fn bump(&self) {
        self.0.store(self.read().wrapping_add(1), Relaxed);
    }

    #[inline(always)]
    pub fn read(&self) -> u32 {
        self.0.load(Relaxed)
    }
}
