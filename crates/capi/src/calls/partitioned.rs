//! Partitioned sends and receives.

use ferry_runtime::{Partitioned, Partitions};

use crate::args::Resolved;
use crate::prelude::*;
use crate::process::runtime;
use crate::raise::Scope;

pub fn psend_init(
    buf: Buffer,
    partitions: usize,
    count: usize,
    datatype: &'static Object<Type>,
    dest: Option<u32>,
    tag: u32,
    comm: &Object<Communicator>,
    _hints: &Hints,
) -> Result<Request> {
    Ok(comm.partitioned_send(cut(buf, partitions, count, datatype)?, dest, tag))
}

pub fn precv_init(
    buf: Buffer,
    partitions: usize,
    count: usize,
    datatype: &'static Object<Type>,
    source: Option<u32>,
    tag: u32,
    comm: &Object<Communicator>,
    _hints: &Hints,
) -> Result<Request> {
    Ok(comm.partitioned_receive(cut(buf, partitions, count, datatype)?, source, tag))
}

pub fn pready(partition: usize, request: RequestHandle) -> Result<()> {
    pready_list(&[partition], request)
}

pub fn pready_range(low: usize, high: usize, request: RequestHandle) -> Result<()> {
    with(request, |send| {
        if low > high {
            fail!(ERR_ARG, "partition_low is {low}, which is above partition_high, {high}");
        }
        Ok(send.mark_ready(low..=high)?)
    })
}

pub fn pready_list(partitions: &[usize], request: RequestHandle) -> Result<()> {
    with(request, |send| Ok(send.mark_ready(partitions.iter().copied())?))
}

pub fn parrived(request: RequestHandle, partition: usize) -> Result<bool> {
    if request.handle() == abi::REQUEST_NULL {
        return Ok(true);
    }
    with(request, |receive| Ok(receive.has_arrived(partition)?))
}

pub(crate) fn cut(
    buf: Buffer,
    partitions: usize,
    count: usize,
    datatype: &'static Object<Type>,
) -> Result<Partitions> {
    let whole = buf.data(count.saturating_mul(partitions), datatype)?;
    // SAFETY: the size was checked, `partitions` was an `int`, and the program promises the memory during each run.
    Ok(unsafe { Partitions::new(whole.address(), partitions, count, &datatype.layout) })
}

/// An error goes to the request's communicator.
fn with<T>(handle: RequestHandle, call: impl FnOnce(&Partitioned) -> Result<T>) -> Result<T> {
    let Resolved::Plain(request) = handle.resolve()? else {
        fail!(ERR_REQUEST, "request is null or generalised, not partitioned")
    };
    let side = Partitioned::of(runtime()?, request)?;
    call(&side).map_err(|error| error.on(Scope::of_context(side.comm().context())))
}
