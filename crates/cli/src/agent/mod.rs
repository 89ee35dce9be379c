//! The agent: one on each host of a job. It starts the ranks there, carries their streams, and reports
//! how they end. It decides nothing, except to end them when the front end is gone.
//!
//! It is two processes. The child does the work, and the parent kills what is left if the child is killed.

mod binding;
mod rank;
mod spawn;
mod strays;
mod streams;
mod sweep;
mod uplink;

use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ferry_bootstrap::poll::{self, Interest, Ready};
use ferry_bootstrap::seal::{Public, Seal, Sealed};
use ferry_bootstrap::server::{Client, Event, PmiServer};
use ferry_runtime::Survey;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::wait::{WaitStatus, waitpid};

use self::rank::Rank;
use self::spawn::Failure;
use self::strays::Lookout;
use self::streams::Streams;
use self::uplink::Uplink;
use crate::control::{FromAgent, Plan, ToAgent};
use crate::sys::{self, Reaped};

/// How long the ranks' children, such as a `tee`, may go on writing after the last rank has ended.
const DRAIN_TIME: Duration = Duration::from_secs(1);

struct Agent {
    plan: Plan,
    uplink: Uplink,
    signals: SignalFd,
    server: PmiServer,
    streams: Streams,
    lookout: Lookout,
    /// In the order of the server's clients.
    ranks: Vec<Rank>,
    term_at: Option<Instant>,
    kill_at: Option<Instant>,
    leave_at: Option<Instant>,
    /// The agent has sent SIGTERM to end the ranks, so their exits are not failures.
    sent_term: bool,
    /// The user has sent SIGTERM, and the ranks may be saving their work.
    terminating: bool,
}

