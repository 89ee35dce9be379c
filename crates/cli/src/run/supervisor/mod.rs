//! Supervises the first job and those that it spawns: joins the hosts' fences, and decides when they end and why.

mod heartbeat;
mod services;

use std::collections::HashMap;
use std::io::ErrorKind;
use std::mem;
use std::ops::Range;
use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use ferry_bootstrap::frame;
use ferry_bootstrap::server::Phase;
use ferry_bootstrap::wire::Puts;
use ferry_settings::{Settings, table};
use nix::sys::signal::{Signal, raise};

use self::services::{Requester, SpawnState};
use super::cluster::{Agent, Cluster, State};
use super::events::Event;
use super::options::Options;
use super::outcome::{self, Outcome};
use super::output::Output;
use super::routes::Route;
use crate::control::{Exit, FromAgent, Stream, ToAgent};
use crate::liveness::BEAT;
use crate::ranges;

/// After a failure, the time for other ranks to print, or to fail alike.
const LINGER: Duration = Duration::from_millis(200);
/// The same for a program that may not be MPI's at all, so that no rank waits on the failed one.
const LINGER_BEFORE_INIT: Duration = Duration::from_secs(1);
/// The time from SIGTERM to SIGKILL, for ranks that are being ended.
const GRACE: Duration = Duration::from_secs(1);
/// How long ssh or `srun` has to exit once the agent has.
const EXIT_DELAY: Duration = Duration::from_secs(2);
const TIMED_OUT: u8 = 124;

pub struct Limits {
    pub timeout: Option<Duration>,
    /// A rank runs under gdb, so Ctrl-C goes to it and does not end the job.
    pub debugging: bool,
    pub term_grace: Duration,
    /// The seconds for which a host may be unreachable.
    pub host_timeout: usize,
}

pub struct Supervisor {
    agents: Vec<Agent>,
    output: Output,
    input_taken: Option<Sender<()>>,
    limits: Limits,
    outcome: Outcome,
    /// The first job, and then each spawned one.
    jobs: Vec<JobState>,
    cluster: Cluster,
    /// The ports of published names.
    names: HashMap<String, String>,
    started: Instant,
    next_beat: Instant,
    /// When SIGTERM was passed on.
    terminated: Option<Instant>,
    /// From this time, failures are only the effects of ending the job.
    ending: Option<Instant>,
    /// How often the user has pressed Ctrl-C.
    interrupts: usize,
    /// The present outage has had its warning.
    warned_of_silence: bool,
}

#[derive(Default)]
struct JobState {
    agents: Range<usize>,
    spawn: SpawnState,
    /// The prefix of its failure messages.
    label: String,
    any_joined: bool,
    any_waiting: bool,
    agents_in_fence: usize,
    puts: Puts,
    /// Ranks that exited with status 0, with their agents: a fault only if others wait for them.
    departed: Vec<(usize, u32, Phase)>,
}

impl Limits {
    pub fn new(options: &Options, settings: &Settings) -> Self {
        let seconds = |setting| settings.value(setting).number().unwrap_or_default();
        Self {
            timeout: options.timeout,
            debugging: options.debugged_rank.is_some(),
            term_grace: Duration::from_secs(seconds(&table::TERM_GRACE) as u64),
            host_timeout: match seconds(&table::HOST_TIMEOUT) {
                0 => usize::MAX,
                seconds => seconds,
            },
        }
    }
}

impl Supervisor {
    pub fn new(
        agents: Vec<Agent>,
        output: Output,
        input_taken: Option<Sender<()>>,
        limits: Limits,
        cluster: Cluster,
    ) -> Self {
        let now = Instant::now();
        Self {
            jobs: vec![JobState { agents: 0..agents.len(), ..JobState::default() }],
            cluster,
            names: HashMap::new(),
            agents,
            output,
            input_taken,
            limits,
            outcome: Outcome::default(),
            started: now,
            next_beat: now + BEAT,
            terminated: None,
            ending: None,
            interrupts: 0,
            warned_of_silence: false,
        }
    }

