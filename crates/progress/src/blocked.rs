//! Decides when this rank is blocked, and takes its turns in the engine's deadlock waves.
//!
//! A thread comes here only between two looks for work, on its way to sleep. So a thread that sees the same
//! [`Mark`] twice running has looked, in that very state, and found nothing.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use ferry_protocol::{Op, Pattern, Question, Slab};

use crate::idle::STILL_AFTER;
use crate::{EmptyPoll, Platform, Progress, Request, State, World};

/// A wait that has been idle for this long is recorded as a [`BlockedWait`].
pub(crate) const BLOCKED_WAIT_AFTER: Duration = Duration::from_millis(80);
/// How long a rank must be still to count as blocked.
const BLOCKED_AFTER: Duration = Duration::from_millis(200);
/// The same for rank 0 to start a wave, which may open connections.
const SUSPECT_AFTER: Duration = Duration::from_secs(1);
const BETWEEN_WAVES: Duration = Duration::from_millis(200);
/// After dumps that ended nothing, as when a rank has a [`Doubt`].
const AFTER_DUMPS: Duration = Duration::from_secs(2);

/// Why a process whose calls all wait may yet do something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Doubt {
    /// Another thread runs, or may wake.
    Thread,
    Timer,
}

/// What a wait is for. It is read only once the wait is long.
#[derive(Clone, Copy)]
pub enum Awaited<'a, O> {
    Anything,
    Op(Op),
    Request(Request),
    Probe(&'a Pattern),
    /// It gives the communicator's context and the call's outline.
    Collective(&'a dyn Fn() -> (u64, O)),
}

/// An [`Awaited`] that other threads may read.
#[derive(Clone, Copy)]
pub enum Subject<O> {
    Anything,
    Op(Op),
    /// A task of the communicator with this context.
    Task(u64),
    Probe(Pattern),
    Collective(u64, O),
    /// The other ranks' calls of `MPI_Finalize`.
    Finalizing,
}

/// The waits that have been idle for long, and what this rank remembers between deadlock waves.
pub struct BlockedWaits<P: Platform> {
    waits: Slab<BlockedWait<P>>,
    /// Counts the waits that have begun or ended.
    epoch: u32,
    /// The one that the helper thread checks for a rank that is in `MPI_Finalize`.
    finalizing: Option<u32>,
    /// The rank's packets and activity, and since when.
    still: Option<((u64, u64), Instant)>,
    /// On rank 0, the earliest time for another wave.
    next_wave: Option<Instant>,
    /// What this rank had at its last count, or since.
    pub doubt: Option<Doubt>,
    /// The last that was sampled.
    pub poll: Option<EmptyPoll<P>>,
    /// On rank 0, its packets and activity in the last deadlock that it only reported.
    reported: Option<(u64, u64)>,
}

/// One thread's wait.
pub struct BlockedWait<P: Platform> {
    pub subject: Subject<P::Outline>,
    pub site: P::Site,
    pub since: Instant,
    seen: Option<Mark>,
    /// Whether the thread has looked for work since it first saw `seen`.
    looked: bool,
}

/// Changes with anything that could end a wait.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Mark {
    packets: u64,
    activity: u64,
    notes: u64,
}

impl<P: Platform> Progress<P> {
    /// Call it at each look of a wait that may end with no other rank's help: by the clock, or by an adapter.
    #[inline]
    pub fn not_blocked(&self) {
        self.shared.unaided_looks.bump();
    }

    /// The program promises that while one thread waits in a call, no other will make one. Until it does, a rank
    /// counts as blocked only when each of its threads waits or is parked.
    pub fn expect_one_caller(&self, promised: bool) {
        self.shared.one_caller.store(promised, Relaxed);
    }

    pub fn expects_one_caller(&self) -> bool {
        self.shared.one_caller.load(Relaxed)
    }

