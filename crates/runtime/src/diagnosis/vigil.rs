//! Decides when this rank is blocked, and takes its turns in the engine's waves.
//!
//! A thread comes here only between two looks for work, on its way to sleep. So a thread that sees the same
//! [`Mark`] twice running has looked, in that very state, and found nothing.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use ferry_collective::{Call, Outline};
use ferry_protocol::{Op, Pattern, Question, Slab};

use super::Policy;
use super::site::Stack;
use crate::lifetime::World;
use crate::progress::State;
use crate::{Comm, Request, Runtime};

/// A wait that has been idle for this long begins a vigil.
pub(crate) const VIGIL_AFTER: Duration = Duration::from_millis(80);
/// How long a rank must be still to count as blocked.
const BLOCKED_AFTER: Duration = Duration::from_millis(200);
/// The same for rank 0 to start a wave, which may open connections.
const SUSPECT_AFTER: Duration = Duration::from_secs(1);
const BETWEEN_WAVES: Duration = Duration::from_millis(200);

/// What a wait is for. It is read only once the wait is long.
#[derive(Clone, Copy)]
pub(crate) enum Awaited<'a> {
    Anything,
    Op(Op),
    Request(Request),
    Probe(&'a Pattern),
    Collective(&'a Comm, &'a Call),
}

/// An [`Awaited`] that other threads may read.
#[derive(Clone, Copy)]
pub(crate) enum Subject {
    Anything,
    Op(Op),
    /// A task of the communicator with this context.
    Task(u64),
    Probe(Pattern),
    Collective(u64, Outline),
    /// The other ranks' finishing.
    Parting,
}

#[derive(Default)]
pub(crate) struct Vigils {
    pub(super) kept: Slab<Vigil>,
    /// Counts the vigils that have begun or ended.
    epoch: u32,
    /// The one that the helper thread keeps for a rank that has finished.
    parting: Option<u32>,
    /// The rank's packets and activity, and since when.
    still: Option<((u64, u64), Instant)>,
    last_turn: Option<Instant>,
    /// On rank 0, its packets and activity in the last deadlock that it only reported.
    reported: Option<(u64, u64)>,
    /// On rank 0, all ranks' packets at the last rescue.
    pub(super) rescued_at: Option<u64>,
}

