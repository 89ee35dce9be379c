//! Reads and writes frames on non-blocking descriptors.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::frame;

/// Bytes that have arrived, up to the first incomplete frame.
#[derive(Default)]
pub struct Inbox(Vec<u8>);

/// Bytes that the other side has not yet taken.
#[derive(Default)]
pub struct Outbox(VecDeque<u8>);

impl Inbox {
    /// The messages that have arrived, and whether more may come.
    pub fn receive<T: DeserializeOwned>(&mut self, mut source: impl Read) -> (Vec<T>, bool) {
        let open = source.read_to_end(&mut self.0).is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        let mut rest = &self.0[..];
        let mut messages = Vec::new();
        let sound = loop {
            match frame::decode(&mut rest) {
                Ok(Some(message)) => messages.push(message),
                outcome => break outcome.is_ok(),
            }
        };
        self.0.drain(..self.0.len() - rest.len());
        (messages, open && sound)
    }
}

impl Outbox {
    pub fn send(&mut self, message: &impl Serialize) {
        self.push(&frame::encode(message));
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.0.extend(bytes);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Writes what the sink takes without blocking.
    pub fn flush(&mut self, mut sink: impl Write) -> io::Result<()> {
        while !self.0.is_empty() {
            match sink.write(self.0.as_slices().0) {
                Ok(written) => drop(self.0.drain(..written)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
