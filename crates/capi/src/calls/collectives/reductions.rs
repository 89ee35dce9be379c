//! Collectives that combine data.

use ferry_datatype::Region;
use ferry_runtime::{Call, Request};

use super::{Role, launch, refuse_alias, refuse_in_place_between_groups};
use crate::args::{Value, input};
use crate::prelude::*;

#[inline]
pub fn reduce(
    sendbuf: Buffer,
    recvbuf: Buffer,
    count: Later<usize>,
    datatype: Later<&'static Object<Type>>,
    op: Later<&'static Object<Op>>,
    root: Root,
    comm: &Object<Communicator>,
    form: Form,
) -> Result<Option<Request>> {
    let role = Role::new(root, comm);
    let (count, datatype, op) = if root == Root::Bystander {
        // It combines nothing, so any valid arguments stand in for its own.
        (
            0,
            input::object::<Type>(Value::new("datatype", abi::BYTE, &abi::STANDARD))?,
            input::object::<Op>(Value::new("op", abi::BOR, &abi::STANDARD))?,
        )
    } else {
        (count()?, datatype()?, op()?)
    };
    let (send, receive) = match (role.has_block, role.is_root) {
        (true, true) => operands(sendbuf, recvbuf, count, datatype, comm)?,
        (true, false) => (Some(sendbuf.data(count, datatype)?.region()), Region::EMPTY),
        (false, true) => (None, recvbuf.data(count, datatype)?.region()),
        (false, false) => (None, Region::EMPTY),
    };
    launch(comm, form, Call::Reduce { send, receive, reducer: op.reducer(datatype)?, root: role.root })
}

#[inline]
pub fn allreduce(
    sendbuf: Buffer,
    recvbuf: Buffer,
    count: usize,
    datatype: &'static Object<Type>,
    op: &Object<Op>,
    comm: &Object<Communicator>,
    form: Form,
) -> Result<Option<Request>> {
    let (send, receive) = operands(sendbuf, recvbuf, count, datatype, comm)?;
    launch(comm, form, Call::Allreduce { send, receive, reducer: op.reducer(datatype)? })
}

pub fn reduce_scatter(
    sendbuf: Buffer,
    recvbuf: Buffer,
    recvcounts: WithLength<Vec<usize>>,
    datatype: &'static Object<Type>,
    op: &Object<Op>,
    comm: &Object<Communicator>,
    form: Form,
) -> Result<Option<Request>> {
    refuse_in_place_between_groups(sendbuf.is_in_place(), comm)?;
    let counts = recvcounts(comm.size() as usize)?;
    let total = counts.iter().fold(0, |total: usize, &count| total.saturating_add(count));
    let send = if sendbuf.is_in_place() { recvbuf } else { sendbuf }.data(total, datatype)?;
    let receive = recvbuf.data(counts[comm.rank() as usize], datatype)?;
    if !sendbuf.is_in_place() {
        refuse_alias(&send, &receive)?;
    }
    let lengths = counts.into_iter().map(|count| count * datatype.layout.size()).collect();
    let reducer = op.reducer(datatype)?;
    launch(
        comm,
        form,
        Call::ReduceScatter { send: send.region(), receive: receive.region(), lengths, reducer },
    )
}

pub fn reduce_scatter_block(
    sendbuf: Buffer,
    recvbuf: Buffer,
    recvcount: usize,
    datatype: &'static Object<Type>,
    op: &Object<Op>,
    comm: &Object<Communicator>,
    form: Form,
) -> Result<Option<Request>> {
    reduce_scatter(sendbuf, recvbuf, &|ranks| Ok(vec![recvcount; ranks]), datatype, op, comm, form)
}

pub fn scan(
    sendbuf: Buffer,
    recvbuf: Buffer,
    count: usize,
    datatype: &'static Object<Type>,
    op: &Object<Op>,
    comm: &Object<Communicator>,
    form: Form,
) -> Result<Option<Request>> {
    refuse_two_groups(comm)?;
    let (send, receive) = operands(sendbuf, recvbuf, count, datatype, comm)?;
    launch(comm, form, Call::Scan { send, receive, reducer: op.reducer(datatype)?, inclusive: true })
}

pub fn exscan(
    sendbuf: Buffer,
    recvbuf: Buffer,
    count: usize,
    datatype: &'static Object<Type>,
    op: &Object<Op>,
    comm: &Object<Communicator>,
    form: Form,
) -> Result<Option<Request>> {
    refuse_two_groups(comm)?;
    let (send, receive) = match comm.rank() {
        // Its receive buffer means nothing, and may be null.
        0 if !sendbuf.is_in_place() => (Some(sendbuf.data(count, datatype)?.region()), Region::EMPTY),
        _ => operands(sendbuf, recvbuf, count, datatype, comm)?,
    };
    launch(comm, form, Call::Scan { send, receive, reducer: op.reducer(datatype)?, inclusive: false })
}

/// The buffers of a rank that both gives and gets `count` items.
#[inline(always)]
fn operands(
    sendbuf: Buffer,
    recvbuf: Buffer,
    count: usize,
    datatype: &'static Object<Type>,
    comm: &Object<Communicator>,
) -> Result<(Option<Region>, Region)> {
    let receive = recvbuf.data(count, datatype)?;
    if sendbuf.is_in_place() {
        refuse_in_place_between_groups(true, comm)?;
        return Ok((None, receive.region()));
    }
    let send = sendbuf.data(count, datatype)?;
    refuse_alias(&send, &receive)?;
    Ok((Some(send.region()), receive.region()))
}

fn refuse_two_groups(comm: &Object<Communicator>) -> Result<()> {
    if comm.is_inter() {
        fail!(ERR_COMM, "comm is an intercommunicator, on which scans are not defined");
    }
    Ok(())
}
