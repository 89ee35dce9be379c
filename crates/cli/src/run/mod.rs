//! `ferry run`: the front end. It reads the command line, starts an agent on each host, and then
//! merges their output and judges how the ranks end.

mod adoption;
mod cluster;
mod environment;
mod events;
mod flags;
mod hosts;
mod job;
mod lines;
mod link;
mod options;
mod output;
mod placement;
mod slurm;
mod verdict;

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::io::Write;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ferry_settings::table;

pub use self::adoption::adopt;
use self::cluster::Cluster;
use self::environment::Environment;
use self::hosts::Host;
use self::job::{Job, Limits, State};
pub use self::link::ferry_by_ssh;
use self::link::{Link, Route};
use self::options::{Options, Request};
use self::output::Output;
use crate::control::{Level, Order, Plan, Program};
use crate::{show, sys, topology};

/// How many host names are looked up at once.
const LOOKUPS: usize = 64;

pub fn main(arguments: &[OsString]) -> Result<u8> {
    let mut options = match options::parse(arguments)? {
        Request::Job(options) => *options,
        Request::Show(text) => return show(text),
    };
    let environment = Environment::new(&options)?;
    warn(&options, &environment);

    let allocation = slurm::allocation()?;
    let routes = choose_routes(&mut options, &allocation);
    let placement =
        placement::place(&options, &if allocation.is_empty() { vec![this_host()] } else { allocation })?;
    ensure!(options.debugged_rank < Some(placement.size), "--gdb names a rank that the job does not have");
    ensure!(options.input_rank < Some(placement.size), "--stdin names a rank that the job does not have");
    let limits = limits(&options, &environment);

    let (events, inbox) = mpsc::channel();
    events::watch_signals(events.clone())?;
    // The local agent gives its ranks the limit that it inherits, so it starts before that is raised.
    let mut sites: Vec<_> = placement.sites.into_iter().map(|site| (routes.of(&site.name), site)).collect();
    sites.sort_by_key(|(route, _)| *route != Route::Local);
    let key = ferry_bootstrap::sys::random()?;
    let mut hosts = Vec::new();
    let mut input_taken = None;
    for (host_number, (route, site)) in sites.into_iter().enumerate() {
        if route != Route::Local {
            sys::raise_file_limit()?;
        }
        let link = Link::start(&site.name, route, &environment.settings, host_number, events.clone());
        let link = link.with_context(|| format!("cannot start on {}", site.name))?;
        let ranks: Vec<_> = site.ranks.iter().map(|seat| seat.rank).collect();
        link.orders.send(&Order::Start(Box::new(Plan {
            key,
            host_number,
            size: placement.size,
            universe_size: placement.universe_size,
            programs: programs(&options, route),
            ranks: site.ranks,
            environment: environment.for_route(route),
            binding: options.binding,
            report_bindings: options.report_bindings,
            input_rank: options.input_rank,
            debugged_rank: options.debugged_rank,
            patience: (route != Route::Local).then_some(limits.patience),
            parent: None,
        })));
        if options.input_rank.is_some_and(|rank| ranks.contains(&rank)) {
            input_taken = Some(events::forward_input(link.orders.clone())?);
        }
        hosts.push(job::Host {
            name: site.name,
            job: 0,
            key,
            ranks,
            route,
            link,
            state: State::Starting,
            monitor: Default::default(),
        });
    }
    let output = Output::start(options.prefix, events.clone())?;
    let cluster = Cluster { environment, routes, slots: placement.slots, patience: limits.patience, events };
    Ok(Job::new(hosts, output, input_taken, limits, cluster).run(&inbox))
}

fn limits(options: &Options, environment: &Environment) -> Limits {
    let seconds = |setting| environment.settings.value(setting).number().unwrap_or_default();
    Limits {
        timeout: options.timeout,
        debugging: options.debugged_rank.is_some(),
        term_grace: Duration::from_secs(seconds(&table::TERM_GRACE) as u64),
        patience: match seconds(&table::HOST_TIMEOUT) {
            0 => usize::MAX,
            beats => beats,
        },
    }
}

/// How to reach each host, by its name in lower case.
struct Routes(HashMap<String, Route>);

impl Routes {
    fn of(&self, name: &str) -> Route {
        self.0.get(&name.to_ascii_lowercase()).copied().unwrap_or(Route::Local)
    }
}

/// Also gives all of this machine's names one spelling, so that they share one agent.
fn choose_routes(options: &mut Options, allocation: &[Host]) -> Routes {
    let mut routes: HashMap<_, _> =
        allocation.iter().map(|node| (node.name.to_ascii_lowercase(), Route::Srun)).collect();
    let mut listed: Vec<_> =
        options.parts.iter_mut().flat_map(|part| part.hosts.iter_mut().chain(&mut part.host_file)).collect();
    let names: HashSet<_> = listed.iter().map(|host| host.name.to_ascii_lowercase()).collect();
    let unknown: Vec<_> = names.into_iter().filter(|name| !routes.contains_key(name)).collect();
    for batch in unknown.chunks(LOOKUPS) {
        thread::scope(|scope| {
            let lookups: Vec<_> =
                batch.iter().map(|name| (name, scope.spawn(|| hosts::is_local(name)))).collect();
            for (name, lookup) in lookups {
                routes.insert(
                    name.clone(),
                    if lookup.join().unwrap_or(false) { Route::Local } else { Route::Ssh },
                );
            }
        });
    }
    let routes = Routes(routes);
    let own_name = sys::host_name();
    for host in listed.iter_mut().filter(|host| routes.of(&host.name) == Route::Local) {
        host.name.clone_from(&own_name);
    }
    routes
}

fn this_host() -> Host {
    Host {
        name: sys::host_name(),
        slots: Some(topology::units(&topology::allowed(), Level::Core).len().max(1)),
    }
}

/// The first program's `-wdir` is the default for the others, and the launcher's directory follows to other hosts.
fn programs(options: &Options, route: Route) -> Vec<Program> {
    let here = || std::env::current_dir().ok().filter(|_| route != Route::Local);
    let default = options.parts[0].program.directory.clone().or_else(here);
    let programs = options.parts.iter().map(|part| part.program.clone());
    programs
        .map(|program| Program { directory: program.directory.clone().or(default.clone()), ..program })
        .collect()
}

fn warn(options: &Options, environment: &Environment) {
    let flags = (!options.ignored.is_empty())
        .then(|| format!("ignoring {}, which Ferry has no use for", options.ignored.join(", ")));
    for warning in flags.iter().chain(&environment.warnings) {
        let _ = writeln!(std::io::stderr(), "ferry: warning: {warning}");
    }
}
