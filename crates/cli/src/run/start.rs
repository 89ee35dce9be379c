//! Starts a job's agents, each by its host's route.

use std::os::fd::AsRawFd;

use anyhow::{Context, Result};
use ferry_bootstrap::server::{self, LocalJob};
use ferry_settings::table;

use super::allocation::slurm;
use super::cluster::{Agent, Cluster, Launch, State};
use super::link::tree::Tree;
use super::link::{self, AgentLink, Frame, call_back, direct, remote, step};
use super::placement::PlacedHost;
use super::routes::Route;
use crate::control::{Binding, Plan, Program, Readers, ToAgent};
use crate::liveness::Monitor;
use crate::sys;

impl Cluster {
    pub(super) fn tolerates_failures(&self) -> bool {
        self.environment.settings.value(&table::FAULT_TOLERANCE).is_on()
    }

    /// Those that did start are added to `agents` even if another fails.
    pub fn start(&self, mut launch: Launch, job: usize, agents: &mut Vec<Agent>) -> Result<()> {
        let sites = self.routed(std::mem::take(&mut launch.sites));
        let job_size = sites.iter().map(|(_, site)| site.ranks.len() as u32).sum();
        let process_mapping = process_mapping(&sites, job_size);
        let has_reader =
            |site: &PlacedHost| site.ranks.iter().any(|local| launch.options.readers.has(local.rank));
        let has_one_reader = matches!(&launch.options.readers, Readers::Listed(ranks) if ranks.len() == 1);
        let mut input = launch
            .input
            .take()
            .filter(|_| has_one_reader && sites[0].0 == Route::Local && has_reader(&sites[0].1));
        let input_file = input.as_ref().map(AsRawFd::as_raw_fd);

        let (first, here) = (
            agents.len(),
            sites
                .iter()
                .any(|(route, _)| *route != Route::Local)
                .then(std::env::current_dir)
                .and_then(Result::ok),
        );
        let plan = |host: usize| {
            let (host_number, (route, site)) = (host - first, &sites[host - first]);
            let is_remote = *route != Route::Local;
            let located = |program: &Program| Program {
                directory: program.directory.clone().or(here.clone().filter(|_| is_remote)),
                ..program.clone()
            };
            let Launch { key, universe_size, parent, .. } = launch;
            let mut options = launch.options.clone();
            if !site.cpus.is_empty() {
                options.cpus.binding = Binding::Listed(site.cpus.clone());
            }
            link::encode(&ToAgent::Start(Box::new(Plan {
                job: LocalJob {
                    key,
                    host_number,
                    size: job_size,
                    universe_size,
                    ranks: site.ranks.clone(),
                    parent,
                    tolerates_failures: self.tolerates_failures(),
                },
                programs: launch.programs.iter().map(located).collect(),
                environment: self.environment.for_route(*route),
                options,
                host_timeout: is_remote.then_some(self.host_timeout),
                process_mapping: process_mapping.clone(),
                input_file: input_file.filter(|_| host_number == 0),
            })))
        };
        let add = |agents: &mut Vec<Agent>, link: AgentLink| {
            let (route, site) = &sites[agents.len() - first];
            // A step has been given its plans already.
            let plan = (*route != Route::Srun).then(|| plan(agents.len()));
            plan.iter().for_each(|plan| link.sender.send_encoded(plan.clone()));
            agents.push(Agent {
                name: site.name.clone(),
                job,
                key: launch.key,
                ranks: site.ranks.iter().map(|local| local.rank).collect(),
                route: *route,
                plan: plan.filter(|_| !link.leads),
                link,
                state: State::Starting,
                monitor: Monitor::default(),
                job_size,
                takes_input: input_file.is_none() && has_reader(site),
                owed: 0,
            });
        };

        for group in
            sites.chunk_by(|(one, _), (other, _)| one == other && matches!(one, Route::Ssh | Route::Srun))
        {
            let (route, PlacedHost { name, .. }) = &group[0];
            let failed = |name: &str| format!("cannot start on {name}");
            let hosts = (agents.len()..).zip(group.iter().map(|(_, site)| site.name.clone()));
            if *route != Route::Local {
                sys::raise_file_limit()?;
            }
            let (host, events) = (agents.len(), self.events.clone());
            let links = match *route {
                Route::Ssh => {
                    for branch in self.tree(hosts.collect()).branches() {
                        let failed = failed(&branch.hosts[0].1);
                        branch
                            .start(self.events.clone())
                            .context(failed)?
                            .into_iter()
                            .for_each(|link| add(agents, link));
                    }
                    continue;
                }
                Route::Srun => step::start(
                    hosts.map(|(host, name)| step::Node { host, name, plan: plan(host) }).collect(),
                    self.tolerates_failures(),
                    events,
                ),
                Route::Pbs => {
                    let own_name = self.routes.own_name.clone().unwrap_or_else(sys::host_name);
                    call_back::start(name, &own_name, &self.ssh, host, events).map(|link| vec![link])
                }
                route => remote::ferry_on(name, route, &self.ssh).and_then(|mut command| {
                    input
                        .take()
                        .into_iter()
                        .for_each(|input| ferry_bootstrap::sys::bequeath(&mut command, input));
                    Ok(vec![direct::start(command, route, host, events)?])
                }),
            };
            links.with_context(|| failed(name))?.into_iter().for_each(|link| add(agents, link));
        }
        Ok(())
    }

