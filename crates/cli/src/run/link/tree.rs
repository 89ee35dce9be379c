//! Starts agents by ssh as a tree, so that no process holds more than `FERRY_FAN_OUT` links.
//!
//! A *relay* runs on the first host of a branch. It starts that host's agent, and branches of its own for the other
//! hosts. It passes orders down and news up, and decides only whether its own links are cut.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufReader, BufWriter, Write};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Instant;

use anyhow::Result;
use ferry_bootstrap::frame;
use nix::sys::signal::SigSet;
use serde::{Deserialize, Serialize};

use super::process::{self, Process};
use super::remote::{self, Ssh};
use super::{AgentLink, Listener, News, Order, direct};
use crate::control::{self, FromAgent};
use crate::liveness::{self, BEAT, Connection, Monitor, Stalls};
use crate::run::routes::Route;
use crate::sys;

pub const RELAY_FLAG: &str = "--ferry-relay";

/// Some hosts, and how to reach them.
#[derive(Clone, Serialize, Deserialize)]
pub struct Tree {
    /// Each one's name, after the index of its agent.
    pub hosts: Vec<(usize, String)>,
    pub ssh: Ssh,
    pub fan_out: usize,
    pub host_timeout: usize,
}

enum Event {
    Order(Order),
    News(usize, News),
    LauncherGone,
}

struct Relay {
    /// The agents of the branch that have yet to close.
    open: BTreeMap<usize, Monitor>,
    links: BTreeMap<usize, AgentLink>,
    uplink: Sender<(usize, News)>,
    connection: Option<Connection>,
    /// Watches the link towards the launcher.
    monitor: Monitor,
}

impl Tree {
    /// Cuts the hosts into as many branches as one process may hold.
    pub fn branches(&self) -> impl Iterator<Item = Self> {
        let count = if self.fan_out == 0 { self.hosts.len() } else { self.fan_out.min(self.hosts.len()) };
        let edge = move |branch: usize| branch * self.hosts.len() / count;
        (0..count).map(move |branch| Self {
            hosts: self.hosts[edge(branch)..edge(branch + 1)].into(),
            ssh: self.ssh.clone(),
            ..*self
        })
    }

    /// Starts a branch with one ssh, and gives a link for each of its hosts.
    pub fn start<L: Listener>(self, events: Sender<L>) -> Result<Vec<AgentLink>> {
        let mut command = self.ssh.ferry_on(&self.hosts[0].1)?;
        if let [(host, _)] = self.hosts[..] {
            return Ok(vec![direct::start(command, Route::Ssh, host, events)?]);
        }
        command.arg(RELAY_FLAG);
        let (process, mut input, output) = Process::start(command, Route::Ssh)?;
        let ((sender, queue), watch) = (mpsc::channel(), process.watch());
        let links = AgentLink::all(&process, &sender, self.hosts.iter().map(|(host, _)| *host));
        let mut open: BTreeSet<_> = self.hosts.iter().map(|(host, _)| *host).collect();
        let (first, relays_name) = self.hosts[0].clone();
        thread::Builder::new().spawn(move || {
            input.write_all(&frame::encode(&self)).and_then(|()| write_frames(&queue, input))
        })?;
        thread::Builder::new().spawn(move || {
            let mut output = BufReader::new(output);
            let greeting = process::read_greeting(&mut output);
            while greeting.is_ok()
                && let Ok((host, news)) = frame::read(&mut output)
            {
                if matches!(news, News::Closed(_)) {
                    open.remove(&host);
                }
                let _ = events.send((host, news).into());
            }
            if open.is_empty() {
                return;
            }
            let cause =
                greeting.clone().err().flatten().unwrap_or_else(|| watch.post_mortem(greeting.is_ok()));
            for host in open {
                let cause = if host == first {
                    cause.clone()
                } else {
                    format!("lost {relays_name}, which relays for this host")
                };
                let _ = events.send((host, News::Closed(cause)).into());
            }
        })?;
        Ok(links)
    }
}

