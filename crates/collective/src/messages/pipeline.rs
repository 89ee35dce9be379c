use super::finish;
use crate::Network;
use crate::cuts::count_pieces;
use crate::memory::Span;
use crate::team::Team;

const PIECE: usize = 128 * 1024;

/// Streams pieces down a tree in which each rank has `fan_out` children: a chain when that is one.
pub async fn broadcast<N: Network>(team: &Team<'_, N>, buffer: Span<'_>, root: usize, fan_out: usize) {
    let place = team.before(root);
    let rank_at = |place: usize| (root + place) % team.size;
    let children = place * fan_out + 1..team.size.min((place + 1) * fan_out + 1);
    let pieces = count_pieces(buffer.len(), PIECE);
    let request = |index: usize| {
        let wanted = place > 0 && index < pieces;
        wanted.then(|| team.receive(rank_at((place - 1) / fan_out), buffer.piece(index, PIECE)))
    };
    let mut next = request(0);
    let mut sends = Vec::new();
    for index in 0..pieces {
        if let Some(arrival) = std::mem::replace(&mut next, request(index + 1)) {
            arrival.await;
        }
        finish(&mut sends).await;
        sends.extend(children.clone().map(|child| team.send(rank_at(child), buffer.piece(index, PIECE))));
    }
    finish(&mut sends).await;
}
