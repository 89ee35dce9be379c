//! Under `--strict`, checks that the ranks of a collective agree on its call and arguments.

use ferry_collective::{Blocks, Call, Outline};
use ferry_datatype::Basic;

use super::table::{Table, group};
use crate::Comm;
use crate::site::{Lines, Stack};

const MOST_LISTED: usize = 6;

/// The outlines of one collective on all of its ranks.
pub(crate) struct Comparison(Vec<[u64; Outline::WORDS]>);

impl Comparison {
    /// `None` where there is nothing to compare.
    pub fn new(comm: &Comm, call: &Call) -> Option<Self> {
        let compares = comm.runtime().platform().diagnosis.strict && comm.remote_group().is_none();
        compares.then(|| Self(vec![call.outline().to_words(); comm.size() as usize]))
    }

    /// The collective that brings the other ranks' outlines.
    ///
    /// # Safety
    /// The comparison must be neither used nor dropped until the call has run.
    pub unsafe fn exchange(&mut self) -> Call {
        let (start, ranks) = (self.0.as_mut_ptr().cast(), self.0.len());
        // SAFETY: the caller's contract. The vector has that many words for each rank.
        let receive = unsafe { Blocks::equal(start, Outline::WORDS, Basic::Int64.datatype(), ranks) };
        Call::Allgather { send: None, receive }
    }

    /// Returns only if the ranks agree. Otherwise the one that is most likely wrong ends the job.
    pub async fn conclude(self, comm: &Comm, is_on_stack: bool) {
        let outlines: Vec<_> = self.0.iter().map(|words| Outline::from_words(*words)).collect();
        let Some(difference) = Outline::difference(&outlines) else { return };
        let text =
            |outline: &Outline| format!("{}, {outline}", outline.name()).trim_end_matches(", ").to_owned();
        let alike = group(0..comm.size(), |rank| text(&outlines[*rank as usize]));
        let odd = alike.iter().rev().min_by_key(|(_, ranks)| ranks.len()).map(|(_, ranks)| ranks[0]);
        if odd != Some(comm.rank()) {
            return std::future::pending().await;
        }
        let mut table = Table::default();
        for (text, ranks) in alike.into_iter().take(MOST_LISTED) {
            table.add(ranks.into_iter().map(|rank| comm.group().peer(rank)), text);
        }
        let here = Stack::capture().call().filter(|_| is_on_stack).map_or(String::new(), |(call, site)| {
            format!(
                "Rank {} is in {}.\n",
                comm.runtime().rank(),
                Lines::find(&site).call_at(&call, site.as_ref())
            )
        });
        let (place, table) = (comm.runtime().contexts().name(comm.context()), table.text());
        let fix = "every rank must call the same collectives in the same order, with the same root, operation and size";
        let message = format!(
            "--strict: the ranks of {place} disagree on a collective's {difference}.\n\n{table}\n{here}Fix: {fix}."
        );
        comm.runtime().abort(1, &message);
    }
}
