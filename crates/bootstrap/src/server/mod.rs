//! The PMI server: the launcher's side of [`crate::Bootstrap`], for the ranks of one job on one host.
//!
//! `mpiexec`'s agent and the launcher inside `ferry-mpi` each own one. It has no thread and never blocks. It keeps each
//! rank's state and reports [`Event`]s; its owner joins the fences of several hosts, and decides what a failure means.

mod access;
mod connection;
mod pmi;
mod records;
mod store;

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Command;
use std::time::{Duration, Instant};

use self::connection::Connection;
use self::pmi::PmiConnection;
pub use self::pmi::process_mapping;
use self::store::Store;
pub use self::store::{Client, Event, LocalJob, LocalRank, Phase, Process};
use crate::poll::{self, Interest, Ready};
use crate::wire::{self, Answer, Puts};

/// The connections that may stay open without joining, beyond one for each absent rank. More push out the oldest.
const SPARE_CONNECTIONS: usize = 16;
/// The most connections taken in one turn, so that a flood cannot starve the owner's other work.
const ACCEPTS_A_TURN: usize = 16;
/// How long new connections wait after `accept` has failed, as it does when no descriptor is free.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

pub struct PmiServer {
    name: String,
    listener: UnixListener,
    paused_until: Option<Instant>,
    /// The oldest first.
    connections: Vec<Connection>,
    pmi_connections: Vec<PmiConnection>,
    store: Store,
}

impl PmiServer {
    pub fn open(job: LocalJob) -> io::Result<Self> {
        let name = wire::server_name(&job.key, job.host_number);
        let listener = UnixListener::bind_addr(&wire::server_address(&name)?)?;
        listener.set_nonblocking(true)?;
        let (connections, pmi_connections) = Default::default();
        Ok(Self { name, listener, paused_until: None, connections, pmi_connections, store: Store::new(job) })
    }

    /// How many descriptors a server for this many ranks may hold.
    pub fn descriptors_for(ranks: usize) -> usize {
        3 * ranks + SPARE_CONNECTIONS + 2
    }

    /// Sets the variables by which a process joins as the host's rank of this index. None of them is secret.
    pub fn invite(&self, command: &mut Command, index: usize) {
        let job = &self.store.job;
        // Some programs that were built for Open MPI start MPI only if they find its variables.
        let ranks = [wire::RANK_VARIABLE, "FERRY_RANK", "OMPI_COMM_WORLD_RANK"]
            .map(|name| (name, job.ranks[index].rank as usize));
        let local_ranks = [
            "FERRY_LOCAL_RANK",
            "MPI_LOCALRANKID",
            "OMPI_COMM_WORLD_LOCAL_RANK",
            "OMPI_COMM_WORLD_NODE_RANK",
        ]
        .map(|name| (name, index));
        let local_sizes = ["FERRY_LOCAL_SIZE", "MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE"]
            .map(|name| (name, job.ranks.len()));
        let sizes = ["FERRY_SIZE", "OMPI_COMM_WORLD_SIZE"].map(|name| (name, job.size as usize));
        let universe = [("OMPI_UNIVERSE_SIZE", job.universe_size as usize)];
        let numbers = [&ranks[..], &sizes, &local_ranks, &local_sizes, &universe].concat();
        command.envs(numbers.iter().map(|(name, number)| (name, number.to_string())));
        command.env(wire::AGENT_VARIABLE, &self.name);
    }

    /// Also lets the process join by PMI-1, in case it has an MPI library of its own.
    pub fn invite_by_pmi(&mut self, command: &mut Command, index: usize) -> io::Result<()> {
        let (ours, theirs) = UnixStream::pair()?;
        self.pmi_connections.push(PmiConnection::new(ours, index)?);
        let job = &self.store.job;
        command.env("PMI_RANK", job.ranks[index].rank.to_string()).env("PMI_SIZE", job.size.to_string());
        command.env("PMI_FD", format!("{}{}", wire::OWN_PMI_MARK, theirs.as_raw_fd()));
        crate::sys::bequeath(command, theirs.into());
        Ok(())
    }

    /// Tells ranks that join by PMI-1 the result of [`process_mapping`].
    pub fn publish_mapping(&mut self, mapping: &str) {
        self.store.published.insert(pmi::MAPPING_KEY.into(), mapping.into());
    }

    /// The state of the host's rank of this index.
    pub fn client(&self, index: usize) -> &Client {
        &self.store.clients[index]
    }

