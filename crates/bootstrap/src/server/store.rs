//! What the PMI server knows of its job: each rank's state, the key-value store and the fence. It does no I/O.

use std::collections::HashMap;
use std::mem;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::records::Records;
use crate::JobKey;
use crate::wire::{Parent, Puts, Reply, Service, Welcome};

/// One host's part of a job.
#[derive(Clone, Serialize, Deserialize)]
pub struct LocalJob {
    pub key: JobKey,
    pub host_number: usize,
    pub size: u32,
    pub universe_size: u32,
    /// The ranks of this host.
    pub ranks: Vec<LocalRank>,
    /// `None` unless the job was spawned.
    pub parent: Option<Parent>,
    pub tolerates_failures: bool,
}

/// A rank, and which of the job's programs it runs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LocalRank {
    pub rank: u32,
    pub program: usize,
}

/// One rank, as the server sees it.
#[derive(Clone, Default)]
pub struct Client {
    pub phase: Phase,
    pub process: Process,
    pub has_aborted: bool,
    /// Its job's number, once it watches for deaths. The job can outlive it from then on.
    pub watching: Option<u64>,
    is_in_fence: bool,
    is_dead: bool,
    pub(super) is_retired: bool,
    /// How many programs have joined as this rank.
    pub(super) runs: u32,
}

/// How far a rank has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    #[default]
    BeforeInit,
    Running,
    Finalized,
}

/// The process that has joined as a rank. It may be a descendant of the one that the launcher started.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Process {
    #[default]
    Absent,
    /// With its id, unless it is outside the server's PID namespace.
    Connected(Option<u32>),
    /// It went at this time, without finalising.
    Lost(Instant),
}

/// What the server's owner must act on.
pub enum Event {
    /// The host's first rank has joined.
    FirstJoined,
    /// The host's first rank has entered the fence.
    FenceBegun,
    /// The last has. Call `end_fence` once every host has come so far.
    FenceFull(Puts),
    /// Call `answer` with the ticket.
    Service { ticket: u64, service: Service },
    /// All the host's ranks watch for deaths, as part of the job with this number.
    AllWatching(u64),
    /// The rank waits to be killed.
    Aborted { rank: u32, code: i32, message: String },
    /// The rank is about to die of a signal, with this stack.
    Crashed { rank: u32, record: Vec<u8> },
}

pub(super) struct Store {
    pub job: LocalJob,
    /// In the order of the job's ranks.
    pub clients: Vec<Client>,
    pub published: HashMap<String, Vec<u8>>,
    pub events: Vec<Event>,
    /// The names of the processes that have died.
    pub deaths: Vec<u64>,
    pub records: Records,
    unpublished: Puts,
    in_fence: usize,
    dead: usize,
    tickets: u64,
}

impl Store {
    pub fn new(job: LocalJob) -> Self {
        Self {
            clients: vec![Client::default(); job.ranks.len()],
            job,
            published: HashMap::new(),
            events: Vec::new(),
            records: Records::default(),
            unpublished: Puts::new(),
            deaths: Vec::new(),
            in_fence: 0,
            dead: 0,
            tickets: 0,
        }
    }

    /// Makes a process the rank, and gives the rank's index and the reply. If it cannot be, gives only the reply.
    pub fn join(&mut self, rank: u32, pid: Option<u32>) -> Result<(usize, Reply), Option<Reply>> {
        let LocalJob { key, host_number, size, universe_size, ref ranks, parent, tolerates_failures } =
            self.job;
        let index = ranks.iter().position(|local| local.rank == rank).ok_or(Some(Reply::Taken))?;
        if self.clients.iter().all(|client| client.runs == 0) {
            self.events.push(Event::FirstJoined);
        }
        let client = &mut self.clients[index];
        match client.process {
            Process::Absent if !client.is_retired => {}
            Process::Connected(_) => return Err(Some(Reply::Taken)),
            // The rank has failed or ended. With no reply, this process cannot run on as a job of one.
            Process::Absent | Process::Lost(_) => return Err(None),
        }
        let (run, app_number) = (client.runs, ranks[index].program as u32);
        (client.process, client.phase, client.runs) = (Process::Connected(pid), Phase::Running, run + 1);
        client.watching = None;
        let parent = parent.filter(|_| run == 0);
        Ok((
            index,
            Reply::Welcome(Welcome {
                key,
                host_number,
                size,
                app_number,
                universe_size,
                run,
                parent,
                tolerates_failures,
            }),
        ))
    }

    /// Notes that a rank's process has exited, or closed its connection.
    pub fn leave(&mut self, index: usize) {
        let client = &mut self.clients[index];
        client.process =
            if client.phase == Phase::Running { Process::Lost(Instant::now()) } else { Process::Absent };
    }

    pub fn enter_fence(&mut self, index: usize, puts: Puts) {
        if self.clients[index].is_dead {
            return;
        }
        (self.clients[index].phase, self.clients[index].is_in_fence) = (Phase::Running, true);
        self.unpublished.extend(puts);
        self.in_fence += 1;
        if self.in_fence == 1 {
            self.events.push(Event::FenceBegun);
        }
        self.check_fence();
    }

    /// Leaves a rank out of this and all later fences.
    pub fn bury(&mut self, index: usize) {
        self.clients[index].is_dead = true;
        self.in_fence -= usize::from(mem::take(&mut self.clients[index].is_in_fence));
        self.dead += 1;
        self.check_fence();
    }

    /// `None` if the host has no such rank.
    pub fn watch(&mut self, job: u64, rank: u32) -> Option<()> {
        let index = self.job.ranks.iter().position(|local| local.rank == rank)?;
        self.clients[index].watching = Some(job);
        if self.clients.iter().all(|client| client.watching == Some(job)) {
            self.events.push(Event::AllWatching(job));
        }
        Some(())
    }

    fn check_fence(&mut self) {
        if self.in_fence > 0 && self.in_fence + self.dead == self.clients.len() {
            self.in_fence = 0;
            self.clients.iter_mut().for_each(|client| client.is_in_fence = false);
            self.events.push(Event::FenceFull(mem::take(&mut self.unpublished)));
        }
    }

    pub fn abort(&mut self, index: usize, code: i32, message: String) {
        self.clients[index].has_aborted = true;
        self.events.push(Event::Aborted { rank: self.job.ranks[index].rank, code, message });
    }

    /// Passes a request to the server's owner, and gives the ticket that its answer will quote.
    pub fn request_service(&mut self, service: Service) -> u64 {
        self.tickets += 1;
        self.events.push(Event::Service { ticket: self.tickets, service });
        self.tickets
    }
}
