//! Supervises the first job and those that it spawns: joins the hosts' fences, and decides when they end and why.

mod deaths;
mod heartbeat;
mod services;

use std::collections::{HashMap, HashSet};
use std::io::{self, ErrorKind};
use std::mem;
use std::ops::Range;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use ferry_bootstrap::server::Phase;
use ferry_bootstrap::wire::Puts;
use ferry_runtime::Collector;
use ferry_settings::{Settings, table};
use nix::sys::signal::{Signal, raise};

use self::deaths::Deaths;
use self::services::{Requester, SpawnState};
use super::cluster::{Agent, Cluster, State};
use super::events::Event;
use super::input::Input;
use super::link::{self, AgentLink, News};
use super::options::Options;
use super::outcome::{self, Outcome};
use super::output::{Output, Source};
use super::postmortem::Postmortem;
use super::routes::Route;
use crate::control::{Exit, FromAgent, OUTPUT_WINDOW, ToAgent};
use crate::liveness::BEAT;
use crate::{ranges, sys};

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
    input: Input,
    limits: Limits,
    outcome: Outcome,
    deaths: Deaths,
    postmortem: Postmortem,
    records: Collector,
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
    warned_of_relay: bool,
}

#[derive(Default)]
struct JobState {
    agents: Range<usize>,
    spawn: SpawnState,
    /// The prefix of its failure messages.
    label: String,
    any_joined: bool,
    any_waiting: bool,
    agents_in_fence: HashSet<usize>,
    /// The agents whose ranks have all died, which no fence waits for.
    emptied: HashSet<usize>,
    puts: Puts,
    /// Ranks that exited with status 0, with their agents: a fault only if others wait for them.
    departed: Vec<(usize, u32, Phase)>,
}

impl Limits {
    pub fn new(options: &Options, settings: &Settings) -> Self {
        let seconds = |setting| settings.value(setting).number().unwrap_or_default();
        Self {
            timeout: options.timeout,
            debugging: options.ranks.debugged_rank.is_some(),
            term_grace: Duration::from_secs(seconds(&table::TERM_GRACE) as u64),
            host_timeout: match seconds(&table::HOST_TIMEOUT) {
                0 => usize::MAX,
                seconds => seconds,
            },
        }
    }
}

impl Supervisor {
    pub fn new(agents: Vec<Agent>, output: Output, input: Input, limits: Limits, cluster: Cluster) -> Self {
        let now = Instant::now();
        Self {
            jobs: vec![JobState { agents: 0..agents.len(), ..JobState::default() }],
            cluster,
            names: HashMap::new(),
            agents,
            output,
            input,
            limits,
            outcome: Outcome::default(),
            deaths: Deaths::default(),
            postmortem: Postmortem::default(),
            records: Collector::default(),
            started: now,
            next_beat: now + BEAT,
            terminated: None,
            ending: None,
            interrupts: 0,
            warned_of_silence: false,
            warned_of_relay: false,
        }
    }

