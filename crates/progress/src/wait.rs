//! Waiting: spin briefly, yield where the processor is wanted, and then sleep.

use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use crate::blocked::BLOCKED_WAIT_AFTER;
use crate::pace::Company;
use crate::sleep::FIRST_NAP;
use crate::{Awaited, Doorbell, Platform, Progress, Runner, State};

/// Empty looks between readings of the clock: a microsecond or two.
const LOOKS: u32 = 64;
/// Spinning ends here. The yields that follow add little to so long a wait, and show who else wants to run.
const SPIN: Duration = Duration::from_micros(30);
/// The idle time after which the awaited peers' helper threads are woken, since those peers are probably outside MPI.
const NUDGE_AFTER: Duration = Duration::from_micros(100);
/// The idle time after which a rank sleeps. Waking takes some 50 µs, which is then a small share of the wait.
const SLEEP_AFTER: Duration = Duration::from_millis(2);
/// Where ranks take turns, it also yields this often first, since one round of turns may take as long.
const YIELDS_BEFORE_SLEEP: u32 = 8;

/// A polling loop yields, and nudges its peers, once in so many empty calls.
const TESTS_A_YIELD: u32 = 1024;
const CONTENDED_TESTS_A_YIELD: u32 = 4;

/// One wait's way from spinning to sleeping. Anything that moves starts it again.
struct Backoff<'a, P: Platform> {
    progress: &'a Progress<P>,
    looks: u32,
    /// Set once spinning has not been enough.
    long: Option<LongWait>,
    awaited: Awaited<'a, P::Outline>,
    /// Begun by a long sleep, and kept until the wait ends.
    blocked: Option<u32>,
}

struct LongWait {
    idle_since: Instant,
    steps: u32,
    yields: u32,
    nudged: bool,
    /// Whether other ranks can see that this one is looking for work.
    announced: bool,
    stage: Stage,
    nap: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Awake,
    Armed { epoch: u32, unaided_looks: u32 },
    Napped,
}

impl<P: Platform> Progress<P> {
    /// Makes progress until `done` gives something. It is called with no lock held.
    #[inline(always)]
    pub fn wait_until<T>(&self, done: impl FnMut() -> Option<T>) -> T {
        self.wait_for(Awaited::Anything, done)
    }

    /// Like [`wait_until`](Self::wait_until), with what a deadlock report should say.
    #[inline(always)]
    pub fn wait_for<T>(&self, awaited: Awaited<'_, P::Outline>, mut done: impl FnMut() -> Option<T>) -> T {
        let (mut backoff, mut moved) = (Backoff::new(self, awaited), true);
        loop {
            if let Some(result) = done() {
                return result;
            }
            backoff.pause(moved);
            moved = self.progress();
        }
    }

    /// Drives a future to its end on this thread, with no allocation.
    #[inline(always)]
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.block_for(Awaited::Anything, future)
    }

    /// Like [`block_on`](Self::block_on), with what a deadlock report should say.
    #[inline(always)]
    pub fn block_for<T>(&self, awaited: Awaited<'_, P::Outline>, future: impl Future<Output = T>) -> T {
        let (mut future, mut context) = (pin!(future), Context::from_waker(&self.shared.polling_waker));
        self.wait_for(awaited, || match future.as_mut().poll(&mut context) {
            Poll::Ready(result) => Some(result),
            Poll::Pending => None,
        })
    }

    /// Waits for something that no request stands for, such as a word in shared memory. Whoever makes it true
    /// then wakes this rank. Only the core itself may poll the future.
    #[inline(always)]
    pub fn until(&self, mut holds: impl FnMut() -> bool) -> impl Future<Output = ()> {
        std::future::poll_fn(move |context| {
            if holds() {
                self.shared.steps.bump();
                return Poll::Ready(());
            }
            if !self.is_polling(context) {
                context.waker().wake_by_ref();
            }
            Poll::Pending
        })
    }

    /// One turn of a caller's own polling loop: progress, unless `done` already gives something.
    #[inline(always)]
    pub fn test<T>(&self, mut done: impl FnMut() -> Option<T>) -> Option<T> {
        done().or_else(|| {
            self.shared.looks.bump();
            let moved = self.advance(&mut self.lock());
            if moved {
                self.shared.pace.empty_tests.store(0, Relaxed);
            } else if !self.has_ready_tasks() {
                return self.note_empty_test();
            }
            self.run_ready_tasks(Runner::Application);
            done().or_else(|| if moved { None } else { self.note_empty_test() })
        })
    }

    /// Whether the future is polled over and over anyway, and so needs no waking.
    #[inline(always)]
    pub fn is_polling(&self, context: &Context<'_>) -> bool {
        context.waker().will_wake(&self.shared.polling_waker)
    }

    /// Like [`wait_until`](Self::wait_until), with one turn of the lock for both progress and the question.
    #[inline(always)]
    pub fn wait_locked<T>(
        &self,
        awaited: Awaited<'_, P::Outline>,
        mut done: impl FnMut(&mut State<P>) -> Option<T>,
    ) -> T {
        let mut backoff = Backoff::new(self, awaited);
        loop {
            self.shared.looks.bump();
            let mut state = self.lock();
            let moved = self.advance(&mut state);
            let result = done(&mut state);
            drop(state);
            // Even on the last turn: the helper stays away from a rank that keeps making such calls.
            let stepped = self.run_ready_tasks(Runner::Application);
            if let Some(result) = result {
                return result;
            }
            backoff.pause(moved || stepped);
        }
    }

    #[inline(always)]
    fn note_empty_test<T>(&self) -> Option<T> {
        let pace = &self.shared.pace;
        let count = pace.empty_tests.load(Relaxed).wrapping_add(1);
        pace.empty_tests.store(count, Relaxed);
        if count.is_multiple_of(CONTENDED_TESTS_A_YIELD) {
            self.give_way(count);
        }
        None
    }

    #[inline(never)]
    fn give_way(&self, count: u32) {
        self.offer_poll();
        let pace = &self.shared.pace;
        let is_due = count.is_multiple_of(TESTS_A_YIELD);
        if pace.is_contended() || is_due {
            let now = self.platform().now();
            // The program may be working between its tests, so it keeps the processor for as long as a switch takes.
            if pace.company(now) != Company::Hogs && (is_due || pace.has_had_a_turn(now)) {
                pace.yield_now(self.platform(), now);
            }
        }
        if count.is_multiple_of(4 * TESTS_A_YIELD) {
            self.lock().nudge_stalled();
        }
    }
}

