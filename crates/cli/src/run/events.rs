//! Everything that can happen to the front end, and the thread that waits for signals.

use std::io;
use std::sync::mpsc::Sender;
use std::thread;

use nix::sys::signal::Signal;

use super::link::News;
use crate::sys;

pub enum Event {
    /// With the agent's index.
    Agent(usize, News),
    /// A piece of standard input, empty at its end.
    Input(Vec<u8>),
    Signal(Signal),
    /// The program that started this front end for itself has exited, or is about to.
    SingletonEnded {
        properly: bool,
    },
    CannotWrite(String, io::Error),
    /// All output has been written.
    Written,
}

impl From<(usize, News)> for Event {
    fn from((host, news): (usize, News)) -> Self {
        Self::Agent(host, news)
    }
}

/// Starts the thread that turns signals into events. Call it before any other thread starts. ssh inherits the mask, and so outlives a Ctrl-C.
pub fn watch_signals(events: Sender<Event>) -> io::Result<()> {
    use Signal::*;
    let mut watched = SIGINT | SIGQUIT | SIGTERM | SIGUSR1 | SIGUSR2 | SIGTSTP | SIGHUP | SIGWINCH;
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
