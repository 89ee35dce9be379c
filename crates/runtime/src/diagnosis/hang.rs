//! Warns of the hangs that no wave can prove, and lets the job run.
//!
//! The helper thread watches its own rank. Once that has been idle for `FERRY_HANG_WARNING`, it asks for a census, from
//! which rank 0 works out the [`stuck`] ranks.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ferry_bootstrap::frame;
use ferry_progress::{Doubt, Progress, Sample, World};
use ferry_protocol::{Engine, Link, PeerId};
use ferry_settings::{Settings, table as settings};
use rustix::time::{ClockId, clock_gettime};

use super::advice::advise;
use super::dump::{Idle, StateDump, lines_of};
use super::stuck::stuck;
use super::table::{Table, ranks, say};
use super::threads;
use crate::Process;
use crate::guard::guard;

const BETWEEN_SAMPLES: Duration = Duration::from_millis(500);
/// A process works if it takes more than this share of a processor, and more than this time for each of its polls.
const WORKING_SHARE: u32 = 20;
const WORK_A_POLL: Duration = Duration::from_micros(100);
/// A job with long but harmless waits gets ever fewer censuses.
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

pub(super) struct HangWatch {
    /// `None` if it is off.
    patience: Option<Duration>,
    census_flag: Arc<AtomicBool>,
    memory: Mutex<Memory>,
}

struct Memory {
    /// The last sample: its time, the processor time, and the application's looks.
    sample: (Instant, Duration, u32),
    worked_at: Instant,
    /// The start of the idle time for which a census has been asked.
    suspected: Option<Instant>,
    /// The rest is rank 0's.
    next_census: Instant,
    pause: Duration,
    /// The ranks of the last warning, with their packets.
    warned_of: BTreeSet<(PeerId, u64)>,
    /// The calls of each warning.
    warned_at: BTreeSet<BTreeSet<String>>,
}

impl HangWatch {
    pub fn new(settings: &Settings, engine: &Engine<impl Link>, is_on: bool) -> Self {
        let seconds =
            settings.value(&settings::HANG_WARNING).number().filter(|seconds| is_on && *seconds > 0);
        let now = Instant::now();
        let memory = Memory {
            sample: (now, Duration::ZERO, 0),
            worked_at: now,
            suspected: None,
            next_census: now,
            pause: FIRST_PAUSE,
            warned_of: BTreeSet::new(),
            warned_at: BTreeSet::new(),
        };
        let patience = seconds.map(|seconds| Duration::from_secs(seconds as u64));
        Self { patience, census_flag: engine.census_flag(), memory: memory.into() }
    }

    /// Call it whenever the helper thread wakes.
    pub fn check(&self, progress: &Progress<Process>, dump: impl FnOnce() -> StateDump) {
        let (mut memory, now) = (guard(&self.memory), Instant::now());
        if let Some(patience) = self.patience.filter(|_| now - memory.sample.0 >= BETWEEN_SAMPLES) {
            memory.take_sample(progress, now);
            progress.sample_polls(Sample::Movement);
            let since = progress.has_been_still().then(|| memory.idle_since(progress)).flatten();
            if since.is_some_and(|since| now - since >= patience) && memory.suspected != since {
                memory.suspected = since;
                progress.lock().engine.suspect_hang();
            }
        }
        // Only rank 0 ever pauses, and not within a census.
        if self.census_flag.load(Relaxed) && now >= memory.next_census {
            self.take_turn(progress, &mut memory, dump);
        }
    }

    #[cold]
    fn take_turn(&self, progress: &Progress<Process>, memory: &mut Memory, dump: impl FnOnce() -> StateDump) {
        // Only while the world runs is every rank of the tree sure to be there.
        let turn = |action: &mut dyn FnMut(&mut Engine<_>)| {
            let mut state = progress.lock();
            if state.world == World::Running {
                action(&mut state.engine);
                progress.notify_waiters(&mut state);
            } else if state.world != World::Unborn {
                self.census_flag.store(false, Relaxed);
            }
        };
        let (mut must_answer, mut all) = (false, None);
        turn(&mut |engine| must_answer = engine.take_census_turn());
        if !must_answer {
            return;
        }
        let mut dump = dump();
        // Ranks that hang together do not start to at the same moment.
        let is_long = |idle: &Duration| self.patience.is_some_and(|patience| *idle >= patience / 2);
        let idle = memory.idle_since(progress).map(|since| since.elapsed()).filter(is_long);
        if let Some(idle) = idle.filter(|_| !dump.waits.is_empty()) {
            let waiting: Vec<_> = progress.lock().blocked.iter().map(|wait| wait.site.thread()).collect();
            dump.doubt = threads::doubt_now(&waiting).filter(|_| !waiting.is_empty());
            let is_only_caller =
                progress.expects_one_caller() || dump.is_finalizing() || dump.doubt != Some(Doubt::Thread);
            dump.idle = Some(Idle { seconds: idle.as_secs_f32().round() as u64, is_only_caller });
        }
        turn(&mut |engine| all = engine.answer_census(&frame::encode(&dump)));
        if let Some(all) = all {
            memory.judge(StateDump::decode_all(&all), progress.platform().bootstrap.size());
            memory.next_census = Instant::now() + memory.pause;
            memory.pause = LONGEST_PAUSE.min(memory.pause * 2);
        }
    }
}