    /// Returns the job's exit status.
    pub fn run(mut self, events: &Receiver<Event>) -> u8 {
        while self.agents.iter().any(|host| host.state != State::Finished) {
            let deadline = self
                .output
                .deadline()
                .into_iter()
                .chain(self.deaths.deadline())
                .fold(self.next_beat, Instant::min);
            if let Ok(event) = events.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                self.handle(event);
            }
            self.announce_deaths(false);
            self.output.advance();
            self.input.advance(&self.agents);
            if self.next_beat <= Instant::now() {
                self.next_beat = Instant::now() + BEAT;
                self.beat();
            }
        }
        self.announce_deaths(true);
        self.deaths.status().into_iter().for_each(|status| self.outcome.set_status(status));
        let deadline = Instant::now() + EXIT_DELAY;
        for host in &mut self.agents {
            host.link.end(deadline);
        }
        // Writing the output can still fail the job, so failures are printed after it.
        self.flush(events);
        mem::take(&mut self.records).write().iter().for_each(|message| self.output.say(message));
        self.outcome.lines().iter().for_each(|line| self.output.say(line));
        self.postmortem.paragraphs().iter().for_each(|paragraph| self.output.say(paragraph));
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
            Event::Agent(host, News::Greeted) if self.agents[host].state == State::Starting => {
                (self.agents[host].state, self.agents[host].plan) = (State::Running, None);
                self.agents[host].monitor.heard();
            }
            Event::Agent(host, News::Message(message)) => {
                self.agents[host].monitor.heard();
                self.handle_message(host, message);
            }
            Event::Agent(host, News::Closed(cause)) => self.closed(host, &cause),
            Event::Input(piece) => self.input.pass_on(piece, &self.agents),
            Event::SingletonEnded { properly: true } => {
                self.send_to_job(0, &ToAgent::End { term_after: None, kill_after: Duration::ZERO })
            }
            Event::SingletonEnded { properly: false } => self.end(Duration::ZERO),
            Event::Signal(signal) => self.signalled(signal),
            Event::CannotWrite(name, error) => {
                match error.kind() {
                    ErrorKind::BrokenPipe => self.outcome.set_status(128 + Signal::SIGPIPE as u8),
                    _ => self.outcome.add(1, None, &format!("cannot write to {name}: {error}")),
                }
                self.end(Duration::ZERO);
            }
            Event::Agent(_, News::Greeted) | Event::Written => {}
        }
    }

    fn handle_message(&mut self, host: usize, message: FromAgent) {
        let job = self.agents[host].job;
        match message {
            FromAgent::Output { rank, stream, bytes } => {
                let Agent { name, job_size, link, owed, .. } = &mut self.agents[host];
                let host_number = host - self.jobs[job].agents.start;
                self.output
                    .write(Source { job, size: *job_size, rank, stream, host: name, host_number }, &bytes);
                // Credit goes in large sums, since every task of a Slurm step has to read it.
                *owed += bytes.len();
                if *owed >= OUTPUT_WINDOW / 4 {
                    self.output.credit(&link.sender, mem::take(owed));
                }
            }
            FromAgent::Done => self.agents[host].state = State::Finished,
            _ if self.deaths.is_lost(host) => {}
            FromAgent::AllWatching(number) => self.deaths.note_watching(host, number),
            FromAgent::InputTaken { wants_more } => self.input.taken(host, wants_more),
            FromAgent::Warning(text) => self.output.say(&format!("warning: {text}")),
            FromAgent::Endpoint(endpoint) => self.agents[host].monitor.peer = Some(endpoint),
            FromAgent::Bound { rank, cpus } => {
                let cpus = cpus
                    .map_or("not bound".into(), |cpus| format!("bound to CPUs {}", ranges::describe(cpus)));
                self.output.say(&format!("rank {rank} on {}: {cpus}", self.agents[host].name));
            }
            FromAgent::Joined => self.jobs[job].any_joined = true,
            FromAgent::Waiting => self.jobs[job].any_waiting = true,
            FromAgent::Fence(puts) => {
                self.jobs[job].puts.extend(puts);
                self.jobs[job].agents_in_fence.insert(host);
                self.check_fence(job);
            }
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
            FromAgent::Crashed { rank, record } if self.ending.is_none_or(|since| Instant::now() < since) => {
                self.postmortem.add_crash(&self.jobs[job].label, rank, record)
            }
            FromAgent::Survey(survey) => self.postmortem.survey.add(survey),
            FromAgent::Ended { rank, exit, phase, watching } => {
                self.rank_ended(host, rank, (exit, phase), watching)
            }
            FromAgent::Record(record) => self.records.add(record),
            FromAgent::Failed { status, message } => self.blame_host(host, status, &message),
            FromAgent::Terminated => self.signalled(Signal::SIGTERM),
            FromAgent::Heartbeat | FromAgent::Crashed { .. } => {}
        }
        self.check_departed(job);
    }

    fn check_fence(&mut self, job: usize) {
        let state = &mut self.jobs[job];
        let excused = state.emptied.difference(&state.agents_in_fence).count();
        if !state.agents_in_fence.is_empty() && state.agents_in_fence.len() + excused == state.agents.len() {
            state.agents_in_fence.clear();
            state.any_waiting = false;
            let puts = mem::take(&mut state.puts);
            self.send_to_job(job, &ToAgent::Fenced(puts));
        }
    }

    fn rank_ended(&mut self, host: usize, rank: u32, (exit, phase): (Exit, Phase), watching: Option<u64>) {
        let (job, judgement) = (self.agents[host].job, outcome::judge(exit, phase));
        let cause = judgement.as_ref().map_or("exited before MPI_Init", |(_, cause)| cause);
        if self.fail_spawn_on(host, &format!("rank {rank} {cause}")) {
            return;
        }
        match (watching, &judgement) {
            (Some(_), _) if !exit.is_death(phase) => self.deaths.note_survivor(host, rank),
            (Some(job), Some((status, cause))) if self.outlive(host, job, &[rank], (*status, cause)) => {
                return;
            }
            _ => {}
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
            Signal::SIGWINCH => {
                if let Some(size) = self.cluster.streams.terminal.and(sys::terminal_size(io::stdout())) {
                    self.cluster.streams.terminal = Some(size);
                    self.send_to_all(&ToAgent::Resize(size));
                }
            }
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
            self.send_to_all(&ToAgent::Survey);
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

    /// Fails the job if an agent's link has closed early.
    fn closed(&mut self, index: usize, cause: &str) {
        let host = &mut self.agents[index];
        let is_early = host.state != State::Finished;
        if is_early || host.job > 0 {
            host.link.end(Instant::now() + if is_early { Duration::ZERO } else { GRACE });
        }
        // Where hosts cannot log in to each other, the launcher may still reach each of them.
        let plan =
            host.plan.take().filter(|_| is_early && !matches!(self.jobs[host.job].spawn, SpawnState::Failed));
        if let Some(Ok(link)) = plan.map(|plan| self.cluster.start_directly(index, &host.name, plan)) {
            host.link = link;
            host.monitor.heard();
            if !mem::replace(&mut self.warned_of_relay, true) {
                self.output.say(&format!(
                    "warning: another host did not start {} ({cause}), so mpiexec tries itself. With FERRY_FAN_OUT=0 it always does",
                    host.name
                ));
            }
            return;
        }
        host.state = State::Finished;
        let agents = self.jobs[host.job].agents.clone();
        if is_early {
            self.blame_host(index, 1, cause);
        }
        if agents.start > 0 && self.agents[agents.clone()].iter().all(|host| host.state == State::Finished) {
            self.agents[agents].iter_mut().for_each(|host| host.link.disconnect());
        }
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
        if self.fail_spawn_on(host, cause) || self.outlive_host(host, status, cause) {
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
        let agents = &self.agents[self.jobs[job].agents.clone()];
        AgentLink::broadcast(agents.iter().map(|host| &host.link), &link::encode(message));
    }
}
