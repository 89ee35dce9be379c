//! Sends, receives and probes. A `dest` of `None` is `MPI_PROC_NULL`.

use ferry_datatype::Region;
use ferry_runtime::{Comm, Finished, SendMode};

use crate::prelude::*;
use crate::process;

#[inline(always)]
pub fn send(data: Data, dest: Option<u32>, tag: u32, comm: &Object<Communicator>) -> Result<()> {
    let Some(dest) = dest else { return with_nobody(comm, None) };
    Ok(comm.channel().send(data.region(), dest, tag, SendMode::Standard)?)
}

pub fn ssend(data: Data, dest: Option<u32>, tag: u32, comm: &Object<Communicator>) -> Result<()> {
    let Some(dest) = dest else { return with_nobody(comm, None) };
    Ok(comm.channel().send(data.region(), dest, tag, SendMode::Synchronous)?)
}

#[inline(always)]
pub fn recv(
    space: Data,
    source: Source,
    tag: Option<u32>,
    comm: &Object<Communicator>,
    status: Option<Status>,
) -> Result<()> {
    let Source::Rank(from) = source else { return with_nobody(comm, status) };
    report(comm.channel().receive(space.region(), from, tag), status)
}

#[inline(always)]
pub fn isend(data: Data, dest: Option<u32>, tag: u32, comm: &Object<Communicator>) -> Result<Request> {
    let Some(dest) = dest else { return Ok(Request::SENT) };
    Ok(comm.channel().isend(data.region(), dest, tag, SendMode::Standard))
}

pub fn issend(data: Data, dest: Option<u32>, tag: u32, comm: &Object<Communicator>) -> Result<Request> {
    Ok(queue_send(comm, data.region(), dest, tag, SendMode::Synchronous))
}

#[inline(always)]
pub fn irecv(space: Data, source: Source, tag: Option<u32>, comm: &Object<Communicator>) -> Result<Request> {
    let Source::Rank(from) = source else { return Ok(Request::NO_PEER) };
    Ok(comm.channel().ireceive(space.region(), from, tag))
}

pub fn send_init(data: Data, dest: Option<u32>, tag: u32, comm: &Object<Communicator>) -> Result<Request> {
    let data = data.region();
    Ok(persistent(comm, move |comm| queue_send(comm, data.clone(), dest, tag, SendMode::Standard)))
}

pub fn ssend_init(data: Data, dest: Option<u32>, tag: u32, comm: &Object<Communicator>) -> Result<Request> {
    let data = data.region();
    Ok(persistent(comm, move |comm| queue_send(comm, data.clone(), dest, tag, SendMode::Synchronous)))
}

pub fn recv_init(
    space: Data,
    source: Source,
    tag: Option<u32>,
    comm: &Object<Communicator>,
) -> Result<Request> {
    let space = space.region();
    Ok(persistent(comm, move |comm| start_receive(comm, space.clone(), source, tag)))
}

pub fn sendrecv(
    data: Data,
    dest: Option<u32>,
    tag: u32,
    space: Data,
    source: Source,
    wanted: Option<u32>,
    comm: &Object<Communicator>,
    status: Option<Status>,
) -> Result<()> {
    report(exchange(comm, (data.region(), dest, tag), (space.region(), source, wanted))?, status)
}

pub fn sendrecv_replace(
    data: Data,
    dest: Option<u32>,
    tag: u32,
    source: Source,
    wanted: Option<u32>,
    comm: &Object<Communicator>,
    status: Option<Status>,
) -> Result<()> {
    let (copy, _storage) = snapshot(data)?;
    report(exchange(comm, (copy, dest, tag), (data.region(), source, wanted))?, status)
}

pub fn isendrecv(
    data: Data,
    dest: Option<u32>,
    tag: u32,
    space: Data,
    source: Source,
    wanted: Option<u32>,
    comm: &Object<Communicator>,
) -> Result<Request> {
    let receive = start_receive(comm, space.region(), source, wanted);
    Ok(comm.runtime().join(
        comm.channel().context(),
        queue_send(comm, data.region(), dest, tag, SendMode::Standard),
        receive,
        Vec::new(),
    ))
}

pub fn isendrecv_replace(
    data: Data,
    dest: Option<u32>,
    tag: u32,
    source: Source,
    wanted: Option<u32>,
    comm: &Object<Communicator>,
) -> Result<Request> {
    let (copy, storage) = snapshot(data)?;
    let receive = start_receive(comm, data.region(), source, wanted);
    Ok(comm.runtime().join(
        comm.channel().context(),
        queue_send(comm, copy, dest, tag, SendMode::Standard),
        receive,
        storage,
    ))
}

