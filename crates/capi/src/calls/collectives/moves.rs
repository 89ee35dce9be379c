//! Collectives that only move data.

use ferry_datatype::Region;
use ferry_runtime::{Blocks, Call, Request};

use super::{Role, launch, refuse_alias, refuse_in_place_between_groups, varying};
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
    let own = own_block(sendbuf, "sendbuf", role)?;
    let receive = if role.is_root { equal_blocks(recvbuf()?, own, comm)? } else { Blocks::empty() };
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
    let own = own_block(sendbuf, "sendbuf", role)?;
    let receive = if role.is_root { varying_blocks(recvbuf, own, comm)? } else { varying(&[]) };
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
    let own = own_block(recvbuf, "recvbuf", role)?;
    let send = if role.is_root { equal_blocks(sendbuf()?, own, comm)? } else { Blocks::empty() };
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
    let own = own_block(recvbuf, "recvbuf", role)?;
    let send = if role.is_root { varying_blocks(sendbuf, own, comm)? } else { varying(&[]) };
    launch(comm, form, Call::Scatter { send, receive: own.map(|own| own.region()), root: role.root })
}

pub fn allgather(
    sendbuf: Option<Data>,
    recvbuf: Data,
    comm: &Object<Communicator>,
    form: Form,
) -> Result<Option<Request>> {
    refuse_in_place_between_groups(sendbuf.is_none(), comm)?;
    let receive = equal_blocks(recvbuf, sendbuf, comm)?;
    launch(comm, form, Call::Allgather { send: sendbuf.map(|own| own.region()), receive })
}

pub fn allgatherv(
    sendbuf: Option<Data>,
    recvbuf: WithLength<Vec<Data>>,
    comm: &Object<Communicator>,
    form: Form,
) -> Result<Option<Request>> {
    refuse_in_place_between_groups(sendbuf.is_none(), comm)?;
    let receive = varying_blocks(recvbuf, sendbuf, comm)?;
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
    launch(comm, form, Call::Alltoall { send, receive: equal_blocks(recvbuf, sendbuf, comm)? })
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

/// A block for each peer, none of which is the rank's `own` buffer.
#[inline]
fn equal_blocks(first: Data, own: Option<Data>, comm: &Object<Communicator>) -> Result<Blocks> {
    let blocks = first.blocks(comm.peers() as usize)?;
    if let Some(own) = own {
        refuse_alias(&own, &first)?;
        if !comm.is_inter() {
            refuse_alias(&own, &first.block(comm.rank() as usize))?;
        }
    }
    Ok(blocks)
}

fn varying_blocks(
    buffer: WithLength<Vec<Data>>,
    own: Option<Data>,
    comm: &Object<Communicator>,
) -> Result<Blocks> {
    let blocks = buffer(comm.peers() as usize)?;
    own.map_or(Ok(()), |own| blocks.iter().try_for_each(|block| refuse_alias(&own, block)))?;
    Ok(varying(&blocks))
}
