//! The report as text, and the wording that the page shares with it.

use crate::text::{bytes, columns, count, printable, ranks, several, time};
use crate::timing::{Balance, Call};
use crate::{Findings, Report, Timing, Unexpected};

const NO_MESSAGES: &str = "Collectives and windows that reach memory directly, by shared memory or RDMA.";
const SAMPLED: &str =
    "~ marks a sampled time: of very frequent calls, only some were timed. Counts and bytes are exact.";

/// So many fit the first screen.
const CALLS_SHOWN: usize = 8;
const RANKS_SHOWN: usize = 8;

impl Findings {
    pub fn to_table(&self) -> String {
        let (report, timing) = (&self.report, &self.timing);
        let mut text = format!("report on {}\n\n", report.job());
        text.extend(self.verdict().iter().map(|sentence| format!("  {}\n", printable(sentence))));
        text += &format!("\n{}\n{}\n", timing.call_table(), timing.balance_table());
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

    /// What to read first.
    pub(crate) fn verdict(&self) -> Vec<String> {
        let (timing, mut sentences) = (&self.timing, Vec::new());
        let unfinished: Vec<_> = timing.balance.iter().filter(|it| !it.finished).map(|it| it.rank).collect();
        if unfinished.len() == self.report.ranks as usize {
            sentences.push("The job ended early. These are its figures until then.".into());
        } else if !unfinished.is_empty() {
            sentences.push(format!("The figures of {} stop early, before MPI_Finalize.", ranks(&unfinished)));
        }
        let is_missing = |rank: &u32| timing.balance.binary_search_by_key(rank, |it| it.rank).is_err();
        let missing: Vec<_> = (0..self.report.ranks).filter(is_missing).collect();
        if !missing.is_empty() {
            sentences.push(format!("There are no figures from {}.", ranks(&missing)));
        }
        if let Some(late) = &timing.late {
            let who = ranks(&late.ranks);
            sentences
                .push(format!("The others waited for {who}, most of all in {} at {}.", late.name, late.site));
            let (own, others) = (time(late.outside_seconds), time(late.others_outside_seconds));
            sentences.push(format!("Outside MPI, {who} spent {own}, and a typical other rank {others}."));
        }
        let sum = |part: fn(&Balance) -> f64| timing.balance.iter().map(part).sum::<f64>();
        let share = |part| 100.0 * sum(part) / sum(|it| it.seconds).max(f64::MIN_POSITIVE);
        sentences.push(format!(
            "The ranks spent {:.0}% of their time outside MPI, {:.0}% waiting, and {:.0}% moving data.",
            share(|it| it.outside_seconds),
            share(|it| it.waiting_seconds),
            share(Balance::moving_seconds)
        ));
        sentences
    }
}

impl Timing {
    /// The headings come first.
    pub(crate) fn call_rows(&self, most: usize) -> Vec<[String; 10]> {
        let row = |call: &Call| {
            let total = format!("{}{}", if call.sampled { "~" } else { "" }, time(call.seconds));
            [
                call.name.clone(),
                printable(&call.site),
                count(call.count),
                bytes(call.bytes),
                total,
                time(call.waiting_seconds),
                time(call.least.seconds),
                time(call.mean_seconds),
                time(call.most.seconds),
                call.most.rank.to_string(),
            ]
        };
        let headings =
            ["call", "site", "count", "bytes", "total", "waiting", "least", "mean", "most", "on rank"];
        [headings.map(String::from)].into_iter().chain(self.calls.iter().take(most).map(row)).collect()
    }

    /// What a table of the first `shown` calls leaves unsaid.
    pub(crate) fn call_notes(&self, shown: usize) -> Vec<String> {
        let rest = self.calls.get(shown..).filter(|rest| !rest.is_empty()).map(|rest| {
            let seconds = time(rest.iter().map(|call| call.seconds).sum());
            format!(
                "Not shown: {} with {seconds} in all. The JSON has every row.",
                several(rest.len() as u64, "row")
            )
        });
        rest.into_iter().chain(self.sampled.then(|| SAMPLED.into())).collect()
    }

    /// The busiest and the idlest ranks, in order, or all if there are no more than `most`.
    pub(crate) fn notable_ranks(&self, most: usize) -> Vec<&Balance> {
        let mut ranks: Vec<_> = self.balance.iter().collect();
        if ranks.len() > most {
            ranks.sort_by(|a, b| a.outside_share().total_cmp(&b.outside_share()));
            ranks.drain(most / 2..ranks.len() - most.div_ceil(2));
            ranks.sort_by_key(|it| it.rank);
        }
        ranks
    }

    pub(crate) fn balance_note(&self, shown: usize) -> Option<String> {
        let all = count(self.balance.len() as u64);
        (self.balance.len() > shown).then(|| format!("These are the busiest and the idlest of {all} ranks."))
    }

    fn call_table(&self) -> String {
        let notes = self.call_notes(CALLS_SHOWN);
        notes.iter().fold(columns(&self.call_rows(CALLS_SHOWN), 2), |text, note| format!("{text}  {note}\n"))
    }

    fn balance_table(&self) -> String {
        let mut rows = vec![["rank", "outside MPI", "in MPI", "waiting", "moving data"].map(String::from)];
        rows.extend(self.notable_ranks(RANKS_SHOWN).into_iter().map(|it| {
            let [outside, inside, waiting, moving] =
                [it.outside_seconds, it.mpi_seconds, it.waiting_seconds, it.moving_seconds()].map(time);
            [it.rank.to_string(), outside, inside, waiting, moving]
        }));
        columns(&rows, 0)
            + &self.balance_note(RANKS_SHOWN).map_or(String::new(), |note| format!("  {note}\n"))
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

    pub(crate) fn facts(&self) -> [[String; 2]; 3] {
        let rdma = match self.rdma {
            true => "used",
            false if self.hosts.len() == 1 => "not used: the job ran on one host",
            false => "not used",
        };
        let Unexpected { peak_bytes, peak_rank, budget_bytes, budget_stalls } = self.unexpected;
        let (peak, budget, stalls) =
            (bytes(peak_bytes), bytes(budget_bytes), several(budget_stalls, "stall"));
        let unexpected = format!("{peak} at most (rank {peak_rank}) of a budget of {budget}; {stalls}");
        [("RDMA", rdma), ("Unexpected", &unexpected), ("No messages", NO_MESSAGES)]
            .map(|(name, fact)| [name.into(), fact.into()])
    }

    /// It exceeds one where several threads of a rank wait at once.
    pub(crate) fn waiting_share(&self) -> f64 {
        self.waiting.total_seconds / (self.seconds * f64::from(self.ranks)).max(f64::MIN_POSITIVE)
    }
}
