//! `ferry run`: the front end. It reads the command line, starts an agent on each host, and then
//! merges their output and judges how the ranks end.

mod allocation;
mod cluster;
mod environment;
mod events;
mod hosts;
mod input;
pub mod link;
pub mod options;
mod outcome;
mod output;
mod placement;
mod postmortem;
mod rankfile;
mod routes;
mod singleton;
mod start;
mod supervisor;

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::sync::mpsc;

use anyhow::{Result, ensure};

use self::cluster::{Cluster, Launch};
use self::environment::Environment;
use self::input::Input;
use self::options::{Options, Request};
use self::output::Output;
use self::rankfile::Place;
pub use self::singleton::serve_singleton;
use self::supervisor::{Limits, Supervisor};
use crate::control::{Program, Readers, Stream};
use crate::{show, sys};

pub fn main(arguments: &[OsString]) -> Result<u8> {
    let mut options = match options::parse(arguments)? {
        Request::Run(options) => *options,
        Request::Show(text) => return show(text),
    };
    options.ranks.terminal =
        sys::terminal_size(io::stdout()).filter(|_| !options.style.has_file(Stream::Out));
    let environment = Environment::new(&options)?;
    warn(&options, &environment);
    let limits = Limits::new(&options, &environment.settings);

    let (events, inbox) = mpsc::channel();
    let mut cluster = Cluster::new(&options, limits.host_timeout, environment, events.clone())?;
    let listed = options.parts.iter_mut().flat_map(|part| part.hosts.iter_mut().chain(&mut part.host_file));
    let filed = options.mapping.rank_file.iter_mut().filter_map(|entry| match &mut entry.host {
        Place::Named(host) => Some(host),
        Place::Nth(_) => None,
    });
    cluster.routes.add(listed.chain(filed).collect());
    let placement = placement::place(&options, &cluster.slots)?;
    ensure!(
        options.ranks.debugged_rank < Some(placement.size),
        "--gdb names a rank that the job does not have"
    );
    if let Readers::Listed(ranks) = &options.ranks.readers {
        ensure!(
            ranks.iter().all(|&rank| rank < placement.size),
            "--stdin names a rank that the job does not have"
        );
    }
    placement.describe(&options).for_each(|line| drop(writeln!(io::stderr(), "ferry: {line}")));
    cluster.slots = placement.slots;

    events::watch_signals(events.clone())?;
    let launch = Launch {
        key: ferry_bootstrap::sys::random()?,
        programs: programs(&options),
        sites: placement.sites,
        universe_size: placement.universe_size,
        parent: None,
        options: options.ranks,
        // A rank is outside the terminal's job control, and would take its input even in the background.
        input: (!io::stdin().is_terminal()).then(|| io::stdin().as_fd().try_clone_to_owned()).transpose()?,
    };
    let mut agents = Vec::new();
    cluster.start(launch, 0, &mut agents)?;
    let input =
        Input::start((0..agents.len()).filter(|&host| agents[host].takes_input).collect(), events.clone())?;
    let output = Output::start(options.style, events)?;
    Ok(Supervisor::new(agents, output, input, limits, cluster).run(&inbox))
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
        let _ = writeln!(io::stderr(), "ferry: warning: {warning}");
    }
}
