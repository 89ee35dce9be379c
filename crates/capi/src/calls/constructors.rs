//! Making communicators.

use ferry_runtime::{Bridge, Comm, Group, SplitType};

use super::communicators::comm_set_info;
use crate::prelude::*;
use crate::process::runtime;

type Made = Result<Held<Communicator>>;
/// `None` is `MPI_COMM_NULL`, for a rank that is left out.
type MaybeMade = Result<Option<Held<Communicator>>>;

pub fn comm_dup(comm: &Object<Communicator>) -> Made {
    comm_dup_with_info(comm, &Hints::default())
}

pub fn comm_dup_with_info(comm: &Object<Communicator>, hints: &Hints) -> Made {
    copy_of(comm, comm.duplicate()?, hints)
}

pub fn comm_idup(comm: &Object<Communicator>) -> Result<(Held<Communicator>, Request)> {
    comm_idup_with_info(comm, &Hints::default())
}

pub fn comm_idup_with_info(
    comm: &Object<Communicator>,
    hints: &Hints,
) -> Result<(Held<Communicator>, Request)> {
    let (duplicate, request) = comm.start_duplicate()?;
    // The other ranks wait for this one's part of the request, even if an attribute's callback fails here.
    let duplicate = copy_of(comm, duplicate, hints).inspect_err(|_| drop(comm.runtime().free(request)))?;
    Ok((duplicate, request))
}

pub fn comm_create(comm: &Object<Communicator>, group: &Object<ProcessGroup>) -> MaybeMade {
    comm.child_if_any(comm.create(group)?)
}

pub fn comm_create_group(comm: &Object<Communicator>, group: &Object<ProcessGroup>, tag: u32) -> MaybeMade {
    comm.child_if_any(comm.create_among(group, tag)?)
}

pub fn comm_create_from_group(
    group: &Object<ProcessGroup>,
    tag: &str,
    hints: &Hints,
    errhandler: &Object<Errhandler>,
) -> MaybeMade {
    Comm::from_group(runtime()?, group, tag)?.map(|comm| orphan(comm, group, hints, errhandler)).transpose()
}

pub fn comm_split(comm: &Object<Communicator>, colour: i32, key: i32) -> MaybeMade {
    if colour < 0 && colour != abi::UNDEFINED {
        fail!(ERR_ARG, "color is {colour}, but must be MPI_UNDEFINED or not negative");
    }
    comm.child_if_any(comm.split(colour.try_into().ok(), key)?)
}

pub fn comm_split_type(
    comm: &Object<Communicator>,
    kind: i32,
    key: i32,
    info: Option<&Object<Info>>,
    caller: &Abi,
) -> MaybeMade {
    let hints = info.map(|info| info.hints().clone()).unwrap_or_default();
    let kind = match (kind, hints.text("mpi_hw_resource_type"), hints.text("mpi_pset_name")) {
        (abi::UNDEFINED, ..) => SplitType::Undefined,
        (abi::COMM_TYPE_SHARED, ..) => SplitType::SharedMemory,
        (abi::COMM_TYPE_HW_UNGUIDED, ..) => SplitType::Unguided,
        (abi::COMM_TYPE_RESOURCE_GUIDED, None, Some("mpi://WORLD")) => SplitType::Job,
        (abi::COMM_TYPE_RESOURCE_GUIDED, None, Some("mpi://SELF")) => SplitType::Process,
        (abi::COMM_TYPE_HW_GUIDED | abi::COMM_TYPE_RESOURCE_GUIDED, resource, _) => match resource {
            Some("mpi_shared_memory") => SplitType::SharedMemory,
            _ => resource.map_or(SplitType::Undefined, SplitType::Resource),
        },
        (1..=11, ..) if *caller == abi::OPEN_MPI => open_mpi_split(kind),
        _ => fail!(
            ERR_ARG,
            "split_type is {kind}, which is neither an MPI_COMM_TYPE_ constant nor MPI_UNDEFINED"
        ),
    };
    let (part, resource) = comm.split_by(kind, key)?;
    if let Some((info, resource)) = info.zip(resource) {
        info.hints().set("mpi_hw_resource_type", resource);
    }
    comm.child_if_any(part)
}

/// `OMPI_COMM_TYPE_HWTHREAD` to `OMPI_COMM_TYPE_CLUSTER`. The third is the first cache, which is a core's.
fn open_mpi_split(kind: i32) -> SplitType<'static> {
    use ferry_runtime::Level::*;
    match kind {
        1..=7 => SplitType::Unit(Some([Thread, Core, Core, L2, L3, Package, Numa][kind as usize - 1])),
        8 | 9 => SplitType::Unit(None),
        _ => SplitType::Job,
    }
}

pub fn intercomm_create(
    local: &Object<Communicator>,
    local_leader: i32,
    peer_comm: Later<&Object<Communicator>>,
    remote_leader: i32,
    tag: u32,
) -> Made {
    let leader = check_leader("local_leader", local_leader, local.group())?;
    let bridge = (local.rank() == leader).then(|| -> Result<_> {
        let peer_comm = peer_comm()?;
        Ok(Bridge::through(peer_comm, check_leader("remote_leader", remote_leader, peer_comm.peers())?, tag))
    });
    local.child(local.join_across(leader, bridge.transpose()?)?)
}

pub fn intercomm_create_from_groups(
    local_group: &Object<ProcessGroup>,
    local_leader: i32,
    remote_group: Later<&Object<ProcessGroup>>,
    remote_leader: i32,
    tag: &str,
    hints: &Hints,
    errhandler: &Object<Errhandler>,
) -> MaybeMade {
    let Some(local) = Comm::from_group(runtime()?, local_group, tag)? else { return Ok(None) };
    let leader = check_leader("local_leader", local_leader, local_group)?;
    let bridge = (local.rank() == leader).then(|| -> Result<_> {
        let remote = remote_group()?;
        Ok(Bridge::to(
            local.runtime(),
            remote.peer(check_leader("remote_leader", remote_leader, remote)?),
            tag,
        ))
    });
    orphan(local.join_across(leader, bridge.transpose()?)?, local_group, hints, errhandler).map(Some)
}

pub fn intercomm_merge(comm: &Object<Communicator>, high: bool) -> Made {
    comm.child(comm.merge(high)?)
}

/// An object for a duplicate of `comm`, with copies of its attributes.
fn copy_of(comm: &Object<Communicator>, duplicate: Comm, hints: &Hints) -> Made {
    let duplicate = comm.child(duplicate)?;
    comm.copy_attributes_to(&duplicate)?;
    comm_set_info(&duplicate, hints).map(|()| duplicate)
}

/// An object for a communicator with no parent to inherit from.
fn orphan(comm: Comm, group: &ProcessGroup, hints: &Hints, errhandler: &Object<Errhandler>) -> Made {
    let comm = Object::create(Communicator::new(comm).in_session(&group.session_buffer))?;
    comm.set_errhandler(errhandler)?;
    comm_set_info(&comm, hints).map(|()| comm)
}

fn check_leader(name: &str, leader: i32, group: &Group) -> Result<u32> {
    match u32::try_from(leader) {
        Ok(rank) if rank < group.size() => Ok(rank),
        _ => fail!(ERR_RANK, "{name} is {leader}, but its group has {} ranks", group.size()),
    }
}
