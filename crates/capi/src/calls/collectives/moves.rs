//! Collectives that only move data.

use std::ops::Range;

use ferry_datatype::Region;
use ferry_runtime::{Blocks, Call, Request};

use super::{Role, launch, refuse_alias, refuse_in_place_between_groups, start, varying};
use crate::args::Ranks;
use crate::prelude::*;

#[inline]
pub fn barrier(comm: &Object<Communicator>, form: Form) -> Result<Option<Request>> {
    launch(comm, form, Call::Barrier)
}

#[inline]
pub fn bcast(
    buffer: Later<Data>,
    root: Root,
    comm: &Object<Communicator>,
    form: Form,
) -> Result<Option<Request>> {
    let buffer = if root == Root::Bystander { Region::EMPTY } else { buffer()?.region() };
    launch(comm, form, Call::Broadcast { buffer, root: Role::new(root, comm).root })
}

pub fn gather(
    sendbuf: Later<Option<Data>>,
    recvbuf: Later<Data>,
    root: Root,
    comm: &Object<Communicator>,
    form: Form,
) -> Result<Option<Request>> {
    let role = Role::new(root, comm);
    let mut own = own_block(sendbuf, "sendbuf", role)?;
    let receive = if role.is_root { equal_blocks(recvbuf()?, &mut own, comm)? } else { Blocks::empty() };
    launch(comm, form, Call::Gather { send: own.map(|own| own.region()), receive, root: role.root })
}

pub fn gatherv(
    sendbuf: Later<Option<Data>>,
    recvbuf: WithLength<Vec<Data>>,
    root: Root,
    comm: &Object<Communicator>,
    form: Form,
) -> Result<Option<Request>> {
    let role = Role::new(root, comm);
    let mut own = own_block(sendbuf, "sendbuf", role)?;
    let receive = if role.is_root { varying_blocks(recvbuf, &mut own, comm)? } else { varying(&[]) };
    launch(comm, form, Call::Gather { send: own.map(|own| own.region()), receive, root: role.root })
}

pub fn scatter(
    sendbuf: Later<Data>,
    recvbuf: Later<Option<Data>>,
    root: Root,
    comm: &Object<Communicator>,
    form: Form,
) -> Result<Option<Request>> {
    let role = Role::new(root, comm);
    let mut own = own_block(recvbuf, "recvbuf", role)?;
    let send = if role.is_root { equal_blocks(sendbuf()?, &mut own, comm)? } else { Blocks::empty() };
    launch(comm, form, Call::Scatter { send, receive: own.map(|own| own.region()), root: role.root })
}

pub fn scatterv(
    sendbuf: WithLength<Vec<Data>>,
    recvbuf: Later<Option<Data>>,
    root: Root,
    comm: &Object<Communicator>,
    form: Form,
) -> Result<Option<Request>> {
    let role = Role::new(root, comm);
    let mut own = own_block(recvbuf, "recvbuf", role)?;
    let send = if role.is_root { varying_blocks(sendbuf, &mut own, comm)? } else { varying(&[]) };
    launch(comm, form, Call::Scatter { send, receive: own.map(|own| own.region()), root: role.root })
}

pub fn allgather(
    mut sendbuf: Option<Data>,
    recvbuf: Data,
    comm: &Object<Communicator>,
    form: Form,
) -> Result<Option<Request>> {
    refuse_in_place_between_groups(sendbuf.is_none(), comm)?;
    let receive = equal_blocks(recvbuf, &mut sendbuf, comm)?;
    launch(comm, form, Call::Allgather { send: sendbuf.map(|own| own.region()), receive })
}

pub fn allgatherv(
    mut sendbuf: Option<Data>,
    recvbuf: WithLength<Vec<Data>>,
    comm: &Object<Communicator>,
    form: Form,
) -> Result<Option<Request>> {
    refuse_in_place_between_groups(sendbuf.is_none(), comm)?;
    let receive = varying_blocks(recvbuf, &mut sendbuf, comm)?;
    launch(comm, form, Call::Allgather { send: sendbuf.map(|own| own.region()), receive })
}

