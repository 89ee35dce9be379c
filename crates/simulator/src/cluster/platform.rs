//! A simulated rank, as the progress core's platform.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferry_progress::{
    BlockedWaits, Doorbell, Doubt, Gate, Platform, Progress, State, Subject, Supervisor, Watched,
};
use ferry_protocol::{News, PeerId};
use ferry_transport::Sleeper;

use super::Ending;
use super::link::ClusterLink;
use super::machine::{Latch, Machine, RankState};

/// The most time between two readings of the clock.
const READING: Duration = Duration::from_micros(40);
/// The longest yield. Some are long enough to look like another job's time slice.
const YIELD: Duration = Duration::from_micros(900);
/// The chance that a thread loses its processor at a reading of the clock.
const PREEMPTION: f32 = 0.15;

pub struct Simulated {
    pub(super) rank: PeerId,
    pub(super) machine: Arc<Machine>,
}

impl Simulated {
    /// The time since the job began.
    pub fn elapsed(&self) -> Duration {
        self.machine.lock().scheduler.now
    }

    /// Starts another thread of the application. Give the result to [`Platform::join`].
    pub fn spawn(&self, body: impl FnOnce() + Send + 'static) -> Arc<Latch> {
        let (machine, rank) = (self.machine.clone(), self.rank as usize);
        self.with(|rank| rank.application_threads += 1);
        self.machine.spawn(move || {
            body();
            machine.lock().ranks[rank].application_threads -= 1;
        })
    }

    fn with<T>(&self, action: impl FnOnce(&mut RankState) -> T) -> T {
        action(&mut self.machine.lock().ranks[self.rank as usize])
    }
}

impl Platform for Simulated {
    type Link = ClusterLink;
    type Doorbell = Self;
    type Gate = Latch;
    type Thread = Arc<Latch>;

    fn doorbell(&self) -> &Self {
        self
    }

    fn now(&self) -> Instant {
        let mut state = self.machine.lock();
        let step = state.scheduler.up_to(READING);
        state.scheduler.now += step;
        let now = self.machine.origin + state.scheduler.now;
        if state.scheduler.random.f32() < PREEMPTION {
            self.machine.block(state, Some(step));
        }
        now
    }

    fn yield_now(&self) {
        let mut state = self.machine.lock();
        let length = state.scheduler.up_to(YIELD);
        self.machine.block(state, Some(length));
    }

    fn sleep(&self, length: Duration) {
        self.machine.block(self.machine.lock(), Some(length));
    }

    fn watch(progress: &Progress<Self>, sleeper: Sleeper, watched: Watched, length: Duration) -> bool {
        let Self { rank, machine } = progress.platform();
        // Others may act between the last look for work and the sleep.
        progress.platform().now();
        let (mut state, watches) = (machine.lock(), watched == Watched::Networks);
        let arrival = |own: &RankState| {
            let afar = own.inbox.iter().filter(|(peer, _)| watches && !machine.shares_host(*rank, **peer));
            afar.filter_map(|(_, queue)| Some(queue.front()?.0)).min()
        };
        let (now, thread) = (state.scheduler.now, state.scheduler.running);
        let own = &mut state.ranks[*rank as usize];
        if !own.bells[sleeper as usize].is_rung {
            own.bells[sleeper as usize].watcher = Some((thread, watches));
            let until_arrival = arrival(own).map(|due| due.saturating_sub(now));
            let timer = machine.cluster.has_timers.then_some(length);
            machine.block(state, until_arrival.into_iter().chain(timer).min());
            state = machine.lock();
        }
        let now = state.scheduler.now;
        let own = &mut state.ranks[*rank as usize];
        own.bells[sleeper as usize].watcher = None;
        std::mem::take(&mut own.bells[sleeper as usize].is_rung) || arrival(own).is_some_and(|due| due <= now)
    }

    fn has_networks(&self) -> bool {
        self.machine.cluster.ranks > self.machine.cluster.ranks_a_host
    }

    fn spawn_helper(&self, body: impl FnOnce() + Send + 'static) -> io::Result<Arc<Latch>> {
        Ok(self.machine.spawn(body))
    }

    fn join(&self, thread: Arc<Latch>) {
        thread.wait(None);
    }

    fn fence(&self) {
        let mut state = self.machine.lock();
        let thread = state.scheduler.running;
        if state.fenced.len() + 1 < self.machine.cluster.ranks as usize {
            state.fenced.push(thread);
            return self.machine.block(state, None);
        }
        let now = state.scheduler.now;
        std::mem::take(&mut state.fenced).into_iter().for_each(|thread| state.scheduler.wake_at(thread, now));
    }
}

impl Doorbell for Simulated {
    /// Every rank has a processor of its own.
    fn end_turn(&self, _: Duration) -> impl FnOnce() -> Duration {
        || Duration::ZERO
    }

    fn arm(&self, sleeper: Sleeper, wants_room: bool) {
        self.with(|own| {
            own.bells[sleeper as usize].is_armed = true;
            own.wants_room |= wants_room;
        });
    }

    fn is_armed(&self, sleeper: Sleeper) -> bool {
        self.with(|own| own.bells[sleeper as usize].is_armed)
    }

    fn disarm(&self, sleeper: Sleeper) {
        self.with(|own| own.bells[sleeper as usize].is_armed = false);
    }

    fn ring_own(&self, sleeper: Sleeper) {
        self.machine.lock().ring(self.rank, sleeper);
    }

    fn clear_nudge(&self) {
        self.with(|own| own.is_nudged = false);
    }

    fn enter_wait(&self) {
        self.with(|own| own.waiters += 1);
    }

    fn leave_wait(&self) {
        self.with(|own| own.waiters -= 1);
    }

    fn is_waiting(&self) -> bool {
        self.with(|own| own.waiters > 0)
    }

    fn assist(&self) -> bool {
        false
    }
}

impl Gate for Latch {
    fn open(&self) {
        Latch::open(self);
    }

    fn wait(&self, longest: Duration) {
        Latch::wait(self, Machine::this().cluster.has_timers.then_some(longest));
    }
}

impl Supervisor for Simulated {
    type Site = ();
    type Outline = ();

    fn capture_site(&self) {}

    fn hear(_: &Progress<Self>, _: &mut State<Self>, news: News) {
        assert!(matches!(news, News::Revoked(_)), "{news:?}");
    }

    fn long_wait_ended(&self, _: Duration) {}

    fn still_waiting(_: &Progress<Self>, _: &mut State<Self>, _: Subject<()>, _: bool) {}

    fn detects_deadlocks(&self) -> bool {
        true
    }

    fn doubt(&self, waits: &BlockedWaits<Self>) -> Option<Doubt> {
        (self.with(|own| own.application_threads) != waits.iter().count()).then_some(Doubt::Thread)
    }

    fn awaits_other_job(_: &Progress<Self>, _: &State<Self>) -> bool {
        false
    }

    fn dump_state(progress: &Progress<Self>) -> Vec<u8> {
        let is_finalizing =
            progress.lock().blocked.iter().any(|wait| matches!(wait.subject, Subject::Finalizing));
        if is_finalizing { Vec::new() } else { progress.rank().to_le_bytes().into() }
    }

    fn deadlocked(progress: &Progress<Self>, dumps: &[u8]) -> bool {
        let mut ranks: Vec<_> = dumps.as_chunks().0.iter().map(|rank| PeerId::from_le_bytes(*rank)).collect();
        ranks.sort_unstable();
        progress.platform().machine.abort(Ending::Deadlock(ranks))
    }
}
