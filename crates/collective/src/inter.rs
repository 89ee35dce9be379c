//! Collectives between two groups. `team` is the local one, whose rank 0 speaks for it.

use ferry_datatype::Region;

use crate::blocks::Packed;
use crate::cuts::Cuts;
use crate::memory::{Scratch, Span, Staged};
use crate::messages::{binomial, linear, pairwise};
use crate::team::Team;
use crate::{Blocks, Call, Network, NoMemory, Reducer, Root, select, two_level};

pub async fn run<N: Network>(team: &Team<'_, N>, call: &Call) -> Result<(), NoMemory> {
    let remote = &team.remote();
    match call {
        Call::Barrier => {
            select::arrive(team, 0).await?;
            swap(team, Span::EMPTY, Span::EMPTY).await;
            two_level::broadcast(team, &Region::EMPTY, 0).await?;
        }
        Call::Broadcast { buffer, root: Root::Here } => remote.send(0, buffer.clone()).await,
        Call::Broadcast { buffer, root: Root::Rank(root) } => {
            if team.rank == 0 {
                remote.receive(*root, buffer.clone()).await;
            }
            two_level::broadcast(team, buffer, 0).await?;
        }
        Call::Gather { receive, root: Root::Here, .. } => collect(remote, |peer| receive.get(peer)).await,
        Call::Gather { send: Some(send), root: Root::Rank(root), .. } => {
            remote.send(*root, send.clone()).await
        }
        Call::Scatter { send, root: Root::Here, .. } => {
            linear::each(0..remote.size, |peer| remote.send(peer, send.get(peer)), || ()).await;
        }
        Call::Scatter { receive: Some(receive), root: Root::Rank(root), .. } => {
            remote.receive(*root, receive.clone()).await;
        }
        Call::Allgather { send: Some(send), receive } => allgather(team, send, receive).await?,
        Call::Alltoall { send: Some(send), receive } => {
            let rounds = team.size.max(remote.size);
            pairwise::exchange(remote, 0, rounds, |to| send.get(to), |from| receive.get(from)).await;
        }
        Call::Reduce { receive, root: Root::Here, .. } => remote.receive(0, receive.clone()).await,
        Call::Reduce { send: Some(send), reducer, root: Root::Rank(root), .. } => {
            let result = reduce_locally(team, reducer, send).await?;
            if team.rank == 0 {
                remote.send(*root, result.span()).await;
            }
        }
        Call::Allreduce { send: Some(send), receive, reducer } => {
            let result = reduce_locally(team, reducer, send).await?;
            swap(team, result.span(), receive.clone()).await;
            two_level::broadcast(team, receive, 0).await?;
        }
        Call::ReduceScatter { send, receive, lengths, reducer } => {
            let ours = reduce_locally(team, reducer, send).await?;
            let (theirs, output) = (Scratch::new(ours.span().len())?, Staged::new(receive, false)?);
            swap(team, ours.span(), theirs.span()).await;
            let cuts = Cuts::listed(lengths.iter().copied());
            binomial::scatter_shares(team, theirs.span(), &cuts, output.span()).await?;
            output.store();
        }
        // The root's companions have no part. Nor is anything else defined between two groups.
        _ => {}
    }
    Ok(())
}

async fn allgather<N: Network>(team: &Team<'_, N>, send: &Region, receive: &Blocks) -> Result<(), NoMemory> {
    let remote = &team.remote();
    let packed = Packed::new(receive, remote.size)?;
    let departure = remote.send(0, send.clone());
    if team.rank == 0 {
        collect(remote, |peer| packed.share(peer).into()).await;
    }
    departure.await;
    two_level::broadcast(team, &packed.span().into(), 0).await?;
    packed.store();
    Ok(())
}

async fn collect<N: Network>(remote: &Team<'_, N>, space: impl Fn(usize) -> Region) {
    linear::each(0..remote.size, |peer| remote.receive(peer, space(peer)), || ()).await;
}

/// The group's result on rank 0, and nothing on the others.
async fn reduce_locally<N: Network>(
    team: &Team<'_, N>,
    reducer: &Reducer,
    send: &Region,
) -> Result<Scratch, NoMemory> {
    let input = Staged::new(send, true)?;
    let result = Scratch::new(if team.rank == 0 { send.len() } else { 0 })?;
    two_level::reduce(team, reducer, input.span(), result.span(), 0).await?;
    Ok(result)
}

/// An exchange between the groups' leaders.
async fn swap<N: Network>(team: &Team<'_, N>, data: Span<'_>, space: impl Into<Region>) {
    if team.rank == 0 {
        team.remote().exchange(0, data, 0, space).await;
    }
}
