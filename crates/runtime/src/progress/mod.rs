//! Keeps messages and tasks moving: from the application's own calls, and from a helper thread between them.

mod helper;
mod lock;
mod pace;
mod polling;
mod sleep;
mod wait;

use std::collections::HashMap;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use ferry_protocol::{Engine, Slab};
use ferry_transport::Links;
pub(crate) use helper::Helper;
pub(crate) use lock::{BiasedLock, Guard, prepare_bias};
pub(crate) use pace::Pace;
pub(crate) use polling::polling_waker;
use sleep::Sleepers;
pub(crate) use sleep::Watchlist;

use crate::diagnosis::Vigils;
use crate::lifetime::World;
use crate::request::{Entry, Runner};
use crate::{Request, Runtime};

/// All that the runtime's one lock guards.
pub(crate) struct State {
    pub engine: Engine<Links>,
    /// Requests that are more than one send or receive.
    pub entries: Slab<Entry>,
    /// Who awaits which request.
    pub wakers: HashMap<Request, Waker>,
    sleepers: Sleepers,
    /// Counts the changes that could end another thread's wait.
    epoch: u32,
    pub world: World,
    pub vigils: Vigils,
}

/// A count that is read only to see whether it has changed, so a lost update does no harm.
#[derive(Default)]
pub(crate) struct Pulse(AtomicU32);

impl State {
    pub fn new(engine: Engine<Links>) -> Self {
        let sleepers = Sleepers::default();
        Self {
            engine,
            entries: Slab::default(),
            wakers: HashMap::new(),
            sleepers,
            epoch: 0,
            world: World::Unborn,
            vigils: Vigils::default(),
        }
    }

    pub fn wake_awaiter(&mut self, request: Request) {
        if let Some(waker) = self.wakers.remove(&request) {
            waker.wake();
        }
    }

    /// Has the peers that hold this rank up look for work.
    fn nudge_stalled(&mut self) {
        let stalled: Vec<_> = self.engine.stalled_on().collect();
        stalled.iter().for_each(|peer| self.engine.link().nudge(*peer));
    }
}

impl Pulse {
    #[inline(always)]
    pub fn beat(&self) {
        self.0.store(self.read().wrapping_add(1), Relaxed);
    }

    #[inline(always)]
    pub fn read(&self) -> u32 {
        self.0.load(Relaxed)
    }
}

impl Runtime {
    /// Does what can be done without waiting, on an application thread. Tells whether anything moved.
    #[inline]
    pub fn progress(&self) -> bool {
        self.shared.attention.beat();
        self.progress_as(Runner::Application)
    }

    #[inline(always)]
    fn progress_as(&self, runner: Runner) -> bool {
        let moved = self.advance(&mut self.lock());
        self.run_ready_tasks(runner);
        moved
    }

    #[inline(always)]
    pub(crate) fn lock(&self) -> Guard<'_, State> {
        self.shared.state.lock()
    }

    #[inline(always)]
    pub(crate) fn advance(&self, state: &mut State) -> bool {
        let moved = state.engine.progress();
        if moved {
            self.stir(state);
        }
        moved
    }

    /// Follows anything that may have ended an operation, or given a sleeping thread new work.
    #[inline(always)]
    pub(crate) fn stir(&self, state: &mut State) {
        state.epoch = state.epoch.wrapping_add(1);
        if state.engine.has_news() || state.sleepers.any() {
            self.spread_news(state);
        }
    }

    #[inline(never)]
    fn spread_news(&self, state: &mut State) {
        while let Some(fault) = state.engine.take_fault() {
            self.judge_loss(state, fault);
        }
        while let Some(op) = state.engine.next_finished() {
            state.wake_awaiter(op.into());
        }
        state.sleepers.wake(self.host());
    }
}
