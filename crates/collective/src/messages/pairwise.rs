//! Every rank sends straight to every other, so each byte travels once, whatever the number of ranks.

use ferry_datatype::Region;

use super::{WINDOW, finish, linear, ring};
use crate::cuts::{Cuts, count_pieces, whole_elements};
use crate::memory::{Scratch, Span};
use crate::team::Team;
use crate::{Blocks, Network, NoMemory, Reducer};

/// What a rank holds of the others' operands at once, unless that makes a message less than `LEAST_PIECE`.
const OPERAND_BYTES: usize = 2 << 20;
const LEAST_PIECE: usize = 32 * 1024;

pub async fn alltoall<N: Network>(team: &Team<'_, N>, send: &Blocks, receive: &Blocks) {
    team.copy(&send.get(team.rank), &receive.get(team.rank));
    exchange(team, 1, team.size, |to| send.get(to), |from| receive.get(from)).await;
}

/// Ranks meet in pairs and swap blocks, so one block of scratch is enough.
pub async fn alltoall_in_place<N: Network>(team: &Team<'_, N>, blocks: &Blocks) -> Result<(), NoMemory> {
    let scratch = Scratch::new((0..team.size).map(|peer| blocks.bytes(peer)).max().unwrap_or(0))?;
    for round in 0..team.size {
        let peer = (round + team.size - team.rank) % team.size;
        if peer != team.rank {
            let (block, saved) = (blocks.get(peer), scratch.span().slice(0..blocks.bytes(peer)));
            team.copy(&block, &saved.into());
            team.exchange(peer, saved, peer, block).await;
        }
    }
    Ok(())
}

/// Leaves this rank's share of the result in `output`, which is that share of `input` or apart from it.
pub async fn reduce_scatter<N: Network>(
    team: &Team<'_, N>,
    reducer: &Reducer,
    input: Span<'_>,
    cuts: &Cuts,
    output: Span<'_>,
) -> Result<(), NoMemory> {
    let piece = whole_elements(LEAST_PIECE.max(OPERAND_BYTES / team.size), reducer.element());
    let stride = piece.min(output.len());
    let scratch = Scratch::new(team.size.saturating_mul(stride))?;
    let spare = Scratch::new(reducer.spare_bytes(team.size, stride))?;
    for index in 0..count_pieces(cuts.longest(), piece) {
        let result = output.piece(index, piece);
        let part = |rank: usize| input.slice(cuts.share(rank)).piece(index, piece);
        let landed = |rank: usize| scratch.span().piece(rank, stride).slice(0..result.len());
        exchange(team, 1, team.size, |to| part(to).into(), |from| landed(from).into()).await;
        reducer.combine_all_with(
            spare.span(),
            team.size,
            |rank| if rank == team.rank { part(rank) } else { landed(rank) },
            result,
        );
    }
    Ok(())
}

pub async fn allreduce<N: Network>(
    team: &Team<'_, N>,
    reducer: &Reducer,
    input: Span<'_>,
    output: Span<'_>,
) -> Result<(), NoMemory> {
    let cuts = Cuts::spread(input.len(), reducer.element(), team.size);
    reduce_scatter(team, reducer, input, &cuts, output.slice(cuts.share(team.rank))).await?;
    ring::allgather(team, output, &cuts).await;
    Ok(())
}

pub async fn reduce<N: Network>(
    team: &Team<'_, N>,
    reducer: &Reducer,
    input: Span<'_>,
    output: Span<'_>,
    root: usize,
) -> Result<(), NoMemory> {
    let cuts = Cuts::spread(input.len(), reducer.element(), team.size);
    if team.rank == root {
        reduce_scatter(team, reducer, input, &cuts, output.slice(cuts.share(root))).await?;
        linear::each(team.others(), |peer| team.receive(peer, output.slice(cuts.share(peer))), || ()).await;
        return Ok(());
    }
    let share = Scratch::new(cuts.share(team.rank).len())?;
    reduce_scatter(team, reducer, input, &cuts, share.span()).await?;
    team.send(root, share.span()).await;
    Ok(())
}

/// In each round from `first` to `rounds`, sends that many places up a circle of `rounds` places, and
/// receives from as many down. Places past the team's size, and empty blocks, are skipped.
pub async fn exchange<N: Network>(
    team: &Team<'_, N>,
    first: usize,
    rounds: usize,
    data: impl Fn(usize) -> Region,
    space: impl Fn(usize) -> Region,
) {
    let mut transfers = Vec::new();
    for start in (first..rounds).step_by(WINDOW) {
        let window = start..rounds.min(start + WINDOW);
        for from in window.clone().map(|round| (team.rank + rounds - round) % rounds) {
            let space = (from < team.size).then(|| space(from)).filter(|space| !space.is_empty());
            transfers.extend(space.map(|space| team.receive(from, space)));
        }
        for to in window.map(|round| (team.rank + round) % rounds) {
            let data = (to < team.size).then(|| data(to)).filter(|data| !data.is_empty());
            transfers.extend(data.map(|data| team.send(to, data)));
        }
        finish(&mut transfers).await;
    }
}