/// With a `seal`, the plan comes sealed: from the owner of the key `launchers`, if that is known.
pub fn main(seal: Option<Seal>, launchers: Option<Public>) -> Result<u8> {
    // A session of its own keeps the terminal's signals away, so that each arrives once, from the front end.
    let _ = nix::unistd::setsid();
    SigSet::all().thread_set_mask()?;
    sys::restore_default(Signal::SIGCHLD);
    sweep::adopt_orphans();
    // SAFETY: the agent starts no thread.
    if let Some(worker) = unsafe { sys::fork() }.context("cannot start the agent")? {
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
    let Ok((uplink, plan)) = Uplink::open(seal, launchers) else { return Ok(1) };
    let mut agent = Agent::new(plan, uplink)?;
    if let Err(Failure(status, message)) = agent.run() {
        agent.uplink.send(&FromAgent::Failed { status, message });
    }
    agent.finish();
    Ok(0)
}

impl Agent {
    fn new(plan: Plan, uplink: Uplink) -> Result<Self> {
        let watched = Signal::SIGCHLD | Signal::SIGTERM;
        Ok(Self {
            signals: SignalFd::with_flags(&watched, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?,
            server: PmiServer::open(plan.job.clone())?,
            lookout: Lookout::new(&plan),
            plan,
            uplink,
            streams: Streams::default(),
            ranks: Vec::new(),
            term_at: None,
            kill_at: None,
            leave_at: None,
            sent_term: false,
            terminating: false,
        })
    }

    fn run(&mut self) -> Result<(), Failure> {
        let _cpu_locks = spawn::start_all(
            &self.plan,
            &mut self.server,
            &mut self.ranks,
            &mut self.streams,
            &mut self.uplink,
        )?;
        if self.ranks.is_empty() {
            // It serves a singleton, which waits to hear that the PMI server listens.
            self.uplink.send(&FromAgent::Heartbeat);
        }
        while !self.is_over() {
            let ready =
                self.wait().map_err(|error| Failure(1, format!("cannot watch the ranks: {error}")))?;
            for message in self.uplink.receive() {
                self.handle(message);
            }
            self.streams.serve(&ready, &mut self.uplink);
            for event in self.server.serve(&ready) {
                self.report(event);
            }
            self.watch_ranks();
            self.look_for_strays();
            self.uplink.maintain();
        }
        // The last rank's stack may have come since the last look.
        for event in self.server.serve_within(Duration::ZERO).unwrap_or_default() {
            if matches!(event, Event::Crashed { .. }) {
                self.report(event);
            }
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

    fn wait(&self) -> io::Result<Ready> {
        let interests =
            self.uplink.interests().chain(self.streams.interests()).chain(self.server.interests());
        let deadlines = [
            self.term_at,
            self.kill_at,
            self.leave_at,
            self.uplink.deadline(),
            self.server.deadline(),
            self.lookout.deadline(),
        ];
        let of_ranks = self.clients().map(|(rank, client)| rank.deadline(client));
        poll::wait(
            interests.chain([(self.signals.as_fd(), Interest::Read)]),
            deadlines.into_iter().chain(of_ranks).flatten().min(),
        )
    }

    /// Each rank that has been started, and what the PMI server knows of it.
    fn clients(&self) -> impl Iterator<Item = (&Rank, &Client)> {
        self.ranks.iter().enumerate().map(|(index, rank)| (rank, self.server.client(index)))
    }

    fn signal_all(&self, signal: Signal) {
        self.clients().for_each(|(rank, client)| rank.signal_all(client, signal));
    }

    /// Passes an event of the PMI server's on to the front end.
    fn report(&mut self, event: Event) {
        self.lookout.dismiss();
        self.uplink.send(&match event {
            Event::FirstJoined => FromAgent::Joined,
            Event::FenceBegun => FromAgent::Waiting,
            Event::AllWatching(job) => FromAgent::AllWatching(job),
            Event::FenceFull(puts) => FromAgent::Fence(puts),
            Event::Service { ticket, service } => {
                FromAgent::Service { ticket, service: Sealed::new(&self.plan.job.key, &service) }
            }
            Event::Aborted { rank, code, message } => FromAgent::Aborted { rank, code, message },
            Event::Crashed { rank, record } => FromAgent::Crashed { rank, record },
        });
    }

    /// Brings the report up to date, before a signal that may end the ranks.
    fn refresh_records(&mut self) {
        for event in self.server.refresh_records() {
            self.report(event);
        }
    }

    fn handle(&mut self, message: ToAgent) {
        match message {
            ToAgent::Fenced(puts) => self.server.end_fence(puts),
            ToAgent::Answer { ticket, answer } => {
                let answer = answer.open(&self.plan.job.key).unwrap_or_else(|error| Err(error.to_string()));
                self.server.answer(ticket, answer);
            }
            ToAgent::Died(names) => self.server.announce_deaths(&names),
            ToAgent::Input(bytes) => self.streams.give_input(&bytes),
            ToAgent::Credit(bytes) => self.streams.credit(bytes),
            ToAgent::Signal(number) => {
                Signal::try_from(number).into_iter().for_each(|signal| self.pass_on(signal))
            }
            ToAgent::Resize(size) => {
                self.streams.resize(size);
                self.signal_all(Signal::SIGWINCH);
            }
            ToAgent::InterruptDebugged => {
                let debugged =
                    self.clients().filter(|(rank, _)| Some(rank.number) == self.plan.options.debugged_rank);
                debugged.for_each(|(rank, client)| rank.signal_program(client, Signal::SIGINT));
            }
            ToAgent::Survey => {
                let job = ferry_bootstrap::proof::job_name(&self.plan.job.key);
                if let Ok(mut survey) = Survey::take(|id| id.starts_with(&job)) {
                    survey.sample_stacks();
                    self.uplink.send(&FromAgent::Survey(survey));
                }
            }
            ToAgent::End { term_after, kill_after } => {
                let sooner = |due: Option<Instant>, delay: Option<Duration>| {
                    due.into_iter().chain(delay.map(|delay| Instant::now() + delay)).min()
                };
                self.term_at = sooner(self.term_at, term_after.filter(|_| !self.sent_term));
                self.kill_at = sooner(self.kill_at, Some(kill_after));
            }
            ToAgent::Start(_) | ToAgent::Heartbeat => {}
        }
    }

    fn pass_on(&mut self, signal: Signal) {
        self.terminating |= signal == Signal::SIGTERM;
        if !matches!(signal, Signal::SIGSTOP | Signal::SIGCONT) {
            self.refresh_records();
        }
        for (rank, client) in self.clients() {
            match signal {
                Signal::SIGTERM | Signal::SIGUSR1 | Signal::SIGUSR2 => rank.signal_program(client, signal),
                _ => rank.signal_all(client, signal),
            }
        }
    }

    fn watch_ranks(&mut self) {
        while let Ok(Some(signal)) = self.signals.read_signal() {
            if signal.ssi_signo == Signal::SIGTERM as u32 {
                self.uplink.send(&FromAgent::Terminated);
            }
        }
        while let Reaped::Child(pid, status) = sys::reap() {
            if let Some(rank) = self.ranks.iter_mut().find(|rank| rank.pid == pid && rank.exit.is_none()) {
                rank.exit = Some(status);
            }
        }
        let mut events = Vec::new();
        for (index, rank) in self.ranks.iter_mut().enumerate().filter(|(_, rank)| !rank.ended) {
            let client = self.server.client(index);
            let Some(exit) = rank.ending(client, self.terminating || self.sent_term) else { continue };
            if !self.sent_term && !client.has_aborted {
                let Client { phase, watching, .. } = *client;
                if watching.is_some() && exit.is_death(phase) && !self.terminating {
                    // Perhaps only its wrapper has died.
                    rank.signal_all(client, Signal::SIGKILL);
                    events.extend(self.server.bury(index));
                }
                self.uplink.send(&FromAgent::Ended { rank: rank.number, exit, phase, watching });
            }
            rank.ended = true;
            self.server.retire(index);
        }
        events.into_iter().for_each(|event| self.report(event));
        if self.term_at.take_if(|due| *due <= Instant::now()).is_some() {
            self.refresh_records();
            self.sent_term = true;
            self.signal_all(Signal::SIGTERM);
        }
    }

    fn look_for_strays(&mut self) {
        let Some(first) = self.ranks.first() else { return };
        if self.lookout.finds(&self.plan, first.exit.is_none().then_some(first.pid)) {
            self.uplink.send(&FromAgent::Warning(strays::WARNING.into()));
        }
    }

    fn is_over(&mut self) -> bool {
        let now = Instant::now();
        if self.uplink.lost || self.kill_at.is_some_and(|due| due <= now) {
            return true;
        }
        if self.kill_at.is_some() {
            // A rank that has aborted waits to be killed, but not before its peers on other hosts.
            let may_kill = self.sent_term || self.ranks.len() == self.plan.job.size as usize;
            return self.clients().all(|(rank, client)| rank.ended || client.has_aborted && may_kill);
        }
        if self.ranks.is_empty() || !self.ranks.iter().all(|rank| rank.ended) {
            return false;
        }
        if self.leave_at.is_none() || self.streams.is_backed_up() {
            self.leave_at = (!self.streams.is_backed_up()).then_some(now + DRAIN_TIME);
        }
        self.streams.all_closed() || self.leave_at.is_some_and(|due| due <= now)
    }

    fn finish(mut self) {
        self.uplink.maintain();
        self.refresh_records();
        self.signal_all(Signal::SIGKILL);
        sweep::sweep();
        self.streams.drain(&mut self.uplink);
        self.server.take_records().for_each(|record| self.uplink.send(&FromAgent::Record(record)));
        self.uplink.close();
    }
}
