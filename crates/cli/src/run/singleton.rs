//! The front end for a singleton: a program that was started with no launcher, and now wants to spawn or publish a name.
//!
//! The program talks to an agent that has no ranks. Standard input is a socket to the program. The front end writes
//! one byte there when the agent is ready, and another with the job's status.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::thread;

use anyhow::{Result, bail};
use ferry_bootstrap::poll::{self, Interest};
use ferry_bootstrap::sys::{peer_pid, pidfd};
use ferry_bootstrap::wire::SingletonMessage;
use ferry_bootstrap::{WIRE_VERSION, frame};

use super::cluster::{Cluster, Launch, State};
use super::environment::Environment;
use super::events::{self, Event};
use super::options::Options;
use super::output::{Output, Prefix};
use super::placement::PlacedHost;
use super::routes::Routes;
use super::supervisor::{Limits, Supervisor};
use super::{hosts, slurm};
use crate::control::FromAgent;
use crate::sys;

pub fn serve_singleton() -> Result<u8> {
    let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let SingletonMessage::Key(WIRE_VERSION, key) = frame::read(&mut socket)? else {
        bail!("this command and the program's library are different versions of Ferry")
    };
    let options = Options::default();
    let (environment, allocation) = (Environment::new(&options)?, slurm::allocation()?);
    let (limits, routes) = (Limits::new(&options, &environment.settings), Routes::new(&allocation));
    let slots = hosts::or_this_host(allocation);

    let (events, inbox) = mpsc::channel();
    events::watch_signals(events.clone())?;
    let cluster =
        Cluster { environment, routes, slots, host_timeout: limits.host_timeout, events: events.clone() };
    let (sites, mut agents) = (vec![PlacedHost { name: sys::host_name(), ranks: Vec::new() }], Vec::new());
    cluster.start(Launch { key, sites, ..Launch::default() }, 0, &mut agents)?;
    // The agent listens before its first heartbeat.
    match inbox.iter().find(|event| !matches!(event, Event::Greeted { .. })) {
        Some(Event::Message { message: FromAgent::Heartbeat, .. }) => agents[0].state = State::Running,
        _ => bail!("cannot start Ferry's agent"),
    }
    socket.write_all(&[0])?;

    let (watched, output) = (socket.try_clone()?, Output::start(Prefix::None, events.clone())?);
    thread::Builder::new().spawn(move || events.send(Event::SingletonEnded { properly: watch(watched) }))?;
    let status = Supervisor::new(agents, output, None, limits, cluster).run(&inbox);
    // A program that has gone needs no telling.
    let _ = socket.write_all(&[status]);
    Ok(status)
}

/// Waits until the program closes the socket or exits, and tells whether it had finalised.
fn watch(mut socket: UnixStream) -> bool {
    // A forked child keeps the socket open after the program has crashed.
    let exit = peer_pid(socket.as_fd()).and_then(pidfd);
    let mut may_exit = false;
    loop {
        let files = exit.iter().map(AsFd::as_fd).chain([socket.as_fd()]);
        let Ok(ready) = poll::wait(files.map(|file| (file, Interest::Read)), None) else { return may_exit };
        if ready.has(&socket) {
            let Ok(SingletonMessage::MayExit(now)) = frame::read(&mut socket) else { return may_exit };
            may_exit = now;
        } else if exit.as_ref().is_some_and(|exit| ready.has(exit)) {
            return may_exit;
        }
    }
}
