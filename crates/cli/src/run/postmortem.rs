//! Where the ranks were when they crashed, or when the job timed out.
//!
//! Nothing is looked up until the job has ended, since reading debug information can take seconds.

use std::collections::BTreeMap;

use ferry_runtime::site::crash;
use ferry_runtime::{Detail, Survey};

use crate::ranges;

const MOST_STACKS: usize = 4;

#[derive(Default)]
pub struct Postmortem {
    /// The label of each crashed rank's job, the rank and its record, the first crash first.
    crashes: Vec<(String, u32, Vec<u8>)>,
    pub survey: Survey,
}

impl Postmortem {
    pub fn add_crash(&mut self, label: &str, rank: u32, record: Vec<u8>) {
        self.crashes.push((label.into(), rank, record));
    }

    pub fn paragraphs(&self) -> Vec<String> {
        let jobs = self.survey.describe(Detail::Calls).into_iter();
        self.stacks()
            .into_iter()
            .chain(jobs.map(|job| format!("at the time-out, {}", job.trim_end())))
            .collect()
    }

    /// One for all the ranks that crashed alike.
    fn stacks(&self) -> Vec<String> {
        let mut records: Vec<_> = self.crashes.iter().map(|(_, _, record)| &record[..]).collect();
        records.sort_unstable();
        records.dedup();
        let rows: BTreeMap<_, _> = records.iter().copied().zip(crash::describe(&records)).collect();
        let mut alike = BTreeMap::<_, (usize, Vec<usize>)>::new();
        for (order, (label, rank, record)) in self.crashes.iter().enumerate() {
            alike.entry((label, &rows[&record[..]])).or_insert((order, Vec::new())).1.push(*rank as usize);
        }
        let mut alike: Vec<_> = alike.into_iter().filter(|((_, rows), _)| !rows.is_empty()).collect();
        alike.sort_by_key(|(_, (order, _))| *order);
        let more = alike.len().checked_sub(MOST_STACKS).filter(|more| *more > 0);
        let paragraphs = alike.into_iter().take(MOST_STACKS).map(|((label, rows), (_, ranks))| {
            let noun = if ranks.len() == 1 { "rank" } else { "ranks" };
            crash::paragraph(&format!("{label}{noun} {} crashed", ranges::describe(ranks)), rows)
        });
        paragraphs.chain(more.map(|more| format!("and {more} more stacks"))).collect()
    }
}
