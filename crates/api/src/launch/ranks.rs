//! Starts copies of this program as the ranks of one job, and watches how they end.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use ferry_bootstrap::server::{self, Client, Event, LocalJob, LocalRank, Phase, PmiServer};
use ferry_bootstrap::sys;
use ferry_settings::{Settings, table};

use crate::{Error, ErrorKind, Result};

/// The launcher keeps a few descriptors for each rank.
const MOST_RANKS: usize = 256;
/// The longest time between looks at the ranks' exit statuses.
const TICK: Duration = Duration::from_millis(5);
/// How long a death is held back, as `mpiexec` does, so that the others can finish the calls that the rank had its part in.
const DEATH_DELAY: Duration = Duration::from_millis(100);

/// A running job's processes. Dropping it ends them.
pub(super) struct Ranks {
    server: PmiServer,
    /// Of the ranks that have crashed.
    stacks: BTreeMap<usize, String>,
    pub children: Vec<Child>,
    /// The deaths that the job has outlived.
    deaths: Vec<Failure>,
    /// The names of those that the others have yet to hear of, and when they will.
    held_back: Vec<(Instant, u64)>,
}

/// Why a job failed.
pub(super) struct Failure {
    /// `None` if no rank is to blame.
    pub rank: Option<usize>,
    pub status: u8,
    cause: String,
}

impl Ranks {
    pub fn start(count: usize, mut prepare: impl FnMut(usize, &mut Command)) -> Result<Self> {
        if !(1..=MOST_RANKS).contains(&count) {
            let message = format!("{count} ranks were asked for; give 1 to {MOST_RANKS}, or use `ferry run`");
            return Err(Error::argument(message));
        }
        let settings = Settings::load().map_err(|error| Error::new(ErrorKind::Other, error.to_string()))?;
        let tolerates_failures = settings.value(&table::FAULT_TOLERANCE).is_on();
        let mut start = || {
            let (key, size) = (sys::random()?, count as u32);
            let local = (0..size).map(|rank| LocalRank { rank, program: 0 }).collect();
            let job = LocalJob {
                key,
                host_number: 0,
                size,
                universe_size: size,
                ranks: local,
                parent: None,
                tolerates_failures,
            };
            let mut ranks = Self {
                server: PmiServer::open(job)?,
                children: Vec::new(),
                stacks: BTreeMap::new(),
                deaths: Vec::new(),
                held_back: Vec::new(),
            };
            for rank in 0..count {
                let mut command = Command::new(std::env::current_exe()?);
                server::withhold_foreign_variables(&mut command);
                ranks.server.invite(&mut command, rank);
                sys::die_with_parent(&mut command);
                prepare(rank, &mut command);
                ranks.children.push(command.spawn()?);
            }
            Ok(ranks)
        };
        start().map_err(|error: io::Error| {
            Error::new(ErrorKind::Other, format!("cannot start the ranks: {}", sys::with_remedy(&error)))
        })
    }

    /// Serves the ranks until all have ended, or one has failed in a way that the others cannot outlive.
    pub fn watch(&mut self, limit: Option<Duration>) -> Result<(), Failure> {
        let began = Instant::now();
        loop {
            self.serve()?;
            let mut is_over = true;
            for rank in 0..self.children.len() {
                is_over &= self.has_finished(rank)?;
            }
            if is_over {
                let any_survived = self.deaths.len() < self.children.len();
                let cause = "every rank has died".into();
                return if any_survived {
                    Ok(())
                } else {
                    Err(Failure { rank: None, status: self.deaths[0].status, cause })
                };
            }
            if let Some(limit) = limit.filter(|limit| began.elapsed() > *limit) {
                return Err(Failure {
                    rank: None,
                    status: 1,
                    cause: format!("still running after {limit:?}"),
                });
            }
        }
    }

    /// Kills the ranks, and writes their report if they have one. It stops them all first, so that none lives to
    /// report the loss of another.
    pub fn end(&mut self) {
        self.server.refresh_records();
        for child in &mut self.children {
            if matches!(child.try_wait(), Ok(None)) {
                // SAFETY: the call takes only numbers, and the child has not been reaped, so the id is still its own.
                unsafe { libc::kill(child.id() as libc::pid_t, libc::SIGSTOP) };
            }
        }
        for child in &mut self.children {
            let _ = child.kill().and_then(|()| child.wait());
        }
        let mut records = ferry_runtime::Collector::default();
        self.server.take_records().for_each(|record| records.add(record));
        records.write().iter().for_each(|message| eprintln!("ferry: {message}"));
    }

    fn serve(&mut self) -> Result<(), Failure> {
        let failed =
            |error| Failure { rank: None, status: 1, cause: format!("cannot watch the ranks: {error}") };
        for (_, name) in self.held_back.extract_if(.., |(due, _)| *due <= Instant::now()) {
            self.server.announce_deaths(&[name]);
        }
        let events = self.server.serve_within(TICK).map_err(failed)?;
        self.handle(events)
    }

    fn handle(&mut self, events: Vec<Event>) -> Result<(), Failure> {
        for event in events {
            match event {
                Event::FenceFull(puts) => self.server.end_fence(puts),
                Event::Service { ticket, .. } => self
                    .server
                    .answer(ticket, Err("this launcher cannot spawn or keep names. Use `ferry run`".into())),
                Event::Aborted { rank, code, message } => {
                    let status = ferry_bootstrap::exit_status(code);
                    return Err(Failure { rank: Some(rank as usize), status, cause: message });
                }
                Event::Crashed { rank, record } => {
                    let rows = ferry_runtime::site::crash::describe(&[&record]).concat();
                    let stack = ferry_runtime::site::crash::paragraph("\nIt crashed", &rows);
                    self.stacks.insert(rank as usize, stack);
                }
                Event::FirstJoined | Event::FenceBegun | Event::AllWatching(_) => {}
            }
        }
        Ok(())
    }

    fn has_finished(&mut self, rank: usize) -> Result<bool, Failure> {
        let blame = |status, cause| Failure { rank: Some(rank), status, cause };
        let exit = self.children[rank]
            .try_wait()
            .map_err(|error| blame(1, format!("cannot be watched: {error}")))?;
        let Some(exit) = exit else { return Ok(false) };
        if self.deaths.iter().any(|death| death.rank == Some(rank)) {
            return Ok(true);
        }
        let Client { phase, watching, .. } = *self.server.client(rank);
        let when = match phase {
            Phase::Finalized if exit.success() => return Ok(true),
            Phase::Finalized => "after",
            Phase::BeforeInit => "before it joined",
            Phase::Running => "during",
        };
        let status = exit.code().or(exit.signal().map(|signal| 128 + signal)).unwrap_or(1).max(1);
        // Its last words may still be in its socket.
        let served = self.serve();
        let stack = self.stacks.remove(&rank).unwrap_or_default();
        let failure = blame(status as u8, format!("ended {when} the job, with {exit}{stack}"));
        let is_death = phase != Phase::Finalized || exit.signal().is_some();
        let Some(job) = watching.filter(|_| is_death) else { return Err(failure) };
        served?;
        let _ = writeln!(io::stderr(), "ferry: {failure}");
        self.deaths.push(failure);
        self.held_back.push((Instant::now() + DEATH_DELAY, job.wrapping_add(rank as u64)));
        let events = self.server.bury(rank);
        self.handle(events).map(|()| true)
    }
}

impl Drop for Ranks {
    fn drop(&mut self) {
        self.end();
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.rank {
            Some(rank) => write!(f, "rank {rank}: {}", self.cause),
            None => f.write_str(&self.cause),
        }
    }
}
