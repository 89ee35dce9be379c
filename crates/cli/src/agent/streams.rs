//! The ranks' standard input, output and error, on the agent's side.

use std::fs::File;
use std::io::{self, ErrorKind, PipeWriter, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::{Command, Stdio};

use ferry_bootstrap::buffers::Outbox;
use ferry_bootstrap::poll::{Interest, Ready};

use super::uplink::Uplink;
use crate::control::{FromAgent, OUTPUT_WINDOW, RankOptions, Stream, TerminalSize};
use crate::sys;

const PIECE: u64 = 64 << 10;
/// The most that is read from a stream at the end: more than a pipe or a terminal can hold.
const LEFT_OVER: u64 = 2 << 20;

#[derive(Default)]
pub struct Streams {
    outputs: Vec<Output>,
    /// The bytes that have been sent, and not yet written by the front end.
    in_flight: usize,
    /// The launcher's own standard input, until its reader starts.
    pub own_input: Option<OwnedFd>,
    /// Each reader's pipe, and what it has yet to take.
    inputs: Vec<(PipeWriter, Outbox)>,
    /// The front end waits to hear that the readers have its last piece.
    owes_receipt: bool,
}

struct Output {
    rank: u32,
    stream: Stream,
    file: File,
}

impl Streams {
    pub fn attach(&mut self, command: &mut Command, rank: u32, options: &RankOptions) -> io::Result<()> {
        let pipe = || io::pipe().map(|(reader, writer)| (OwnedFd::from(reader), OwnedFd::from(writer)));
        let mut carry = |stream, (reader, writer): (OwnedFd, OwnedFd)| {
            sys::set_nonblocking(&reader, true)?;
            self.outputs.push(Output { rank, stream, file: reader.into() });
            io::Result::Ok(writer)
        };
        let terminal = options.terminal.and_then(|size| sys::raw_terminal(size).ok());
        let out = carry(Stream::Out, terminal.map_or_else(pipe, Ok)?)?;
        let err = if options.merges_streams { out.try_clone()? } else { carry(Stream::Err, pipe()?)? };
        command.stdin(Stdio::null()).stdout(out).stderr(err);
        if !options.readers.has(rank) {
            return Ok(());
        }
        if let Some(input) = self.own_input.take() {
            command.stdin(input);
        } else {
            let (reader, writer) = io::pipe()?;
            sys::set_nonblocking(&writer, true)?;
            command.stdin(reader);
            self.inputs.push((writer, Outbox::default()));
        }
        Ok(())
    }

    pub fn give_input(&mut self, bytes: &[u8]) {
        self.inputs.iter_mut().for_each(|(_, unread)| unread.push(bytes));
        self.owes_receipt = true;
        if bytes.is_empty() {
            self.inputs.clear();
        }
    }

    pub fn resize(&self, size: TerminalSize) {
        self.outputs.iter().for_each(|output| sys::resize_terminal(&output.file, size));
    }

    pub fn credit(&mut self, bytes: usize) {
        self.in_flight = self.in_flight.saturating_sub(bytes);
    }

    /// Whether whoever reads the job's output is behind, so that the ranks must wait.
    pub fn is_backed_up(&self) -> bool {
        self.in_flight >= OUTPUT_WINDOW
    }

    pub fn all_closed(&self) -> bool {
        self.outputs.is_empty()
    }

    pub fn interests(&self) -> impl Iterator<Item = (BorrowedFd<'_>, Interest)> {
        let outputs = self.outputs.iter().filter(|_| !self.is_backed_up());
        let inputs = self.inputs.iter().filter(|(_, unread)| !unread.is_empty());
        let outputs = outputs.map(|output| (output.file.as_fd(), Interest::Read));
        outputs.chain(inputs.map(|(input, _)| (input.as_fd(), Interest::Write)))
    }

    pub fn serve(&mut self, ready: &Ready, uplink: &mut Uplink) {
        self.outputs
            .retain(|output| !ready.has(&output.file) || output.forward(PIECE, &mut self.in_flight, uplink));
        self.inputs.retain_mut(|(input, unread)| unread.flush(input).is_ok());
        if self.owes_receipt && self.inputs.iter().all(|(_, unread)| unread.is_empty()) {
            self.owes_receipt = false;
            uplink.send(&FromAgent::InputTaken { wants_more: !self.inputs.is_empty() });
        }
    }

    /// Sends what is left, once nothing writes any more.
    pub fn drain(mut self, uplink: &mut Uplink) {
        for output in &self.outputs {
            output.forward(LEFT_OVER, &mut self.in_flight, uplink);
        }
    }
}

impl Output {
    /// Sends what the rank has written. False once the stream has ended, which a terminal reports as an error.
    fn forward(&self, most: u64, in_flight: &mut usize, uplink: &mut Uplink) -> bool {
        let Self { rank, stream, ref file } = *self;
        let mut bytes = Vec::new();
        let open = match file.take(most).read_to_end(&mut bytes) {
            Ok(length) => length as u64 == most,
            Err(error) => error.kind() == ErrorKind::WouldBlock,
        };
        *in_flight += bytes.len();
        if !bytes.is_empty() {
            uplink.send(&FromAgent::Output { rank, stream, bytes });
        }
        if !open {
            uplink.send(&FromAgent::Output { rank, stream, bytes: Vec::new() });
        }
        open
    }
}
