//! Sends, receives and probes. A buffer whose peer is `MPI_PROC_NULL` is not used, and so not checked.

#![allow(clippy::too_many_arguments, reason = "the standard fixes the parameter lists")]

use ferry_datatype::Region;
use ferry_runtime::strict::{Buffers, Expectation, Transfer};
use ferry_runtime::{Comm, Finished, SendMode};

use super::arguments::{reading, writing};
use super::checks;
use crate::calls::{buffered, partitioned, point_to_point as bodies};
use crate::prelude::*;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Standard,
    Synchronous,
    Ready,
}

/// A send that has been declared to its receiver.
struct Outgoing {
    comm: Comm,
    data: Region,
    dest: Option<u32>,
    tag: u32,
    mode: SendMode,
    fingerprint: u32,
}

pub fn send(data: Data, dest: Option<u32>, tag: u32, comm: &Object<Communicator>) -> Result<()> {
    send_now(declare(data, dest, tag, comm, Mode::Standard))
}

pub fn ssend(data: Data, dest: Option<u32>, tag: u32, comm: &Object<Communicator>) -> Result<()> {
    send_now(declare(data, dest, tag, comm, Mode::Synchronous))
}

pub fn rsend(data: Data, dest: Option<u32>, tag: u32, comm: &Object<Communicator>) -> Result<()> {
    send_now(declare(data, dest, tag, comm, Mode::Ready))
}

pub fn isend(data: Data, dest: Option<u32>, tag: u32, comm: &Object<Communicator>) -> Result<Request> {
    start_send(declare(data, dest, tag, comm, Mode::Standard))
}

pub fn issend(data: Data, dest: Option<u32>, tag: u32, comm: &Object<Communicator>) -> Result<Request> {
    start_send(declare(data, dest, tag, comm, Mode::Synchronous))
}

pub fn irsend(data: Data, dest: Option<u32>, tag: u32, comm: &Object<Communicator>) -> Result<Request> {
    start_send(declare(data, dest, tag, comm, Mode::Ready))
}

pub fn send_init(data: Data, dest: Option<u32>, tag: u32, comm: &Object<Communicator>) -> Result<Request> {
    keep_send(declare(data, dest, tag, comm, Mode::Standard))
}

pub fn ssend_init(data: Data, dest: Option<u32>, tag: u32, comm: &Object<Communicator>) -> Result<Request> {
    keep_send(declare(data, dest, tag, comm, Mode::Synchronous))
}

pub fn rsend_init(data: Data, dest: Option<u32>, tag: u32, comm: &Object<Communicator>) -> Result<Request> {
    keep_send(declare(data, dest, tag, comm, Mode::Ready))
}

pub fn bsend(data: Data, dest: Option<u32>, tag: u32, comm: &Object<Communicator>) -> Result<()> {
    ibsend(data, dest, tag, comm).map(drop)
}

/// The data is copied at once, so nothing is lent.
pub fn ibsend(data: Data, dest: Option<u32>, tag: u32, comm: &Object<Communicator>) -> Result<Request> {
    let (transfer, send) = declare(data, dest, tag, comm, Mode::Standard);
    checks().check_buffers(&transfer.site, &transfer.buffers);
    Ok(buffered::send(&send.data, dest, tag, comm, send.fingerprint)?)
}

pub fn bsend_init(data: Data, dest: Option<u32>, tag: u32, comm: &Object<Communicator>) -> Result<Request> {
    let (transfer, send) = declare(data, dest, tag, comm, Mode::Standard);
    Ok(checks().keep(transfer, buffered::persistent(data, dest, tag, comm, send.fingerprint)))
}

pub fn recv(
    space: Data,
    source: Source,
    tag: Option<u32>,
    comm: &Object<Communicator>,
    status: Option<Status>,
) -> Result<()> {
    let Source::Rank(from) = source else { return bodies::recv(space, source, tag, comm, status) };
    let transfer = expect(Transfer::new(Buffers::default()), space, source, tag, comm);
    report(checks().perform(&transfer, || comm.channel().receive(space.region(), from, tag)), status)
}

pub fn irecv(space: Data, source: Source, tag: Option<u32>, comm: &Object<Communicator>) -> Result<Request> {
    let transfer = expect(Transfer::new(Buffers::default()), space, source, tag, comm);
    Ok(checks().start(transfer, || bodies::start_receive(comm, space.region(), source, tag)))
}

