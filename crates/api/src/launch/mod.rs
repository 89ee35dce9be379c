//! A launcher for one host, so that tests and small runs need nothing installed.

mod agent;
pub(crate) mod testing;

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use agent::{Agent, Standing};
use ferry_bootstrap::wire;

use crate::{Error, ErrorKind, Result};

/// It keeps a thread and a few descriptors for each rank.
const MOST_RANKS: usize = 256;
/// How often the ranks are looked at.
const TICK: Duration = Duration::from_millis(5);

/// Why a job failed.
struct Failure {
    /// `None` if time ran out.
    rank: Option<usize>,
    status: u8,
    cause: String,
}

/// Dropping it ends the ranks.
struct Job {
    agent: Agent,
    ranks: Vec<Child>,
}

/// Runs copies of this program, and gives the job's exit status.
pub(crate) fn this_program(ranks: usize) -> Result<u8> {
    let mut job = Job::start(ranks, |rank, command| {
        command.args(std::env::args_os().skip(1)).stdin(if rank == 0 {
            Stdio::inherit()
        } else {
            Stdio::null()
        });
    })?;
    let Err(failure) = job.watch(None) else { return Ok(0) };
    let _ = writeln!(io::stderr(), "ferry: {}", failure.line());
    Ok(failure.status)
}

impl Job {
    fn start(ranks: usize, mut prepare: impl FnMut(usize, &mut Command)) -> Result<Self> {
        if !(1..=MOST_RANKS).contains(&ranks) {
            let message = format!("{ranks} ranks were asked for; give 1 to {MOST_RANKS}, or use `ferry run`");
            return Err(Error::argument(message));
        }
        let mut start = || {
            let mut job = Self { agent: Agent::open(ranks)?, ranks: Vec::new() };
            for rank in 0..ranks {
                let mut command = job.command(rank, ranks)?;
                prepare(rank, &mut command);
                job.ranks.push(command.spawn()?);
            }
            Ok(job)
        };
        start().map_err(|error: io::Error| {
            Error::new(ErrorKind::Other, format!("cannot start the ranks: {error}"))
        })
    }

    fn command(&self, rank: usize, size: usize) -> io::Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        for (name, _) in std::env::vars_os().filter(|(name, _)| ferry_bootstrap::is_foreign_variable(name)) {
            command.env_remove(name);
        }
        command
            .env(wire::KEY_VARIABLE, hex::encode(self.agent.key()))
            .env(wire::AGENT_VARIABLE, self.agent.name());
        let ranks = [wire::RANK_VARIABLE, "FERRY_RANK", "FERRY_LOCAL_RANK", "MPI_LOCALRANKID"]
            .map(|name| (name, rank));
        let sizes = ["FERRY_SIZE", "FERRY_LOCAL_SIZE", "MPI_LOCALNRANKS"].map(|name| (name, size));
        command.envs(ranks.iter().chain(&sizes).map(|(name, number)| (name, number.to_string())));
        let launcher = std::process::id();
        let die_with_launcher = move || {
            // SAFETY: the call takes only numbers.
            unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong) };
            let is_orphan = std::os::unix::process::parent_id() != launcher;
            if is_orphan { Err(io::ErrorKind::NotFound.into()) } else { Ok(()) }
        };
        // SAFETY: the closure makes two system calls, and neither allocates nor locks.
        unsafe { command.pre_exec(die_with_launcher) };
        Ok(command)
    }

    /// Returns when every rank has finished, or as soon as one has failed.
    fn watch(&mut self, limit: Option<Duration>) -> Result<(), Failure> {
        let began = Instant::now();
        loop {
            let mut is_over = true;
            for rank in 0..self.ranks.len() {
                is_over &= self.has_finished(rank)?;
            }
            if is_over {
                return Ok(());
            }
            if let Some(limit) = limit.filter(|limit| began.elapsed() > *limit) {
                return Err(Failure {
                    rank: None,
                    status: 1,
                    cause: format!("still running after {limit:?}"),
                });
            }
            std::thread::sleep(TICK);
        }
    }

    fn has_finished(&mut self, rank: usize) -> Result<bool, Failure> {
        let blame = |status, cause| Failure { rank: Some(rank), status, cause };
        let exit =
            self.ranks[rank].try_wait().map_err(|error| blame(1, format!("cannot be watched: {error}")))?;
        let (exit, when) = match (self.agent.standing(rank), exit) {
            (Standing::Aborted { code, message }, _) => {
                return Err(blame(ferry_bootstrap::exit_status(code), message));
            }
            (_, None) => return Ok(false),
            (Standing::Finished, Some(exit)) if exit.success() => return Ok(true),
            (Standing::Finished, Some(exit)) => (exit, "after"),
            (Standing::Absent, Some(exit)) => (exit, "before it joined"),
            (Standing::Running, Some(exit)) => (exit, "during"),
        };
        let signal = std::os::unix::process::ExitStatusExt::signal(&exit).map(|signal| 128 + signal);
        Err(blame(
            exit.code().or(signal).unwrap_or(1).max(1) as u8,
            format!("ended {when} the job, with {exit}"),
        ))
    }

    /// All are stopped first, so that none lives to report the loss of another.
    fn end(&mut self) {
        for rank in &mut self.ranks {
            if matches!(rank.try_wait(), Ok(None)) {
                // SAFETY: the call takes only numbers, and the child has not been reaped, so the id is still its own.
                unsafe { libc::kill(rank.id() as libc::pid_t, libc::SIGSTOP) };
            }
        }
        for rank in &mut self.ranks {
            let _ = rank.kill().and_then(|()| rank.wait());
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.end();
    }
}

impl Failure {
    fn line(&self) -> String {
        self.rank.map_or_else(|| self.cause.clone(), |rank| format!("rank {rank}: {}", self.cause))
    }
}