pub fn alltoall(
    sendbuf: Option<Data>,
    recvbuf: Data,
    comm: &Object<Communicator>,
    form: Form,
) -> Result<Option<Request>> {
    refuse_in_place_between_groups(sendbuf.is_none(), comm)?;
    let send = sendbuf.map(|send| send.blocks(comm.peers() as usize)).transpose()?;
    let receive = recvbuf.blocks(comm.peers() as usize)?;
    sendbuf.map_or(Ok(()), |send| refuse_alias_of_blocks(&send, &recvbuf, comm))?;
    launch(comm, form, Call::Alltoall { send, receive })
}

pub fn alltoallv(
    sendbuf: WithLength<Option<Vec<Data>>>,
    recvbuf: WithLength<Vec<Data>>,
    comm: &Object<Communicator>,
    form: Form,
) -> Result<Option<Request>> {
    let (send, receive) = (sendbuf(comm.peers() as usize)?, recvbuf(comm.peers() as usize)?);
    refuse_in_place_between_groups(send.is_none(), comm)?;
    send.iter().flatten().zip(&receive).try_for_each(|(send, receive)| refuse_alias(send, receive))?;
    launch(comm, form, Call::Alltoall { send: send.as_deref().map(varying), receive: varying(&receive) })
}

pub fn alltoallw(
    sendbuf: WithLength<Option<Vec<Data>>>,
    recvbuf: WithLength<Vec<Data>>,
    comm: &Object<Communicator>,
    form: Form,
) -> Result<Option<Request>> {
    alltoallv(sendbuf, recvbuf, comm, form)
}

/// `None` where the rank has no block, or the root's is in place.
#[inline]
fn own_block(buffer: Later<Option<Data>>, name: &str, role: Role) -> Result<Option<Data>> {
    let own = if role.has_block { buffer()? } else { None };
    if own.is_none() && role.has_block && !role.is_root {
        fail!(ERR_BUFFER, "{name} is MPI_IN_PLACE, which only the root's may be");
    }
    Ok(own)
}

/// A block for each peer. If `own` is this rank's block among them, it becomes `None`: in place.
#[inline]
fn equal_blocks(first: Data, own: &mut Option<Data>, comm: &Object<Communicator>) -> Result<Blocks> {
    let blocks = first.blocks(comm.peers() as usize)?;
    own.take_if(|own| !comm.is_inter() && counts_as_in_place(own, &first.block(comm.rank() as usize), comm));
    own.map_or(Ok(()), |own| refuse_alias_of_blocks(&own, &first, comm))?;
    Ok(blocks)
}

/// As [`equal_blocks`], for blocks that each have a count and a displacement.
fn varying_blocks(
    buffer: WithLength<Vec<Data>>,
    own: &mut Option<Data>,
    comm: &Object<Communicator>,
) -> Result<Blocks> {
    let blocks = buffer(comm.peers() as usize)?;
    own.take_if(|own| !comm.is_inter() && counts_as_in_place(own, &blocks[comm.rank() as usize], comm));
    own.map_or(Ok(()), |own| blocks.iter().try_for_each(|block| refuse_alias(&own, block)))?;
    Ok(varying(&blocks))
}

/// Refuses a buffer that starts at the `first` of some equal blocks, or at this rank's.
#[inline]
fn refuse_alias_of_blocks(own: &Data, first: &Data, comm: &Object<Communicator>) -> Result<()> {
    refuse_alias(own, first)?;
    if comm.is_inter() { Ok(()) } else { refuse_alias(own, &first.block(comm.rank() as usize)) }
}

/// Whether `own` is the very bytes of this rank's `block`. The standard asks for `MPI_IN_PLACE` there, but older
/// programs pass the block itself, and only `--strict` refuses them.
#[inline]
fn counts_as_in_place(own: &Data, block: &Data, comm: &Object<Communicator>) -> bool {
    start(own) == start(block) && !comm.is_strict() && runs(own) == runs(block)
}

/// The data's addresses in packed order, with adjacent ranges joined so that equal layouts compare equal.
fn runs(data: &Data) -> Vec<Range<usize>> {
    let mut runs = Vec::<Range<usize>>::new();
    data.region().for_each_run(0, data.size(), |at, len| match runs.last_mut() {
        Some(last) if last.end == at.addr() => last.end += len,
        _ => runs.push(at.addr()..at.addr() + len),
    });
    runs
}
