//! The launcher that a singleton starts for itself, when it first spawns or publishes a name.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, JoinHandle};

use crate::client::{Error, announce};
use crate::wire::{self, SingletonMessage};
use crate::{JobKey, frame, sys};

pub struct Launcher {
    socket: UnixStream,
    /// Ends this process if the launcher ends the job.
    watcher: JoinHandle<()>,
    is_finishing: Arc<AtomicBool>,
}

impl Launcher {
    /// Starts the launcher, and returns once its PMI server listens.
    pub fn start(key: &JobKey) -> Result<Self, Error> {
        let command = ferry_command();
        let start = || {
            let (mut socket, theirs) = UnixStream::pair()?;
            // Ctrl-C is the program's to handle. If it dies of it, the socket says so.
            let child = Command::new(&command)
                .arg(wire::SINGLETON_FLAG)
                .stdin(OwnedFd::from(theirs))
                .process_group(0)
                .spawn();
            let mut child = child?;
            let greet = socket.write_all(&frame::encode(&SingletonMessage::Key(crate::WIRE_VERSION, *key)));
            if let Err(error) = greet.and_then(|()| socket.read_exact(&mut [0])) {
                let _ = child.wait();
                return Err(io::Error::other(format!("it ended at once ({error})")));
            }
            let (copy, is_finishing) = (socket.try_clone()?, Arc::<AtomicBool>::default());
            let flag = is_finishing.clone();
            let watcher = sys::with_signals_blocked(|| {
                thread::Builder::new().spawn(move || crate::threads::as_own(|| watch(copy, child, &flag)))
            })?;
            Ok(Self { socket, watcher, is_finishing })
        };
        start().map_err(|error: io::Error| {
            let fix = "Put Ferry's bin directory on the PATH, or start the program with mpiexec";
            let cause = match error.kind() {
                io::ErrorKind::WouldBlock => sys::with_remedy(&error),
                _ => format!("{error}. {fix}"),
            };
            Error(format!("cannot start the launcher, {}: {cause}", command.display()))
        })
    }

    /// Tells the launcher whether this process's exit would now be a proper one.
    pub fn may_exit(&self, may_exit: bool) {
        // A launcher that has gone is the watcher's business.
        let _ = (&self.socket).write_all(&frame::encode(&SingletonMessage::MayExit(may_exit)));
    }

    /// Waits for the spawned jobs, as `mpiexec` would. If one fails, this process exits with its status.
    pub fn finish(self) {
        self.is_finishing.store(true, SeqCst);
        let _ = self.socket.shutdown(Shutdown::Write);
        let _ = self.watcher.join();
    }
}

/// Waits for the launcher, and exits if the job has failed. The status comes by the socket, since the program may reap any child of its own.
fn watch(mut socket: UnixStream, mut launcher: Child, is_finishing: &AtomicBool) {
    let mut status = [0];
    if socket.read_exact(&mut status).is_err() {
        announce(0, "lost its launcher");
        status = [1];
    }
    let _ = launcher.wait();
    if status != [0] || !is_finishing.load(SeqCst) {
        sys::flush_streams();
        sys::exit(status[0].into());
    }
}

/// The `ferry` command that was installed with this library. A program that has Ferry linked in uses the `PATH`.
pub fn ferry_command() -> PathBuf {
    let library = sys::own_file().and_then(|file| file.canonicalize().ok());
    let library = library
        .filter(|file| file.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"libferry")));
    let beside = library.and_then(|library| Some(library.parent()?.parent()?.join("bin/ferry")));
    beside.filter(|command| command.is_file()).unwrap_or_else(|| "ferry".into())
}
