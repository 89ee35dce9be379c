//! Where ranks join the job: the agent's side of `ferry_bootstrap`.

use std::collections::{HashMap, VecDeque};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::{io, mem};

use ferry_bootstrap::proof::{Claim, Handshake, Refusal, Role};
use ferry_bootstrap::seal::Sealed;
use ferry_bootstrap::wire::{self, Answer, Puts, Reply, Request};
use nix::poll::{PollFd, PollFlags};
use nix::unistd::Pid;

use super::Ready;
use super::rank::{Member, Rank};
use super::uplink::Uplink;
use super::wire::{Inbox, Outbox};
use crate::control::{Phase, Plan, Report};

/// Connections that may wait unproved, beyond one for each rank. More push out the oldest.
pub const STRANGERS: usize = 16;

pub struct Door {
    listener: UnixListener,
    callers: VecDeque<(UnixStream, Handshake)>,
    guests: Vec<Guest>,
    board: Board,
}

/// A process that has proved the key.
struct Guest {
    socket: UnixStream,
    inbox: Inbox,
    outbox: Outbox,
    /// Its index among this host's ranks, once it has joined.
    place: Option<usize>,
    in_fence: bool,
    /// Of its request to the front end.
    ticket: Option<u64>,
}

#[derive(Default)]
struct Board {
    published: HashMap<String, Vec<u8>>,
    unpublished: Puts,
    in_fence: usize,
    any_joined: bool,
    tickets: u64,
}

pub fn name(plan: &Plan) -> String {
    wire::agent_name(&plan.key, plan.host_number)
}

impl Door {
    pub fn open(plan: &Plan) -> io::Result<Self> {
        let listener = UnixListener::bind_addr(&wire::agent_address(&name(plan))?)?;
        listener.set_nonblocking(true)?;
        Ok(Self { listener, callers: VecDeque::new(), guests: Vec::new(), board: Board::default() })
    }

    pub fn watch(&self) -> impl Iterator<Item = PollFd<'_>> {
        let events =
            |writing| if writing { PollFlags::POLLIN | PollFlags::POLLOUT } else { PollFlags::POLLIN };
        let callers =
            self.callers.iter().map(|(socket, handshake)| (socket.as_fd(), handshake.wants_to_write()));
        let guests = self.guests.iter().map(|guest| (guest.socket.as_fd(), !guest.outbox.is_empty()));
        let all = callers.chain(guests).chain([(self.listener.as_fd(), false)]);
        all.map(move |(socket, writing)| PollFd::new(socket, events(writing)))
    }

    pub fn serve(&mut self, ready: &Ready, plan: &Plan, ranks: &mut [Rank], uplink: &mut Uplink) {
        for (mut socket, mut handshake) in mem::take(&mut self.callers) {
            match if ready.has(&socket) { handshake.advance(&mut socket) } else { Ok(None) } {
                Ok(None) => self.callers.push_back((socket, handshake)),
                Ok(Some(_)) => self.guests.push(Guest::new(socket)),
                // A rank of another version says so itself, and exits.
                Err(Refusal::Stranger | Refusal::OtherVersion(_) | Refusal::Io(_)) => {}
            }
        }
        self.guests.retain_mut(|guest| {
            if !ready.has(&guest.socket) {
                return true;
            }
            let (requests, open) = guest.inbox.receive(&guest.socket);
            for request in requests {
                guest.answer(request, &mut self.board, plan, ranks, uplink);
            }
            let open = open && guest.outbox.flush(&guest.socket).is_ok();
            if let (false, Some(place)) = (open, guest.place) {
                ranks[place].hang_up();
            }
            open
        });
        if ready.has(&self.listener) {
            self.admit(plan);
        }
    }

    /// Ends the fence.
    pub fn release(&mut self, puts: Puts) {
        self.board.published.extend(puts);
        for guest in self.guests.iter_mut().filter(|guest| guest.in_fence) {
            guest.in_fence = false;
            guest.outbox.send(&Reply::Fenced);
        }
    }

    pub fn answer(&mut self, ticket: u64, answer: Answer) {
        if let Some(guest) = self.guests.iter_mut().find(|guest| guest.ticket == Some(ticket)) {
            guest.outbox.send(&Reply::Served(answer));
        }
    }

    /// Takes only a few, so that a flood cannot starve the rest of the agent.
    fn admit(&mut self, plan: &Plan) {
        for socket in self.listener.incoming().take(STRANGERS / 4).map_while(Result::ok) {
            let handshake = Handshake::new(&plan.key, Role::Listener, Claim::default());
            if let (Ok(handshake), Ok(())) = (handshake, socket.set_nonblocking(true)) {
                self.callers.push_back((socket, handshake));
            }
            if self.callers.len() > plan.ranks.len().saturating_sub(self.guests.len()) + STRANGERS {
                self.callers.pop_front();
            }
        }
    }
}

