//! Bruck's algorithms: ⌈log₂ p⌉ rounds for any number of ranks.

use super::finish;
use crate::cuts::Cuts;
use crate::memory::{self, Scratch, Span};
use crate::team::Team;
use crate::{Blocks, Network, NoMemory};

/// Each round doubles the run of shares that a rank holds, from its own upwards.
pub async fn allgather<N: Network>(team: &Team<'_, N>, all: Span<'_>, cuts: &Cuts) {
    // A run that goes past the last rank travels as two messages, which spares rotating the buffer.
    let parts = |first: usize, count: usize| {
        let end = team.size.min(first + count);
        let runs = [first..end, 0..first + count - end].into_iter();
        runs.filter(|run| !run.is_empty()).map(|run| all.slice(cuts.shares(run)))
    };
    let mut transfers = Vec::new();
    let mut held = 1;
    while held < team.size {
        let (count, from, to) = (held.min(team.size - held), team.after(held), team.before(held));
        transfers.extend(parts(from, count).map(|part| team.receive(from, part)));
        transfers.extend(parts(team.rank, count).map(|part| team.send(to, part)));
        finish(&mut transfers).await;
        held += count;
    }
}

/// A block that must go d ranks up makes one hop for each bit of d. All blocks are of one size.
pub async fn alltoall<N: Network>(
    team: &Team<'_, N>,
    send: &Blocks,
    receive: &Blocks,
) -> Result<(), NoMemory> {
    let bytes = send.bytes(0);
    let held = Scratch::new(team.size * bytes)?;
    let (leaving, arriving) = (Scratch::new(team.size / 2 * bytes)?, Scratch::new(team.size / 2 * bytes)?);
    let (held, leaving, arriving) = (held.span(), leaving.span(), arriving.span());
    for distance in 0..team.size {
        memory::pack(&send.get(team.after(distance)), 0, held.piece(distance, bytes));
    }
    let mut hop = 1;
    while hop < team.size {
        let moving = (0..team.size).filter(move |distance| distance & hop != 0).enumerate();
        for (place, distance) in moving.clone() {
            leaving.piece(place, bytes).copy_from(held.piece(distance, bytes));
        }
        let used = 0..moving.clone().count() * bytes;
        team.exchange(team.after(hop), leaving.slice(used.clone()), team.before(hop), arriving.slice(used))
            .await;
        for (place, distance) in moving {
            held.piece(distance, bytes).copy_from(arriving.piece(place, bytes));
        }
        hop *= 2;
    }
    for distance in 0..team.size {
        team.copy(&held.piece(distance, bytes).into(), &receive.get(team.before(distance)));
    }
    Ok(())
}