    /// Returns the job's exit status.
    pub fn run(mut self, events: &Receiver<Event>) -> u8 {
        while self.agents.iter().any(|host| host.state != State::Finished) {
            let deadline = self.output.deadline().map_or(self.next_beat, |due| due.min(self.next_beat));
            if let Ok(event) = events.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                self.handle(event);
            }
            self.output.advance();
            if self.next_beat <= Instant::now() {
                self.next_beat = Instant::now() + BEAT;
                self.beat();
            }
        }
        let deadline = Instant::now() + EXIT_DELAY;
        for host in &mut self.agents {
            host.link.end(deadline);
        }
        // Writing the output can still fail the job, so failures are printed after it.
        self.flush(events);
        self.outcome.lines().iter().for_each(|line| self.output.say(line));
        self.flush(events);
        self.outcome.status()
    }

    /// Waits until all output is written. After Ctrl-C or SIGTERM it waits only briefly.
    fn flush(&mut self, events: &Receiver<Event>) {
        self.output.finish();
        loop {
            match events.recv_timeout(GRACE / 2) {
                Ok(Event::Written) => return,
                Ok(event) => self.handle(event),
                Err(_) if self.interrupts > 0 || self.terminated.is_some() => return,
                Err(_) => {}
            }
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Greeted { host } if self.agents[host].state == State::Starting => {
                self.agents[host].state = State::Running;
                self.agents[host].monitor.heard();
            }
            Event::Message { host, message } => {
                self.agents[host].monitor.heard();
                self.handle_message(host, message);
            }
            Event::Closed { host, error } if self.agents[host].state != State::Finished => {
                self.closed(host, error)
            }
            Event::Closed { host, .. } if self.agents[host].job > 0 => {
                self.agents[host].link.release(Instant::now() + GRACE)
            }
            Event::SingletonEnded { properly: true } => {
                self.send_to_job(0, &ToAgent::End { term_after: None, kill_after: Duration::ZERO })
            }
            Event::SingletonEnded { properly: false } => self.end(Duration::ZERO),
            Event::Signal(signal) => self.signalled(signal),
            Event::CannotWrite(stream, error) => {
                let name = if stream == Stream::Out { "output" } else { "error" };
                match error.kind() {
                    ErrorKind::BrokenPipe => self.outcome.set_status(128 + Signal::SIGPIPE as u8),
                    _ => self.outcome.add(1, None, &format!("cannot write to standard {name}: {error}")),
                }
                self.end(Duration::ZERO);
            }
            Event::Greeted { .. } | Event::Closed { .. } | Event::Written => {}
        }
    }

    fn handle_message(&mut self, host: usize, message: FromAgent) {
        let job = self.agents[host].job;
        match message {
            FromAgent::Output { rank, stream, bytes } => {
                self.output.write((job, rank, stream), &bytes, &self.agents[host].link.sender)
            }
            FromAgent::InputTaken => drop(self.input_taken.as_ref().map(|taken| taken.send(()))),
            FromAgent::Endpoint(endpoint) => self.agents[host].monitor.peer = Some(endpoint),
            FromAgent::Bound { rank, cpus } => {
                let cpus = cpus
                    .map_or("not bound".into(), |cpus| format!("bound to CPUs {}", ranges::describe(cpus)));
                self.output.say(&format!("rank {rank} on {}: {cpus}", self.agents[host].name));
            }
            FromAgent::Joined => self.jobs[job].any_joined = true,
            FromAgent::Waiting => self.jobs[job].any_waiting = true,
            FromAgent::Fence(puts) => self.fence(job, puts),
            FromAgent::Service { ticket, service } => self.serve(Requester { host, ticket }, service),
            FromAgent::Aborted { rank, code, message } => {
                let message =
                    if message.is_empty() { format!("aborted the job with code {code}") } else { message };
                if self.fail_spawn_on(host, &format!("rank {rank}: {message}")) {
                    return;
                }
                self.blame(host, &[rank], ferry_bootstrap::exit_status(code), &message);
                self.end(LINGER);
            }
            FromAgent::Ended { rank, exit, phase } => self.rank_ended(host, rank, exit, phase),
            FromAgent::Failed { status, message } => self.blame_host(host, status, &message),
            FromAgent::Terminated => self.signalled(Signal::SIGTERM),
            FromAgent::Heartbeat => {}
            FromAgent::Done => self.agents[host].state = State::Finished,
        }
        self.check_departed(job);
    }

    fn fence(&mut self, job: usize, puts: Puts) {
        let state = &mut self.jobs[job];
        state.puts.extend(puts);
        state.agents_in_fence += 1;
        if state.agents_in_fence == state.agents.len() {
            (state.agents_in_fence, state.any_waiting) = (0, false);
            let puts = mem::take(&mut state.puts);
            self.send_to_job(job, &ToAgent::Fenced(puts));
        }
    }

    fn rank_ended(&mut self, host: usize, rank: u32, exit: Exit, phase: Phase) {
        let (job, judgement) = (self.agents[host].job, outcome::judge(exit, phase));
        let cause = judgement.as_ref().map_or("exited before MPI_Init", |(_, cause)| cause);
        if self.fail_spawn_on(host, &format!("rank {rank} {cause}")) {
            return;
        }
        let Some((status, cause)) = judgement else {
            return self.jobs[job].departed.push((host, rank, phase));
        };
        self.blame(host, &[rank], status, &cause);
        match (exit, phase) {
            // The others keep their time to save their work.
            _ if self.terminated.is_some() => {}
            (Exit::Status(_), Phase::Finalized) => self.jobs[job].departed.push((host, rank, phase)),
            (Exit::Status(_), Phase::BeforeInit) if !self.jobs[job].any_joined => {
                self.end(LINGER_BEFORE_INIT)
            }
            _ => self.end(LINGER),
        }
    }

    /// Fails the job if ranks wait for one that has exited with status 0.
    fn check_departed(&mut self, job: usize) {
        let JobState { any_joined, any_waiting, ref departed, .. } = self.jobs[job];
        // Only the first and the newest need a look: any other was looked at when it was the newest.
        let early =
            |entry: Option<&(usize, u32, Phase)>| entry.is_some_and(|entry| entry.2 == Phase::BeforeInit);
        if !(any_waiting || any_joined && (early(departed.first()) || early(departed.last()))) {
            return;
        }
        for (host, rank, phase) in mem::take(&mut self.jobs[job].departed) {
            let when = if phase == Phase::BeforeInit { "before MPI_Init" } else { "after MPI_Finalize" };
            self.blame(host, &[rank], 1, &format!("exited {when}, while other ranks wait for it"));
            self.end(LINGER);
        }
    }

    fn signalled(&mut self, signal: Signal) {
        match signal {
            Signal::SIGUSR1 | Signal::SIGUSR2 => self.send_to_all(&ToAgent::Signal(signal as i32)),
            Signal::SIGINT if self.limits.debugging => self.send_to_all(&ToAgent::InterruptDebugged),
            Signal::SIGTERM if self.terminated.is_some() => {}
            Signal::SIGTERM => {
                self.terminated = Some(Instant::now());
                self.send_to_all(&ToAgent::Signal(signal as i32));
                self.drop_starting_hosts(128 + signal as u8);
            }
            Signal::SIGTSTP => {
                self.send_to_all(&ToAgent::Signal(Signal::SIGSTOP as i32));
                // The threads that send that message stop with us.
                std::thread::sleep(LINGER);
                let _ = raise(Signal::SIGSTOP);
                self.send_to_all(&ToAgent::Signal(Signal::SIGCONT as i32));
            }
            _ => {
                self.interrupts += 1;
                let kill_after = if self.interrupts > 1 { Duration::ZERO } else { GRACE };
                self.outcome.add(
                    128 + signal as u8,
                    None,
                    &format!("interrupted by {}", outcome::signal_name(signal as i32)),
                );
                self.ending = Some(Instant::now());
                self.send_to_all(&ToAgent::Signal(signal as i32));
                self.send_to_all(&ToAgent::End { term_after: None, kill_after });
                self.drop_starting_hosts(1);
            }
        }
    }

    /// Checks the time limits and the hosts, once a second.
    fn beat(&mut self) {
        if let Some(limit) = self.limits.timeout.take_if(|limit| self.started.elapsed() + BEAT / 2 >= *limit)
        {
            self.outcome.add(TIMED_OUT, None, &format!("the job timed out after {} s", limit.as_secs()));
            self.end(Duration::ZERO);
        }
        if self.terminated.is_some_and(|since| since.elapsed() >= self.limits.term_grace)
            && self.ending.is_none()
        {
            let seconds = self.limits.term_grace.as_secs();
            let cause = format!(
                "killed the ranks that still ran {seconds} s after SIGTERM. FERRY_TERM_GRACE allows longer"
            );
            self.outcome.add(128 + Signal::SIGTERM as u8, None, &cause);
            self.ending = Some(Instant::now());
            self.send_to_all(&ToAgent::End { term_after: None, kill_after: Duration::ZERO });
        }
        self.check_hosts();
        self.warn_of_silence();
    }

    /// Fails the job because an agent's link has closed early.
    fn closed(&mut self, index: usize, error: Option<String>) {
        let host = &mut self.agents[index];
        let started = mem::replace(&mut host.state, State::Finished) == State::Running;
        let status = host.link.end(Instant::now() + if error.is_some() { Duration::ZERO } else { GRACE });
        let how = match (status.and_then(|status| status.code()), status.and_then(|status| status.signal())) {
            (Some(code), _) => format!("exited with status {code}"),
            (_, Some(number)) => format!("was killed by {}", outcome::signal_name(number)),
            _ => "closed its output".into(),
        };
        let process = &host.link.process_name;
        let cause = error.unwrap_or_else(|| match (started, status.and_then(|status| status.code())) {
            (true, _) => format!("lost the host: {process} {how}"),
            (false, Some(126 | 127)) => {
                format!("cannot start: {process} {how}. Ferry must be at the same path on every host")
            }
            (false, _) => format!("cannot start: {process} {how}"),
        });
        self.blame_host(index, 1, &cause);
    }

    /// Records a failure of these ranks, unless it is only an effect of ending the job.
    fn blame(&mut self, host: usize, ranks: &[u32], status: u8, cause: &str) {
        if self.ending.is_none_or(|since| Instant::now() < since) {
            let Agent { name, job, .. } = &self.agents[host];
            self.outcome.add(status, Some((ranks, name)), &(self.jobs[*job].label.clone() + cause));
        }
    }

    /// Records a host's failure and ends the job. It is recorded even while the job ends, since a rank's broken
    /// connection may be noticed before the dead host behind it.
    fn blame_host(&mut self, host: usize, status: u8, cause: &str) {
        if self.fail_spawn_on(host, cause) {
            return;
        }
        let Agent { ranks, name, job, .. } = &self.agents[host];
        self.outcome.add(status, Some((ranks, name)), &(self.jobs[*job].label.clone() + cause));
        self.end(LINGER);
    }

    /// Has every agent end its ranks after `linger`.
    fn end(&mut self, linger: Duration) {
        let at = Instant::now() + linger;
        if self.ending.is_some_and(|since| since <= at) {
            return;
        }
        self.ending = Some(at);
        self.send_to_all(&ToAgent::End { term_after: Some(linger), kill_after: linger + GRACE });
        self.drop_starting_hosts(1);
    }

    /// Kills each ssh that is still connecting, which would hold up the end. Its agent ends when its input does.
    fn drop_starting_hosts(&mut self, status: u8) {
        for host in
            self.agents.iter_mut().filter(|host| host.state == State::Starting && host.route != Route::Local)
        {
            host.state = State::Finished;
            host.link.end(Instant::now());
            self.outcome.set_status(status);
        }
    }

    fn send_to_all(&self, message: &ToAgent) {
        (0..self.jobs.len()).for_each(|job| self.send_to_job(job, message));
    }

    fn send_to_job(&self, job: usize, message: &ToAgent) {
        let encoded: Arc<[u8]> = frame::encode(message).into();
        self.agents[self.jobs[job].agents.clone()]
            .iter()
            .for_each(|host| host.link.sender.send_encoded(encoded.clone()));
    }
}
