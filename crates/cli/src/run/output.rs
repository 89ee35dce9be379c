//! The launcher's own standard output and error.
//!
//! A thread writes them, so that a slow reader holds up the ranks' output and nothing else.

use std::io;
use std::mem;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::fstat;

use super::events::Event;
use super::lines::Lines;
use super::link::AgentSender;
use crate::control::{Stream, ToAgent};

/// What starts each line of a rank's.
#[derive(Clone, Copy, Default)]
pub enum Prefix {
    #[default]
    None,
    Rank,
    Tag,
}

/// A job, one of its ranks, and which of that rank's streams.
type Writer = (usize, u32, Stream);

pub struct Output {
    /// By [`Stream`]. `None` is the launcher as a writer.
    lines: [Lines<Option<Writer>>; 2],
    /// Both streams go to one place, where their lines could mix.
    joined: bool,
    prefix: Prefix,
    tasks: Sender<Task>,
    clock: Arc<Clock>,
}

/// A clock that stops during each write, so that a rank which a slow reader holds up in mid-line does not seem silent.
#[derive(Default)]
struct Clock(Mutex<(Duration, Option<Instant>)>);

enum Task {
    Write(Stream, Vec<u8>),
    Credit(AgentSender, usize),
    Finish,
}

impl Output {
    pub fn start(prefix: Prefix, events: Sender<Event>) -> io::Result<Self> {
        let (tasks, queue) = mpsc::channel();
        let clock = Arc::<Clock>::default();
        let shared = clock.clone();
        thread::Builder::new().spawn(move || write_tasks(&queue, &events, &shared))?;
        let identity = |file: BorrowedFd| fstat(file).map(|status| (status.st_dev, status.st_ino));
        let joined = identity(io::stdout().as_fd()) == identity(io::stderr().as_fd());
        Ok(Self { lines: [Lines::new(), Lines::new()], joined, prefix, tasks, clock })
    }

    /// Prints a rank's output, and gives the agent credit for the bytes once the writing thread has caught up with them.
    pub fn write(&mut self, (job, rank, stream): Writer, bytes: &[u8], agent: &AgentSender) {
        let prefix = match (self.prefix, stream) {
            (Prefix::None, _) => String::new(),
            (Prefix::Rank, _) if job == 0 => format!("[{rank}] "),
            (Prefix::Rank, _) => format!("[{job}.{rank}] "),
            (Prefix::Tag, Stream::Out) => format!("[{},{rank}]<stdout>: ", job + 1),
            (Prefix::Tag, Stream::Err) => format!("[{},{rank}]<stderr>: ", job + 1),
        };
        let now = self.clock.now();
        self.lines_of(stream).write(Some((job, rank, stream)), prefix, bytes, now);
        self.advance();
        let _ = self.tasks.send(Task::Credit(agent.clone(), bytes.len()));
    }

    pub fn say(&mut self, message: &str) {
        let now = self.clock.now();
        self.lines_of(Stream::Err).write(None, String::new(), format!("ferry: {message}\n").as_bytes(), now);
        self.advance();
    }

    pub fn deadline(&self) -> Option<Instant> {
        let due = self.lines.iter().filter_map(Lines::deadline).min()?;
        Some(Instant::now() + due.saturating_duration_since(self.clock.now()).max(Duration::from_millis(10)))
    }

    pub fn advance(&mut self) {
        for (lines, stream) in self.lines.iter_mut().zip([Stream::Out, Stream::Err]) {
            lines.advance(self.clock.now());
            if !lines.merged.is_empty() {
                let _ = self.tasks.send(Task::Write(stream, mem::take(&mut lines.merged)));
            }
        }
    }

    /// Lets through all that waits. [`Event::Written`] follows.
    pub fn finish(&mut self) {
        self.lines.iter_mut().for_each(Lines::finish);
        self.advance();
        let _ = self.tasks.send(Task::Finish);
    }

    fn lines_of(&mut self, stream: Stream) -> &mut Lines<Option<Writer>> {
        &mut self.lines[if self.joined { 0 } else { stream as usize }]
    }
}

impl Clock {
    fn now(&self) -> Instant {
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

fn write_tasks(queue: &Receiver<Task>, events: &Sender<Event>, clock: &Clock) {
    let (out, err) = (io::stdout(), io::stderr());
    let mut files = [Some(out.as_fd()), Some(err.as_fd())];
    for task in queue {
        match task {
            Task::Write(stream, bytes) => {
                if let Some(Err(error)) =
                    files[stream as usize].map(|file| clock.stopped_during(|| write_all(file, &bytes)))
                {
                    files[stream as usize] = None;
                    let _ = events.send(Event::CannotWrite(stream, error.into()));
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
