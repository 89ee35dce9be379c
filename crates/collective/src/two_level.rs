//! Collectives on a whole group. Where hosts hold several ranks, one leader speaks for each host, so that
//! data crosses the network once a host. Otherwise the group is one team.

use ferry_datatype::Region;

use crate::cuts::Cuts;
use crate::memory::{Scratch, Span};
use crate::team::{Levels, Team};
use crate::{Algorithm, Blocks, Family, Network, NoMemory, Reducer, select};

#[inline]
pub async fn barrier<N: Network>(team: &Team<'_, N>) -> Result<(), NoMemory> {
    if !chosen(team, Family::Barrier, 0) {
        select::barrier(team).await;
        return Ok(());
    }
    let Levels { local, leader, leaders, .. } = team.levels(0);
    select::arrive(&local, leader).await?;
    if let Some(leaders) = leaders {
        select::barrier(&leaders).await;
    }
    select::broadcast(&local, &Region::EMPTY, leader).await?;
    Ok(())
}

#[inline]
pub async fn broadcast<N: Network>(team: &Team<'_, N>, buffer: &Region, root: usize) -> Result<(), NoMemory> {
    if !chosen(team, Family::Bcast, buffer.len()) {
        return select::broadcast(team, buffer, root).await;
    }
    let Levels { local, leader, leaders, root_host } = team.levels(root);
    if let Some(leaders) = leaders {
        select::broadcast(&leaders, buffer, root_host).await?;
    }
    select::broadcast(&local, buffer, leader).await?;
    Ok(())
}

pub async fn allgather<N: Network>(team: &Team<'_, N>, all: Span<'_>, cuts: &Cuts) -> Result<(), NoMemory> {
    if !chosen(team, Family::Allgather, all.len()) {
        select::allgather(team, all, cuts).await;
        return Ok(());
    }
    let placement = team.network.placement();
    let Levels { local, leader, leaders, .. } = team.levels(0);
    let (hosts, host) = (placement.hosts(), placement.host_of(team.rank));
    let length = |rank: &usize| cuts.share(*rank).len();

    // The shares travel sorted by host.
    let scratch = (!placement.is_consecutive()).then(|| team.scratch_for_result(all.len())).transpose()?;
    let sorted = scratch.as_ref().map_or(all, Scratch::span);
    let by_host = Cuts::listed(hosts.iter().map(|ranks| ranks.iter().map(length).sum()));
    let by_mate = Cuts::listed(hosts[host].iter().map(length));
    let of_mate = |mate: usize| sorted.slice(by_host.share(host)).slice(by_mate.share(mate)).into();

    let own = all.slice(cuts.share(team.rank)).into();
    let in_place = scratch.is_none() && leaders.is_some();
    let blocks = Blocks::varying((0..local.size).map(of_mate).collect());
    select::gather(&local, (!in_place).then_some(&own), &blocks, leader).await?;
    if let Some(leaders) = leaders {
        select::allgather(&leaders, sorted, &by_host).await;
    }
    select::broadcast(&local, &sorted.into(), leader).await?;

    let mut start = 0;
    for rank in hosts.iter().flatten() {
        all.slice(cuts.share(*rank)).copy_from(sorted.slice(start..start + length(rank)));
        start += length(rank);
    }
    Ok(())
}

#[inline]
pub async fn reduce<N: Network>(
    team: &Team<'_, N>,
    reducer: &Reducer,
    input: Span<'_>,
    output: Span<'_>,
    root: usize,
) -> Result<(), NoMemory> {
    if !(chosen(team, Family::Reduce, input.len()) && may_regroup(team, reducer)) {
        return select::reduce(team, reducer, input, output, root).await;
    }
    let Levels { local, leader, leaders, root_host } = team.levels(root);
    let scratch =
        (leaders.is_some() && team.rank != root).then(|| team.scratch_for_result(input.len())).transpose()?;
    let partial = scratch.as_ref().map_or(output, Scratch::span);
    select::reduce(&local, reducer, input, partial, leader).await?;
    if let Some(leaders) = leaders {
        select::reduce(&leaders, reducer, partial, output, root_host).await?;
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
    if !(chosen(team, Family::Allreduce, input.len()) && may_regroup(team, reducer)) {
        return select::allreduce(team, reducer, input, output).await;
    }
    let Levels { local, leader, leaders, .. } = team.levels(0);
    select::reduce(&local, reducer, input, output, leader).await?;
    if let Some(leaders) = leaders {
        select::allreduce(&leaders, reducer, output, output).await?;
    }
    select::broadcast(&local, &output.into(), leader).await?;
    Ok(())
}

/// Whether the table says two levels. The area has no part in this, because hosts may differ in having one.
#[inline]
fn chosen<N: Network>(team: &Team<'_, N>, family: Family, bytes: usize) -> bool {
    team.network.placement().has_two_levels()
        && team.network.choices().choose(family, team.size, bytes, |a| !a.is_shared()) == Algorithm::TwoLevel
}

/// Reducing host by host changes the order of operands, unless each host's ranks are consecutive, and
/// always changes how they are bracketed.
fn may_regroup<N: Network>(team: &Team<'_, N>, reducer: &Reducer) -> bool {
    let keeps_order = team.network.placement().is_consecutive();
    !team.network.choices().reproducible && (keeps_order || reducer.is_commutative())
}
