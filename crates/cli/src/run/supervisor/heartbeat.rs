//! Watches the agents on other hosts for silence.

use std::time::Instant;

use super::Supervisor;
use crate::control::ToAgent;
use crate::liveness::{self, Stalls};
use crate::run::cluster::State;
use crate::run::link::{self, AgentLink};
use crate::run::routes::Route;

/// The seconds of a host's silence that bring a warning. A job that is ending waits no longer for it.
const LONG_SILENCE: usize = 10;

impl Supervisor {
    /// Sends each remote host a heartbeat, and gives up those that have been gone for too long.
    pub(super) fn check_hosts(&mut self) {
        let (stalls, limit) = (Stalls::default(), self.limits.host_timeout);
        let while_ending = self.ending.map(|_| if self.interrupts > 1 { 1 } else { LONG_SILENCE.min(limit) });
        let remote = self.agents.iter().filter(|host| host.route != Route::Local);
        AgentLink::broadcast(remote.map(|host| &host.link), &link::encode(&ToAgent::Heartbeat));
        for index in 0..self.agents.len() {
            let host = &mut self.agents[index];
            // A busy Slurm may take long to start a step, and reports its own failures.
            if let (Route::Local, _) | (_, State::Finished) | (Route::Srun, State::Starting) =
                (host.route, host.state)
            {
                continue;
            }
            let is_unreachable = host.monitor.beat(limit, &stalls);
            let silence = host.monitor.silent_beats();
            let cause = if host.state == State::Starting && silence > limit {
                format!(
                    "{} did not start Ferry there within {limit} s (FERRY_HOST_TIMEOUT)",
                    host.link.process_name
                )
            } else if is_unreachable {
                liveness::cut_off(limit)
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

    pub(super) fn warn_of_silence(&mut self) {
        let silent_for = |beats| {
            self.agents
                .iter()
                .filter(move |host| host.state == State::Running && host.monitor.silent_beats() > beats)
        };
        self.warned_of_silence &= silent_for(LONG_SILENCE / 2).next().is_some();
        let Some(host) = silent_for(LONG_SILENCE).next().filter(|_| !self.warned_of_silence) else { return };
        let who = match silent_for(LONG_SILENCE / 2).filter(|other| other.name != host.name).count() {
            0 => format!("{} has", host.name),
            others => format!("{} and {others} more have", host.name),
        };
        let outlook = match self.limits.host_timeout {
            usize::MAX => "waits for ever".into(),
            limit if self.cluster.tolerates_failures() => {
                format!("goes on without a host that cannot be reached for {limit} s")
            }
            limit => format!("ends if a host cannot be reached for {limit} s"),
        };
        self.output.say(&format!(
            "warning: {who} not answered for {LONG_SILENCE} s. The job {outlook} (FERRY_HOST_TIMEOUT)"
        ));
        self.warned_of_silence = true;
    }
}
