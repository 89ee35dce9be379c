//! The front end for a program that was started alone, and now wants to spawn or to publish a name.
//!
//! The program calls an agent that has no ranks. Standard input is a socket to it, the lifeline: the program's end
//! closes it, and the front end writes one byte when the agent is ready and another with the job's status.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::thread;

use anyhow::{Result, bail};
use ferry_bootstrap::wire::Lifeline;
use ferry_bootstrap::{WIRE_VERSION, frame};

use super::cluster::{Cluster, Launch};
use super::environment::Environment;
use super::events::{self, Event};
use super::job::{Job, State};
use super::options::Options;
use super::output::{Output, Prefix};
use super::placement::Site;
use super::{choose_routes, limits, slurm, this_host};
use crate::control::Report;
use crate::sys;

pub fn adopt() -> Result<u8> {
    let mut lifeline = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let Lifeline::Key(WIRE_VERSION, key) = frame::read(&mut lifeline)? else {
        bail!("this command and the program's library are different versions of Ferry")
    };
    let mut options = Options::default();
    let (environment, allocation) = (Environment::new(&options)?, slurm::allocation()?);
    let (limits, routes) = (limits(&options, &environment), choose_routes(&mut options, &allocation));
    let slots = if allocation.is_empty() { vec![this_host()] } else { allocation };

    let (events, inbox) = mpsc::channel();
    events::watch_signals(events.clone())?;
    let cluster = Cluster { environment, routes, slots, patience: limits.patience, events: events.clone() };
    let (sites, mut hosts) = (vec![Site { name: sys::host_name(), ranks: Vec::new() }], Vec::new());
    cluster.start(Launch { key, programs: Vec::new(), sites, parent: None }, 0, &mut hosts)?;
    // The agent listens before its first heartbeat.
    match inbox.iter().find(|event| !matches!(event, Event::Greeted { .. })) {
        Some(Event::Report { report: Report::Heartbeat, .. }) => hosts[0].state = State::Running,
        _ => bail!("cannot start Ferry's agent"),
    }
    lifeline.write_all(&[0])?;

    let (mut watched, output) = (lifeline.try_clone()?, Output::start(Prefix::None, events.clone())?);
    thread::Builder::new().spawn(move || {
        let last = std::iter::from_fn(|| frame::read(&mut watched).ok()).last();
        let _ = events.send(Event::AdopteeEnded { properly: matches!(last, Some(Lifeline::MayExit(true))) });
    })?;
    let status = Job::new(hosts, output, None, limits, cluster).run(&inbox);
    // A program that has gone needs no telling.
    let _ = lifeline.write_all(&[status]);
    Ok(status)
}