/// The relay's process.
pub fn relay() -> Result<u8> {
    // Signals are for the agents. A relay ends with its links.
    SigSet::all().thread_set_mask()?;
    io::stdout().write_all(control::greeting().as_bytes())?;
    let Ok(mut tree) = frame::read::<Tree>(&mut io::stdin()) else { return Ok(1) };
    let ((events, inbox), (uplink, news)) = (mpsc::channel(), mpsc::channel());
    let writer = thread::Builder::new().spawn(move || write_frames(&news, io::stdout()))?;
    let (connection, mut monitor) = (Connection::of_this_agent(), Monitor::default());
    monitor.peer = connection.as_ref().map(|connection| connection.launcher);
    let open = tree.hosts.iter().map(|(host, _)| (*host, Monitor::default())).collect();
    let mut relay = Relay { open, links: BTreeMap::new(), uplink, connection, monitor };

    let (own, name) = tree.hosts.remove(0);
    tree.ssh.give_up_early();
    let link =
        direct::start(remote::ferry_on(&name, Route::Local, &tree.ssh)?, Route::Local, own, events.clone());
    relay.adopt(&[own], link.map(|link| vec![link]));
    for branch in tree.branches() {
        let hosts: Vec<_> = branch.hosts.iter().map(|(host, _)| *host).collect();
        relay.adopt(&hosts, branch.start(events.clone()));
    }
    thread::Builder::new().spawn(move || {
        while frame::read(&mut io::stdin()).is_ok_and(|order| events.send(Event::Order(order)).is_ok()) {}
        events.send(Event::LauncherGone).is_ok()
    })?;
    if !relay.run(&inbox, tree.host_timeout) {
        return Ok(1);
    }
    let _ = writer.join();
    Ok(0)
}

impl Relay {
    fn adopt(&mut self, hosts: &[usize], links: Result<Vec<AgentLink>>) {
        match links {
            Ok(links) => self.links.extend(hosts.iter().copied().zip(links)),
            Err(error) => hosts.iter().for_each(|&host| self.close(host, sys::describe(&error))),
        }
    }

    /// False if the launcher has gone. The agents then end when their input does.
    fn run(mut self, inbox: &Receiver<Event>, host_timeout: usize) -> bool {
        let mut next_beat = Instant::now() + BEAT;
        while !self.open.is_empty() {
            match inbox.recv_timeout(next_beat.saturating_duration_since(Instant::now())) {
                Ok(Event::Order(order)) => self.pass_down(order),
                Ok(Event::News(host, news)) => self.pass_up(host, news),
                Ok(Event::LauncherGone) => return false,
                Err(_) => {}
            }
            if next_beat <= Instant::now() {
                next_beat = Instant::now() + BEAT;
                let stalls = Stalls::default();
                if self.monitor.beat(host_timeout, &stalls) {
                    return false;
                }
                let lost = self
                    .open
                    .iter_mut()
                    .filter_map(|(&host, monitor)| monitor.beat(host_timeout, &stalls).then_some(host));
                for host in Vec::from_iter(lost) {
                    self.close(host, liveness::cut_off(host_timeout));
                }
            }
        }
        true
    }

    fn pass_down(&mut self, order: Order) {
        self.monitor.heard();
        match order {
            Order::To(host, message) => {
                self.links.get(&host).into_iter().for_each(|link| link.sender.send_encoded(message.clone()))
            }
            Order::ToAll(message) => AgentLink::broadcast(self.links.values(), &message),
            Order::Drop(host) => self.close(host, String::new()),
        }
    }

    fn pass_up(&mut self, host: usize, news: News) {
        let Some(monitor) = self.open.get_mut(&host) else { return };
        monitor.heard();
        let news = match news {
            News::Closed(cause) => return self.close(host, cause),
            // Each side watches the next hop towards an agent.
            News::Message(FromAgent::Endpoint(endpoint)) => {
                monitor.peer = Some(endpoint);
                let Some(own) = &self.connection else { return };
                News::Message(FromAgent::Endpoint(own.agent))
            }
            news => news,
        };
        let _ = self.uplink.send((host, news));
    }

    fn close(&mut self, host: usize, cause: String) {
        if self.open.remove(&host).is_some() {
            self.links.get_mut(&host).into_iter().for_each(|link| link.end(Instant::now()));
            let _ = self.uplink.send((host, News::Closed(cause)));
        }
    }
}

impl From<(usize, News)> for Event {
    fn from((host, news): (usize, News)) -> Self {
        Self::News(host, news)
    }
}

/// Writes each message of a queue, and gathers those that are waiting into one write.
pub(super) fn write_frames<T: Serialize>(queue: &Receiver<T>, sink: impl Write) -> io::Result<()> {
    let mut sink = BufWriter::new(sink);
    for first in queue {
        [first]
            .into_iter()
            .chain(queue.try_iter())
            .try_for_each(|message| sink.write_all(&frame::encode(&message)))?;
        sink.flush()?;
    }
    Ok(())
}
