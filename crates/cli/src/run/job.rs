//! The front end of a running job: it joins the hosts' fences, and decides when the job ends and why.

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

use self::services::{Asker, Birth};
use super::cluster::{Agent, Cluster, State};
use super::events::Event;
use super::options::Options;
use super::output::Output;
use super::routes::Route;
use super::verdict::{self, Verdict};
use crate::control::{Exit, Order, Report, Stream};
use crate::liveness::{BEAT, Stalls};
use crate::ranges;

/// After a failure, the time for other ranks to print, or to fail alike.
const LINGER: Duration = Duration::from_millis(200);
/// The same for a program that may not be MPI's at all, so that no rank waits on the failed one.
const LINGER_BEFORE_INIT: Duration = Duration::from_secs(1);
/// From asking ranks to end until killing them.
const GRACE: Duration = Duration::from_secs(1);
/// For ssh or `srun` to exit once the agent has.
const CARRIER_DELAY: Duration = Duration::from_secs(2);
/// The seconds of a host's silence that bring a warning. A job that is ending waits no longer for it.
const LONG_SILENCE: usize = 10;
const TIMED_OUT: u8 = 124;

pub struct Limits {
    pub timeout: Option<Duration>,
    /// Ctrl-C is then for the debugger, and does not end the job.
    pub debugging: bool,
    pub term_grace: Duration,
    /// The seconds for which a host may be unreachable.
    pub patience: usize,
}

pub struct Job {
    hosts: Vec<Agent>,
    output: Output,
    input_taken: Option<Sender<()>>,
    limits: Limits,
    verdict: Verdict,
    /// By job.
    start_ups: Vec<StartUp>,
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
struct StartUp {
    hosts: Range<usize>,
    birth: Birth,
    /// What starts the cause of a failure in it.
    label: String,
    any_joined: bool,
    any_waiting: bool,
    hosts_in_fence: usize,
    puts: Puts,
    /// Ranks that exited with status 0, with their hosts: a fault only if others wait for them.
    departed: Vec<(usize, u32, Phase)>,
}

impl Limits {
    pub fn new(options: &Options, settings: &Settings) -> Self {
        let seconds = |setting| settings.value(setting).number().unwrap_or_default();
        Self {
            timeout: options.timeout,
            debugging: options.debugged_rank.is_some(),
            term_grace: Duration::from_secs(seconds(&table::TERM_GRACE) as u64),
            patience: match seconds(&table::HOST_TIMEOUT) {
                0 => usize::MAX,
                seconds => seconds,
            },
        }
    }
}

impl Job {
    pub fn new(
        hosts: Vec<Agent>,
        output: Output,
        input_taken: Option<Sender<()>>,
        limits: Limits,
        cluster: Cluster,
    ) -> Self {
        let now = Instant::now();
        Self {
            start_ups: vec![StartUp { hosts: 0..hosts.len(), ..StartUp::default() }],
            cluster,
            names: HashMap::new(),
            hosts,
            output,
            input_taken,
            limits,
            verdict: Verdict::default(),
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
        while self.hosts.iter().any(|host| host.state != State::Finished) {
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
        let deadline = Instant::now() + CARRIER_DELAY;
        for host in &mut self.hosts {
            host.link.end(deadline);
        }
        // Writing the output can still fail the job, so the verdict comes after it.
        self.flush(events);
        self.verdict.lines().iter().for_each(|line| self.output.say(line));
        self.flush(events);
        self.verdict.status()
    }

    /// Waits for whoever reads the output, for as long as the user does.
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
            Event::Greeted { host } if self.hosts[host].state == State::Starting => {
                self.hosts[host].state = State::Running;
                self.hosts[host].monitor.heard();
            }
            Event::Report { host, report } => {
                self.hosts[host].monitor.heard();
                self.hear(host, report);
            }
            Event::Closed { host, complaint } if self.hosts[host].state != State::Finished => {
                self.closed(host, complaint)
            }
            Event::Closed { host, .. } if self.hosts[host].job > 0 => {
                self.hosts[host].link.release(Instant::now() + GRACE)
            }
            Event::AdopteeEnded { properly: true } => {
                self.tell(0, &Order::End { ask_after: None, kill_after: Duration::ZERO })
            }
            Event::AdopteeEnded { properly: false } => self.end(Duration::ZERO),
            Event::Signal(signal) => self.signalled(signal),
            Event::CannotWrite(stream, error) => {
                let name = if stream == Stream::Out { "output" } else { "error" };
                match error.kind() {
                    ErrorKind::BrokenPipe => self.verdict.set_status(128 + Signal::SIGPIPE as u8),
                    _ => self.verdict.add(1, None, &format!("cannot write to standard {name}: {error}")),
                }
                self.end(Duration::ZERO);
            }
            Event::Greeted { .. } | Event::Closed { .. } | Event::Written => {}
        }
    }

