//! One message between each rank and the root, or each neighbour.

use ferry_datatype::Region;

use super::{WINDOW, finish};
use crate::memory::{Scratch, Span};
use crate::team::Team;
use crate::{Blocks, Network, NoMemory, Reducer};

/// Two rounds, through rank 0.
pub async fn barrier<N: Network>(team: &Team<'_, N>) {
    if team.rank != 0 {
        return team.exchange(0, Span::EMPTY, 0, Span::EMPTY).await;
    }
    each(team.others(), |peer| team.receive(peer, Span::EMPTY), || ()).await;
    each(team.others(), |peer| team.send(peer, Span::EMPTY), || ()).await;
}

/// Two rounds, through rank 0.
pub async fn allreduce<N: Network>(
    team: &Team<'_, N>,
    reducer: &Reducer,
    input: Span<'_>,
    output: Span<'_>,
) -> Result<(), NoMemory> {
    if team.rank != 0 {
        team.send(0, input).await;
        team.receive(0, output).await;
        return Ok(());
    }
    let operands = Scratch::new(team.size.saturating_mul(input.len()))?;
    let spare = Scratch::new(reducer.spare_bytes(team.size, input.len()))?;
    let operand = |rank| if rank == 0 { input } else { operands.span().piece(rank, input.len()) };
    each(team.others(), |peer| team.receive(peer, operand(peer)), || ()).await;
    reducer.combine_all_with(spare.span(), team.size, operand, output);
    each(team.others(), |peer| team.send(peer, output), || ()).await;
    Ok(())
}

/// `blocks` are the root's alone. It gives no `own` when its block is in place.
pub async fn gather<N: Network>(team: &Team<'_, N>, own: Option<&Region>, blocks: &Blocks, root: usize) {
    match own {
        Some(own) if team.rank != root => team.send(root, own.clone()).await,
        _ => {
            let keep = || own.into_iter().for_each(|own| team.copy(own, &blocks.get(root)));
            each(team.others(), |peer| team.receive(peer, blocks.get(peer)), keep).await;
        }
    }
}

/// The reverse of [`gather`].
pub async fn scatter<N: Network>(team: &Team<'_, N>, blocks: &Blocks, own: Option<&Region>, root: usize) {
    match own {
        Some(own) if team.rank != root => team.receive(root, own.clone()).await,
        _ => {
            let keep = || own.into_iter().for_each(|own| team.copy(&blocks.get(root), own));
            each(team.others(), |peer| team.send(peer, blocks.get(peer)), keep).await;
        }
    }
}

/// Messages between the same two ranks match in the order of the lists.
pub async fn neighbours<N: Network>(
    team: &Team<'_, N>,
    sends: &[(usize, Region)],
    receives: &[(usize, Region)],
) {
    let mut transfers = Vec::with_capacity(sends.len() + receives.len());
    transfers.extend(receives.iter().map(|(from, space)| team.receive(*from, space.clone())));
    transfers.extend(sends.iter().map(|(to, data)| team.send(*to, data.clone())));
    finish(&mut transfers).await;
}

/// Runs one transfer for each peer, a window at a time, and does `meanwhile` during the last window.
pub async fn each<T: Future<Output = ()>>(
    peers: impl Iterator<Item = usize>,
    start: impl Fn(usize) -> T,
    meanwhile: impl FnOnce(),
) {
    let mut transfers = Vec::new();
    for peer in peers {
        if transfers.len() == WINDOW {
            finish(&mut transfers).await;
        }
        transfers.push(start(peer));
    }
    meanwhile();
    finish(&mut transfers).await;
}