impl<'a, P: Platform> Backoff<'a, P> {
    #[inline(always)]
    fn new(progress: &'a Progress<P>, awaited: Awaited<'a, P::Outline>) -> Self {
        Self { progress, looks: 0, long: None, awaited, blocked: None }
    }

    /// Call it after each look that did not end the wait.
    #[inline(always)]
    fn pause(&mut self, moved: bool) {
        if moved || self.progress.doorbell().assist() {
            self.looks = 0;
            return self.restart();
        }
        self.looks += 1;
        if self.looks < LOOKS && !self.progress.shared.pace.is_contended() {
            return std::hint::spin_loop();
        }
        self.pause_long();
    }

    #[inline(always)]
    fn restart(&mut self) {
        if let Some(long) = self.long.take() {
            long.end(self.progress);
        }
    }

    #[inline(never)]
    fn pause_long(&mut self) {
        let (progress, now) = (self.progress, self.progress.platform().now());
        let (pace, steps) = (&progress.shared.pace, progress.shared.steps.read());
        if self.long.as_ref().is_some_and(|long| long.steps != steps) {
            self.restart();
        }
        let long = self.long.get_or_insert_with(|| LongWait::new(now, steps));
        let (idle, company) = (now - long.idle_since, pace.company(now));
        if idle < SPIN && !pace.is_contended() {
            self.looks = 0;
            return;
        }
        if !std::mem::replace(&mut long.announced, true) {
            progress.doorbell().enter_wait();
            P::long_wait_began(progress, idle);
        }
        let has_waited = idle >= SLEEP_AFTER && (long.yields >= YIELDS_BEFORE_SLEEP || !pace.is_crowded());
        if has_waited || company == Company::Hogs || long.stage != Stage::Awake {
            if self.blocked.is_some() || idle >= BLOCKED_WAIT_AFTER {
                let begin = || progress.begin_blocked_wait(self.awaited, long.idle_since);
                progress.check_blocked_wait(*self.blocked.get_or_insert_with(begin), now);
            }
            return long.sleep(progress);
        }
        // Where ranks take turns, a silent peer is more likely waiting for its turn than computing.
        if idle >= NUDGE_AFTER && company == Company::Alone && !std::mem::replace(&mut long.nudged, true) {
            progress.lock().nudge_stalled();
            return;
        }
        long.yields += 1;
        pace.yield_now(progress.platform(), now);
    }
}

impl<P: Platform> Drop for Backoff<'_, P> {
    #[inline(always)]
    fn drop(&mut self) {
        self.restart();
        if let Some(blocked) = self.blocked {
            self.progress.end_blocked_wait(blocked);
        }
    }
}

impl LongWait {
    fn new(idle_since: Instant, steps: u32) -> Self {
        Self {
            idle_since,
            steps,
            yields: 0,
            nudged: false,
            announced: false,
            stage: Stage::Awake,
            nap: FIRST_NAP,
        }
    }

    /// Arms and naps by turns, so that the caller's own look for work always comes in between.
    fn sleep<P: Platform>(&mut self, progress: &Progress<P>) {
        self.stage = match self.stage {
            Stage::Armed { epoch, unaided_looks } => {
                // A wait that may end with no other rank's help must look again by itself.
                let is_timed = progress.shared.unaided_looks.read() != unaided_looks
                    || progress.platform().has_nap_timer();
                let (pace, platform) = (&progress.shared.pace, progress.platform());
                pace.end_turn(platform, platform.now());
                self.nap = progress.nap(epoch, self.nap, is_timed);
                pace.begin_turn(platform.now());
                Stage::Napped
            }
            stage => Stage::Armed {
                epoch: progress.arm(stage == Stage::Napped, &mut self.nap),
                unaided_looks: progress.shared.unaided_looks.read(),
            },
        };
    }

    #[inline(never)]
    fn end<P: Platform>(self, progress: &Progress<P>) {
        if self.stage != Stage::Awake {
            progress.disarm();
        }
        if self.announced {
            progress.doorbell().leave_wait();
            progress.platform().long_wait_ended(progress.platform().now() - self.idle_since);
        }
    }
}
