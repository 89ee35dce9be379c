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
use nix::sys::signal::Signal;

use super::cluster::{Cluster, Launch, State};
use super::environment::Environment;
use super::events::{self, Event};
use super::input::Input;
use super::link::News;
use super::options::Options;
use super::output::Output;
use super::placement::PlacedHost;
use super::supervisor::{Limits, Supervisor};
use crate::control::FromAgent;
use crate::sys;

pub fn serve_singleton() -> Result<u8> {
    let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let SingletonMessage::Key(WIRE_VERSION, key) = frame::read(&mut socket)? else {
        bail!("this command and the program's library are different versions of Ferry")
    };
    let mut options = Options::default();
    options.ranks.terminal = sys::terminal_size(io::stdout());
    let environment = Environment::new(&options)?;
    let limits = Limits::new(&options, &environment.settings);

    let (events, inbox) = mpsc::channel();
    let cluster = Cluster::new(&options, limits.host_timeout, environment, events.clone())?;
    events::watch_signals(events.clone())?;
    let (sites, mut agents) =
        (vec![PlacedHost { name: sys::host_name(), ..PlacedHost::default() }], Vec::new());
    cluster.start(Launch { key, sites, ..Launch::default() }, 0, &mut agents)?;
    // The agent listens before its first heartbeat.
    match inbox
        .iter()
        .find(|event| !matches!(event, Event::Agent(_, News::Greeted) | Event::Signal(Signal::SIGWINCH)))
    {
        Some(Event::Agent(_, News::Message(FromAgent::Heartbeat))) => agents[0].state = State::Running,
        _ => bail!("cannot start Ferry's agent"),
    }
    socket.write_all(&[0])?;

    let (watched, output) = (socket.try_clone()?, Output::start(options.style, events.clone())?);
    thread::Builder::new().spawn(move || events.send(Event::SingletonEnded { properly: watch(watched) }))?;
    let status = Supervisor::new(agents, output, Input::default(), limits, cluster).run(&inbox);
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
