//! One process's connection to the PMI server, which speaks [`crate::wire`].

use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use super::access;
use super::records::Recorder;
use super::store::{Event, Phase, Store};
use crate::buffers::{Inbox, Outbox};
use crate::poll::{Interest, Ready};
use crate::wire::{Answer, Reply, Request};
use crate::{WIRE_VERSION, frame, proof, sys};

/// The most bytes that a connection may send before it has joined or attached.
const OPENING_BYTES: u64 = 256;

pub struct Connection {
    socket: UnixStream,
    pid: Option<u32>,
    /// Readable once the rank's process has exited. The socket would not show that while a forked child holds it.
    exit: Option<OwnedFd>,
    inbox: Inbox,
    outbox: Outbox,
    opening_bytes_left: u64,
    role: Role,
    in_fence: bool,
    pub recorder: Recorder,
    /// The ticket of its request for a service.
    pub ticket: Option<u64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    New,
    /// It has the server's wire version.
    Greeted,
    /// It has the job's key, and may ask for services.
    Attached,
    /// It is told of deaths.
    Watcher,
    /// With the rank's index on this host.
    Rank(usize),
}

impl Connection {
    /// Closes a stranger's socket at once, so that strangers hold none of the server's descriptors.
    pub fn admit(socket: UnixStream) -> Option<Self> {
        socket.set_nonblocking(true).ok()?;
        let Some(peer) = sys::peer_credentials(socket.as_fd()).filter(access::is_allowed) else {
            let _ = (&socket).write(&frame::encode(&Reply::Refused));
            return None;
        };
        Some(Self {
            socket,
            pid: peer.pid,
            exit: None,
            inbox: Inbox::default(),
            outbox: Outbox::default(),
            opening_bytes_left: OPENING_BYTES,
            role: Role::New,
            in_fence: false,
            recorder: Recorder::Absent,
            ticket: None,
        })
    }

    pub fn is_member(&self) -> bool {
        matches!(self.role, Role::Attached | Role::Watcher | Role::Rank(_))
    }

    pub fn interests(&self) -> impl Iterator<Item = (BorrowedFd<'_>, Interest)> {
        let interest = if self.outbox.is_empty() { Interest::Read } else { Interest::ReadOrWrite };
        self.exit.iter().map(|exit| (exit.as_fd(), Interest::Read)).chain([(self.socket.as_fd(), interest)])
    }

    /// Answers what has arrived, and tells whether the connection stays open.
    pub fn serve(&mut self, ready: &Ready, store: &mut Store) -> bool {
        let has_exited = self.exit.as_ref().is_some_and(|exit| ready.has(exit));
        if !has_exited && !ready.has(&self.socket) {
            return true;
        }
        let mut input =
            (&self.socket).take(if self.is_member() { u64::MAX } else { self.opening_bytes_left });
        let (requests, is_open) = self.inbox.receive(&mut input);
        self.opening_bytes_left = input.limit();
        let is_proper = requests.into_iter().all(|request| self.handle(request, store));
        let stays = self.outbox.flush(&self.socket).is_ok() && is_open && is_proper && !has_exited;
        if let (false, Role::Rank(index)) = (stays, self.role) {
            store.leave(index);
        }
        stays
    }

    pub fn end_fence(&mut self) {
        if std::mem::take(&mut self.in_fence) {
            self.outbox.send(&Reply::Fenced);
        }
    }

    pub fn announce_deaths(&mut self, names: &[u64]) {
        if self.role == Role::Watcher {
            self.outbox.send(&Reply::Died(names.into()));
        }
    }

    pub fn ask_for_record(&mut self) {
        if self.recorder == Recorder::Ready {
            self.recorder = Recorder::Asked;
            self.outbox.send(&Reply::RecordWanted);
        }
    }

    pub fn answer(&mut self, answer: Answer) {
        self.outbox.send(&Reply::Served(answer));
    }

    /// Carries out a request. False if the connection may not make it.
    fn handle(&mut self, request: Request, store: &mut Store) -> bool {
        match (request, self.role) {
            (Request::Hello(version), Role::New) => {
                self.role = Role::Greeted;
                self.outbox.send(&Reply::Hello(WIRE_VERSION));
                return version == WIRE_VERSION;
            }
            (Request::Join { rank }, Role::Greeted) => match store.join(rank, self.pid) {
                Ok((index, welcome)) => {
                    (self.role, self.exit) = (Role::Rank(index), self.pid.and_then(sys::pidfd));
                    self.outbox.send(&welcome);
                }
                Err(reply) => reply.iter().for_each(|reply| self.outbox.send(reply)),
            },
            (Request::Attach { key }, Role::Greeted) => {
                // Comparing digests keeps the time taken from telling how much of a key was right.
                if proof::derive(&key, b"attach") != proof::derive(&store.job.key, b"attach") {
                    return false;
                }
                self.role = Role::Attached;
                self.outbox.send(&Reply::Done);
            }
            (Request::Serve(service), Role::Attached) => self.ticket = Some(store.request_service(service)),
            (Request::Watch { job, rank }, Role::Attached) if store.job.tolerates_failures => {
                self.role = Role::Watcher;
                self.announce_deaths(&store.deaths);
                return store.watch(job, rank).is_some();
            }
            (Request::Fence { puts }, Role::Rank(index)) => {
                self.in_fence = true;
                store.enter_fence(index, puts);
            }
            (Request::Get { key }, Role::Rank(_)) => {
                self.outbox.send(&Reply::Value(store.published.get(&key).cloned()));
            }
            (request @ (Request::Finalize | Request::Resume), Role::Rank(index)) => {
                store.clients[index].phase =
                    if request == Request::Finalize { Phase::Finalized } else { Phase::Running };
                self.outbox.send(&Reply::Done);
            }
            (Request::Abort { code, message }, Role::Rank(index)) => store.abort(index, code, message),
            (Request::Crashed { record }, Role::Rank(index)) => {
                store.events.push(Event::Crashed { rank: store.job.ranks[index].rank, record: record.into() })
            }
            (Request::Record(record), Role::Rank(index)) => {
                self.recorder = if record.is_last { Recorder::Absent } else { Recorder::Ready };
                store.records.keep((store.clients[index].runs, index), record);
            }
            _ => return false,
        }
        true
    }
}
