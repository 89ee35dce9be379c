//! Watches senders that are stalled on this rank's budget: grows the default budget, or names the stall.
//!
//! The helper thread does the watching, so it needs no deadlock proof and costs the application's calls nothing.

use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use ferry_progress::{Platform, Progress, Subject};
use ferry_protocol::{Engine, Link, Stall};
use ferry_settings::{Origin, Settings, table as settings};

use super::memory::budget_ceiling;
use super::table::{ranks, say, size};

/// Each sample takes the engine's lock from the application, so they are not frequent.
const BETWEEN_SAMPLES: Duration = Duration::from_millis(100);
const GROW_AFTER: Duration = Duration::from_secs(1);
/// How long a stall that growth cannot end lasts before it is named. A deadlock report usually comes first.
const NAME_AFTER: Duration = Duration::from_secs(3);

pub(super) struct BudgetWatch {
    /// The engine's sign that there is something to look at.
    flag: Arc<AtomicBool>,
    /// Whether the user has set the budget, which then never grows.
    pub is_set: bool,
    /// Under `--strict` every send waits for its receive, so a stall is no news.
    strict: bool,
    ranks_on_host: usize,
    history: Mutex<History>,
}

#[derive(Default)]
struct History {
    last_sample: Option<Instant>,
    /// The application's count of looks for work, at the last sample.
    looks: u32,
    /// The stall as it was when it last eased, and when that was.
    stall: Option<(Stall, Instant)>,
    last_try: Option<Instant>,
    has_named_a_stall: bool,
}

impl BudgetWatch {
    pub fn new(settings: &Settings, engine: &mut Engine<impl Link>, ranks_on_host: usize) -> Self {
        let strict = settings.is_strict();
        let is_set = strict || settings.get(&settings::UNEXPECTED_BUDGET, None).1 != Origin::Default;
        if !is_set {
            // The real ceiling is measured when it is first needed.
            engine.set_budget_ceiling(usize::MAX);
        }
        Self { flag: engine.stall_flag(), is_set, strict, ranks_on_host, history: Mutex::default() }
    }

    /// Call it whenever the helper thread wakes. With no stall it costs one load.
    pub fn check(&self, progress: &Progress<impl Platform>) {
        if !self.flag.load(Relaxed) || self.strict {
            return;
        }
        let (mut history, now) =
            (self.history.lock().unwrap_or_else(PoisonError::into_inner), progress.platform().now());
        let has_passed = |since: Option<Instant>, time| since.is_none_or(|since| now - since >= time);
        if !has_passed(history.last_sample, BETWEEN_SAMPLES) {
            return;
        }
        history.last_sample = Some(now);
        self.print_warning(progress);
        let Some(lasted) = history.sample(progress, now) else { return };
        if lasted < GROW_AFTER || !has_passed(history.last_try, GROW_AFTER) {
            return;
        }
        history.last_try = Some(now);
        if !self.grow(progress)
            && lasted >= NAME_AFTER
            && !std::mem::replace(&mut history.has_named_a_stall, true)
        {
            self.name_stall(progress);
        }
    }

    /// On rank 0, prints the job's one warning of growth, if it has come.
    pub fn print_warning(&self, progress: &Progress<impl Platform>) {
        let warning = progress.lock().engine.take_warning();
        warning.iter().for_each(|warning| say(warning));
    }

    /// Tells the engine how far the default budget may grow with the memory that there is now, and gives that.
    pub fn measure_ceiling(&self, progress: &Progress<impl Platform>) -> Option<usize> {
        if self.is_set {
            return None;
        }
        let held = progress.lock().engine.unexpected_bytes();
        let ceiling = budget_ceiling(Path::new("/"), held, self.ranks_on_host);
        let mut state = progress.lock();
        let budget = state.engine.budget();
        // Ever smaller steps would take a second each, and creep up on the last of the memory.
        let ceiling = if ceiling >= budget + budget / 8 { ceiling >> 20 << 20 } else { budget };
        state.engine.set_budget_ceiling(ceiling);
        progress.notify_waiters(&mut state);
        Some(ceiling)
    }

    /// Tells whether the budget has grown.
    fn grow(&self, progress: &Progress<impl Platform>) -> bool {
        let Some(ceiling) = self.measure_ceiling(progress) else { return false };
        let mut state = progress.lock();
        let (senders, budget) = (state.engine.stalled_senders(), state.engine.budget());
        if !state.engine.grow_budget() {
            return false;
        }
        state.engine.warn_once(&format!(
            "warning: rank {} is not receiving the early messages of {}, which need more than its budget of {}.\n\
             Ferry raises the budget of any such rank as needed. Here the limit is {}, the rank's share of memory.\n\
             Fix: post the receives earlier. To skip the delays, or to set a firm limit, set FERRY_UNEXPECTED_BUDGET.",
            progress.rank(),
            ranks(senders),
            size(budget),
            size(ceiling)
        ));
        progress.notify_waiters(&mut state);
        drop(state);
        self.print_warning(progress);
        true
    }

    fn name_stall(&self, progress: &Progress<impl Platform>) {
        let state = progress.lock();
        let (senders, budget) = (state.engine.stalled_senders(), size(state.engine.budget()));
        drop(state);
        let ((limit, fix), rank) = (limit_and_fix(self.is_set), progress.rank());
        if !senders.is_empty() {
            say(&format!(
                "warning: sends from {} are waiting for room at rank {rank}, which is not receiving them.\n\
                 Its budget for early messages is {budget}, and is limited by {limit}. The job may hang.\n\
                 Fix: post the receives earlier; or {fix}.",
                ranks(senders)
            ));
        }
    }
}

impl History {
    /// How long the stall has lasted, if the application has waited or polled since the last sample.
    fn sample(&mut self, progress: &Progress<impl Platform>, now: Instant) -> Option<Duration> {
        let state = progress.lock();
        let has_looked = std::mem::replace(&mut self.looks, progress.looks()) != self.looks
            || state.blocked.iter().any(|wait| matches!(wait.subject, Subject::Finalizing));
        let stall = state.engine.stall();
        self.stall.take_if(|(first, _)| stall.is_none_or(|stall| stall.has_eased_since(first)));
        let stall = stall.filter(|_| has_looked)?;
        Some(now - self.stall.get_or_insert((stall, now)).1)
    }
}

/// What limits a budget that is full, and what would raise that.
pub(super) fn limit_and_fix(is_set: bool) -> (&'static str, &'static str) {
    match is_set {
        true => ("FERRY_UNEXPECTED_BUDGET", "raise FERRY_UNEXPECTED_BUDGET"),
        false => (
            "its share of memory",
            "give the job more memory, or raise FERRY_UNEXPECTED_BUDGET above that share",
        ),
    }
}
