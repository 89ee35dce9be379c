//! Runs the algorithm that the table chooses. A collective that can take two levels does so through the
//! function of the same name in `two_level`, which comes back here for each level.

use ferry_datatype::Region;

use crate::Algorithm::{self, *};
use crate::cuts::Cuts;
use crate::memory::{Span, Staged};
use crate::messages::{binomial, bruck, dissemination, doubling, halving, linear, pairwise, pipeline, ring};
use crate::shared::{SLOT_BYTES, moves, personalised, reductions, slices};
use crate::team::Team;
use crate::{Blocks, Family, Network, NoMemory, Reducer};

/// The shortest piece that an alltoall cuts its blocks into, unless it works in place.
const LEAST_PIECE: usize = 4096;

#[inline]
pub async fn barrier<N: Network>(team: &Team<'_, N>) {
    match choose(team, Family::Barrier, 0, |_| true) {
        Shared => moves::barrier(team).await,
        SharedRoot => moves::up_and_down(team, moves::arrive(team, 0), &Region::EMPTY).await,
        Linear => linear::barrier(team).await,
        _ => dissemination::barrier(team).await,
    }
}

/// Returns on `root` once every rank has called it.
pub async fn arrive<N: Network>(team: &Team<'_, N>, root: usize) -> Result<(), NoMemory> {
    match team.area {
        Some(_) => moves::arrive(team, root).await,
        None => binomial::gather(team, Some(&Region::EMPTY), &Blocks::empty(), root).await?,
    }
    Ok(())
}

#[inline]
pub async fn broadcast<N: Network>(team: &Team<'_, N>, buffer: &Region, root: usize) -> Result<(), NoMemory> {
    match choose(team, Family::Bcast, buffer.len(), |_| true) {
        Shared => moves::broadcast(team, buffer, root).await,
        algorithm @ (Chain | Pipeline) => {
            let staged = Staged::new(buffer, team.rank == root)?;
            pipeline::broadcast(team, staged.span(), root, if algorithm == Chain { 1 } else { 2 }).await;
            if team.rank != root {
                staged.store();
            }
        }
        _ => binomial::broadcast(team, buffer, root).await,
    }
    Ok(())
}

pub async fn gather<N: Network>(
    team: &Team<'_, N>,
    own: Option<&Region>,
    blocks: &Blocks,
    root: usize,
) -> Result<(), NoMemory> {
    let bytes = known_bytes(team, own, blocks, root);
    match choose(team, Family::Gather, bytes, |algorithm| algorithm != Binomial || !blocks.is_varying()) {
        Shared => moves::gather(team, own, blocks, root).await,
        Binomial => binomial::gather(team, own, blocks, root).await?,
        _ => linear::gather(team, own, blocks, root).await,
    }
    Ok(())
}

pub async fn scatter<N: Network>(
    team: &Team<'_, N>,
    blocks: &Blocks,
    own: Option<&Region>,
    root: usize,
) -> Result<(), NoMemory> {
    let bytes = known_bytes(team, own, blocks, root);
    let usable = |algorithm| match algorithm {
        Binomial => !blocks.is_varying(),
        Shared => team.size <= personalised::MOST_RANKS,
        _ => true,
    };
    match choose(team, Family::Scatter, bytes, usable) {
        Shared => personalised::scatter(team, blocks, own, root).await,
        Binomial => binomial::scatter(team, blocks, own, root).await?,
        _ => linear::scatter(team, blocks, own, root).await,
    }
    Ok(())
}

/// Fills in the other ranks' shares of `all`.
pub async fn allgather<N: Network>(team: &Team<'_, N>, all: Span<'_>, cuts: &Cuts) {
    match choose(team, Family::Allgather, all.len(), |_| true) {
        Shared => moves::allgather(team, all, cuts).await,
        Bruck => bruck::allgather(team, all, cuts).await,
        _ => ring::allgather(team, all, cuts).await,
    }
}

pub async fn alltoall<N: Network>(
    team: &Team<'_, N>,
    send: Option<&Blocks>,
    receive: &Blocks,
) -> Result<(), NoMemory> {
    let usable = |algorithm| match algorithm {
        Pairwise => true,
        Shared if team.size > moves::ALLTOALL_RANKS => false,
        // In place, a block could arrive before its place had been sent.
        Shared => !receive.is_varying() || send.is_some(),
        _ => !receive.is_varying(),
    };
    // With many ranks, a piece of every block in each step would cut the blocks too small.
    let streams =
        || receive.is_varying() || moves::room_for_each(team.size) < receive.bytes(0).min(LEAST_PIECE);
    match (choose(team, Family::Alltoall, receive.bytes(0), usable), send) {
        (Shared, Some(send)) if streams() => personalised::alltoall(team, send, receive).await,
        (Shared, _) => moves::alltoall(team, send, receive).await,
        (Bruck, _) => bruck::alltoall(team, send.unwrap_or(receive), receive).await?,
        (_, Some(send)) => pairwise::alltoall(team, send, receive).await,
        (_, None) => pairwise::alltoall_in_place(team, receive).await?,
    }
    Ok(())
}

