//! The hosts that the front end may use: places spawned jobs on them, and starts every job's agents.

use std::collections::HashMap;
use std::sync::mpsc::Sender;

use anyhow::{Context, Result, ensure};
use ferry_bootstrap::JobKey;
use ferry_bootstrap::server::{LocalJob, LocalRank};
use ferry_bootstrap::wire::{Child, MOST_RANKS, Parent};

use super::environment::Environment;
use super::events::Event;
use super::hosts::{self, Host};
use super::link::AgentLink;
use super::placement::PlacedHost;
use super::routes::{Route, Routes};
use crate::control::{Binding, Plan, Program, RankOptions, ToAgent};
use crate::liveness::Monitor;
use crate::sys;

pub struct Cluster {
    pub environment: Environment,
    pub routes: Routes,
    /// The first job's hosts, with or without ranks.
    pub slots: Vec<Host>,
    /// The seconds for which a host may be unreachable.
    pub host_timeout: usize,
    pub events: Sender<Event>,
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
}

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Starting,
    Running,
    Finished,
}

impl Cluster {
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
            let hosts = child.hosts.map_or(Ok(self.slots.clone()), |list| self.named(&list))?;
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
                            ranks: Vec::new(),
                        });
                        sites.len() - 1
                    });
                sites[site].ranks.push(LocalRank { rank, program });
                rank += 1;
            }
            let (directory, search) = (Some(child.directory.into()), child.search);
            programs.push(Program { arguments: child.arguments, directory, search, ..Program::default() });
        }
        let parent =
            if sites[0].name.eq_ignore_ascii_case(parents_host) { Parent::Near } else { Parent::Afar };
        let universe_size = self.slots.iter().map(|host| host.slots.unwrap_or(1) as u32).sum();
        // Its ranks come and go beside others, so no share of the processors would stay fair.
        let options = RankOptions { binding: Binding::None, ..RankOptions::default() };
        Ok(Launch {
            key: ferry_bootstrap::sys::random()?,
            programs,
            sites,
            universe_size,
            parent: Some(parent),
            options,
        })
    }

    /// Starts the job's agents. Those that did start are added to `agents` even if another fails.
    pub fn start(&self, launch: Launch, job: usize, agents: &mut Vec<Agent>) -> Result<()> {
        let Launch { key, programs, sites, universe_size, parent, options } = launch;
        let size = sites.iter().map(|site| site.ranks.len() as u32).sum();
        let route_to =
            |site: &PlacedHost| if site.ranks.is_empty() { Route::Local } else { self.routes.of(&site.name) };
        let mut sites: Vec<_> = sites.into_iter().map(|site| (route_to(&site), site)).collect();
        // The local agent gives its ranks the descriptor limit that it inherits, so it starts before that is raised.
        sites.sort_by_key(|(route, _)| *route != Route::Local);
        for (host_number, (route, PlacedHost { name, ranks: local })) in sites.into_iter().enumerate() {
            let is_remote = route != Route::Local;
            if is_remote {
                sys::raise_file_limit()?;
            }
            let link =
                AgentLink::start(&name, route, &self.environment.settings, agents.len(), self.events.clone());
            let link = link.with_context(|| format!("cannot start on {name}"))?;
            let ranks = local.iter().map(|local| local.rank).collect();
            let here = std::env::current_dir().ok().filter(|_| is_remote);
            let located = |program: &Program| Program {
                directory: program.directory.clone().or(here.clone()),
                ..program.clone()
            };
            link.sender.send(&ToAgent::Start(Box::new(Plan {
                job: LocalJob { key, host_number, size, universe_size, ranks: local, parent },
                programs: programs.iter().map(located).collect(),
                environment: self.environment.for_route(route),
                options,
                host_timeout: is_remote.then_some(self.host_timeout),
            })));
            let (state, monitor) = (State::Starting, Monitor::default());
            agents.push(Agent { name, job, key, ranks, route, link, state, monitor });
        }
        Ok(())
    }

    /// The hosts that an info key names.
    fn named(&mut self, list: &str) -> Result<Vec<Host>> {
        let mut listed = hosts::parse_list(list).context("the info key host")?;
        self.routes.add(listed.iter_mut().collect());
        Ok(listed)
    }
}
