//! Reads this rank's counters.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ferry_report::{Report, Unexpected, Waiting};
use ferry_settings::Transport;

use super::reporter::Reporter;
use crate::Runtime;

/// What stands for the rails to the processes of other jobs.
const OTHER_JOBS: &str = "other jobs";

/// A rank's counters.
pub struct Counters<'a>(&'a Runtime);

/// The figures that are read as finalizing begins, so that its waits and the report's messages do not add to them.
pub(crate) struct Totals {
    seconds: f64,
    unexpected: Unexpected,
    waiting: Waiting,
}

impl<'a> Counters<'a> {
    pub fn of(runtime: &'a Runtime) -> Self {
        Self(runtime)
    }

    /// Counts messages from now on, as a job with a report does from its start.
    pub fn start(&self) {
        self.0.platform().reporter.has_reader.store(true, Relaxed);
        self.0.lock().engine.set_counting(true);
    }

    /// This rank's figures so far.
    pub fn read(&self) -> Report {
        self.read_with(&self.totals())
    }

    /// The bytes of the budget that unexpected messages hold now.
    pub fn unexpected_bytes(&self) -> usize {
        self.0.lock().engine.unexpected_bytes()
    }

    pub(crate) fn totals(&self) -> Totals {
        let state = self.0.lock();
        let unexpected = Unexpected {
            peak_bytes: state.engine.peak_unexpected_bytes() as u64,
            peak_rank: self.0.rank(),
            budget_bytes: state.engine.budget() as u64,
            budget_stalls: state.engine.counters().budget_stalls,
        };
        let Reporter { began, waited_nanos, .. } = &self.0.platform().reporter;
        let waiting =
            Waiting::of_rank(self.0.rank(), Duration::from_nanos(waited_nanos.load(Relaxed)).as_secs_f64());
        Totals { seconds: began.elapsed().as_secs_f64(), unexpected, waiting }
    }

    pub(super) fn read_with(&self, totals: &Totals) -> Report {
        let mut report = Report {
            hosts: vec![rustix::system::uname().nodename().to_string_lossy().into()],
            seconds: totals.seconds,
            unexpected: totals.unexpected,
            waiting: totals.waiting,
            ..Report::new(self.0.size())
        };
        let mut state = self.0.lock();
        report.add_sizes(state.engine.counters());
        let (forgotten, tcp) = (state.engine.forgotten_counters(), Transport::Tcp.name());
        report.add_peer((self.0.rank(), self.0.size()), forgotten, tcp, |_| OTHER_JOBS.into());
        let (links, peers) = state.engine.peer_counters();
        for (peer, counters) in peers {
            // Their links may be gone by now.
            if self.0.is_foreign(peer) {
                report.add_peer((self.0.rank(), peer), counters, tcp, |_| OTHER_JOBS.into());
                continue;
            }
            let transport = links.transport(peer).map_or(ferry_report::SELF, Transport::name);
            let rows = report.traffic.len();
            report.add_peer((self.0.rank(), peer), counters, transport, |rail| links.rail_name(peer, rail));
            report.rdma |= report.traffic.len() > rows && links.is_rdma(peer);
        }
        report.tidy();
        report
    }
}
