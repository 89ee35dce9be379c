//! Collectives. Each body describes its rank's part as a [`Call`], which then runs in the form that was asked for.

pub mod moves;
pub mod neighbours;
pub mod reductions;

use ferry_runtime::{Blocks, Call, Request};

use crate::prelude::*;

#[inline(always)]
fn launch(comm: &Object<Communicator>, form: Form, call: Call) -> Result<Option<Request>> {
    match form {
        Form::Blocking => Ok(comm.collective(&call).map(|()| None)?),
        Form::Immediate => Ok(Some(comm.start_collective(call))),
        Form::Persistent => Ok(Some(comm.persistent_collective(call))),
    }
}

/// What a rank does in a collective with a root.
#[derive(Clone, Copy)]
struct Role {
    root: ferry_runtime::Root,
    is_root: bool,
    /// Whether it has a block of its own, which between two groups the root's group has not.
    has_block: bool,
}

impl Role {
    #[inline]
    fn new(root: Root, comm: &Object<Communicator>) -> Role {
        match root {
            Root::Rank(rank) => Role {
                root: ferry_runtime::Root::Rank(rank as usize),
                is_root: rank == comm.rank() && !comm.is_inter(),
                has_block: true,
            },
            Root::Here => Role { root: ferry_runtime::Root::Here, is_root: true, has_block: false },
            Root::Bystander => {
                Role { root: ferry_runtime::Root::Companion, is_root: false, has_block: false }
            }
        }
    }
}

fn varying(blocks: &[Data]) -> Blocks {
    Blocks::varying(blocks.iter().map(Data::region).collect())
}

#[inline]
fn refuse_in_place_between_groups(in_place: bool, comm: &Object<Communicator>) -> Result<()> {
    if in_place && comm.is_inter() {
        fail!(ERR_BUFFER, "sendbuf is MPI_IN_PLACE, which an intercommunicator does not allow");
    }
    Ok(())
}

/// The address of the first item's lowest byte.
#[inline]
fn start(data: &Data) -> *mut u8 {
    data.address().wrapping_offset(data.datatype().layout.true_lower_bound())
}

/// Looks only at where the data starts, since datatypes may interleave two buffers in one array.
#[inline]
fn refuse_alias(one: &Data, other: &Data) -> Result<()> {
    if start(one) == start(other) && one.size() > 0 && other.size() > 0 {
        fail!(
            ERR_BUFFER,
            "sendbuf and recvbuf both have data at {:p}; use MPI_IN_PLACE, or two buffers",
            start(one)
        );
    }
    Ok(())
}
