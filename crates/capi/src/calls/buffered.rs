//! Buffered sends, and their buffers.

use ferry_datatype::Region;
use ferry_runtime::ErrorClass;

use crate::prelude::*;

/// It serves the communicators that have no buffer of their own, nor of their session's.
static PROCESS_BUFFER: Attachment = Attachment::new();

pub fn bsend(data: Data, dest: Option<u32>, tag: u32, comm: &Object<Communicator>) -> Result<()> {
    ibsend(data, dest, tag, comm).map(drop)
}

pub fn ibsend(data: Data, dest: Option<u32>, tag: u32, comm: &Object<Communicator>) -> Result<Request> {
    Ok(send(&data.region(), dest, tag, comm, 0)?)
}

pub fn bsend_init(data: Data, dest: Option<u32>, tag: u32, comm: &Object<Communicator>) -> Result<Request> {
    Ok(persistent(data, dest, tag, comm, 0))
}

pub fn buffer_attach(buffer: Buffer, size: usize) -> Result<()> {
    PROCESS_BUFFER.attach(buffer, size)
}

pub fn buffer_detach() -> Result<(Address, usize)> {
    PROCESS_BUFFER.detach()
}

pub fn buffer_flush() -> Result<()> {
    PROCESS_BUFFER.flush()
}

pub fn buffer_iflush() -> Result<Request> {
    PROCESS_BUFFER.iflush()
}

pub fn comm_attach_buffer(comm: &Object<Communicator>, buffer: Buffer, size: usize) -> Result<()> {
    comm.buffer.attach(buffer, size)
}

pub fn comm_detach_buffer(comm: &Object<Communicator>) -> Result<(Address, usize)> {
    comm.buffer.detach()
}

pub fn comm_flush_buffer(comm: &Object<Communicator>) -> Result<()> {
    comm.buffer.flush()
}

pub fn comm_iflush_buffer(comm: &Object<Communicator>) -> Result<Request> {
    comm.buffer.iflush()
}

pub(crate) fn persistent(
    data: Data,
    dest: Option<u32>,
    tag: u32,
    comm: &Object<Communicator>,
    fingerprint: u32,
) -> Request {
    let (data, kept) = (data.region(), comm.hold());
    comm.runtime().persistent(move || {
        send(&data, dest, tag, &kept, fingerprint).map_err(|error| error.in_context(kept.channel().context()))
    })
}

pub(crate) fn send(
    data: &Region,
    dest: Option<u32>,
    tag: u32,
    comm: &Communicator,
    fingerprint: u32,
) -> ferry_runtime::Result<Request> {
    let Some(dest) = dest else { return Ok(Request::SENT) };
    let of_session = || comm.session_buffer.as_ref()?.buffer();
    let Some(buffer) = comm.buffer.buffer().or_else(of_session).or_else(|| PROCESS_BUFFER.buffer()) else {
        return Err(ferry_runtime::Error::new(
            ErrorClass::Buffer,
            "no buffer is attached; call MPI_Buffer_attach first",
        ));
    };
    buffer.send(comm.channel().with_fingerprint(fingerprint), data, dest, tag).map(|()| Request::SENT)
}
