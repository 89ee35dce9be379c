//! Under fault tolerance, declares ranks dead to the survivors in place of ending the job.
//!
//! This is the only failure detector. A rank can be outlived once it *watches*, which it does at the end of its start-up.

use std::collections::{BTreeSet, HashMap};
use std::mem;
use std::time::{Duration, Instant};

use super::Supervisor;
use crate::control::ToAgent;
use crate::run::outcome::Outcome;

/// How long a death is held back. Meanwhile the others finish the calls that the rank had done its part in, which a
/// program may not expect to fail, and ranks that die together are gathered.
const DELAY: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Deaths {
    /// By agent.
    hosts: HashMap<usize, HostRecord>,
    /// The names and causes that are being held back, and until when.
    names: Vec<u64>,
    causes: Outcome,
    due: Option<Instant>,
    /// The status that the first death would have given.
    first_status: Option<u8>,
    any_survived: bool,
}

#[derive(Default)]
struct HostRecord {
    /// The number of its job, once all its ranks watch. A rank's name is that plus its rank.
    job: Option<u64>,
    ended: BTreeSet<u32>,
    dead: usize,
    is_lost: bool,
}

impl Deaths {
    pub fn deadline(&self) -> Option<Instant> {
        self.due
    }

    pub fn note_watching(&mut self, host: usize, job: u64) {
        self.hosts.entry(host).or_default().job = Some(job);
    }

    pub fn note_survivor(&mut self, host: usize, rank: u32) {
        self.hosts.entry(host).or_default().ended.insert(rank);
        self.any_survived = true;
    }

    /// Whether the host has been declared dead. Nothing that it says counts after that.
    pub fn is_lost(&self, host: usize) -> bool {
        self.hosts.get(&host).is_some_and(|record| record.is_lost)
    }

    /// The status of a job that nobody survived.
    pub fn status(&self) -> Option<u8> {
        self.first_status.filter(|_| !self.any_survived)
    }
}

impl Supervisor {
    /// Declares ranks of one host dead, unless the job is ending anyway. Tells whether it did.
    pub(super) fn outlive(
        &mut self,
        host: usize,
        job: u64,
        ranks: &[u32],
        (status, cause): (u8, &str),
    ) -> bool {
        if self.ending.is_some() || self.terminated.is_some() {
            return false;
        }
        let (deaths, agent) = (&mut self.deaths, &self.agents[host]);
        let record = deaths.hosts.entry(host).or_default();
        let ranks: Vec<_> = ranks.iter().copied().filter(|rank| record.ended.insert(*rank)).collect();
        if ranks.is_empty() {
            return true;
        }
        record.dead += ranks.len();
        deaths.names.extend(ranks.iter().map(|rank| job.wrapping_add((*rank).into())));
        let text = format!("{}{cause}", self.jobs[agent.job].label);
        deaths.causes.add(status, Some((&ranks, &agent.name)), &text);
        deaths.due.get_or_insert(Instant::now() + DELAY);
        deaths.first_status.get_or_insert(status);
        if record.dead == agent.ranks.len() || record.is_lost {
            let job = agent.job;
            self.jobs[job].emptied.insert(host);
            self.check_fence(job);
        }
        true
    }

    /// Declares a whole host dead, if the job can outlive it.
    pub(super) fn outlive_host(&mut self, host: usize, status: u8, cause: &str) -> bool {
        let Some(HostRecord { job: Some(job), is_lost, .. }) = self.deaths.hosts.get_mut(&host) else {
            return false;
        };
        *is_lost = true;
        let (job, ranks) = (*job, self.agents[host].ranks.clone());
        self.outlive(host, job, &ranks, (status, cause))
    }

    /// Tells the user and the survivors of the deaths that are due, or with `all` of every one.
    pub(super) fn announce_deaths(&mut self, all: bool) {
        if self.deaths.due.take_if(|due| all || *due <= Instant::now()).is_some() {
            mem::take(&mut self.deaths.causes).lines().iter().for_each(|line| self.output.say(line));
            let names = mem::take(&mut self.deaths.names);
            self.send_to_all(&ToAgent::Died(names));
        }
    }
}