    fn hear(&mut self, host: usize, report: Report) {
        let job = self.hosts[host].job;
        match report {
            Report::Output { rank, stream, bytes } => {
                self.output.write((job, rank, stream), &bytes, &self.hosts[host].link.orders)
            }
            Report::InputTaken => drop(self.input_taken.as_ref().map(|taken| taken.send(()))),
            Report::Endpoint(endpoint) => self.hosts[host].monitor.peer = Some(endpoint),
            Report::Bound { rank, cpus } => {
                let cpus = cpus
                    .map_or("not bound".into(), |cpus| format!("bound to CPUs {}", ranges::describe(cpus)));
                self.output.say(&format!("rank {rank} on {}: {cpus}", self.hosts[host].name));
            }
            Report::Joined => self.start_ups[job].any_joined = true,
            Report::Waiting => self.start_ups[job].any_waiting = true,
            Report::Fence(puts) => self.fence(job, puts),
            Report::Asked { ticket, service } => self.serve(Asker { host, ticket }, service),
            Report::Aborted { rank, code, message } => {
                let message =
                    if message.is_empty() { format!("aborted the job with code {code}") } else { message };
                if self.miscarry(host, &format!("rank {rank}: {message}")) {
                    return;
                }
                self.blame(host, &[rank], ferry_bootstrap::exit_status(code), &message);
                self.end(LINGER);
            }
            Report::Ended { rank, exit, phase } => self.rank_ended(host, rank, exit, phase),
            Report::Failed { status, message } => self.blame_host(host, status, &message),
            Report::Terminated => self.signalled(Signal::SIGTERM),
            Report::Heartbeat => {}
            Report::Done => self.hosts[host].state = State::Finished,
        }
        self.check_departed(job);
    }

    fn fence(&mut self, job: usize, puts: Puts) {
        let start_up = &mut self.start_ups[job];
        start_up.puts.extend(puts);
        start_up.hosts_in_fence += 1;
        if start_up.hosts_in_fence == start_up.hosts.len() {
            (start_up.hosts_in_fence, start_up.any_waiting) = (0, false);
            let puts = mem::take(&mut start_up.puts);
            self.tell(job, &Order::Fenced(puts));
        }
    }

    fn rank_ended(&mut self, host: usize, rank: u32, exit: Exit, phase: Phase) {
        let (job, judgement) = (self.hosts[host].job, verdict::judge(exit, phase));
        let cause = judgement.as_ref().map_or("exited before MPI_Init", |(_, cause)| cause);
        if self.miscarry(host, &format!("rank {rank} {cause}")) {
            return;
        }
        let Some((status, cause)) = judgement else {
            return self.start_ups[job].departed.push((host, rank, phase));
        };
        self.blame(host, &[rank], status, &cause);
        match (exit, phase) {
            // The others keep their time to save their work.
            _ if self.terminated.is_some() => {}
            (Exit::Status(_), Phase::Finalized) => self.start_ups[job].departed.push((host, rank, phase)),
            (Exit::Status(_), Phase::BeforeInit) if !self.start_ups[job].any_joined => {
                self.end(LINGER_BEFORE_INIT)
            }
            _ => self.end(LINGER),
        }
    }

