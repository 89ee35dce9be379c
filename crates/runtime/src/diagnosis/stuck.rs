//! Finds the ranks that wait only for each other, while others run.

use std::collections::{BTreeMap, BTreeSet};

use ferry_protocol::PeerId;

use super::dump::{Need, StateDump, Wait, What};

/// The collectives that no rank leaves before all have entered. In the others, a rank that is not there may have left.
const SYNCHRONISING: [&str; 4] = ["MPI_Barrier", "MPI_Allreduce", "MPI_Allgather", "MPI_Alltoall"];

/// The largest set of idle ranks whose waits no rank outside it could end. Where that is unsure, a rank is left out.
pub(super) fn stuck(dumps: &[StateDump]) -> BTreeSet<PeerId> {
    let is_candidate = |dump: &&StateDump| {
        let is_known = |wait: &Wait| {
            wait.finalizing || (!wait.polls && !wait.needs.is_empty() && wait.unlisted_needs == 0)
        };
        dump.idle.as_ref().is_some_and(|idle| idle.is_only_caller) && dump.waits.iter().all(is_known)
    };
    let candidates: Vec<_> = dumps.iter().filter(is_candidate).collect();
    let mut present = BTreeMap::<u64, BTreeSet<PeerId>>::new();
    for (dump, (_, need)) in dumps.iter().flat_map(|dump| dump.needs().map(move |need| (dump, need))) {
        if matches!(need.what, What::Collective { .. }) {
            present.entry(need.place.context).or_default().insert(dump.rank);
        }
    }
    let holders: BTreeMap<_, _> =
        dumps.iter().flat_map(|it| it.holds.iter().map(|lock| (*lock, it.rank))).collect();
    let mut stuck: BTreeSet<_> = candidates.iter().map(|dump| dump.rank).collect();
    loop {
        let before = stuck.clone();
        // Every rank in a collective has the same answer, which takes a walk through its members.
        let mut collectives = BTreeMap::new();
        let mut is_hopeless = |wait: &Wait, need: &Need, stuck: &BTreeSet<PeerId>| match &need.what {
            What::Send { to, .. } => stuck.contains(to),
            What::Receive { from, .. } => {
                need.place.is_live && from.is_some_and(|from| stuck.contains(&from))
            }
            What::Lock { target } => {
                holders.get(&(need.place.context, *target)).is_some_and(|it| stuck.contains(it))
            }
            What::Collective { members, .. } => {
                let needs_all = SYNCHRONISING.contains(&wait.call.trim_end_matches("_c"));
                *collectives.entry((need.place.context, needs_all)).or_insert_with(|| {
                    let mut absent = members.iter().filter(|it| !present[&need.place.context].contains(it));
                    need.place.is_live
                        && (members.iter().all(|member| before.contains(&member))
                            || (needs_all && absent.any(|member| before.contains(&member))))
                })
            }
        };
        // Both ways, so that a chain of ranks in order unravels in one round.
        for dump in candidates.iter().chain(candidates.iter().rev()) {
            if !dump.needs().all(|(wait, need)| is_hopeless(wait, need, &stuck)) {
                stuck.remove(&dump.rank);
            }
        }
        if stuck.len() == before.len() {
            return stuck;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::dump::{Idle, Place};
    use super::*;

    /// Each rank is in a receive from the rank with this number, in this collective, or with "" computes.
    fn stuck_among(calls: &[&str]) -> Vec<PeerId> {
        let dump = |(rank, call): (PeerId, &&str)| {
            let what = match call.parse() {
                Ok(from) => What::Receive { from: Some(from), tag: None, room: None },
                Err(_) => What::Collective { arguments: None, members: (0..calls.len() as u32).collect() },
            };
            let needs = vec![Need { place: Place { context: 2, name: String::new(), is_live: true }, what }];
            let waits = vec![Wait { call: call.to_string(), needs, ..Wait::default() }];
            let idle = Some(Idle { seconds: 10, is_only_caller: true });
            match call.is_empty() {
                true => StateDump { rank, ..StateDump::default() },
                false => StateDump { rank, waits, idle, ..StateDump::default() },
            }
        };
        stuck(&(0..).zip(calls).map(dump).collect::<Vec<_>>()).into_iter().collect()
    }

    #[test]
    fn a_cycle_is_stuck_with_those_behind_it() {
        assert_eq!(stuck_among(&["1", "0", "1", "", "3"]), [0, 1, 2]);
        assert_eq!(stuck_among(&["MPI_Barrier", "0", ""]), [0, 1]);
    }

    #[test]
    fn ranks_behind_one_that_computes_are_not() {
        assert!(stuck_among(&["2", "0", "3", ""]).is_empty());
        assert!(stuck_among(&["MPI_Barrier", "2", ""]).is_empty());
        // Rank 1 has given its part, and waits for the result.
        assert!(stuck_among(&["MPI_Reduce", "0", ""]).is_empty());
    }
}