    /// Lets no more processes join as a rank that has ended.
    pub fn retire(&mut self, index: usize) {
        self.store.clients[index].is_retired = true;
    }

    /// Lets the others go on without a rank that has died, which may fill a fence.
    pub fn bury(&mut self, index: usize) -> Vec<Event> {
        self.store.bury(index);
        std::mem::take(&mut self.store.events)
    }

    /// Tells the ranks that watch, now or later, the names of processes that have died.
    pub fn announce_deaths(&mut self, names: &[u64]) {
        self.store.deaths.extend(names);
        self.connections.iter_mut().for_each(|connection| connection.announce_deaths(names));
    }

    /// What to wait for before the next [`serve`](Self::serve), besides the [`deadline`](Self::deadline).
    pub fn interests(&self) -> impl Iterator<Item = (BorrowedFd<'_>, Interest)> {
        let listener = self.paused_until.is_none().then(|| (self.listener.as_fd(), Interest::Read));
        let by_pmi = self.pmi_connections.iter().map(PmiConnection::interest);
        self.connections.iter().flat_map(Connection::interests).chain(by_pmi).chain(listener)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.paused_until.into_iter().chain(self.store.records.due()).min()
    }

    /// Answers the requests that have arrived, and takes new connections.
    pub fn serve(&mut self, ready: &Ready) -> Vec<Event> {
        self.connections.retain_mut(|connection| connection.serve(ready, &mut self.store));
        self.pmi_connections.retain_mut(|connection| {
            // A rank that has joined with Ferry's library gives back the descriptor.
            let is_wanted =
                connection.has_joined || self.store.clients[connection.index].process == Process::Absent;
            is_wanted && connection.serve(ready, &mut self.store)
        });
        self.paused_until.take_if(|due| *due <= Instant::now());
        if self.store.records.take_due() {
            self.connections.iter_mut().for_each(Connection::ask_for_record);
        }
        if ready.has(&self.listener) {
            self.accept();
        }
        std::mem::take(&mut self.store.events)
    }

    /// Waits for requests and serves them, for an owner that has no descriptors of its own to watch.
    pub fn serve_within(&mut self, time: Duration) -> io::Result<Vec<Event>> {
        let ready = poll::wait(self.interests(), Some(Instant::now() + time))?;
        Ok(self.serve(&ready))
    }

    /// Publishes what all hosts put, and lets the ranks out of the fence.
    pub fn end_fence(&mut self, puts: Puts) {
        self.store.published.extend(puts);
        self.connections.iter_mut().for_each(Connection::end_fence);
        self.pmi_connections.iter_mut().for_each(PmiConnection::end_fence);
    }

    /// Answers an [`Event::Service`].
    pub fn answer(&mut self, ticket: u64, answer: Answer) {
        if let Some(connection) = self.connections.iter_mut().find(|it| it.ticket == Some(ticket)) {
            connection.answer(answer);
        }
    }

    fn accept(&mut self) {
        let absent = self.store.clients.iter().filter(|client| client.process == Process::Absent).count();
        for turn in 0..ACCEPTS_A_TURN {
            match self.listener.accept() {
                Ok((socket, _)) => {
                    self.connections.extend(Connection::admit(socket));
                    self.close_oldest_waiting(absent + SPARE_CONNECTIONS);
                }
                // With no descriptor free, `accept` fails even if nobody waits. Only at first is somebody known to.
                Err(error) if turn > 0 || error.kind() == ErrorKind::WouldBlock => return,
                Err(_) => {
                    let made_room = self.close_oldest_waiting(0);
                    self.paused_until = (!made_room).then(|| Instant::now() + ACCEPT_PAUSE);
                    return;
                }
            }
        }
    }

    /// Closes the oldest connection that has not joined, if there are more than `most` of those.
    fn close_oldest_waiting(&mut self, most: usize) -> bool {
        let mut waiting = (0..self.connections.len()).filter(|&at| !self.connections[at].is_member());
        let oldest = waiting.next().filter(|_| waiting.count() >= most);
        oldest.map(|oldest| self.connections.remove(oldest)).is_some()
    }
}

/// Hides an outer launcher's variables from a rank, which would otherwise try to join that launcher's job.
pub fn withhold_foreign_variables(command: &mut Command) {
    for (name, _) in std::env::vars_os().filter(|(name, _)| crate::foreign::is_foreign_variable(name)) {
        command.env_remove(name);
    }
}
