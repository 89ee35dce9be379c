//! The ranks' standard input, output and error, on the agent's side.

use std::fs::File;
use std::io::{self, ErrorKind, PipeWriter, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::{Command, Stdio};

use ferry_bootstrap::buffers::Outbox;
use ferry_bootstrap::poll::{Interest, Ready};

use super::uplink::Uplink;
use crate::control::{FromAgent, OUTPUT_WINDOW, Stream};
use crate::sys;

const PIECE: u64 = 64 << 10;
/// The most that is read from a stream at the end: more than a pipe or a terminal can hold.
const LEFT_OVER: u64 = 2 << 20;

#[derive(Default)]
pub struct Streams {
    outputs: Vec<Output>,
    /// The bytes that have been sent, and not yet written by the front end.
    in_flight: usize,
    input: Option<PipeWriter>,
    unread: Outbox,
}

struct Output {
    rank: u32,
    stream: Stream,
    file: File,
}

impl Streams {
    pub fn attach(&mut self, command: &mut Command, rank: u32, takes_input: bool) -> io::Result<()> {
        let pipe = || io::pipe().map(|(reader, writer)| (OwnedFd::from(reader), OwnedFd::from(writer)));
        // On a terminal every language writes each line at once, so a rank that is killed loses none.
        let (out, out_writer) = sys::raw_terminal().or_else(|_| pipe())?;
        let (err, err_writer) = pipe()?;
        command.stdin(Stdio::null()).stdout(out_writer).stderr(err_writer);
        for (stream, reader) in [(Stream::Out, out), (Stream::Err, err)] {
            sys::set_nonblocking(&reader, true)?;
            self.outputs.push(Output { rank, stream, file: reader.into() });
        }
        if takes_input {
            let (reader, writer) = io::pipe()?;
            sys::set_nonblocking(&writer, true)?;
            command.stdin(reader);
            self.input = Some(writer);
        }
        Ok(())
    }

    pub fn give_input(&mut self, bytes: &[u8]) {
        self.unread.push(bytes);
        if bytes.is_empty() {
            self.input = None;
        }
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
        let input = self.input.iter().filter(|_| !self.unread.is_empty());
        let outputs = outputs.map(|output| (output.file.as_fd(), Interest::Read));
        outputs.chain(input.map(|input| (input.as_fd(), Interest::Write)))
    }

    pub fn serve(&mut self, ready: &Ready, uplink: &mut Uplink) {
        self.outputs
            .retain(|output| !ready.has(&output.file) || output.forward(PIECE, &mut self.in_flight, uplink));
        let Some(input) = self.input.as_ref().filter(|_| !self.unread.is_empty()) else { return };
        match self.unread.flush(input) {
            Ok(()) if self.unread.is_empty() => uplink.send(&FromAgent::InputTaken),
            Ok(()) => {}
            Err(_) => self.input = None,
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