pub fn probe(
    source: Source,
    tag: Option<u32>,
    comm: &Object<Communicator>,
    status: Option<Status>,
) -> Result<()> {
    let Source::Rank(from) = source else { return with_nobody(comm, status) };
    describe(comm.channel().probe(from, tag)?, status);
    Ok(())
}

pub fn iprobe(
    source: Source,
    tag: Option<u32>,
    comm: &Object<Communicator>,
    status: Option<Status>,
) -> Result<bool> {
    let Source::Rank(from) = source else { return with_nobody(comm, status).map(|()| true) };
    Ok(comm.channel().iprobe(from, tag)?.map(|found| describe(found, status)).is_some())
}

pub fn mprobe(
    source: Source,
    tag: Option<u32>,
    comm: &Object<Communicator>,
    status: Option<Status>,
) -> Result<Held<Message>> {
    let Source::Rank(from) = source else {
        return with_nobody(comm, status).map(|()| Object::predefined(abi::MESSAGE_NO_PROC));
    };
    let (message, found) = comm.channel().mprobe(from, tag)?;
    describe(found, status);
    Object::create(Message(Some(message)))
}

pub fn improbe(
    source: Source,
    tag: Option<u32>,
    comm: &Object<Communicator>,
    status: Option<Status>,
) -> Result<(bool, Option<Held<Message>>)> {
    let Source::Rank(from) = source else { return Ok((true, Some(mprobe(source, tag, comm, status)?))) };
    let Some((message, found)) = comm.channel().improbe(from, tag)? else { return Ok((false, None)) };
    describe(found, status);
    Ok((true, Some(Object::create(Message(Some(message)))?)))
}

pub fn mrecv(space: Data, message: Held<Message>, status: Option<Status>) -> Result<()> {
    let request = imrecv(space, message)?;
    report(process::runtime()?.wait(request)?, status)
}

pub fn imrecv(space: Data, message: Held<Message>) -> Result<Request> {
    let Message(Some(message)) = **message else { return Ok(Request::NO_PEER) };
    Ok(process::runtime()?.receive_message(message, space.region())?)
}

/// A blocking call with `MPI_PROC_NULL`. It fails on a revoked communicator, as in Open MPI.
#[inline(always)]
pub(crate) fn with_nobody(comm: &Comm, status: Option<Status>) -> Result<()> {
    refuse_revoked(comm)?;
    report(Finished::NO_PEER, status)
}

/// It takes no status, which every caller would then build in memory.
#[cold]
#[inline(never)]
fn refuse_revoked(comm: &Comm) -> Result<()> {
    Ok(comm.runtime().check_alive(comm.context(), None)?)
}

/// One copy of the send path, for the calls that need not have their own.
#[inline(never)]
fn queue_send(comm: &Comm, data: Region, dest: Option<u32>, tag: u32, mode: SendMode) -> Request {
    let Some(dest) = dest else { return Request::SENT };
    comm.channel().isend(data, dest, tag, mode)
}

/// The same for the receive path.
#[inline(never)]
pub(crate) fn start_receive(comm: &Comm, space: Region, source: Source, tag: Option<u32>) -> Request {
    let Source::Rank(from) = source else { return Request::NO_PEER };
    comm.channel().ireceive(space, from, tag)
}

fn persistent(comm: &Comm, start: impl Fn(&Comm) -> Request + Send + 'static) -> Request {
    let kept = comm.clone();
    comm.runtime().persistent(move || Ok(start(&kept)))
}

fn exchange(
    comm: &Object<Communicator>,
    (data, dest, tag): (Region, Option<u32>, u32),
    (space, source, wanted): (Region, Source, Option<u32>),
) -> Result<Finished> {
    let Source::Rank(from) = source else {
        with_nobody(comm, None)?;
        comm.runtime().wait_for_own(queue_send(comm, data, dest, tag, SendMode::Standard))?;
        return Ok(Finished::NO_PEER);
    };
    Ok(match dest {
        Some(to) => comm.channel().send_receive((data, to, tag), (space, from, wanted)),
        // A wait for a request would leave an interrupted receive posted.
        None => comm.channel().receive(space, from, wanted),
    })
}

/// A copy of the data, and its memory, which must outlive the send.
pub(crate) fn snapshot(data: Data) -> Result<(Region, Vec<u8>)> {
    let mut storage = data.region().try_to_vec()?;
    // SAFETY: moving a vector does not move its bytes, and both callers keep it until their send has ended.
    Ok((unsafe { Region::bytes(storage.as_mut_ptr(), storage.len()) }, storage))
}

fn describe(found: ferry_runtime::Status, status: Option<Status>) {
    if let Some(status) = status {
        status.fill(&found);
    }
}
