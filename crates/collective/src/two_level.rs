//! Collectives on a whole group. Where hosts hold several ranks, one leader speaks for each host, so that
//! data crosses the network once a host. Otherwise the group is one team.

use ferry_datatype::Region;

use crate::cuts::Cuts;
use crate::memory::{self, Scratch, Span};
use crate::messages::{WINDOW, finish};
use crate::team::{Levels, Team};
use crate::{Algorithm, Blocks, Family, Mates, Network, NoMemory, Reducer, select};

/// An alltoall in two levels still sends each rank a message from every host. So it suits only this many hosts for each
/// rank of a host.
pub(crate) const HOSTS_A_MATE: usize = 8;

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
    let host = placement.host_of(team.rank);
    let length = |rank: usize| cuts.share(rank).len();

    // The shares travel sorted by host.
    let scratch = (!placement.is_consecutive()).then(|| team.scratch_for_result(all.len())).transpose()?;
    let sorted = scratch.as_ref().map_or(all, Scratch::span);
    let by_host = Cuts::listed(placement.hosts().map(|ranks| ranks.iter().map(length).sum()));
    let by_mate = Cuts::listed(placement.ranks_on(host).iter().map(length));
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
    for rank in placement.hosts().flat_map(Mates::iter) {
        all.slice(cuts.share(rank)).copy_from(sorted.slice(start..start + length(rank)));
        start += length(rank);
    }
    Ok(())
}

#[inline]
pub async fn alltoall<N: Network>(
    team: &Team<'_, N>,
    send: Option<&Blocks>,
    receive: &Blocks,
) -> Result<(), NoMemory> {
    let hosts = team.network.placement().hosts().len();
    if receive.is_varying()
        || !chosen(team, Family::Alltoall, receive.bytes(0))
        || hosts * hosts > HOSTS_A_MATE * team.size
    {
        return select::alltoall(team, send, receive).await;
    }
    Box::pin(alltoall_by_host(team, send.unwrap_or(receive), receive)).await
}

/// Every rank speaks for its host, to the ranks that have its place on theirs. A host's ranks first hand each other the
/// blocks for those, so a rank gets one message from each host, and not one from each rank.
async fn alltoall_by_host<N: Network>(
    team: &Team<'_, N>,
    send: &Blocks,
    receive: &Blocks,
) -> Result<(), NoMemory> {
    let (placement, local, bytes) = (team.network.placement(), team.levels(0).local, send.bytes(0));
    let (hosts, host) = (Vec::from_iter(placement.hosts()), placement.host_of(team.rank));
    let served = |mate: usize, host: usize| hosts[host].iter().skip(mate).step_by(local.size);
    let after = |distance: usize| (host + distance) % hosts.len();
    let all_served = |mate: usize| (0..hosts.len()).flat_map(move |distance| served(mate, after(distance)));
    let by_mate = Cuts::listed((0..local.size).map(|mate| all_served(mate).count() * bytes));
    let by_host = Cuts::listed(hosts.iter().map(|ranks| ranks.count() * bytes));
    let (own_bytes, message_bytes) = (by_mate.share(local.rank).len(), local.size * bytes);
    let scratch = team.scratch_for_result(team.size * bytes + 2 * local.size * own_bytes)?;
    let part = |index| {
        scratch.span().slice(team.size * bytes..scratch.span().len()).piece(index, local.size * own_bytes)
    };
    let (all, handed, leaving) = (scratch.span().slice(0..team.size * bytes), part(0), part(1));

    for (at, to) in (0..local.size).flat_map(all_served).enumerate() {
        memory::pack(&send.get(to), 0, all.piece(at, bytes));
    }
    let given = Blocks::varying((0..local.size).map(|mate| all.slice(by_mate.share(mate)).into()).collect());
    let taken = Blocks::varying((0..local.size).map(|mate| handed.piece(mate, own_bytes).into()).collect());
    select::alltoall(&local, Some(&given), &taken).await?;

    let (mut transfers, mut next) = (Vec::new(), 0);
    for distance in 0..hosts.len() {
        let from = after(hosts.len() - distance);
        let (speaker, space) =
            (hosts[from].at(local.rank % hosts[from].count()), all.slice(by_host.share(from)));
        transfers.extend((distance > 0).then(|| team.receive(speaker, space)));
        for to in served(local.rank, after(distance)) {
            let message = if to == team.rank { space } else { leaving.piece(next, message_bytes) };
            for mate in 0..local.size {
                message.piece(mate, bytes).copy_from(handed.piece(mate, own_bytes).piece(next, bytes));
            }
            transfers.extend((to != team.rank).then(|| team.send(to, message)));
            next += 1;
        }
        if (distance + 1).is_multiple_of(WINDOW) {
            finish(&mut transfers).await;
        }
    }
    finish(&mut transfers).await;
    for (at, from) in placement.hosts().flat_map(Mates::iter).enumerate() {
        team.copy(&all.piece(at, bytes).into(), &receive.get(from));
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
        && team.network.choices().choose(family, (team.size, false), bytes, |a| !a.is_shared())
            == Algorithm::TwoLevel
}

/// Reducing host by host changes the order of operands, unless each host's ranks are consecutive, and
/// always changes how they are bracketed.
fn may_regroup<N: Network>(team: &Team<'_, N>, reducer: &Reducer) -> bool {
    let keeps_order = team.network.placement().is_consecutive();
    !team.network.choices().reproducible && (keeps_order || reducer.is_commutative())
}
