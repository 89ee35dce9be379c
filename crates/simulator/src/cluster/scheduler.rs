//! Runs threads one at a time, in a virtual time, in an order that a seed fixes.

use std::collections::BTreeSet;
use std::time::Duration;

pub(super) type ThreadId = usize;

pub(super) struct Scheduler {
    /// The running thread's time. It may run a little ahead of the others before it gives way.
    pub now: Duration,
    pub random: fastrand::Rng,
    pub running: ThreadId,
    threads: Vec<Slot>,
    /// Those that will run, by when.
    agenda: BTreeSet<(Duration, ThreadId)>,
}

#[derive(Default)]
struct Slot {
    due: Option<Duration>,
    /// Its time when it last ran. No thread's time goes back.
    reached: Duration,
}

impl Scheduler {
    pub fn new(seed: u64) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        Self { now: Duration::ZERO, random, running: 0, threads: Vec::new(), agenda: BTreeSet::new() }
    }

    /// Adds a thread, which is due now. Ids count from zero.
    pub fn add(&mut self) {
        self.threads.push(Slot::default());
        self.wake_at(self.threads.len() - 1, self.now);
    }

    /// Has a thread run at this time, unless it is due sooner.
    pub fn wake_at(&mut self, id: ThreadId, time: Duration) {
        let slot = &mut self.threads[id];
        let time = time.max(slot.reached);
        if slot.due.is_none_or(|due| time < due) {
            slot.due.replace(time).map(|due| self.agenda.remove(&(due, id)));
            self.agenda.insert((time, id));
        }
    }

    /// Passes the processor from the running thread to the one that is due first, if any ever is.
    pub fn switch(&mut self) -> Option<ThreadId> {
        self.threads[self.running].reached = self.now;
        (self.now, self.running) = self.agenda.pop_first()?;
        self.threads[self.running].due = None;
        Some(self.running)
    }

    pub fn up_to(&mut self, longest: Duration) -> Duration {
        longest.mul_f32(self.random.f32())
    }
}
