//! The buffer for buffered sends that a process, a session or a communicator may have.

use std::sync::Mutex;

use ferry_runtime::{Request, SendBuffer};

use super::lock;
use crate::args::{Address, Buffer};
use crate::error::Result;
use crate::{fail, process};

#[derive(Default)]
pub struct Attachment(Mutex<Option<Attached>>);

struct Attached {
    address: Address,
    size: usize,
    buffer: SendBuffer,
}

impl Attachment {
    pub const fn new() -> Attachment {
        Attachment(Mutex::new(None))
    }

    pub fn attach(&self, buffer: Buffer, size: usize) -> Result<()> {
        let address = buffer.address();
        let automatic = buffer.is_automatic();
        let size = if automatic { 0 } else { buffer.bytes(size)?.len() };
        let mut attached = lock(&self.0);
        if attached.is_some() {
            fail!(ERR_BUFFER, "a buffer is already attached; detach it first");
        }
        *attached = Some(Attached {
            address,
            size,
            buffer: SendBuffer::new(if automatic { usize::MAX } else { size }),
        });
        Ok(())
    }

    /// Waits for its messages to leave. With no buffer attached, it gives null and zero.
    pub fn detach(&self) -> Result<(Address, usize)> {
        self.flush()?;
        Ok(lock(&self.0).take().map_or((Address::NULL, 0), |attached| (attached.address, attached.size)))
    }

    pub fn flush(&self) -> Result<()> {
        self.buffer().map_or(Ok(()), |buffer| process::runtime().map(|runtime| buffer.flush(runtime)))
    }

    pub fn iflush(&self) -> Result<Request> {
        let runtime = process::runtime()?;
        Ok(self.buffer().map_or(Request::SENT, |buffer| buffer.iflush(runtime, 0)))
    }

    pub fn buffer(&self) -> Option<SendBuffer> {
        lock(&self.0).as_ref().map(|attached| attached.buffer.clone())
    }
}