    fn check_departed(&mut self, job: usize) {
        let StartUp { any_joined, any_waiting, ref departed, .. } = self.start_ups[job];
        // Only the first and the newest need a look: any other was looked at when it was the newest.
        let early =
            |entry: Option<&(usize, u32, Phase)>| entry.is_some_and(|entry| entry.2 == Phase::BeforeInit);
        if !(any_waiting || any_joined && (early(departed.first()) || early(departed.last()))) {
            return;
        }
        for (host, rank, phase) in mem::take(&mut self.start_ups[job].departed) {
            let when = if phase == Phase::BeforeInit { "before MPI_Init" } else { "after MPI_Finalize" };
            self.blame(host, &[rank], 1, &format!("exited {when}, while other ranks wait for it"));
            self.end(LINGER);
        }
    }

    fn signalled(&mut self, signal: Signal) {
        match signal {
            Signal::SIGUSR1 | Signal::SIGUSR2 => self.tell_all(&Order::Signal(signal as i32)),
            Signal::SIGINT if self.limits.debugging => self.tell_all(&Order::BreakIn),
            Signal::SIGTERM if self.terminated.is_some() => {}
            Signal::SIGTERM => {
                self.terminated = Some(Instant::now());
                self.tell_all(&Order::Signal(signal as i32));
                self.drop_starting_hosts(128 + signal as u8);
            }
            Signal::SIGTSTP => {
                self.tell_all(&Order::Signal(Signal::SIGSTOP as i32));
                // The threads that send that order stop with us.
                std::thread::sleep(LINGER);
                let _ = raise(Signal::SIGSTOP);
                self.tell_all(&Order::Signal(Signal::SIGCONT as i32));
            }
            _ => {
                self.interrupts += 1;
                let kill_after = if self.interrupts > 1 { Duration::ZERO } else { GRACE };
                self.verdict.add(
                    128 + signal as u8,
                    None,
                    &format!("interrupted by {}", verdict::signal_name(signal as i32)),
                );
                self.ending = Some(Instant::now());
                self.tell_all(&Order::Signal(signal as i32));
                self.tell_all(&Order::End { ask_after: None, kill_after });
                self.drop_starting_hosts(1);
            }
        }
    }

    fn beat(&mut self) {
        if let Some(limit) = self.limits.timeout.take_if(|limit| self.started.elapsed() + BEAT / 2 >= *limit)
        {
            self.verdict.add(TIMED_OUT, None, &format!("the job timed out after {} s", limit.as_secs()));
            self.end(Duration::ZERO);
        }
        if self.terminated.is_some_and(|since| since.elapsed() >= self.limits.term_grace)
            && self.ending.is_none()
        {
            let seconds = self.limits.term_grace.as_secs();
            let cause = format!(
                "killed the ranks that still ran {seconds} s after SIGTERM. FERRY_TERM_GRACE allows longer"
            );
            self.verdict.add(128 + Signal::SIGTERM as u8, None, &cause);
            self.ending = Some(Instant::now());
            self.tell_all(&Order::End { ask_after: None, kill_after: Duration::ZERO });
        }
        self.check_hosts();
        self.warn_of_silence();
    }

    /// Sends each remote host a heartbeat, and gives up those that have been gone for too long.
    fn check_hosts(&mut self) {
        let (stalls, limit) = (Stalls::default(), self.limits.patience);
        let while_ending = self.ending.map(|_| if self.interrupts > 1 { 1 } else { LONG_SILENCE.min(limit) });
        for index in 0..self.hosts.len() {
            let host = &mut self.hosts[index];
            // A busy Slurm may take long to start a step, and reports its own failures.
            if let (Route::Local, _) | (_, State::Finished) | (Route::Srun, State::Starting) =
                (host.route, host.state)
            {
                continue;
            }
            host.link.orders.send(&Order::Heartbeat);
            let is_unreachable = host.monitor.beat(limit, &stalls);
            let silence = host.monitor.silent_beats();
            let cause = if host.state == State::Starting && silence > limit {
                format!(
                    "{} did not start Ferry there within {limit} s (FERRY_HOST_TIMEOUT)",
                    host.link.carrier_name
                )
            } else if is_unreachable {
                format!("the host is dead or cut off: no answer for {limit} s (FERRY_HOST_TIMEOUT)")
            } else if while_ending.is_some_and(|limit| silence > limit) {
                "the host is dead, cut off or stopped: it did not confirm the job's end".into()
            } else {
                continue;
            };
            host.state = State::Finished;
            host.link.end(Instant::now());
            self.blame_host(index, 1, &cause);
        }
    }