pub fn recv_init(
    space: Data,
    source: Source,
    tag: Option<u32>,
    comm: &Object<Communicator>,
) -> Result<Request> {
    let transfer = expect(Transfer::new(Buffers::default()), space, source, tag, comm);
    Ok(checks().keep(transfer, bodies::recv_init(space, source, tag, comm)?))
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
    let (transfer, send) = declare(data, dest, tag, comm, Mode::Standard);
    let transfer = expect(transfer, space, source, wanted, comm);
    report(checks().perform(&transfer, || send.exchange(space, source, wanted)), status)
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
    let (transfer, send, _storage) = declare_copy(data, dest, tag, comm)?;
    let transfer = expect(transfer, data, source, wanted, comm);
    report(checks().perform(&transfer, || send.exchange(data, source, wanted)), status)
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
    let (transfer, send) = declare(data, dest, tag, comm, Mode::Standard);
    let transfer = expect(transfer, space, source, wanted, comm);
    Ok(checks().start(transfer, || send.start_exchange(space, source, wanted, Vec::new())))
}

pub fn isendrecv_replace(
    data: Data,
    dest: Option<u32>,
    tag: u32,
    source: Source,
    wanted: Option<u32>,
    comm: &Object<Communicator>,
) -> Result<Request> {
    let (transfer, send, storage) = declare_copy(data, dest, tag, comm)?;
    let transfer = expect(transfer, data, source, wanted, comm);
    Ok(checks().start(transfer, || send.start_exchange(data, source, wanted, storage)))
}

pub fn probe(
    source: Source,
    tag: Option<u32>,
    comm: &Object<Communicator>,
    status: Option<Status>,
) -> Result<()> {
    let Source::Rank(from) = source else { return bodies::probe(source, tag, comm, status) };
    let found = comm.channel().probe(from, tag)?;
    checks().check_unexpected(comm, &found);
    report(Ok(found).into(), status)
}

pub fn mprobe(
    source: Source,
    tag: Option<u32>,
    comm: &Object<Communicator>,
    status: Option<Status>,
) -> Result<Held<Message>> {
    let Source::Rank(from) = source else { return bodies::mprobe(source, tag, comm, status) };
    set_aside(comm.channel().mprobe(from, tag)?, comm, status)
}

pub fn improbe(
    source: Source,
    tag: Option<u32>,
    comm: &Object<Communicator>,
    status: Option<Status>,
) -> Result<(bool, Option<Held<Message>>)> {
    let Source::Rank(from) = source else { return bodies::improbe(source, tag, comm, status) };
    let message =
        comm.channel().improbe(from, tag)?.map(|found| set_aside(found, comm, status)).transpose()?;
    Ok((message.is_some(), message))
}

pub fn mrecv(space: Data, message: Held<Message>, status: Option<Status>) -> Result<()> {
    let request = imrecv(space, message)?;
    checks().await_end(request);
    checks().conclude(request, true);
    report(crate::process::runtime()?.wait(request)?, status)
}

pub fn imrecv(space: Data, message: Held<Message>) -> Result<Request> {
    let Message(Some(probed)) = **message else { return bodies::imrecv(space, message) };
    let expects = checks().expect_probed(probed, &space.datatype().layout);
    let mut outcome = Ok(());
    let request = checks().start(Transfer { expects, ..Transfer::new(writing(&space)) }, || {
        bodies::imrecv(space, message).map_err(|error| outcome = Err(error)).unwrap_or(Request::NO_PEER)
    });
    outcome.map(|()| request)
}

/// The program writes its partitions while the request is active, so nothing is lent.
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
    let whole = buf.data(count.saturating_mul(partitions), datatype)?;
    let (transfer, send) = declare(whole, dest, tag, comm, Mode::Standard);
    checks().check_buffers(&transfer.site, &transfer.buffers);
    let data = partitioned::cut(buf, partitions, count, datatype)?.with_fingerprint(send.fingerprint);
    Ok(comm.partitioned_send(data, dest, tag))
}

