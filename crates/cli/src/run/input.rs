//! Forwards the launcher's standard input, a piece at a time, to ranks that cannot read it themselves.

use std::io::{self, ErrorKind, Read};
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;

use super::cluster::{Agent, State};
use super::events::Event;
use crate::control::ToAgent;

const INPUT_PIECE: usize = 256 << 10;
const INPUT_RETRY: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Input {
    /// The agents that have readers.
    readers: Vec<usize>,
    /// Those that have yet to take the last piece.
    behind: Vec<usize>,
    /// Asks the thread for a piece.
    requests: Option<Sender<()>>,
    is_requested: bool,
}

impl Input {
    pub fn start(readers: Vec<usize>, events: Sender<Event>) -> io::Result<Self> {
        if readers.is_empty() {
            return Ok(Self::default());
        }
        let (requests, queue) = mpsc::channel();
        thread::Builder::new()
            .spawn(move || queue.iter().try_for_each(|()| events.send(Event::Input(read_piece()))))?;
        Ok(Self { readers, requests: Some(requests), ..Self::default() })
    }

    /// Asks for the next piece, if every reader is ready for it.
    pub fn advance(&mut self, agents: &[Agent]) {
        let Some(requests) = self.requests.as_ref().filter(|_| !self.is_requested) else { return };
        self.readers.retain(|&host| agents[host].state != State::Finished);
        let is_ready = |host: &usize| agents[*host].state == State::Running && !self.behind.contains(host);
        self.is_requested =
            !self.readers.is_empty() && self.readers.iter().all(is_ready) && requests.send(()).is_ok();
    }

    pub fn pass_on(&mut self, piece: Vec<u8>, agents: &[Agent]) {
        if piece.is_empty() {
            self.requests = None;
        }
        let message = ToAgent::Input(piece);
        self.readers.iter().for_each(|&host| agents[host].link.sender.send(&message));
        (self.behind, self.is_requested) = (self.readers.clone(), false);
    }

    pub fn taken(&mut self, host: usize, wants_more: bool) {
        self.behind.retain(|&other| other != host);
        self.readers.retain(|&other| other != host || wants_more);
    }
}

fn read_piece() -> Vec<u8> {
    let mut piece = vec![0; INPUT_PIECE];
    loop {
        match io::stdin().read(&mut piece) {
            // A terminal gives EIO to a job in the background.
            Err(error)
                if error.kind() == ErrorKind::WouldBlock || error.raw_os_error() == Some(libc::EIO) =>
            {
                thread::sleep(INPUT_RETRY)
            }
            outcome => {
                piece.truncate(outcome.unwrap_or(0));
                return piece;
            }
        }
    }
}
