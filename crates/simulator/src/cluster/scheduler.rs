//! Runs threads one at a time, in a virtual time, in an order that a seed fixes.

use std::collections::BTreeSet;
use std::thread::Thread;
use std::time::Duration;

pub(super) type ThreadId = usize;

pub(super) struct Scheduler {
    /// The running thread's time. It may run a little ahead of the others before it gives way.
    pub now: Duration,
    pub random: fastrand::Rng,
    pub running: Option<ThreadId>,
    threads: Vec<Slot>,
    /// Those that will run, by when.
    agenda: BTreeSet<(Duration, ThreadId)>,
}

#[derive(Default)]
struct Slot {
    /// Set once the thread has started.
    handle: Option<Thread>,
    due: Option<Duration>,
    /// Its time when it last ran. No thread's time goes back.
    reached: Duration,
}

impl Scheduler {
    pub fn new(seed: u64) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        Self { now: Duration::ZERO, random, running: None, threads: Vec::new(), agenda: BTreeSet::new() }
    }

    /// A new thread, which is due now.
    pub fn add(&mut self) -> ThreadId {
        self.threads.push(Slot::default());
        self.wake_at(self.threads.len() - 1, self.now);
        self.threads.len() - 1
    }

    pub fn set_handle(&mut self, id: ThreadId, handle: Thread) {
        self.threads[id].handle = Some(handle);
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

    /// Passes the processor from the running thread to the one that is due first. `false` if none ever is.
    pub fn switch(&mut self) -> bool {
        if let Some(id) = self.running.take() {
            self.threads[id].reached = self.now;
        }
        let Some((time, id)) = self.agenda.pop_first() else { return false };
        (self.now, self.running, self.threads[id].due) = (time, Some(id), None);
        self.threads[id].handle.iter().for_each(Thread::unpark);
        true
    }

    pub fn unpark_all(&self) {
        self.threads.iter().filter_map(|slot| slot.handle.as_ref()).for_each(Thread::unpark);
    }

    pub fn up_to(&mut self, longest: Duration) -> Duration {
        longest.mul_f32(self.random.f32())
    }
}
