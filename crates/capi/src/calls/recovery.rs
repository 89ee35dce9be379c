//! Fault tolerance: revoking, agreeing, shrinking, and the failures that a communicator has seen.

use crate::args::KeptInt;
use crate::prelude::*;

pub fn comm_revoke(comm: &Object<Communicator>) -> Result<()> {
    comm.revoke();
    Ok(())
}

pub fn comm_is_revoked(comm: &Object<Communicator>) -> Result<bool> {
    Ok(comm.is_revoked())
}

pub fn comm_shrink(comm: &Object<Communicator>) -> Result<Held<Communicator>> {
    comm.child(comm.shrink()?)
}

pub fn comm_ishrink(comm: &Object<Communicator>) -> Result<(Held<Communicator>, Request)> {
    let (child, fill) = comm.future_child()?;
    Ok((child, comm.start_shrink(fill)))
}

/// The flag is agreed on even when the call reports a failure.
pub fn comm_agree(comm: &Object<Communicator>, flag: i32) -> Result<(i32, Result<()>)> {
    let (flag, outcome) = comm.agree(flag.cast_unsigned());
    Ok((flag.cast_signed(), outcome.map_err(Error::from)))
}

pub fn comm_iagree(comm: &Object<Communicator>, flag: KeptInt) -> Result<Request> {
    Ok(comm.start_agree(flag.get().cast_unsigned(), move |agreed| flag.set(agreed.cast_signed())))
}

pub fn comm_get_failed(comm: &Object<Communicator>) -> Result<Held<ProcessGroup>> {
    ProcessGroup::object_for(comm.failed(), &comm.session_buffer)
}

pub fn comm_ack_failed(comm: &Object<Communicator>, most: usize) -> Result<usize> {
    Ok(comm.acknowledge(most))
}

pub fn comm_failure_ack(comm: &Object<Communicator>) -> Result<()> {
    comm_ack_failed(comm, usize::MAX).map(drop)
}

pub fn comm_failure_get_acked(comm: &Object<Communicator>) -> Result<Held<ProcessGroup>> {
    ProcessGroup::object_for(comm.acknowledged(), &comm.session_buffer)
}
