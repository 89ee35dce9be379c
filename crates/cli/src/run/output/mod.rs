//! The job's output: on the launcher's own standard streams, or in files.

mod lines;
mod style;
mod writer;

use std::collections::HashMap;
use std::io;
use std::mem;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::stat::fstat;

use self::lines::Lines;
pub use self::style::{Pattern, Source, Style};
use self::writer::{Clock, Sink, Task};
use super::events::Event;
use super::link::AgentSender;
use crate::control::Stream;

/// A job, one of its ranks, and which of that rank's streams. `None` is the launcher.
type Writer = Option<(usize, u32, Stream)>;

pub struct Output {
    /// Only the sinks that have an unfinished line.
    lines: HashMap<Sink, Lines<Writer>>,
    /// Both streams go to one place, where their lines could mix.
    joined: bool,
    style: Style,
    tasks: Sender<Task>,
    clock: Arc<Clock>,
}

impl Output {
    pub fn start(style: Style, events: Sender<Event>) -> io::Result<Self> {
        let (tasks, queue) = mpsc::channel();
        let clock = Arc::<Clock>::default();
        let shared = clock.clone();
        thread::Builder::new().spawn(move || writer::write_tasks(&queue, &events, &shared))?;
        let identity = |file: BorrowedFd| fstat(file).map(|status| (status.st_dev, status.st_ino));
        let joined = identity(io::stdout().as_fd()) == identity(io::stderr().as_fd());
        Ok(Self { lines: HashMap::new(), joined, style, tasks, clock })
    }

    /// Prints a rank's output. Empty `bytes` end its stream.
    pub fn write(&mut self, source: Source, bytes: &[u8]) {
        let (writer, prefix) = (Some((source.job, source.rank, source.stream)), self.style.prefix(source));
        if let Some(path) = self.style.file(source) {
            if bytes.is_empty() {
                // A silent rank must not seem to have written what an earlier run left there.
                let _ = self.tasks.send(Task::Write(Sink::File(path.clone()), Vec::new()));
            }
            self.merge(Sink::File(path), writer, prefix.clone(), bytes);
        }
        if self.style.shows(source.stream) {
            self.merge(self.own(source.stream), writer, prefix, bytes);
        }
    }

    /// Gives an agent credit for bytes, once the writing thread has caught up with them.
    pub fn credit(&self, agent: &AgentSender, bytes: usize) {
        let _ = self.tasks.send(Task::Credit(agent.clone(), bytes));
    }

    pub fn say(&mut self, message: &str) {
        self.merge(self.own(Stream::Err), None, String::new(), format!("ferry: {message}\n").as_bytes());
    }

    pub fn deadline(&self) -> Option<Instant> {
        let due = self.lines.values().filter_map(Lines::deadline).min()?;
        Some(Instant::now() + due.saturating_duration_since(self.clock.now()).max(Duration::from_millis(10)))
    }

    pub fn advance(&mut self) {
        let now = self.clock.now();
        self.lines.retain(|sink, lines| {
            lines.advance(now);
            if !lines.merged.is_empty() {
                let _ = self.tasks.send(Task::Write(sink.clone(), mem::take(&mut lines.merged)));
            }
            !lines.is_idle()
        });
    }

    /// Lets through all that waits. [`Event::Written`] follows.
    pub fn finish(&mut self) {
        self.lines.values_mut().for_each(Lines::finish);
        self.advance();
        let _ = self.tasks.send(Task::Finish);
    }

    fn merge(&mut self, sink: Sink, writer: Writer, prefix: String, bytes: &[u8]) {
        self.lines.entry(sink).or_insert_with(Lines::new).write(writer, prefix, bytes, self.clock.now());
        self.advance();
    }

    fn own(&self, stream: Stream) -> Sink {
        Sink::Own(if self.joined { Stream::Out } else { stream })
    }
}
