//! Where the job's time went, by call and by rank. The names of the fields are the keys of the JSON.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::late::Late;
use crate::timeline::Timeline;
use crate::{Rank, Wait};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Timing {
    /// Whether every rank finished.
    pub(crate) complete: bool,
    pub(crate) sampled: bool,
    pub(crate) late: Option<Late>,
    /// The longest first.
    pub(crate) calls: Vec<Call>,
    /// In the order of the ranks.
    pub(crate) balance: Vec<Balance>,
    #[serde(skip)]
    pub(crate) timeline: Timeline,
}

/// The calls of one function from one site.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub(crate) struct Call {
    pub name: String,
    pub site: String,
    pub count: u64,
    pub bytes: u64,
    pub seconds: f64,
    pub waiting_seconds: f64,
    /// How many ranks made it. The next three are over those.
    pub ranks: u32,
    pub least: Wait,
    pub mean_seconds: f64,
    pub most: Wait,
    pub sampled: bool,
}

/// A rank's time, on the thread that spent most in MPI.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Balance {
    pub rank: u32,
    pub finished: bool,
    pub seconds: f64,
    pub outside_seconds: f64,
    pub mpi_seconds: f64,
    pub waiting_seconds: f64,
}

impl Timing {
    /// Takes the records of a job of `size`, in the order of their ranks. Some may be missing.
    pub fn of(size: u32, ranks: &[Rank]) -> Self {
        let (calls, balance) = (merge_calls(ranks), ranks.iter().map(Balance::of).collect::<Vec<_>>());
        let crowding = ranks.iter().map(|rank| rank.profile.ranks_a_processor).max().unwrap_or(1);
        let mut timing = Self {
            complete: ranks.len() == size as usize && ranks.iter().all(|rank| rank.is_finished),
            sampled: calls.iter().any(|call| call.sampled),
            late: Late::find(&balance, &calls, crowding),
            calls,
            balance,
            timeline: Timeline::default(),
        };
        timing.timeline = Timeline::of(ranks, &timing);
        timing
    }
}

impl Balance {
    fn of(Rank { profile, is_finished, .. }: &Rank) -> Self {
        let mut threads = BTreeMap::<u32, (u64, u64)>::new();
        for call in &profile.calls {
            let thread = threads.entry(call.thread).or_default();
            *thread = (thread.0 + call.nanos, thread.1 + call.waiting);
        }
        let (inside, waiting) = threads.into_values().max().unwrap_or_default();
        // A sampled time may be too long.
        let inside = inside.min(profile.nanos);
        Self {
            rank: profile.rank,
            finished: *is_finished,
            seconds: seconds(profile.nanos),
            outside_seconds: seconds(profile.nanos - inside),
            mpi_seconds: seconds(inside),
            waiting_seconds: seconds(waiting.min(inside)),
        }
    }

    pub fn moving_seconds(&self) -> f64 {
        self.mpi_seconds - self.waiting_seconds
    }

    pub fn outside_share(&self) -> f64 {
        self.outside_seconds / self.seconds.max(f64::MIN_POSITIVE)
    }
}

fn merge_calls(ranks: &[Rank]) -> Vec<Call> {
    let mut calls = BTreeMap::<(&str, &str), Call>::new();
    for Rank { profile, sites, .. } in ranks {
        // Threads, and instructions on one line, share a row.
        let mut own = BTreeMap::<(&str, &str), u64>::new();
        for (figures, site) in profile.calls.iter().zip(sites).filter(|(figures, _)| figures.count > 0) {
            *own.entry((&figures.name, site)).or_default() += figures.nanos;
            let call = calls.entry((&figures.name, site)).or_default();
            call.count += figures.count;
            call.bytes = call.bytes.saturating_add(figures.bytes);
            call.waiting_seconds += seconds(figures.waiting);
            call.sampled |= figures.is_sampled;
        }
        for (key, nanos) in own {
            let (call, own) =
                (calls.entry(key).or_default(), Wait { rank: profile.rank, seconds: seconds(nanos) });
            if call.ranks == 0 || own.seconds < call.least.seconds {
                call.least = own;
            }
            if call.ranks == 0 || own.seconds > call.most.seconds {
                call.most = own;
            }
            (call.ranks, call.seconds) = (call.ranks + 1, call.seconds + own.seconds);
        }
    }
    let complete = |((name, site), call): ((&str, &str), Call)| Call {
        name: name.into(),
        site: site.into(),
        mean_seconds: call.seconds / f64::from(call.ranks),
        ..call
    };
    let mut calls: Vec<_> = calls.into_iter().map(complete).collect();
    calls.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    calls
}

fn seconds(nanos: u64) -> f64 {
    nanos as f64 / 1e9
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_one_row_with_its_extremes_over_the_ranks_that_call_it() {
        let ranks = [
            Rank::spending(0, 9.0, &[("MPI_Recv", "a.c:1", 1.0), ("MPI_Recv", "a.c:1", 2.0)]),
            Rank::spending(1, 9.0, &[("MPI_Send", "a.c:1", 0.5)]),
            Rank::spending(3, 9.0, &[("MPI_Recv", "a.c:1", 2.0)]),
        ];
        let Timing { calls, balance, complete, .. } = Timing::of(4, &ranks);
        let Call { count, bytes, seconds, least, mean_seconds, most, .. } = calls[0];
        assert_eq!((calls.len(), count, bytes, seconds, mean_seconds), (2, 3, 24, 5.0, 2.5));
        assert_eq!([least, most], [Wait { rank: 3, seconds: 2.0 }, Wait { rank: 0, seconds: 3.0 }]);
        assert_eq!((balance[0].outside_seconds, balance[0].waiting_seconds, complete), (6.0, 3.0, false));
    }
}
