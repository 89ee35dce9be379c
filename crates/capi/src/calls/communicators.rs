//! What a communicator can be asked and told.

use ferry_runtime::Likeness;

use crate::prelude::*;

/// What a program may promise about its use of a communicator.
const ASSERTIONS: [&str; 5] = [
    "mpi_assert_no_any_tag",
    "mpi_assert_no_any_source",
    "mpi_assert_exact_length",
    "mpi_assert_allow_overtaking",
    "mpi_assert_strict_persistent_collective_ordering",
];

pub fn comm_rank(comm: &Object<Communicator>) -> Result<u32> {
    Ok(comm.rank())
}

pub fn comm_size(comm: &Object<Communicator>) -> Result<u32> {
    Ok(comm.size())
}

pub fn comm_group(comm: &Object<Communicator>) -> Result<Held<ProcessGroup>> {
    ProcessGroup::object_for(comm.group().clone(), &comm.session_buffer)
}

pub fn comm_test_inter(comm: &Object<Communicator>) -> Result<bool> {
    Ok(comm.is_inter())
}

pub fn comm_remote_size(comm: &Object<Communicator>) -> Result<u32> {
    Ok(comm.require_inter()?.size())
}

pub fn comm_remote_group(comm: &Object<Communicator>) -> Result<Held<ProcessGroup>> {
    ProcessGroup::object_for(comm.require_inter()?.clone(), &comm.session_buffer)
}

pub fn comm_compare(one: &Object<Communicator>, other: &Object<Communicator>) -> Result<i32> {
    Ok(match (one.group().compare(other.group()), one.peers().compare(other.peers())) {
        _ if one.context() == other.context() => abi::IDENT,
        (Likeness::Unequal, _) | (_, Likeness::Unequal) => abi::UNEQUAL,
        (Likeness::Identical, Likeness::Identical) => abi::CONGRUENT,
        _ => abi::SIMILAR,
    })
}

pub fn comm_free(comm: &Object<Communicator>) -> Result<()> {
    comm.delete_attributes()?;
    comm.bequeath_errhandler();
    super::processes::forget_if_parent(comm);
    Ok(())
}

pub fn comm_set_info(comm: &Object<Communicator>, hints: &Hints) -> Result<()> {
    for key in ASSERTIONS {
        if let Some(value @ ("true" | "false")) = hints.text(key) {
            lock(&comm.hints).set(key, value);
        }
    }
    Ok(())
}

pub fn comm_get_info(comm: &Object<Communicator>) -> Result<Hints> {
    let mut hints = Hints::default();
    for key in ASSERTIONS {
        hints.set(key, lock(&comm.hints).text(key).unwrap_or("false"));
    }
    hints.set_memory_kinds();
    let limits = comm.limits();
    hints.set("ferry_eager_limit", limits.eager.to_string());
    hints.set("ferry_segment_limit", limits.segment.to_string());
    Ok(hints)
}
