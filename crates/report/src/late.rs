//! Finds the ranks that the others waited for: those that spent clearly more of their time outside MPI.
//!
//! Time spent waiting would not do. On a crowded host every rank waits much, for its turn.

use serde::Serialize;

use crate::timing::{Balance, Call};

/// Late ranks lead a typical one by this share of a rank's fair part of a processor, and by this time.
const LEAST_LEAD: f64 = 0.1;
const LEAST_SECONDS: f64 = 0.01;
/// Where ranks take turns, equal work takes unequal times, so late ranks must also have this multiple.
const CROWDED_RATIO: f64 = 1.4;

/// The names of the fields are the keys of the JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub(crate) struct Late {
    /// The latest first. They are at most half of the job.
    pub ranks: Vec<u32>,
    /// The call in which the others lost most.
    pub name: String,
    pub site: String,
    /// The mean of the late ranks, and the median of the others.
    pub outside_seconds: f64,
    pub others_outside_seconds: f64,
}

impl Late {
    pub fn find(balance: &[Balance], calls: &[Call], ranks_a_processor: u32) -> Option<Self> {
        // By shares, so that a rank that died early does not seem idle.
        let mut ranks: Vec<_> = balance.iter().filter(|it| it.seconds > 0.0).collect();
        ranks.sort_by(|a, b| b.outside_share().total_cmp(&a.outside_share()));
        let drop_after = |count: &usize| ranks[count - 1].outside_share() - ranks[*count].outside_share();
        let count = (1..=ranks.len() / 2).max_by(|a, b| drop_after(a).total_cmp(&drop_after(b)))?;
        let (late, others) = ranks.split_at(count);
        let (last, typical) = (late[count - 1], others[(others.len() - 1) / 2]);
        let lead = last.outside_share() - typical.outside_share();
        let is_clear = lead >= LEAST_LEAD / f64::from(ranks_a_processor.max(1))
            && lead * last.seconds >= LEAST_SECONDS
            && (ranks_a_processor <= 1 || last.outside_share() >= CROWDED_RATIO * typical.outside_share());
        // Short waits count as moving data, but still show as time above that of the quickest rank.
        let loss =
            |call: &&Call| call.waiting_seconds + call.seconds - f64::from(call.ranks) * call.least.seconds;
        let call = calls.iter().max_by(|a, b| loss(a).total_cmp(&loss(b))).filter(|_| is_clear)?;
        Some(Self {
            ranks: late.iter().map(|it| it.rank).collect(),
            name: call.name.clone(),
            site: call.site.clone(),
            outside_seconds: late.iter().map(|it| it.outside_seconds).sum::<f64>() / count as f64,
            others_outside_seconds: typical.outside_seconds,
        })
    }
}

#[cfg(test)]
mod tests {
    use crate::{Rank, Timing};

    /// Of a job of ten seconds, whose ranks spend so long outside MPI.
    fn late(outside: &[f64], ranks_a_processor: u32) -> Vec<u32> {
        let rank = |(outside, rank): (&f64, u32)| {
            let mut rank = Rank::spending(rank, 10.0, &[("MPI_Barrier", "a.c:1", 10.0 - outside)]);
            rank.profile.ranks_a_processor = ranks_a_processor;
            rank
        };
        let ranks: Vec<_> = outside.iter().zip(0..).map(rank).collect();
        Timing::of(ranks.len() as u32, &ranks).late.map_or(vec![], |late| late.ranks)
    }

    #[test]
    fn ranks_with_more_work_are_named() {
        assert_eq!(late(&[5.0, 9.0], 1), [1]);
        assert_eq!(late(&[5.0, 9.0, 5.2, 9.5, 4.9, 5.0], 1), [3, 1]);
        assert_eq!(late(&[0.0, 5.0, 5.0, 9.0, 5.0], 1), [3], "beside an idle master");
        assert_eq!(late(&[0.5, 0.6, 1.2, 0.5], 16), [2]);
    }

    #[test]
    fn even_work_names_none() {
        for (outside, crowding) in
            [(&[9.0][..], 1), (&[9.0, 8.5, 8.8], 1), (&[0.0, 9.0, 9.0], 1), (&[4.0, 5.0, 4.0], 2)]
        {
            assert!(late(outside, crowding).is_empty(), "{outside:?}");
        }
    }

    #[test]
    fn a_rank_that_died_early_does_not_make_the_others_late() {
        let ranks = [Rank::spending(0, 10.0, &[("MPI_Recv", "a.c:1", 1.0)]), Rank::spending(1, 1.0, &[])];
        assert_ne!(Timing::of(2, &ranks).late.map(|late| late.ranks), Some(vec![0]));
    }
}