impl Memory {
    fn take_sample(&mut self, progress: &Progress<Process>, now: Instant) {
        let used = Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
        let (then, used_then, looks_then) =
            std::mem::replace(&mut self.sample, (now, used, progress.looks()));
        let (used, looks) = (used.saturating_sub(used_then), self.sample.2.wrapping_sub(looks_then));
        if used > (now - then) / WORKING_SHARE && used > WORK_A_POLL * looks {
            self.worked_at = now;
        }
    }

    /// Since when the rank has neither communicated nor worked. The work of threads that may not call does not count.
    fn idle_since(&self, progress: &Progress<Process>) -> Option<Instant> {
        let state = progress.lock();
        let since = progress.still_since(&state).filter(|_| state.world == World::Running)?;
        let only_caller_waits = progress.expects_one_caller() && state.blocked.iter().next().is_some();
        Some(if only_caller_waits { since } else { since.max(self.worked_at) })
    }

    fn judge(&mut self, mut dumps: Vec<StateDump>, size: u32) {
        let is_whole = dumps.iter().all(|dump| dump.idle.is_some() || dump.is_dead);
        let hung = if is_whole {
            dumps.iter().filter(|dump| !dump.is_dead).map(|dump| dump.rank).collect()
        } else {
            stuck(&dumps)
        };
        dumps.iter_mut().filter(|dump| !hung.contains(&dump.rank)).for_each(|dump| dump.waits.clear());
        let of_hung: Vec<_> = dumps.iter().filter(|dump| hung.contains(&dump.rank)).collect();
        let doubts = if is_whole { doubts(&of_hung) } else { vec!["other ranks run".into()] };
        let positions: BTreeSet<_> = of_hung.iter().map(|dump| (dump.rank, dump.packets)).collect();
        // With no doubt at all, it is for the waves to report.
        if doubts.is_empty()
            || of_hung.iter().all(|it| it.is_finalizing())
            || !positions.is_disjoint(&self.warned_of)
        {
            return;
        }
        let lines = lines_of(of_hung.iter().copied());
        let waits = of_hung.iter().flat_map(|dump| &dump.waits);
        if !self.warned_at.insert(waits.map(|wait| lines.call_at(&wait.call, wait.site.as_ref())).collect()) {
            return;
        }
        self.warned_of = positions;
        let seconds = of_hung.iter().flat_map(|dump| &dump.idle).map(|idle| idle.seconds).min().unwrap_or(0);
        let who = if is_whole { "the job".into() } else { ranks(hung) };
        let (table, advice) = (Table::of_waits(&of_hung, size, &lines, false).text(), advise(&dumps));
        say(&format!(
            "warning: {who} may be in a deadlock. Nothing has moved there for {seconds} s.\n\n{table}\n{}\n\
             Fix, if so: {}.\nThe job goes on, since {}.",
            advice.causes.join("\n"),
            advice.fix,
            doubts.join(", and ")
        ));
    }
}

/// The reasons why idle ranks may yet go on.
fn doubts(dumps: &[&StateDump]) -> Vec<String> {
    type Reason = (&'static str, fn(&StateDump) -> bool);
    let reasons: [Reason; 3] = [
        ("a polling loop may end", |dump| dump.waits.iter().any(|wait| wait.polls)),
        ("another thread may wake", |dump| dump.doubt == Some(Doubt::Thread)),
        ("a timer is armed", |dump| dump.doubt == Some(Doubt::Timer)),
    ];
    let describe = |(reason, holds): Reason| {
        let who: Vec<_> = dumps.iter().filter(|dump| holds(dump)).map(|dump| dump.rank).collect();
        (!who.is_empty()).then(|| format!("{reason} on {}", ranks(who)))
    };
    reasons.into_iter().filter_map(describe).collect()
}