    fn warn_of_silence(&mut self) {
        let silent_for = |beats| {
            self.hosts
                .iter()
                .filter(move |host| host.state == State::Running && host.monitor.silent_beats() > beats)
        };
        self.warned_of_silence &= silent_for(LONG_SILENCE / 2).next().is_some();
        let Some(host) = silent_for(LONG_SILENCE).next().filter(|_| !self.warned_of_silence) else { return };
        let who = match silent_for(LONG_SILENCE / 2).filter(|other| other.name != host.name).count() {
            0 => format!("{} has", host.name),
            others => format!("{} and {others} more have", host.name),
        };
        let outlook = match self.limits.patience {
            usize::MAX => "waits for ever".into(),
            limit => format!("ends if a host cannot be reached for {limit} s"),
        };
        self.output.say(&format!(
            "warning: {who} not answered for {LONG_SILENCE} s. The job {outlook} (FERRY_HOST_TIMEOUT)"
        ));
        self.warned_of_silence = true;
    }

    fn closed(&mut self, index: usize, complaint: Option<String>) {
        let host = &mut self.hosts[index];
        let started = mem::replace(&mut host.state, State::Finished) == State::Running;
        let status = host.link.end(Instant::now() + if complaint.is_some() { Duration::ZERO } else { GRACE });
        let how = match (status.and_then(|status| status.code()), status.and_then(|status| status.signal())) {
            (Some(code), _) => format!("exited with status {code}"),
            (_, Some(number)) => format!("was killed by {}", verdict::signal_name(number)),
            _ => "closed its output".into(),
        };
        let carrier = &host.link.carrier_name;
        let cause = complaint.unwrap_or_else(|| match (started, status.and_then(|status| status.code())) {
            (true, _) => format!("lost the host: {carrier} {how}"),
            (false, Some(126 | 127)) => {
                format!("cannot start: {carrier} {how}. Ferry must be at the same path on every host")
            }
            (false, _) => format!("cannot start: {carrier} {how}"),
        });
        self.blame_host(index, 1, &cause);
    }

    fn blame(&mut self, host: usize, ranks: &[u32], status: u8, cause: &str) {
        if self.ending.is_none_or(|since| Instant::now() < since) {
            let Agent { name, job, .. } = &self.hosts[host];
            self.verdict.add(status, Some((ranks, name)), &(self.start_ups[*job].label.clone() + cause));
        }
    }

    /// Said even while the job ends: a rank's broken link may be noticed before the dead host behind it.
    fn blame_host(&mut self, host: usize, status: u8, cause: &str) {
        if self.miscarry(host, cause) {
            return;
        }
        let Agent { ranks, name, job, .. } = &self.hosts[host];
        self.verdict.add(status, Some((ranks, name)), &(self.start_ups[*job].label.clone() + cause));
        self.end(LINGER);
    }

    fn end(&mut self, linger: Duration) {
        let at = Instant::now() + linger;
        if self.ending.is_some_and(|since| since <= at) {
            return;
        }
        self.ending = Some(at);
        self.tell_all(&Order::End { ask_after: Some(linger), kill_after: linger + GRACE });
        self.drop_starting_hosts(1);
    }

    /// An ssh that still dials would hold up the end. Its agent, if it has one, ends when its input does.
    fn drop_starting_hosts(&mut self, status: u8) {
        for host in
            self.hosts.iter_mut().filter(|host| host.state == State::Starting && host.route != Route::Local)
        {
            host.state = State::Finished;
            host.link.end(Instant::now());
            self.verdict.set_status(status);
        }
    }

    fn tell_all(&self, order: &Order) {
        (0..self.start_ups.len()).for_each(|job| self.tell(job, order));
    }

    fn tell(&self, job: usize, order: &Order) {
        let encoded: Arc<[u8]> = frame::encode(order).into();
        self.hosts[self.start_ups[job].hosts.clone()]
            .iter()
            .for_each(|host| host.link.orders.send_encoded(encoded.clone()));
    }
}