    #[cold]
    pub(crate) fn begin_blocked_wait(&self, awaited: Awaited<'_, P::Outline>, since: Instant) -> u32 {
        let site = self.platform().capture_site();
        let mut state = self.lock();
        let subject = match awaited {
            Awaited::Anything => Subject::Anything,
            Awaited::Op(op) => Subject::Op(op),
            Awaited::Request(request) => state.subject_of(request),
            Awaited::Probe(pattern) => Subject::Probe(*pattern),
            Awaited::Collective(describe) => {
                let (context, outline) = describe();
                Subject::Collective(context, outline)
            }
        };
        if !state.blocked.waits.is_empty() {
            // The program has broken its promise, and may do so again.
            self.expect_one_caller(false);
        }
        state.blocked.begin(subject, site, since)
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn end_blocked_wait(&self, wait: u32) {
        let blocked = &mut self.lock().blocked;
        blocked.epoch = blocked.epoch.wrapping_add(1);
        blocked.waits.remove(wait);
    }

    /// The application has finished with MPI, and is about to sleep in the launcher's fence.
    pub(crate) fn begin_finalizing(&self) {
        let (site, now) = (self.platform().capture_site(), self.platform().now());
        let blocked = &mut self.lock().blocked;
        blocked.finalizing = Some(blocked.begin(Subject::Finalizing, site, now));
    }

    /// The rank may go on calling, in a session.
    pub fn end_finalizing(&self) {
        let finalizing = self.lock().blocked.finalizing.take();
        finalizing.into_iter().for_each(|wait| self.end_blocked_wait(wait));
    }

    /// For the helper thread, after a look that found nothing.
    pub(crate) fn check_finalizing(&self) {
        let finalizing = self.lock().blocked.finalizing;
        finalizing.into_iter().for_each(|wait| self.check_blocked_wait(wait, self.platform().now()));
    }

    /// Call it after a look that found nothing.
    #[cold]
    pub(crate) fn check_blocked_wait(&self, wait: u32, now: Instant) {
        let mut state = self.lock();
        let subject = state.blocked.waits[wait].subject;
        let is_suspect = state.blocked.still.is_some_and(|(position, since)| {
            position == self.mark(&state).position() && now.saturating_duration_since(since) >= SUSPECT_AFTER
        });
        P::still_waiting(self, &mut state, subject, is_suspect);
        let mark = self.mark(&state);
        let own = &mut state.blocked.waits[wait];
        own.looked = own.seen.replace(mark) == Some(mark);
        let (position, still_for) = (mark.position(), self.note_stillness(&mut state, now));
        if !self.platform().detects_deadlocks() || still_for < BLOCKED_AFTER {
            return;
        }
        let starts = state.engine.is_root()
            && still_for >= SUSPECT_AFTER
            && state.blocked.reported != Some(position)
            && state.blocked.next_wave.is_none_or(|next| now >= next);
        if starts {
            state.engine.start_wave();
        }
        if !state.engine.has_turn() || !self.is_blocked(&state, mark) {
            return;
        }
        // A rank that no other thread will call on takes part in spite of a doubt, since a rescue needs no proof.
        let (doubt, leaving) = (self.platform().doubt(&state.blocked), state.blocked.finalizing.is_some());
        let has_other_caller = doubt == Some(Doubt::Thread) && !leaving && !self.expects_one_caller();
        if has_other_caller || self.mark(&state) != mark {
            return;
        }
        state.blocked.next_wave = Some(now + BETWEEN_WAVES);
        let question = state.engine.take_turn();
        state.blocked.doubt = doubt.or(state.blocked.doubt.filter(|_| question != Some(Question::Count)));
        if question == Some(Question::Count) {
            // Two equal counts then agree on the doubt too.
            state.engine.count(mark.activity ^ u64::from(doubt.is_some()) << 63, leaving);
        }
        self.notify_waiters(&mut state);
        drop(state);
        if question == Some(Question::Dump) {
            self.give_dump(position);
        }
    }

    fn give_dump(&self, position: (u64, u64)) {
        let dump = P::dump_state(self);
        let mut state = self.lock();
        let dumps = state.engine.give_dump(&dump);
        self.notify_waiters(&mut state);
        let Some(dumps) = dumps else { return };
        state.blocked.reported = Some(position);
        drop(state);
        if !P::deadlocked(self, &dumps) {
            let blocked = &mut self.lock().blocked;
            (blocked.reported, blocked.next_wave) = (None, Some(self.platform().now() + AFTER_DUMPS));
        }
    }

    /// Gives the time for which nothing has moved.
    pub(crate) fn note_stillness(&self, state: &mut State<P>, now: Instant) -> Duration {
        let mark = self.mark(state);
        let still_for = state.blocked.still_for(mark, now);
        if still_for >= STILL_AFTER {
            self.shared.idleness.is_still.store(true, Relaxed);
        }
        still_for
    }

    pub(crate) fn mark(&self, state: &State<P>) -> Mark {
        let steps = self.shared.steps.read().wrapping_add(self.shared.unaided_looks.read());
        let activity = u64::from(state.blocked.epoch) << 32 | u64::from(steps);
        Mark { packets: state.engine.packets(), activity, notes: state.engine.notes_heard() }
    }

    fn is_blocked(&self, state: &State<P>, mark: Mark) -> bool {
        state.blocked.waits.iter().all(|(_, wait)| wait.looked && wait.seen == Some(mark))
            // The report's ranks wait for one another while all of them are finalizing.
            && state.world != World::Closing
            && state.engine.is_at_rest()
            && !state.has_work_elsewhere()
            && !self.shared.helper.is_at_work.load(SeqCst)
            && !P::awaits_other_job(self, state)
    }
}

impl Mark {
    /// Leaves out the waves' own notes.
    fn position(self) -> (u64, u64) {
        (self.packets, self.activity)
    }
}

impl<P: Platform> Default for BlockedWaits<P> {
    fn default() -> Self {
        Self {
            waits: Slab::default(),
            epoch: 0,
            finalizing: None,
            still: None,
            next_wave: None,
            doubt: None,
            poll: None,
            reported: None,
        }
    }
}

impl<P: Platform> BlockedWaits<P> {
    pub fn iter(&self) -> impl Iterator<Item = &BlockedWait<P>> {
        self.waits.iter().map(|(_, wait)| wait)
    }

    fn begin(&mut self, subject: Subject<P::Outline>, site: P::Site, since: Instant) -> u32 {
        self.epoch = self.epoch.wrapping_add(1);
        self.waits.insert(BlockedWait { subject, site, since, seen: None, looked: false })
    }

    pub(crate) fn still_since(&self, mark: Mark) -> Option<Instant> {
        self.still.filter(|(position, _)| *position == mark.position()).map(|(_, since)| since)
    }

    fn still_for(&mut self, mark: Mark, now: Instant) -> Duration {
        let position = mark.position();
        self.still.take_if(|(before, _)| *before != position);
        now.saturating_duration_since(self.still.get_or_insert((position, now)).1)
    }
}
