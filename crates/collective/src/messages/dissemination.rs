use crate::Network;
use crate::memory::Span;
use crate::team::Team;

/// In round k, tells the rank 2^k above and hears from the one 2^k below: ⌈log₂ p⌉ rounds.
pub async fn barrier<N: Network>(team: &Team<'_, N>) {
    let mut distance = 1;
    while distance < team.size {
        team.exchange(team.after(distance), Span::EMPTY, team.before(distance), Span::EMPTY).await;
        distance *= 2;
    }
}
