//! The agent: one on each host of a job. It starts the ranks there, carries their streams, and reports
//! how they end. It decides nothing, except to end them when the front end is gone.
//!
//! It is two processes. If the one that works is killed, its parent clears up after it.

mod binding;
mod door;
mod rank;
mod spawn;
mod streams;
mod sweep;
mod uplink;
mod wire;

use std::collections::HashSet;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::wait::{WaitStatus, waitpid};

use self::door::Door;
use self::rank::Rank;
use self::spawn::Failure;
use self::streams::Streams;
use self::uplink::Uplink;
use crate::control::{Order, Plan, Report};
use crate::sys::{self, Reaped};

/// How long the ranks' children, such as a `tee`, may go on writing after the last rank has ended.
const LAST_WORDS: Duration = Duration::from_secs(1);

struct Agent {
    plan: Plan,
    uplink: Uplink,
    signals: SignalFd,
    door: Door,
    streams: Streams,
    ranks: Vec<Rank>,
    ask_at: Option<Instant>,
    kill_at: Option<Instant>,
    leave_at: Option<Instant>,
    /// The agent has told the ranks to end, so how they do is no news.
    asked: bool,
    /// The user has sent SIGTERM, and the ranks may be saving their work.
    terminating: bool,
}

/// The descriptors that `poll` picked.
struct Ready(HashSet<RawFd>);

pub fn main(is_sealed: bool) -> Result<u8> {
    // Out of the terminal's reach: signals come from the front end, once.
    let _ = nix::unistd::setsid();
    SigSet::all().thread_set_mask()?;
    sys::restore_default(Signal::SIGCHLD);
    sweep::adopt_orphans();
    // SAFETY: the agent starts no thread.
    if let Some(worker) = unsafe { sys::fork() }? {
        let status = waitpid(worker, None);
        sweep::sweep();
        return Ok(match status? {
            WaitStatus::Exited(_, status) => status as u8,
            WaitStatus::Signaled(_, signal, _) => 128 + signal as u8,
            _ => 1,
        });
    }
    sweep::adopt_orphans();
    // A front end that has gone before sending the plan has already said why.
    let Ok((uplink, plan)) = Uplink::open(is_sealed) else { return Ok(1) };
    let mut agent = Agent::new(plan, uplink)?;
    if let Err(Failure(status, message)) = agent.run() {
        agent.uplink.send(&Report::Failed { status, message });
    }
    agent.finish();
    Ok(0)
}

