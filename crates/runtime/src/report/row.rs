//! One thread's figures for one function at one site, and which of those calls are timed.
//!
//! Reading the clock twice takes half as long as a small message does. So once a row's calls have long been quick and
//! frequent, only one in 32 or so is timed, at random, and stands for those before it. A call that turns out to wait, or
//! to have a large buffer, is timed from then on even out of turn.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ferry_report::CallFigures;
use serde::{Deserialize, Serialize};

use crate::site::{Lines, Site};

/// Sampling starts after so many timed calls in a row that were this quick and this close, in nanoseconds.
const STREAK: u64 = 1000;
const QUICK: u64 = 20_000;
const CLOSE: u64 = 200_000;
/// A random number of so many bits gives the calls to skip.
const SKIP_BITS: u32 = 6;

/// A number that one thread changes and any may read.
#[derive(Default)]
pub(super) struct Figure(AtomicU64);

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) enum Place {
    Site(Site),
    /// `FILE:LINE`.
    Line(String),
    #[default]
    Unknown,
}

#[derive(Default)]
pub(super) struct Row {
    /// Its place among all of the rank's.
    pub number: u32,
    pub thread: u32,
    pub name: &'static str,
    pub place: Place,
    /// Whether it only looks, so that finding nothing is waiting.
    pub is_poll: bool,
    pub count: Figure,
    pub bytes: Figure,
    pub nanos: Figure,
    pub waiting: Figure,
    /// The calls since the last turn that were not timed.
    pub untimed: Figure,
    skips_left: Figure,
    streak: Figure,
    last_turn: Figure,
    is_sampled: Figure,
}

impl Row {
    pub fn new(number: u32, thread: u32, name: &'static str, place: Place) -> Self {
        let polls = [
            "MPI_Test",
            "MPI_Iprobe",
            "MPI_Improbe",
            "MPI_Request_get_status",
            "MPI_Win_test",
            "MPI_Parrived",
        ];
        let is_poll = polls.iter().any(|poll| name.starts_with(poll));
        Self { number, thread, name, place, is_poll, ..Self::default() }
    }

    /// Whether it is this call's turn to be timed.
    #[inline(always)]
    pub fn take_turn(&self) -> bool {
        self.skips_left.get().checked_sub(1).map(|left| self.skips_left.set(left)).is_none()
    }

    /// Ends a turn in which the call was `busy`, and not idle, for so long. Gives the untimed calls before it, and an
    /// estimate of their time.
    pub fn end_turn(&self, (start, end): (u64, u64), busy: u64, may_sample: bool) -> (u64, u64) {
        let (untimed, interval) = (self.untimed.take(), start.saturating_sub(self.last_turn.get()));
        let is_light = may_sample && busy < QUICK && interval < (untimed + 1) * CLOSE;
        self.streak.set(if is_light { self.streak.get() + 1 } else { 0 });
        if self.streak.get() >= STREAK {
            self.skips_left.set(scramble(end) >> (u64::BITS - SKIP_BITS));
        }
        self.last_turn.set(end);
        self.is_sampled.add(untimed);
        (untimed, interval.min(untimed * busy))
    }

    pub fn read(&self) -> CallFigures {
        CallFigures {
            // Bindings choose the large-count form by themselves.
            name: self.name.trim_end_matches("_c").into(),
            thread: self.thread,
            count: self.count.get(),
            bytes: self.bytes.get(),
            nanos: self.nanos.get(),
            waiting: self.waiting.get(),
            is_sampled: self.is_sampled.get() + self.untimed.get() > 0,
        }
    }
}

impl Place {
    pub fn site(&self) -> Option<&Site> {
        if let Self::Site(site) = self { Some(site) } else { None }
    }

    /// `halo.c:31`, or with no debug information `solve in libhalo.so`.
    pub fn describe(&self, lines: &Lines) -> String {
        match self {
            Self::Site(site) => {
                lines.get(site).map(String::from).or_else(|| lines.frames(site).pop().map(without_parameters))
            }
            Self::Line(line) => Some(line.clone()),
            Self::Unknown => None,
        }
        .unwrap_or_else(|| "an unknown place".into())
    }
}

impl Figure {
    #[inline(always)]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline(always)]
    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    #[inline(always)]
    pub fn add(&self, value: u64) {
        self.set(self.get().wrapping_add(value));
    }

    pub fn take(&self) -> u64 {
        let value = self.get();
        self.set(0);
        value
    }
}

/// One multiplication would not do: in a regular loop, the turns would fall into step with the calls.
fn scramble(value: u64) -> u64 {
    (0..3).fold(value, |value, _| (value ^ value >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15))
}

/// Shortens a frame of C++, such as `Grid::swap(int, double*) in libgrid.so`.
fn without_parameters(frame: String) -> String {
    let Some((function, file)) = frame.split_once(" in ") else { return frame };
    let function = function.replace("(anonymous namespace)::", "");
    format!("{} in {file}", function.split('(').next().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_is_named_without_its_parameters() {
        let frames = ["(anonymous namespace)::map(int (*) [2]) const in a(1).so", "main in a", "a+0x10"];
        assert_eq!(frames.map(|it| without_parameters(it.into())), ["map in a(1).so", "main in a", "a+0x10"]);
    }

    /// Makes 100,000 calls, `gap` apart, and gives how many were timed and the estimate over the true time.
    fn sample(gap: u64, length: impl Fn(u64) -> u64) -> (u64, f64) {
        let (row, mut now, mut timed, mut total) = (Row::default(), 0, 0, 0);
        for call in 0..100_000 {
            let (start, busy) = (now + gap, length(call));
            (now, total) = (start + busy, total + busy);
            if row.take_turn() {
                row.nanos.add(busy + row.end_turn((start, now), busy, true).1);
                timed += 1;
            } else {
                row.untimed.add(1);
            }
        }
        assert_eq!(row.read().is_sampled, timed < 100_000);
        (timed, row.nanos.get() as f64 / total as f64)
    }

    #[test]
    fn only_quick_and_frequent_calls_are_sampled() {
        let (timed, ratio) = sample(1000, |call| if call % 2 == 0 { 100 } else { 300 });
        assert!(timed < 5000 && (0.95..1.05).contains(&ratio), "{timed} {ratio}");
        assert_eq!(sample(CLOSE, |_| 100), (100_000, 1.0));
        assert_eq!(sample(1000, |call| if call % 500 == 0 { QUICK } else { 100 }), (100_000, 1.0));
    }
}
