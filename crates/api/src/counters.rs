//! This rank's part of the job's report.

use std::collections::BTreeMap;
use std::time::Duration;

use ferry_settings::Transport;

use crate::{Comm, Result, job};

/// What this process had sent, held and waited for at one moment, over all communicators.
///
/// The names are those of MPI_T's performance variables without `ferry_`, such as `shm_messages`, `tcp_bytes`,
/// `budget_stalls` and `unexpected_peak_bytes`.
///
/// ```
/// ferry::run_on(1, |world| {
///     let before = world.counters()?;
///     world.to(0).buffered().send(&[0u8; 100])?;
///     world.from(0).receive_vec::<u8>()?;
///     assert_eq!(world.counters()?.get("self_bytes"), before.get("self_bytes").map(|bytes| bytes + 100));
///     Ok(())
/// })?;
/// # Ok::<(), ferry::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Counters {
    counts: BTreeMap<String, u64>,
    waiting: Duration,
}

impl Comm {
    /// Reads this process's counters. Messages are counted from the first call, or from the start in a job that has
    /// `--report`.
    pub fn counters(&self) -> Result<Counters> {
        job::check_running()?;
        let runtime = self.raw.runtime();
        ferry_runtime::Counters::of(runtime).start();
        let report = ferry_runtime::Counters::of(runtime).read();
        let sums =
            ferry_report::sums(&Transport::NAMES).into_iter().map(|sum| (sum.name, (sum.read)(&report)));
        let levels = [
            ("unexpected_bytes".into(), ferry_runtime::Counters::of(runtime).unexpected_bytes() as u64),
            ("unexpected_peak_bytes".into(), report.unexpected.peak_bytes),
        ];
        Ok(Counters {
            counts: sums.chain(levels).collect(),
            waiting: Duration::from_secs_f64(report.waiting.total_seconds),
        })
    }
}

impl Counters {
    /// The count of this name, if there is one.
    pub fn get(&self, name: &str) -> Option<u64> {
        self.counts.get(name).copied()
    }

    /// Every name with its count, in the order of the names.
    pub fn iter(&self) -> impl Iterator<Item = (&str, u64)> {
        self.counts.iter().map(|(name, count)| (name.as_str(), *count))
    }

    /// The time spent waiting for other ranks.
    pub fn waiting(&self) -> Duration {
        self.waiting
    }
}