    /// Starts by an ssh of its own an agent that its relay could not.
    pub fn start_directly(&self, host: usize, name: &str, plan: Frame) -> Result<AgentLink> {
        let link = direct::start(self.ssh.ferry_on(name)?, Route::Ssh, host, self.events.clone())?;
        link.sender.send_encoded(plan);
        Ok(link)
    }

    /// Sorts the hosts by route. The local agent gives its ranks the descriptor limit that it inherits, so it comes
    /// first, before that is raised.
    fn routed(&self, sites: Vec<PlacedHost>) -> Vec<(Route, PlacedHost)> {
        let is_alone = sites.len() == 1;
        let route_to = |site: &PlacedHost| match self.routes.of(&site.name) {
            _ if site.ranks.is_empty() => Route::Local,
            // A batch script has the job's whole share of its own node, so a job that stays there needs no step.
            Route::Srun
                if is_alone
                    && slurm::batch_node().is_some_and(|node| node.eq_ignore_ascii_case(&site.name)) =>
            {
                Route::Local
            }
            route => route,
        };
        let mut sites: Vec<_> = sites.into_iter().map(|site| (route_to(&site), site)).collect();
        sites.sort_by_key(|(route, _)| (*route != Route::Local, *route == Route::Ssh));
        sites
    }

    fn tree(&self, hosts: Vec<(usize, String)>) -> Tree {
        let settings = &self.environment.settings;
        // A relay's death would take its whole branch with it.
        let may_relay = !self.tolerates_failures();
        let fan_out = settings.value(&table::FAN_OUT).number().filter(|_| may_relay).unwrap_or_default();
        Tree { hosts, ssh: self.ssh.clone(), fan_out, host_timeout: self.host_timeout }
    }
}

/// MPICH wants the hosts numbered in the order of their first ranks.
fn process_mapping(sites: &[(Route, PlacedHost)], size: u32) -> Option<String> {
    let mut in_order: Vec<_> = sites.iter().map(|(_, site)| &site.ranks).collect();
    in_order.sort_by_key(|ranks| ranks.first().map(|local| local.rank));
    let mut hosts = vec![0; size as usize];
    for (host, ranks) in in_order.into_iter().enumerate() {
        ranks.iter().for_each(|local| hosts[local.rank as usize] = host);
    }
    server::process_mapping(&hosts)
}
