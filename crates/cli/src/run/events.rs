//! Everything that can happen to the front end, and the threads that wait for signals and input.

use std::io::{self, ErrorKind, Read};
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;

use nix::sys::signal::Signal;

use super::link::Orders;
use crate::control::{Order, Report, Stream};
use crate::sys;

const INPUT_PIECE: usize = 256 << 10;
const INPUT_RETRY: Duration = Duration::from_millis(100);

pub enum Event {
    Greeted {
        host: usize,
    },
    Report {
        host: usize,
        report: Report,
    },
    Closed {
        host: usize,
        complaint: Option<String>,
    },
    Signal(Signal),
    /// The program that started this front end for itself has exited, or is about to.
    AdopteeEnded {
        properly: bool,
    },
    CannotWrite(Stream, io::Error),
    /// All output has been written.
    Written,
}

/// Call before any other thread starts. ssh inherits the mask, and so outlives a Ctrl-C.
pub fn watch_signals(events: Sender<Event>) -> io::Result<()> {
    use Signal::*;
    let mut watched = SIGINT | SIGQUIT | SIGTERM | SIGUSR1 | SIGUSR2 | SIGTSTP | SIGHUP;
    // With SIGTTIN blocked, reading the terminal from the background fails instead of stopping us.
    (watched | SIGTTIN).thread_block()?;
    sys::restore_default(SIGCHLD);
    // `nohup` asks this way to be left alone.
    if sys::is_ignored(SIGHUP) {
        watched.remove(SIGHUP);
    }
    thread::Builder::new().spawn(move || {
        while watched.wait().is_ok_and(|signal| events.send(Event::Signal(signal)).is_ok()) {}
    })?;
    Ok(())
}

/// Forwards standard input. Send to the result each time that the rank has taken a piece.
pub fn forward_input(orders: Orders) -> io::Result<Sender<()>> {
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
            orders.send(&Order::Input(piece[..length].into()));
            if length == 0 || wait.recv().is_err() {
                return;
            }
        }
    })?;
    Ok(taken)
}