impl Guest {
    fn new(socket: UnixStream) -> Self {
        Self {
            socket,
            inbox: Inbox::default(),
            outbox: Outbox::default(),
            place: None,
            in_fence: false,
            ticket: None,
        }
    }

    fn answer(
        &mut self,
        request: Request,
        board: &mut Board,
        plan: &Plan,
        ranks: &mut [Rank],
        uplink: &mut Uplink,
    ) {
        match (request, self.place.map(|place| &mut ranks[place])) {
            (Request::Join { rank }, None) => {
                self.join(rank, plan, ranks);
                if !mem::replace(&mut board.any_joined, true) {
                    uplink.send(&Report::Joined);
                }
            }
            (Request::Serve(service), _) => {
                board.tickets += 1;
                self.ticket = Some(board.tickets);
                uplink.send(&Report::Asked {
                    ticket: board.tickets,
                    service: Sealed::new(&plan.key, &service),
                });
            }
            (Request::Fence { puts }, Some(rank)) => {
                rank.phase = Phase::Running;
                self.in_fence = true;
                board.enter_fence(puts, plan.ranks.len(), uplink);
            }
            (Request::Get { key }, Some(_)) => {
                self.outbox.send(&Reply::Value(board.published.get(&key).cloned()))
            }
            (Request::Finalize, Some(rank)) => {
                rank.phase = Phase::Finalized;
                self.outbox.send(&Reply::Finalized);
            }
            (Request::Resume, Some(rank)) => {
                rank.phase = Phase::Running;
                self.outbox.send(&Reply::Resumed);
            }
            (Request::Abort { code, message }, Some(rank)) => {
                rank.aborted = true;
                uplink.send(&Report::Aborted { rank: rank.seat.rank, code, message });
            }
            (Request::Join { .. }, Some(_)) | (_, None) => self.outbox.send(&Reply::Taken),
        }
    }

    fn join(&mut self, wanted: u32, plan: &Plan, ranks: &mut [Rank]) {
        let place = ranks.iter().position(|rank| rank.seat.rank == wanted);
        let Some(rank) = place.map(|place| &mut ranks[place]) else { return self.outbox.send(&Reply::Taken) };
        match rank.member {
            Member::Absent if !rank.ended => {}
            Member::Connected(_) => return self.outbox.send(&Reply::Taken),
            // The rank has failed or ended. This process must not run on as a job of one.
            Member::Absent | Member::Lost(_) => return,
        }
        let pid = ferry_bootstrap::sys::peer_pid(self.socket.as_fd());
        rank.member = Member::Connected(pid.map(|pid| Pid::from_raw(pid as i32)));
        rank.phase = Phase::Running;
        self.outbox.send(&Reply::Welcome {
            size: plan.size,
            app_number: rank.seat.program as u32,
            universe_size: plan.universe_size,
            run: rank.runs,
            parent: plan.parent.filter(|_| rank.runs == 0),
        });
        rank.runs += 1;
        self.place = place;
    }
}

impl Board {
    fn enter_fence(&mut self, puts: Puts, ranks: usize, uplink: &mut Uplink) {
        self.unpublished.extend(puts);
        self.in_fence += 1;
        if self.in_fence == 1 {
            uplink.send(&Report::Waiting);
        }
        if self.in_fence == ranks {
            self.in_fence = 0;
            uplink.send(&Report::Fence(mem::take(&mut self.unpublished)));
        }
    }
}
