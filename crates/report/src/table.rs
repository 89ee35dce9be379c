//! The report as text, and the wording that the page shares with it.

use crate::text::{bytes, columns, count, several};
use crate::{Findings, Report, Unexpected};

pub(crate) const NOT_COUNTED: &str =
    "Collectives and windows that reach memory directly, by shared memory or RDMA, send no messages.";

impl Findings {
    pub fn to_table(&self) -> String {
        let report = &self.report;
        let mut text = format!("ferry: report on {}\n\n", report.job());
        if report.traffic.is_empty() {
            text += "  No messages were sent.\n";
        } else {
            text += &columns(&report.traffic_rows(), 3);
        }
        if !report.rails.is_empty() {
            text += &format!("\n{}", columns(&report.rail_rows(), 3));
        }
        text += &format!("\n{}", columns(&report.facts(), 2));
        self.advice().iter().fold(text, |text, advice| format!("{text}\n  Advice: {advice}\n"))
    }
}

impl Report {
    pub(crate) fn job(&self) -> String {
        let (ranks, hosts) = (several(self.ranks.into(), "rank"), several(self.hosts.len() as u64, "host"));
        format!("{ranks} on {hosts}, {:.2} s", self.seconds)
    }

    /// The headings come first.
    pub(crate) fn traffic_rows(&self) -> Vec<[String; 5]> {
        let rows = self.traffic.iter().cloned().map(|it| {
            [it.purpose.replace('_', "-"), it.transport, it.protocol, count(it.messages), bytes(it.bytes)]
        });
        [["purpose", "transport", "protocol", "messages", "bytes"].map(String::from)]
            .into_iter()
            .chain(rows)
            .collect()
    }

    pub(crate) fn rail_rows(&self) -> Vec<[String; 4]> {
        let rows = self.rails.iter().cloned().map(|it| [it.transport, it.rail, it.method, bytes(it.bytes)]);
        [["transport", "rail", "moved by", "bytes"].map(String::from)].into_iter().chain(rows).collect()
    }

    pub(crate) fn facts(&self) -> [[String; 2]; 4] {
        let rdma = match self.rdma {
            true => "used",
            false if self.hosts.len() == 1 => "not used: the job ran on one host",
            false => "not used",
        };
        let Unexpected { peak_bytes, peak_rank, budget_bytes, budget_stalls } = self.unexpected;
        let (peak, budget, stalls) =
            (bytes(peak_bytes), bytes(budget_bytes), several(budget_stalls, "stall"));
        let unexpected = format!("{peak} at most (rank {peak_rank}) of a budget of {budget}; {stalls}");
        let (least, most) = (self.waiting.least, self.waiting.most);
        let waiting = format!(
            "{:.0}% of the time; from {:.2} s (rank {}) to {:.2} s (rank {})",
            100.0 * self.waiting_share(),
            least.seconds,
            least.rank,
            most.seconds,
            most.rank
        );
        [("RDMA", rdma), ("Unexpected", &unexpected), ("Waiting", &waiting), ("Not counted", NOT_COUNTED)]
            .map(|(name, fact)| [name.into(), fact.into()])
    }

    /// It exceeds one where several threads of a rank wait at once.
    pub(crate) fn waiting_share(&self) -> f64 {
        self.waiting.total_seconds / (self.seconds * f64::from(self.ranks)).max(f64::MIN_POSITIVE)
    }
}
