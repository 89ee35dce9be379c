//! The thread that writes the job's output, so that a slow reader holds up the ranks' output and nothing else.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::control::{Stream, ToAgent};
use crate::run::events::Event;
use crate::run::link::AgentSender;

/// How many files stay open at once. A job may have more ranks than the launcher has descriptors.
const OPEN_FILES: usize = 128;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Sink {
    Own(Stream),
    File(PathBuf),
}

pub enum Task {
    Write(Sink, Vec<u8>),
    Credit(AgentSender, usize),
    Finish,
}

/// A clock that stops during each write, so that a rank which a slow reader holds up in mid-line does not seem silent.
#[derive(Default)]
pub struct Clock(Mutex<(Duration, Option<Instant>)>);

#[derive(Default)]
struct Files {
    open: HashMap<PathBuf, File>,
    /// Those that have been emptied of an earlier run's output.
    begun: HashSet<PathBuf>,
}

impl Clock {
    pub fn now(&self) -> Instant {
        let (lost, stopped_at) = *self.0.lock().unwrap();
        stopped_at.unwrap_or_else(Instant::now) - lost
    }

    fn stopped_during<T>(&self, work: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        self.0.lock().unwrap().1 = Some(start);
        let result = work();
        let mut state = self.0.lock().unwrap();
        *state = (state.0 + start.elapsed(), None);
        result
    }
}

impl Files {
    fn write(&mut self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        if let Some(file) = self.open.get_mut(path) {
            return file.write_all(bytes);
        }
        if self.open.len() == OPEN_FILES {
            self.open.clear();
        }
        // Two patterns may spell one file differently, so it is emptied once and then always appended to.
        let is_new = self.begun.insert(std::path::absolute(path)?);
        if is_new {
            fs::create_dir_all(path.parent().unwrap_or(Path::new("")))?;
        }
        // Opening a pipe twice would show its reader an end in between.
        let _emptied = is_new.then(|| File::create(path)).transpose()?;
        let file = File::options().append(true).open(path)?;
        self.open.entry(path.into()).or_insert(file).write_all(bytes)
    }
}

pub fn write_tasks(queue: &Receiver<Task>, events: &Sender<Event>, clock: &Clock) {
    let (mut files, mut failed) = (Files::default(), HashSet::new());
    for task in queue {
        match task {
            Task::Write(sink, _) if failed.contains(&sink) => {}
            Task::Write(sink, bytes) => {
                let outcome = clock.stopped_during(|| match &sink {
                    Sink::Own(Stream::Out) => Ok(write_all(io::stdout().as_fd(), &bytes)?),
                    Sink::Own(Stream::Err) => Ok(write_all(io::stderr().as_fd(), &bytes)?),
                    Sink::File(path) => files.write(path, &bytes),
                });
                if let Err(error) = outcome {
                    let name = match &sink {
                        Sink::Own(Stream::Out) => "standard output".into(),
                        Sink::Own(Stream::Err) => "standard error".into(),
                        Sink::File(path) => path.display().to_string(),
                    };
                    failed.insert(sink);
                    let _ = events.send(Event::CannotWrite(name, error));
                }
            }
            Task::Credit(agent, bytes) => agent.send(&ToAgent::Credit(bytes)),
            Task::Finish => drop(events.send(Event::Written)),
        }
    }
}

/// Writes all the bytes, even to a non-blocking file. ssh shares the standard streams, and makes them so.
fn write_all(file: BorrowedFd, mut bytes: &[u8]) -> nix::Result<()> {
    while !bytes.is_empty() {
        match nix::unistd::write(file, bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(Errno::EAGAIN | Errno::EINTR) => {
                let _ = poll(&mut [PollFd::new(file, PollFlags::POLLOUT)], PollTimeout::NONE);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
