//! Where a job's time went, what it sent, what carried it, and what to do about that. `docs/reports.md` describes every field.
//!
//! Internal to Ferry: the JSON is a stable interface, and this API is not. Each rank makes a [`Report`] of its
//! own traffic, and merging them all gives the job's. Each also makes a [`Profile`] of its calls, and [`Timing`] and
//! [`Trace`] are worked out from all of those.

mod advice;
mod late;
mod page;
mod profile;
mod rows;
mod spans;
mod table;
pub mod text;
mod timeline;
mod timing;
mod trace;
mod variables;

use ferry_protocol::{Counters, Method, PeerCounters, PeerId, Protocol, Purpose};
pub use profile::{CallFigures, Clock, Event, Profile, Rank};
pub use rows::{Pair, Rail, Size, Traffic};
use serde::{Deserialize, Serialize};
pub use spans::{Span, Spans};
pub use timing::Timing;
pub use trace::Trace;
pub use variables::{Sum, sums};

/// Rises when a key of the JSON goes or changes its meaning. A new key leaves it alone.
const SCHEMA: u32 = 1;

/// The traffic matrix has at most this many rows, so a report's size does not grow with the square of a job's.
const MOST_CELLS: u32 = 128;

/// What stands for the transport and the rail of a rank's messages to itself.
pub const SELF: &str = "self";

/// The names of the fields are the keys of the JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub command: Vec<String>,
    pub ranks: u32,
    pub hosts: Vec<String>,
    /// The longest that a rank took from joining the job to leaving it.
    pub seconds: f64,
    /// Whether any message went by RDMA.
    pub rdma: bool,
    pub traffic: Vec<Traffic>,
    pub rails: Vec<Rail>,
    pub sizes: Vec<Size>,
    pub ranks_per_cell: u32,
    pub matrix: Vec<Pair>,
    pub unexpected: Unexpected,
    pub waiting: Waiting,
}

/// The budget and the peak are those of the rank that held most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Unexpected {
    pub peak_bytes: u64,
    pub peak_rank: u32,
    pub budget_bytes: u64,
    pub budget_stalls: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Waiting {
    pub total_seconds: f64,
    pub least: Wait,
    pub most: Wait,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Wait {
    pub rank: u32,
    pub seconds: f64,
}

/// A report, with its timing and with what only its advice needs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Findings {
    pub report: Report,
    /// Filled in once the ranks' findings are merged.
    #[serde(skip)]
    pub timing: Timing,
    /// Whether some host's ranks outnumber their processors.
    pub is_crowded: bool,
    /// Whether `--strict` made every send wait.
    pub is_strict: bool,
}

#[derive(Serialize)]
struct Document<'a> {
    schema: u32,
    #[serde(flatten)]
    report: &'a Report,
    #[serde(flatten)]
    timing: &'a Timing,
    advice: Vec<String>,
}

impl Report {
    pub fn new(ranks: u32) -> Self {
        Self { ranks, ranks_per_cell: ranks.div_ceil(MOST_CELLS), ..Self::default() }
    }

    /// Adds what rank `from` has counted for the peer `to`. Call [`tidy`](Self::tidy) after the last one.
    pub fn add_peer(
        &mut self,
        (from, to): (PeerId, PeerId),
        counters: &PeerCounters,
        transport: &str,
        mut rail_name: impl FnMut(usize) -> String,
    ) {
        let first_of_cell = |rank: PeerId| rank - rank % self.ranks_per_cell;
        let (from, to, is_in_job) = (first_of_cell(from), first_of_cell(to), to < self.ranks);
        for (purpose, protocol) in Purpose::ALL.into_iter().flat_map(|it| Protocol::ALL.map(|how| (it, how)))
        {
            let ferry_protocol::Tally { messages, bytes } = counters.sent(purpose, protocol);
            if messages == 0 {
                continue;
            }
            let (purpose, protocol) = (purpose.name().into(), protocol.name().into());
            self.traffic.push(Traffic { purpose, transport: transport.into(), protocol, messages, bytes });
            self.matrix.extend(is_in_job.then_some(Pair { from, to, messages, bytes }));
        }
        for rail in 0..ferry_protocol::MAX_RAILS {
            for method in Method::ALL {
                let bytes = counters.moved(method, rail);
                if bytes > 0 {
                    let (transport, method) = (transport.into(), method.name().into());
                    self.rails.push(Rail { transport, rail: rail_name(rail), method, bytes });
                }
            }
        }
    }