/// The program may use a partition once it has arrived, so nothing is lent.
pub fn precv_init(
    buf: Buffer,
    partitions: usize,
    count: usize,
    datatype: &'static Object<Type>,
    source: Option<u32>,
    tag: u32,
    comm: &Object<Communicator>,
    hints: &Hints,
) -> Result<Request> {
    let whole = buf.data(count.saturating_mul(partitions), datatype)?;
    let expects = Some(Expectation::of_matched(comm, &datatype.layout));
    let transfer = Transfer { expects, ..Transfer::new(Buffers::default()) };
    if source.is_some() {
        checks().check_buffers(&transfer.site, &writing(&whole));
    }
    Ok(checks()
        .keep(transfer, partitioned::precv_init(buf, partitions, count, datatype, source, tag, comm, hints)?))
}

impl Outgoing {
    fn start(&self) -> Request {
        let channel = self.comm.channel().with_fingerprint(self.fingerprint);
        self.dest.map_or(Request::SENT, |dest| channel.isend(self.data.clone(), dest, self.tag, self.mode))
    }

    fn exchange(&self, space: Data, source: Source, wanted: Option<u32>) -> Finished {
        let runtime = self.comm.runtime();
        if let Err(error) = runtime.check_alive(self.comm.context(), None) {
            return Finished { context: self.comm.context(), ..Err(error).into() };
        }
        let receive = bodies::start_receive(&self.comm, space.region(), source, wanted);
        let sent = runtime.wait_for_own(self.start());
        let received = runtime.wait(receive).expect("the request was just made");
        Finished { error: received.error.or(sent.err()), context: self.comm.context(), ..received }
    }

    fn start_exchange(&self, space: Data, source: Source, wanted: Option<u32>, storage: Vec<u8>) -> Request {
        let receive = bodies::start_receive(&self.comm, space.region(), source, wanted);
        self.comm.runtime().join(self.comm.context(), self.start(), receive, storage)
    }
}

fn declare(data: Data, dest: Option<u32>, tag: u32, comm: &Comm, mode: Mode) -> (Transfer, Outgoing) {
    let transfer = Transfer::new(dest.map(|_| reading(&data)).unwrap_or_default());
    let fingerprint = dest.map_or(0, |dest| {
        checks().declare(
            &transfer.site,
            comm.peers().peer(dest),
            &data.datatype().layout,
            mode == Mode::Ready,
        )
    });
    let mode = if mode == Mode::Synchronous { SendMode::Synchronous } else { SendMode::Standard };
    (transfer, Outgoing { comm: comm.clone(), data: data.region(), dest, tag, mode, fingerprint })
}

/// Declares a send of a copy of the data, and gives the copy's memory too.
fn declare_copy(
    data: Data,
    dest: Option<u32>,
    tag: u32,
    comm: &Comm,
) -> Result<(Transfer, Outgoing, Vec<u8>)> {
    let (mut transfer, send) = declare(data, dest, tag, comm, Mode::Standard);
    checks().check_buffers(&transfer.site, &std::mem::take(&mut transfer.buffers));
    let (copy, storage) = bodies::snapshot(data)?;
    Ok((transfer, Outgoing { data: copy, ..send }, storage))
}

/// Adds a receive to the transfer.
fn expect(mut transfer: Transfer, space: Data, source: Source, tag: Option<u32>, comm: &Comm) -> Transfer {
    if let Source::Rank(from) = source {
        transfer.buffers.written.push(space.region());
        transfer.expects = Some(Expectation::new(comm, from, tag, &space.datatype().layout));
    }
    transfer
}

fn send_now((transfer, send): (Transfer, Outgoing)) -> Result<()> {
    if send.dest.is_none() {
        return bodies::with_nobody(&send.comm, None);
    }
    checks().check_buffers(&transfer.site, &transfer.buffers);
    Ok(send.comm.runtime().wait_for_own(send.start())?)
}

fn start_send((transfer, send): (Transfer, Outgoing)) -> Result<Request> {
    Ok(checks().start(transfer, || send.start()))
}

fn keep_send((transfer, send): (Transfer, Outgoing)) -> Result<Request> {
    let runtime = send.comm.runtime().clone();
    Ok(checks().keep(transfer, runtime.persistent(move || Ok(send.start()))))
}

fn set_aside(
    (message, found): (ferry_runtime::Message, ferry_runtime::Status),
    comm: &Comm,
    status: Option<Status>,
) -> Result<Held<Message>> {
    checks().check_probed(comm, message, &found);
    report(Ok(found).into(), status)?;
    Object::create(Message(Some(message)))
}
