//! The hosts that the front end may use, and the places of spawned jobs on them.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::mpsc::Sender;

use anyhow::{Context, Result, ensure};
use ferry_bootstrap::JobKey;
use ferry_bootstrap::server::LocalRank;
use ferry_bootstrap::wire::{Child, MOST_RANKS, Parent};
use ferry_settings::{Origin, table};

use super::allocation::Allocation;
use super::environment::Environment;
use super::events::Event;
use super::hosts::{self, Host};
use super::link::remote::Ssh;
use super::link::{AgentLink, Frame};
use super::options::Options;
use super::placement::PlacedHost;
use super::routes::{Route, Routes};
use crate::control::{Binding, Program, RankOptions};
use crate::liveness::Monitor;

pub struct Cluster {
    pub environment: Environment,
    pub routes: Routes,
    /// The first job's hosts, with or without ranks.
    pub slots: Vec<Host>,
    /// The seconds for which a host may be unreachable.
    pub host_timeout: usize,
    pub ssh: Ssh,
    pub events: Sender<Event>,
    /// From `-usize`.
    universe_size: Option<u32>,
    /// How spawned jobs write their output.
    pub streams: RankOptions,
}

/// A job that is placed and has yet to be started.
#[derive(Default)]
pub struct Launch {
    pub key: JobKey,
    pub programs: Vec<Program>,
    pub sites: Vec<PlacedHost>,
    pub universe_size: u32,
    pub parent: Option<Parent>,
    pub options: RankOptions,
    /// The launcher's standard input, if a local rank may have it for itself.
    pub input: Option<OwnedFd>,
}

/// What the front end knows of one agent. A host has one for each job with ranks there.
pub struct Agent {
    /// The host's name.
    pub name: String,
    /// Zero, or else the number of a spawned job.
    pub job: usize,
    pub key: JobKey,
    pub ranks: Vec<u32>,
    pub route: Route,
    pub link: AgentLink,
    pub state: State,
    pub monitor: Monitor,
    /// How many ranks its job has.
    pub job_size: u32,
    /// Its readers get standard input through the front end.
    pub takes_input: bool,
    /// The bytes of its output for which it has not had credit.
    pub owed: usize,
    /// Kept while a relay starts it, in case that host cannot reach it.
    pub plan: Option<Frame>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Starting,
    Running,
    Finished,
}

impl Cluster {
    /// Its `slots` are the hosts to use when the command line names none.
    pub fn new(
        options: &Options,
        host_timeout: usize,
        environment: Environment,
        events: Sender<Event>,
    ) -> Result<Self> {
        let mut allocation = Allocation::find()?;
        let is_ssh_chosen = environment.settings.get(&table::SSH, None).1 != Origin::Default;
        let ssh = Ssh::new(allocation.ssh.take().filter(|_| !is_ssh_chosen), &environment.settings);
        let (mut routes, mut slots) = Routes::new(allocation, |route| {
            options.insists_on_ssh() || is_ssh_chosen && route != Route::Srun
        });
        if slots.is_empty() {
            slots.clone_from(&options.default_hosts);
            routes.add(slots.iter_mut().collect());
        }
        if slots.is_empty() {
            slots.push(hosts::this_host(options.ranks.cpus.counts_threads));
        }
        let RankOptions { terminal, merges_streams, .. } = options.ranks;
        let streams = RankOptions { terminal, merges_streams, ..RankOptions::default() };
        Ok(Self {
            environment,
            routes,
            slots,
            host_timeout,
            ssh,
            events,
            universe_size: options.universe_size,
            streams,
        })
    }

    /// Places a spawned job. Each process goes to the first of its hosts that has a free slot, or else that is least overfull.
    pub fn place(&mut self, children: Vec<Child>, running: &[Agent], parents_host: &str) -> Result<Launch> {
        let size = children.iter().fold(0, |size: usize, child| size.saturating_add(child.count));
        ensure!((1..=MOST_RANKS).contains(&size), "a job must have from 1 to {MOST_RANKS} ranks");
        let mut loads = HashMap::new();
        for host in running.iter().filter(|host| host.state != State::Finished) {
            *loads.entry(host.name.to_ascii_lowercase()).or_insert(0) += host.ranks.len();
        }
        let (mut sites, mut programs, mut rank) = (Vec::<PlacedHost>::new(), Vec::new(), 0);
        for (program, child) in children.into_iter().enumerate() {
            ensure!(!child.arguments.is_empty(), "no program to run");
            let hosts = child.hosts.as_ref().map_or(Ok(self.slots.clone()), |list| self.named(list))?;
            let mut slots: Vec<(String, usize)> = Vec::new();
            for host in hosts.iter().filter(|host| host.slots != Some(0)) {
                match slots.iter_mut().find(|(name, _)| name.eq_ignore_ascii_case(&host.name)) {
                    Some((_, count)) => *count += host.slots.unwrap_or(1),
                    None => slots.push((host.name.to_ascii_lowercase(), host.slots.unwrap_or(1))),
                }
            }
            for _ in 0..child.count {
                let rounds = |(name, slots): &&(String, usize)| loads.get(name).unwrap_or(&0) / slots;
                let (name, _) = slots.iter().min_by_key(rounds).context("no host has a slot")?;
                *loads.entry(name.clone()).or_insert(0) += 1;
                let site =
                    sites.iter().position(|site| site.name.eq_ignore_ascii_case(name)).unwrap_or_else(|| {
                        let spelled = hosts.iter().find(|host| host.name.eq_ignore_ascii_case(name));
                        sites.push(PlacedHost {
                            name: spelled.map_or(name, |host| &host.name).clone(),
                            ..PlacedHost::default()
                        });
                        sites.len() - 1
                    });
                sites[site].ranks.push(LocalRank { rank, program });
                rank += 1;
            }
            let Child { arguments, directory, search, environment, .. } = child;
            programs.push(Program { arguments, directory: Some(directory.into()), search, environment });
        }
        let parent =
            if sites[0].name.eq_ignore_ascii_case(parents_host) { Parent::Near } else { Parent::Afar };
        let universe_size =
            self.universe_size.unwrap_or(self.slots.iter().map(|host| host.slots.unwrap_or(1) as u32).sum());
        // Its ranks come and go beside others, so no share of the processors would stay fair.
        let mut options = self.streams.clone();
        options.cpus.binding = Binding::None;
        Ok(Launch {
            key: ferry_bootstrap::sys::random()?,
            programs,
            sites,
            universe_size,
            parent: Some(parent),
            options,
            input: None,
        })
    }

    /// The hosts that an info key names.
    fn named(&mut self, list: &str) -> Result<Vec<Host>> {
        let mut listed = hosts::parse_list(list).context("the info key host")?;
        self.routes.add(listed.iter_mut().collect());
        Ok(listed)
    }
}
