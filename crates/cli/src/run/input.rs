//! Forwards the launcher's standard input to the rank that reads it.

use std::io::{self, ErrorKind, Read};
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;

use super::link::AgentSender;
use crate::control::ToAgent;

const INPUT_PIECE: usize = 256 << 10;
const INPUT_RETRY: Duration = Duration::from_millis(100);

/// Starts the thread that does it. Send to the result each time that the rank has taken a piece.
pub fn forward(sender: AgentSender) -> io::Result<Sender<()>> {
    let (taken, wait) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        let mut piece = vec![0; INPUT_PIECE];
        loop {
            let length = match io::stdin().read(&mut piece) {
                Err(error)
                    if error.kind() == ErrorKind::WouldBlock || error.raw_os_error() == Some(libc::EIO) =>
                {
                    thread::sleep(INPUT_RETRY);
                    continue;
                }
                outcome => outcome.unwrap_or(0),
            };
            sender.send(&ToAgent::Input(piece[..length].into()));
            if length == 0 || wait.recv().is_err() {
                return;
            }
        }
    })?;
    Ok(taken)
}