pub(super) struct Vigil {
    pub subject: Subject,
    pub stack: Stack,
    pub since: Instant,
    seen: Option<Mark>,
    /// Whether the thread has looked for work since it first saw `seen`.
    looked: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Mark {
    packets: u64,
    activity: u64,
    notes: u64,
}

impl Runtime {
    #[cold]
    pub(crate) fn begin_vigil(&self, awaited: Awaited<'_>, since: Instant) -> u32 {
        let stack = Stack::capture();
        let mut state = self.lock();
        let subject = match awaited {
            Awaited::Anything => Subject::Anything,
            Awaited::Op(op) => Subject::Op(op),
            Awaited::Request(request) => state.subject_of(request),
            Awaited::Probe(pattern) => Subject::Probe(*pattern),
            Awaited::Collective(comm, call) => Subject::Collective(comm.context(), call.outline()),
        };
        if !state.vigils.kept.is_empty() {
            // The program has broken its promise, and may do so again.
            self.expect_one_caller(false);
        }
        state.vigils.begin(subject, stack, since)
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn end_vigil(&self, vigil: u32) {
        let vigils = &mut self.lock().vigils;
        vigils.epoch = vigils.epoch.wrapping_add(1);
        vigils.kept.remove(vigil);
    }

    /// The application has finished with MPI, and is about to sleep in the launcher's fence.
    pub(crate) fn begin_parting(&self) {
        let stack = Stack::capture();
        let vigils = &mut self.lock().vigils;
        vigils.parting = Some(vigils.begin(Subject::Parting, stack, Instant::now()));
    }

    pub(crate) fn end_parting(&self) {
        let parting = self.lock().vigils.parting.take();
        parting.into_iter().for_each(|vigil| self.end_vigil(vigil));
    }

    /// For the helper thread, after a look that found nothing.
    pub(crate) fn keep_parting_vigil(&self) {
        let parting = self.lock().vigils.parting;
        parting.into_iter().for_each(|vigil| self.keep_vigil(vigil, Instant::now()));
    }

    /// Call it after a look that found nothing.
    #[cold]
    pub(crate) fn keep_vigil(&self, vigil: u32, now: Instant) {
        let mut state = self.lock();
        let (sent, received) = state.engine.link().take_traffic_abroad();
        state.engine.discount(sent, received);
        let mark = self.mark(&state);
        let own = &mut state.vigils.kept[vigil];
        own.looked = own.seen.replace(mark) == Some(mark);
        let (position, still_for) = ((mark.packets, mark.activity), state.vigils.still_for(mark, now));
        if still_for >= SUSPECT_AFTER {
            let subject = state.vigils.kept[vigil].subject;
            self.check_on_sender(&mut state, subject);
        }
        if self.shared.diagnosis.policy == Policy::Ignore || still_for < BLOCKED_AFTER {
            return;
        }
        let starts = self.rank() == 0
            && still_for >= SUSPECT_AFTER
            && state.vigils.reported != Some(position)
            && state.vigils.last_turn.is_none_or(|last| now.saturating_duration_since(last) >= BETWEEN_WAVES);
        if starts {
            state.engine.start_wave();
        }
        if !state.engine.has_turn() || !self.is_blocked(&state, mark) {
            return;
        }
        state.vigils.last_turn = Some(now);
        let question = state.engine.take_turn();
        if question == Some(Question::Count) {
            let leaving = state.vigils.parting.is_some();
            state.engine.count(mark.activity, leaving);
        }
        self.stir(&mut state);
        drop(state);
        if question == Some(Question::Account) {
            self.give_account(position);
        }
    }

    fn give_account(&self, position: (u64, u64)) {
        let account = ferry_bootstrap::frame::encode(&self.testify());
        let mut state = self.lock();
        let accounts = state.engine.give_account(&account);
        self.stir(&mut state);
        let Some(accounts) = accounts else { return };
        state.vigils.reported = (self.shared.diagnosis.policy == Policy::Report).then_some(position);
        drop(state);
        self.judge(&accounts);
    }

    fn mark(&self, state: &State) -> Mark {
        let beats = self.shared.steps.read().wrapping_add(self.shared.diagnosis.hopes.read());
        let activity = u64::from(state.vigils.epoch) << 32 | u64::from(beats);
        Mark { packets: state.engine.packets(), activity, notes: state.engine.notes_heard() }
    }

    fn is_blocked(&self, state: &State, mark: Mark) -> bool {
        let (diagnosis, vigils) = (&self.shared.diagnosis, &state.vigils);
        let has_no_other_caller = || {
            vigils.parting.is_some()
                || diagnosis.one_caller.load(Relaxed)
                || ferry_transport::application_threads() == Some(vigils.kept.len())
        };
        vigils.kept.iter().all(|(_, vigil)| vigil.looked && vigil.seen == Some(mark))
            // The report's ranks wait for one another while all of them are parting.
            && state.world != World::Closing
            && state.engine.is_at_rest()
            && !state.has_work_elsewhere()
            && !diagnosis.helper_at_work.load(SeqCst)
            && !self.may_hear_from_abroad(state)
            && !vigils.kept.iter().any(|(_, vigil)| self.may_await_foreign_leader(vigil.subject))
            && has_no_other_caller()
            && self.mark(state) == mark
    }

    /// The leaders of a new intercommunicator need no communicator in common, so none shows the other's job.
    fn may_await_foreign_leader(&self, subject: Subject) -> bool {
        let Subject::Probe(pattern) = subject else { return false };
        self.shared.register.knows_any() && !self.contexts().is_live(pattern.context() & !1)
    }
}

impl Vigils {
    fn begin(&mut self, subject: Subject, stack: Stack, since: Instant) -> u32 {
        self.epoch = self.epoch.wrapping_add(1);
        self.kept.insert(Vigil { subject, stack, since, seen: None, looked: false })
    }

    fn still_for(&mut self, mark: Mark, now: Instant) -> Duration {
        let position = (mark.packets, mark.activity);
        self.still.take_if(|(before, _)| *before != position);
        now.saturating_duration_since(self.still.get_or_insert((position, now)).1)
    }
}
