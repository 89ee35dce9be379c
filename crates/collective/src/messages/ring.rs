use crate::Network;
use crate::cuts::Cuts;
use crate::memory::Span;
use crate::team::Team;

/// Passes each share of `all` round the ring: p − 1 rounds, only ever between neighbours.
pub async fn allgather<N: Network>(team: &Team<'_, N>, all: Span<'_>, cuts: &Cuts) {
    let share = |distance: usize| all.slice(cuts.share(team.before(distance)));
    for round in 1..team.size {
        team.exchange(team.after(1), share(round - 1), team.before(1), share(round)).await;
    }
}
