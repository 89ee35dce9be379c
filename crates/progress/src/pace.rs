//! Learns from what happens to a rank whether its processor is wanted by others.
//!
//! Threads update it without a lock: a lost update only makes one wait a little less well judged.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use crate::{Doorbell, Platform};

pub(crate) struct Pace {
    /// The ranks alone outnumber their processors.
    crowded: bool,
    /// How often yields have lately let another thread run.
    shared: Score,
    /// How often they have lately given a whole time slice to something other than the job's waiting ranks.
    hogged: Score,
    origin: Instant,
    /// Microseconds after `origin`, like the next.
    hogged_until: AtomicU64,
    turn_began: AtomicU64,
    /// How often in a row the hogs were still there.
    hog_findings: AtomicU32,
    /// Calls of a polling loop in a row that found nothing.
    pub empty_tests: AtomicU32,
}

/// What a wait does once spinning has not ended it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Company {
    /// Nothing else wants the processor.
    Alone,
    /// Others take short turns on it, as ranks that wait for each other do. Yielding is cheapest.
    Sharing,
    /// Others keep it for whole time slices, or a quota has run out. Only a sleeper gets it back promptly.
    Hogs,
}

/// A yield that found nothing else to run is well under this; a switch there and back is over it.
const SWITCHED: Duration = Duration::from_micros(3);
const WHOLE_SLICE: Duration = Duration::from_micros(700);
/// What a turn costs besides its own work, at the most.
const SWITCH: Duration = Duration::from_micros(10);
/// Finding out whether the hogs have gone costs a slice or two. So the time until that is tried doubles, from this.
const HOG_MEMORY: Duration = Duration::from_millis(8);
const MOST_DOUBLINGS: u32 = 4;

/// Rises quickly and falls slowly. One interrupt is not enough to make it high.
#[derive(Default)]
struct Score(AtomicU32);

impl Pace {
    pub fn new(ranks_a_processor: u32, origin: Instant) -> Self {
        let (shared, hogged, hogged_until, turn_began, hog_findings, empty_tests) = Default::default();
        let crowded = ranks_a_processor > 1;
        Self { crowded, shared, hogged, origin, hogged_until, turn_began, hog_findings, empty_tests }
    }

    #[inline]
    pub fn is_crowded(&self) -> bool {
        self.crowded
    }

    /// Whether spinning would keep another thread from running.
    #[inline(always)]
    pub fn is_contended(&self) -> bool {
        self.crowded || self.shared.is_high()
    }

    pub fn company(&self, now: Instant) -> Company {
        if self.micros(now) < self.hogged_until.load(Relaxed) {
            Company::Hogs
        } else if self.is_contended() {
            Company::Sharing
        } else {
            Company::Alone
        }
    }

    /// Gives the processor up, and learns from how long it was gone.
    pub fn yield_now(&self, platform: &impl Platform, before: Instant) {
        let own_job = self.end_turn(platform, before);
        platform.yield_now();
        let after = platform.now();
        self.begin_turn(after);
        self.observe(before, after, own_job.map_or(Duration::ZERO, |since| since()));
    }

    /// Where ranks take turns, tells the others how long this one was. A very long one counts as a hog's.
    pub fn end_turn(&self, platform: &impl Platform, now: Instant) -> Option<impl FnOnce() -> Duration> {
        self.crowded.then(|| platform.doorbell().end_turn(WHOLE_SLICE.min(self.turn_length(now) + SWITCH)))
    }

    pub fn begin_turn(&self, now: Instant) {
        self.turn_began.store(self.micros(now), Relaxed);
    }

    pub fn has_had_a_turn(&self, now: Instant) -> bool {
        self.turn_length(now) > SWITCHED
    }

    fn turn_length(&self, now: Instant) -> Duration {
        Duration::from_micros(self.micros(now).saturating_sub(self.turn_began.load(Relaxed)))
    }

    fn observe(&self, before: Instant, after: Instant, own_job: Duration) {
        self.shared.record(after - before > SWITCHED);
        self.hogged.record(after - before > own_job + WHOLE_SLICE);
        if self.hogged.0.load(Relaxed) == 0 {
            self.hog_findings.store(0, Relaxed);
        } else if self.hogged.is_high() {
            let findings = self.hog_findings.load(Relaxed);
            self.hog_findings.store(MOST_DOUBLINGS.min(findings + 1), Relaxed);
            self.hogged_until.store(self.micros(after + HOG_MEMORY * (1 << findings)), Relaxed);
            // Whether or not the hogs share the processor fairly, a short spin is then worth having.
            self.hogged.0.store(Score::HIGH - Score::RISE, Relaxed);
            self.shared.0.store(0, Relaxed);
        }
    }

    fn micros(&self, at: Instant) -> u64 {
        (at - self.origin).as_micros() as u64
    }
}

impl Score {
    const RISE: u32 = 8;
    const HIGH: u32 = 20;
    const MOST: u32 = 40;

    fn record(&self, happened: bool) {
        let score = self.0.load(Relaxed);
        self.0.store(
            if happened { Self::MOST.min(score + Self::RISE) } else { score.saturating_sub(1) },
            Relaxed,
        );
    }

    #[inline(always)]
    fn is_high(&self) -> bool {
        self.0.load(Relaxed) >= Self::HIGH
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn company_follows_what_yields_have_cost() {
        let pace = Pace::new(1, Instant::now());
        let mut now = pace.origin;
        let mut after = |yields: usize, nanos: u64| {
            for _ in 0..yields {
                let before = now;
                now += Duration::from_nanos(nanos);
                pace.observe(before, now, Duration::ZERO);
            }
            pace.company(now)
        };
        assert_eq!(after(1, 4_000_000), Company::Alone, "one hiccup proves nothing");
        assert_eq!(after(50, 400), Company::Alone);
        assert_eq!(after(3, 10_000), Company::Sharing);
        assert_eq!(after(50, 400), Company::Alone);
        assert_eq!(after(3, 3_000_000), Company::Hogs);
        assert_eq!(after(300_000, 400), Company::Alone);
    }

    #[test]
    fn the_jobs_own_turns_are_no_hog() {
        let (pace, gone) = (Pace::new(32, Instant::now()), Duration::from_millis(5));
        let after_yields = |own_job| {
            (0..5).for_each(|_| pace.observe(pace.origin, pace.origin + gone, own_job));
            pace.company(pace.origin + gone)
        };
        assert_eq!([gone, gone / 2].map(after_yields), [Company::Sharing, Company::Hogs]);
    }
}