/// `output` is the root's alone.
#[inline]
pub async fn reduce<N: Network>(
    team: &Team<'_, N>,
    reducer: &Reducer,
    input: Span<'_>,
    output: Span<'_>,
    root: usize,
) -> Result<(), NoMemory> {
    if team.size == 1 {
        output.copy_from(input);
        return Ok(());
    }
    match choose(team, Family::Reduce, input.len(), |algorithm| fits(algorithm, reducer)) {
        Shared => reductions::reduce(team, reducer, input, output, root).await,
        SharedSlices => {
            let wanted = 0..if team.rank == root { input.len() } else { 0 };
            slices::reduce(team, reducer, input, (output, wanted)).await;
        }
        Pairwise => pairwise::reduce(team, reducer, input, output, root).await?,
        _ => binomial::reduce(team, reducer, input, output, root).await?,
    }
    Ok(())
}

#[inline]
pub async fn allreduce<N: Network>(
    team: &Team<'_, N>,
    reducer: &Reducer,
    input: Span<'_>,
    output: Span<'_>,
) -> Result<(), NoMemory> {
    if team.size == 1 {
        output.copy_from(input);
        return Ok(());
    }
    match choose(team, Family::Allreduce, input.len(), |algorithm| fits(algorithm, reducer)) {
        Shared => reductions::allreduce(team, reducer, input, output).await,
        SharedRoot => {
            moves::up_and_down(team, reductions::reduce(team, reducer, input, output, 0), &output.into())
                .await;
        }
        SharedSlices => slices::reduce(team, reducer, input, (output, 0..input.len())).await,
        Linear => linear::allreduce(team, reducer, input, output).await?,
        Halving => halving::allreduce(team, reducer, input, output).await?,
        Pairwise => pairwise::allreduce(team, reducer, input, output).await?,
        _ => doubling::allreduce(team, reducer, input, output).await?,
    }
    Ok(())
}

/// `output` is apart from `input`.
pub async fn reduce_scatter<N: Network>(
    team: &Team<'_, N>,
    reducer: &Reducer,
    input: Span<'_>,
    cuts: &Cuts,
    output: Span<'_>,
) -> Result<(), NoMemory> {
    let usable = |algorithm| {
        fits(algorithm, reducer)
            && (algorithm != Shared || reducer.element() <= moves::room_for_each(team.size))
    };
    match choose(team, Family::ReduceScatter, input.len(), usable) {
        Shared => {
            reductions::reduce_scatter(team, reducer, input, cuts, output).await;
            return Ok(());
        }
        SharedSlices => {
            slices::reduce(team, reducer, input, (output, cuts.share(team.rank))).await;
            return Ok(());
        }
        Pairwise => return pairwise::reduce_scatter(team, reducer, input, cuts, output).await,
        _ => {}
    }
    let whole = team.scratch_for_result(if team.rank == 0 { input.len() } else { 0 })?;
    reduce(team, reducer, input, whole.span(), 0).await?;
    binomial::scatter_shares(team, whole.span(), cuts, output).await?;
    Ok(())
}

#[inline]
pub async fn scan<N: Network>(
    team: &Team<'_, N>,
    reducer: &Reducer,
    input: Span<'_>,
    output: Span<'_>,
    inclusive: bool,
) -> Result<(), NoMemory> {
    match choose(team, Family::Scan, input.len(), |algorithm| {
        algorithm != Shared || input.len() <= SLOT_BYTES
    }) {
        Shared => reductions::scan(team, reducer, input, output, inclusive).await,
        _ => doubling::scan(team, reducer, input, output, inclusive).await?,
    }
    Ok(())
}

/// The table's choice among the algorithms of one level.
#[inline(always)]
pub fn choose<N: Network>(
    team: &Team<'_, N>,
    family: Family,
    bytes: usize,
    suits: impl Fn(Algorithm) -> bool,
) -> Algorithm {
    team.network.choices().choose(family, (team.size, team.is_crowded), bytes, |algorithm| {
        algorithm != TwoLevel && (team.area.is_some() || !algorithm.is_shared()) && suits(algorithm)
    })
}

#[inline]
fn fits(algorithm: Algorithm, reducer: &Reducer) -> bool {
    !algorithm.is_shared() || reducer.element() <= SLOT_BYTES
}

/// The size of a block where all ranks know it, and otherwise the largest there could be.
fn known_bytes<N: Network>(team: &Team<'_, N>, own: Option<&Region>, blocks: &Blocks, root: usize) -> usize {
    match own {
        _ if blocks.is_varying() => usize::MAX,
        Some(own) if team.rank != root => own.len(),
        _ => blocks.bytes(root),
    }
}
