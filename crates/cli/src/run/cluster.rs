//! The hosts on which a running job may start others, and how it does.

use std::collections::HashMap;
use std::sync::mpsc::Sender;

use anyhow::{Context, Result, ensure};
use ferry_bootstrap::JobKey;
use ferry_bootstrap::wire::{Child, Parent};

use super::Routes;
use super::environment::Environment;
use super::events::Event;
use super::hosts::{self, Host};
use super::job::{self, State};
use super::link::{Link, Route};
use super::options::MOST_RANKS;
use super::placement::Site;
use crate::control::{Binding, Order, Plan, Program, Seat};
use crate::sys;

pub struct Cluster {
    pub environment: Environment,
    pub routes: Routes,
    /// The first job's, with or without ranks.
    pub slots: Vec<Host>,
    pub patience: usize,
    pub events: Sender<Event>,
}

/// A job that is placed and has yet to be started.
pub struct Launch {
    pub key: JobKey,
    pub programs: Vec<Program>,
    pub sites: Vec<Site>,
    pub parent: Option<Parent>,
}

impl Cluster {
    /// Each process goes to the first of its hosts that has a free slot, or else that is least overfull.
    pub fn place(
        &mut self,
        children: Vec<Child>,
        running: &[job::Host],
        parents_host: &str,
    ) -> Result<Launch> {
        let size = children.iter().fold(0, |size: usize, child| size.saturating_add(child.count));
        ensure!((1..=MOST_RANKS).contains(&size), "a job must have from 1 to {MOST_RANKS} ranks");
        let mut loads = HashMap::new();
        for host in running.iter().filter(|host| host.state != State::Finished) {
            *loads.entry(host.name.to_ascii_lowercase()).or_insert(0) += host.ranks.len();
        }
        let (mut sites, mut programs, mut rank) = (Vec::<Site>::new(), Vec::new(), 0);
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
                        sites.push(Site {
                            name: spelled.map_or(name, |host| &host.name).clone(),
                            ranks: Vec::new(),
                        });
                        sites.len() - 1
                    });
                sites[site].ranks.push(Seat { rank, program });
                rank += 1;
            }
            let (directory, search) = (Some(child.directory.into()), child.search);
            programs.push(Program { arguments: child.arguments, directory, search, ..Program::default() });
        }
        let parent =
            if sites[0].name.eq_ignore_ascii_case(parents_host) { Parent::Near } else { Parent::Afar };
        Ok(Launch { key: ferry_bootstrap::sys::random()?, programs, sites, parent: Some(parent) })
    }

    /// Adds the job's hosts to `hosts`, even if not all of them can be started.
    pub fn start(&self, launch: Launch, job: usize, hosts: &mut Vec<job::Host>) -> Result<()> {
        let size = launch.sites.iter().map(|site| site.ranks.len() as u32).sum();
        for (host_number, site) in launch.sites.into_iter().enumerate() {
            let route = if site.ranks.is_empty() { Route::Local } else { self.routes.of(&site.name) };
            let link =
                Link::start(&site.name, route, &self.environment.settings, hosts.len(), self.events.clone());
            let link = link.with_context(|| format!("cannot start on {}", site.name))?;
            let ranks = site.ranks.iter().map(|seat| seat.rank).collect();
            link.orders.send(&Order::Start(Box::new(Plan {
                key: launch.key,
                host_number,
                size,
                universe_size: self.slots.iter().map(|host| host.slots.unwrap_or(1) as u32).sum(),
                programs: launch.programs.clone(),
                ranks: site.ranks,
                environment: self.environment.for_route(route),
                // Its ranks come and go beside others, so no share of the processors would stay fair.
                binding: Binding::None,
                report_bindings: false,
                input_rank: None,
                debugged_rank: None,
                patience: (route != Route::Local).then_some(self.patience),
                parent: launch.parent,
            })));
            let (name, state) = (site.name, State::Starting);
            hosts.push(job::Host {
                name,
                job,
                key: launch.key,
                ranks,
                route,
                link,
                state,
                monitor: Default::default(),
            });
        }
        Ok(())
    }

    /// The hosts of an info key, with this machine under its one name.
    fn named(&mut self, list: &str) -> Result<Vec<Host>> {
        let mut listed = hosts::parse_list(list).context("the info key host")?;
        for host in &mut listed {
            let unknown = || if hosts::is_local(&host.name) { Route::Local } else { Route::Ssh };
            if *self.routes.0.entry(host.name.to_ascii_lowercase()).or_insert_with(unknown) == Route::Local {
                host.name = sys::host_name();
            }
        }
        Ok(listed)
    }
}