    pub fn add_sizes(&mut self, counters: &Counters) {
        for protocol in Protocol::ALL {
            for (bits, &messages) in
                counters.sizes(protocol).iter().enumerate().filter(|(_, count)| **count > 0)
            {
                let min_bytes = (1_u128 << bits >> 1) as u64;
                let max_bytes = ((1_u128 << bits) - 1) as u64;
                self.sizes.push(Size { protocol: protocol.name().into(), min_bytes, max_bytes, messages });
            }
        }
    }

    /// Sorts the rows, and sums those that describe the same thing.
    pub fn tidy(&mut self) {
        self.hosts.sort();
        self.hosts.dedup();
        rows::tidy(&mut self.traffic);
        rows::tidy(&mut self.rails);
        rows::tidy(&mut self.sizes);
        rows::tidy(&mut self.matrix);
    }

    fn merge(&mut self, other: Self) {
        self.hosts.extend(other.hosts);
        self.seconds = self.seconds.max(other.seconds);
        self.rdma |= other.rdma;
        self.traffic.extend(other.traffic);
        self.rails.extend(other.rails);
        self.sizes.extend(other.sizes);
        self.matrix.extend(other.matrix);
        self.tidy();

        let budget_stalls = self.unexpected.budget_stalls + other.unexpected.budget_stalls;
        if other.unexpected.peak_bytes > self.unexpected.peak_bytes {
            self.unexpected = other.unexpected;
        }
        self.unexpected.budget_stalls = budget_stalls;

        self.waiting.total_seconds += other.waiting.total_seconds;
        if other.waiting.least.seconds < self.waiting.least.seconds {
            self.waiting.least = other.waiting.least;
        }
        if other.waiting.most.seconds > self.waiting.most.seconds {
            self.waiting.most = other.waiting.most;
        }
    }
}

impl Waiting {
    pub fn of_rank(rank: u32, seconds: f64) -> Self {
        Self { total_seconds: seconds, least: Wait { rank, seconds }, most: Wait { rank, seconds } }
    }
}

impl Findings {
    /// Takes in those of other ranks. The command stays this one's.
    pub fn merge(&mut self, other: Self) {
        self.report.merge(other.report);
        self.is_crowded |= other.is_crowded;
        self.is_strict |= other.is_strict;
    }

    pub fn to_json(&self) -> String {
        let document =
            Document { schema: SCHEMA, report: &self.report, timing: &self.timing, advice: self.advice() };
        serde_json::to_string_pretty(&document).expect("plain data") + "\n"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_rank(rank: u32, peak_bytes: u64, waited: f64) -> Findings {
        let report = Report {
            hosts: vec![format!("node{}", rank % 2)],
            matrix: vec![Pair { from: 0, to: 2, messages: 1, bytes: 10 }],
            unexpected: Unexpected { peak_bytes, peak_rank: rank, budget_bytes: 100, budget_stalls: 2 },
            waiting: Waiting::of_rank(rank, waited),
            ..Report::new(3)
        };
        Findings { report, ..Findings::default() }
    }

    #[test]
    fn merging_sums_counts_and_keeps_extremes() {
        let mut all = of_rank(0, 5, 2.0);
        for other in [of_rank(1, 9, 1.0), of_rank(2, 7, 4.0)] {
            all.merge(other);
        }
        let Report { hosts, matrix, unexpected, waiting, .. } = all.report;
        assert_eq!(hosts, ["node0", "node1"]);
        assert_eq!(matrix, [Pair { from: 0, to: 2, messages: 3, bytes: 30 }]);
        assert_eq!((unexpected.peak_bytes, unexpected.peak_rank, unexpected.budget_stalls), (9, 1, 6));
        assert_eq!((waiting.total_seconds, waiting.least.rank, waiting.most.rank), (7.0, 1, 2));
    }

    #[test]
    fn large_jobs_share_the_cells_of_the_matrix() {
        assert_eq!([1, 128, 129, 4096].map(|ranks| Report::new(ranks).ranks_per_cell), [1, 1, 2, 32]);
    }
}