impl Agent {
    fn new(plan: Plan, uplink: Uplink) -> Result<Self> {
        let watched = Signal::SIGCHLD | Signal::SIGTERM;
        Ok(Self {
            signals: SignalFd::with_flags(&watched, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?,
            door: Door::open(&plan)?,
            plan,
            uplink,
            streams: Streams::default(),
            ranks: Vec::new(),
            ask_at: None,
            kill_at: None,
            leave_at: None,
            asked: false,
            terminating: false,
        })
    }

    fn run(&mut self) -> Result<(), Failure> {
        let _claims = spawn::start_all(&self.plan, &mut self.ranks, &mut self.streams, &mut self.uplink)?;
        if self.ranks.is_empty() {
            // It serves a program that was started alone, which waits to hear that the door is open.
            self.uplink.send(&Report::Heartbeat);
        }
        while !self.is_over() {
            let ready =
                self.wait().map_err(|error| Failure(1, format!("cannot watch the ranks: {error}")))?;
            for order in self.uplink.receive() {
                self.obey(order);
            }
            self.streams.serve(&ready, &mut self.uplink);
            self.door.serve(&ready, &self.plan, &mut self.ranks, &mut self.uplink);
            self.watch_ranks();
            self.uplink.tend();
        }
        if self.uplink.lost {
            // If the link comes back, the front end must not take the ranks' end for success.
            return Err(Failure(
                1,
                "killed, because the host lost touch with mpiexec (FERRY_HOST_TIMEOUT)".into(),
            ));
        }
        Ok(())
    }

    fn wait(&self) -> nix::Result<Ready> {
        let signals = PollFd::new(self.signals.as_fd(), PollFlags::POLLIN);
        let mut watched: Vec<_> = self
            .uplink
            .watch()
            .chain(self.streams.watch())
            .chain(self.door.watch())
            .chain([signals])
            .collect();
        let deadlines = [self.ask_at, self.kill_at, self.leave_at, self.uplink.deadline()];
        let deadline = deadlines.into_iter().chain(self.ranks.iter().map(Rank::deadline)).flatten().min();
        let timeout =
            deadline.map(|due| due.saturating_duration_since(Instant::now()) + Duration::from_millis(1));
        match poll(
            &mut watched,
            timeout.and_then(|timeout| timeout.try_into().ok()).unwrap_or(PollTimeout::NONE),
        ) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => return Err(error),
        }
        Ok(Ready(
            watched.iter().filter(|fd| fd.any() != Some(false)).map(|fd| fd.as_fd().as_raw_fd()).collect(),
        ))
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Fenced(puts) => self.door.release(puts),
            Order::Answer { ticket, answer } => self
                .door
                .answer(ticket, answer.open(&self.plan.key).unwrap_or_else(|error| Err(error.to_string()))),
            Order::Input(bytes) => self.streams.give_input(&bytes),
            Order::Credit(bytes) => self.streams.credit(bytes),
            Order::Signal(number) => {
                Signal::try_from(number).into_iter().for_each(|signal| self.pass_on(signal))
            }
            Order::BreakIn => {
                let debugged =
                    self.ranks.iter().filter(|rank| Some(rank.seat.rank) == self.plan.debugged_rank);
                debugged.for_each(|rank| rank.signal_program(Signal::SIGINT));
            }
            Order::End { ask_after, kill_after } => {
                let sooner = |due: Option<Instant>, delay: Option<Duration>| {
                    due.into_iter().chain(delay.map(|delay| Instant::now() + delay)).min()
                };
                self.ask_at = sooner(self.ask_at, ask_after.filter(|_| !self.asked));
                self.kill_at = sooner(self.kill_at, Some(kill_after));
            }
            Order::Start(_) | Order::Heartbeat => {}
        }
    }

    fn pass_on(&mut self, signal: Signal) {
        self.terminating |= signal == Signal::SIGTERM;
        for rank in &self.ranks {
            match signal {
                Signal::SIGTERM | Signal::SIGUSR1 | Signal::SIGUSR2 => rank.signal_program(signal),
                _ => rank.signal_all(signal),
            }
        }
    }

    fn watch_ranks(&mut self) {
        while let Ok(Some(signal)) = self.signals.read_signal() {
            if signal.ssi_signo == Signal::SIGTERM as u32 {
                self.uplink.send(&Report::Terminated);
            }
        }
        while let Reaped::Child(pid, status) = sys::reap() {
            if let Some(rank) = self.ranks.iter_mut().find(|rank| rank.pid == pid && rank.exit.is_none()) {
                rank.exit = Some(status);
            }
        }
        for rank in self.ranks.iter_mut().filter(|rank| !rank.ended) {
            let Some(exit) = rank.ending(self.terminating || self.asked) else { continue };
            rank.ended = true;
            if !self.asked && !rank.aborted {
                self.uplink.send(&Report::Ended { rank: rank.seat.rank, exit, phase: rank.phase });
            }
        }
        if self.ask_at.take_if(|due| *due <= Instant::now()).is_some() {
            self.asked = true;
            self.ranks.iter().for_each(|rank| rank.signal_all(Signal::SIGTERM));
        }
    }

    fn is_over(&mut self) -> bool {
        let now = Instant::now();
        if self.uplink.lost || self.kill_at.is_some_and(|due| due <= now) {
            return true;
        }
        if self.kill_at.is_some() {
            // A rank that has aborted waits to be killed, but not before its peers on other hosts.
            let may_kill = self.asked || self.ranks.len() == self.plan.size as usize;
            return self.ranks.iter().all(|rank| rank.ended || rank.aborted && may_kill);
        }
        if self.ranks.is_empty() || !self.ranks.iter().all(|rank| rank.ended) {
            return false;
        }
        if self.leave_at.is_none() || self.streams.is_backed_up() {
            self.leave_at = (!self.streams.is_backed_up()).then_some(now + LAST_WORDS);
        }
        self.streams.all_closed() || self.leave_at.is_some_and(|due| due <= now)
    }

    fn finish(mut self) {
        self.uplink.tend();
        self.ranks.iter().for_each(|rank| rank.signal_all(Signal::SIGKILL));
        sweep::sweep();
        self.streams.drain(&mut self.uplink);
        self.uplink.close();
    }
}

impl Ready {
    fn has(&self, file: &impl AsRawFd) -> bool {
        self.0.contains(&file.as_raw_fd())
    }
}
