//! `ferry run`: the front end. It reads the command line, starts an agent on each host, and then
//! merges their output and judges how the ranks end.

mod cluster;
mod environment;
mod events;
pub mod flags;
mod hosts;
mod input;
mod lines;
mod link;
mod options;
mod outcome;
mod output;
mod placement;
mod routes;
mod singleton;
mod slurm;
mod supervisor;

use std::ffi::OsString;
use std::io::Write;
use std::sync::mpsc;

use anyhow::{Result, ensure};

use self::cluster::{Cluster, Launch};
use self::environment::Environment;
pub use self::link::ferry_by_ssh;
use self::options::{Options, Request};
use self::output::Output;
use self::routes::Routes;
pub use self::singleton::serve_singleton;
use self::supervisor::{Limits, Supervisor};
use crate::control::{Program, RankOptions};
use crate::show;

pub fn main(arguments: &[OsString]) -> Result<u8> {
    let mut options = match options::parse(arguments)? {
        Request::Run(options) => *options,
        Request::Show(text) => return show(text),
    };
    let environment = Environment::new(&options)?;
    warn(&options, &environment);

    let allocation = slurm::allocation()?;
    let mut routes = Routes::new(&allocation);
    routes.add(
        options.parts.iter_mut().flat_map(|part| part.hosts.iter_mut().chain(&mut part.host_file)).collect(),
    );
    let placement = placement::place(&options, &hosts::or_this_host(allocation))?;
    ensure!(options.debugged_rank < Some(placement.size), "--gdb names a rank that the job does not have");
    ensure!(options.input_rank < Some(placement.size), "--stdin names a rank that the job does not have");
    let limits = Limits::new(&options, &environment.settings);

    let (events, inbox) = mpsc::channel();
    events::watch_signals(events.clone())?;
    let cluster = Cluster {
        environment,
        routes,
        slots: placement.slots,
        host_timeout: limits.host_timeout,
        events: events.clone(),
    };
    let Options { binding, report_bindings, input_rank, debugged_rank, .. } = options;
    let launch = Launch {
        key: ferry_bootstrap::sys::random()?,
        programs: programs(&options),
        sites: placement.sites,
        universe_size: placement.universe_size,
        parent: None,
        options: RankOptions { binding, report_bindings, input_rank, debugged_rank },
    };
    let mut agents = Vec::new();
    cluster.start(launch, 0, &mut agents)?;
    let reader = agents.iter().find(|agent| input_rank.is_some_and(|rank| agent.ranks.contains(&rank)));
    let input_taken = reader.map(|agent| input::forward(agent.link.sender.clone())).transpose()?;
    let output = Output::start(options.prefix, events)?;
    Ok(Supervisor::new(agents, output, input_taken, limits, cluster).run(&inbox))
}

/// The job's programs. The first one's `-wdir` is the default for the others.
fn programs(options: &Options) -> Vec<Program> {
    let default = &options.parts[0].program.directory;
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
