//! Accepts connections and authenticates them by [`ferry_bootstrap::proof`], without blocking, for ranks and ports.
//!
//! A connection stays here until it has proved a key, so strangers cost a bounded number of descriptors, which are
//! taken back on demand. No stranger can make a call fail. The oldest connections are dropped to make room, and a
//! genuine caller that is dropped so must connect again.

use std::collections::VecDeque;
use std::io;
use std::net::{TcpListener, TcpStream};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use ferry_bootstrap::JobKey;
use ferry_bootstrap::proof::{GreetingData, Handshake, Refusal};

use super::poller::{Interest, Poller};
use super::socket::{self, is_out_of_descriptors};

/// How long a connection may stay unproved, for a listener that calls [`Acceptor::expire`].
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// The listener's id in the poller. A connection's is its descriptor.
const LISTENER: u32 = u32::MAX;

pub struct Acceptor {
    listener: TcpListener,
    poller: Poller,
    /// Closed to accept a connection when the descriptor table is full, since it may be a stranger's.
    spare: Option<OwnedFd>,
    /// Oldest first.
    pending: VecDeque<Pending>,
    /// Whether a caller waits that no descriptor could be found for.
    is_starved: bool,
    /// Whether new callers are left in the kernel's queue.
    is_paused: bool,
    has_warned: bool,
    clock: Duration,
}

/// The most connections that may wait unproved.
#[derive(Clone, Copy)]
pub struct Backlog {
    /// Those that have not sent an acceptable greeting.
    pub anonymous: usize,
    pub total: usize,
}

/// A non-blocking connection whose other end has proved the key.
pub struct Accepted {
    pub socket: TcpStream,
    /// What the caller said about itself.
    pub data: GreetingData,
    /// The caller's wire version, if it is not this one. The connection is then of no use.
    pub other_version: Option<u16>,
}

struct Pending {
    socket: TcpStream,
    handshake: Handshake,
    since: Duration,
}

impl Acceptor {
    pub fn new(listener: TcpListener) -> io::Result<Self> {
        let poller = Poller::new()?;
        poller.add(&listener, LISTENER, Interest::IN)?;
        let spare = Some(poller.as_fd().try_clone_to_owned()?);
        let (pending, is_starved, is_paused, has_warned, clock) = Default::default();
        Ok(Self { listener, poller, spare, pending, is_starved, is_paused, has_warned, clock })
    }

    pub fn port(&self) -> io::Result<u16> {
        Ok(self.listener.local_addr()?.port())
    }

    /// The connections that are not yet proved.
    pub fn len(&self) -> usize {
        self.pending.len()
    }

    /// Those of them that have sent an acceptable greeting.
    pub fn named(&self) -> usize {
        self.pending.iter().filter(|pending| !pending.is_anonymous()).count()
    }

    /// While paused, it accepts no new connection.
    pub fn set_paused(&mut self, is_paused: bool) {
        if std::mem::replace(&mut self.is_paused, is_paused) != is_paused {
            self.watch_listener();
        }
    }

    /// Accepts at most one connection, advances the handshakes that can go on, and gives those that have succeeded.
    ///
    /// `credentials` is given what a caller says about itself. It answers with the key that the caller must prove
    /// and what to say in return, or with `None` to drop it.
    pub fn poll(
        &mut self,
        backlog: Backlog,
        mut credentials: impl FnMut(GreetingData) -> Option<(JobKey, GreetingData)>,
    ) -> Vec<Accepted> {
        let mut ready = Vec::new();
        self.poller.ready(&mut ready);
        // Handshakes go first, so that none is evicted with its answer unread.
        let mut accepted: Vec<_> =
            ready.iter().filter_map(|(id, _)| self.advance(*id, &mut credentials)).collect();
        if !self.is_paused && (self.is_starved || ready.iter().any(|(id, _)| *id == LISTENER)) {
            accepted.extend(self.accept().and_then(|id| self.advance(id, &mut credentials)));
            self.trim(backlog);
        }
        self.regain_spare();
        accepted
    }

    /// Drops the connections that have been unproved for [`HANDSHAKE_TIMEOUT`]. The clock must not go back.
    pub fn expire(&mut self, clock: Duration) {
        self.clock = clock;
        while self.pending.front().is_some_and(|oldest| clock - oldest.since > HANDSHAKE_TIMEOUT) {
            self.remove(0);
        }
        self.regain_spare();
        if self.is_starved && self.spare.is_some() {
            self.set_starved(false);
        }
    }

    /// Opens a descriptor, dropping unproved connections while the table is full.
    pub fn with_room<T>(&mut self, mut open: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        loop {
            match open() {
                Err(error) if is_out_of_descriptors(&error) && self.evict() => {}
                opened => return opened,
            }
        }
    }

    /// Makes sure that the next caller can be accepted. If it fails, no stranger is to blame.
    pub fn reserve(&mut self) -> io::Result<()> {
        while self.spare.is_none() {
            match socket::with_descriptor(|| rustix::io::fcntl_dupfd_cloexec(&self.poller, 0)) {
                Ok(spare) => self.spare = Some(spare),
                Err(_) if self.evict() => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Gives the new connection's id. It takes only one, since `accept` reports a full table even when no one waits.
    fn accept(&mut self) -> Option<u32> {
        let socket = loop {
            match socket::accept(&self.listener) {
                Err(error) if is_out_of_descriptors(&error) => {
                    if !self.evict() && self.spare.take().is_none() {
                        self.set_starved(true);
                        return None;
                    }
                }
                socket => break socket,
            }
        };
        self.set_starved(false);
        // Any other failure concerns only this caller.
        let (socket, handshake) = (socket.ok()?, Handshake::without_key().ok()?);
        let id = id_of(&socket);
        self.poller.add(&socket, id, Interest::IN).ok()?;
        self.pending.push_back(Pending { socket, handshake, since: self.clock });
        Some(id)
    }

    /// A handshake's writes fit in a new socket's buffer, so it only ever waits to read.
    fn advance(
        &mut self,
        id: u32,
        credentials: impl FnMut(GreetingData) -> Option<(JobKey, GreetingData)>,
    ) -> Option<Accepted> {
        let at = self.pending.iter().rposition(|pending| id_of(&pending.socket) == id)?;
        let Pending { socket, handshake, .. } = &mut self.pending[at];
        let outcome = handshake.advance_choosing_key(socket, credentials).transpose()?;
        let Pending { socket, handshake, .. } = self.remove(at);
        let other_version = match outcome {
            Ok(_) => None,
            Err(Refusal::OtherVersion(version)) => Some(version),
            Err(Refusal::Stranger | Refusal::Io(_)) => return None,
        };
        Some(Accepted { socket, data: handshake.peer_data()?, other_version })
    }

    fn trim(&mut self, backlog: Backlog) {
        if self.pending.iter().filter(|pending| pending.is_anonymous()).count() > backlog.anonymous {
            self.evict();
        }
        if self.pending.len() > backlog.total {
            self.remove(0);
        }
    }

    /// Drops the oldest anonymous connection, or else the oldest. Tells whether there was any.
    fn evict(&mut self) -> bool {
        let at = self.pending.iter().position(Pending::is_anonymous).unwrap_or(0);
        (at < self.pending.len()).then(|| self.remove(at)).is_some()
    }

    fn remove(&mut self, at: usize) -> Pending {
        let pending = self.pending.remove(at).expect("a pending connection");
        self.poller.remove(&pending.socket);
        pending
    }

    fn regain_spare(&mut self) {
        if self.spare.is_none() {
            self.spare = self.poller.as_fd().try_clone_to_owned().ok();
        }
    }

    /// While starved, the listener is watched for new callers only, so that the waiting one does not prevent sleep.
    fn watch_listener(&self) {
        let interest = match (self.is_paused, self.is_starved) {
            (true, _) => Interest::empty(),
            (false, true) => Interest::IN | Interest::ET,
            (false, false) => Interest::IN,
        };
        // It fails only for what is not a member.
        let _ = self.poller.change(&self.listener, LISTENER, interest);
    }

    fn set_starved(&mut self, is_starved: bool) {
        if std::mem::replace(&mut self.is_starved, is_starved) != is_starved {
            self.watch_listener();
        }
        if is_starved && !std::mem::replace(&mut self.has_warned, true) {
            eprintln!("ferry: warning: a connection waits for a free file descriptor; raise `ulimit -n`");
        }
    }
}

impl AsFd for Acceptor {
    /// Readable when [`poll`](Self::poll) has something to do.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}

impl Pending {
    fn is_anonymous(&self) -> bool {
        self.handshake.peer_data().is_none()
    }
}

fn id_of(socket: &TcpStream) -> u32 {
    socket.as_raw_fd() as u32
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use ferry_bootstrap::proof::Role;
    use rustix::event::{PollFd, PollFlags, Timespec};
    use rustix::io::Errno;

    use super::*;

    const KEY: JobKey = [3; 32];
    const BACKLOG: Backlog = Backlog { anonymous: 4, total: 8 };

    struct Server(Acceptor);

    impl Server {
        fn new() -> Self {
            Self(Acceptor::new(socket::listen(false).unwrap()).unwrap())
        }

        /// Connects, and with a key also sends a greeting. The server then accepts.
        fn connect(&mut self, key: Option<JobKey>) -> (TcpStream, Handshake) {
            let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, self.0.port().unwrap())).unwrap();
            socket.set_nonblocking(true).unwrap();
            let mut handshake = Handshake::new(&key.unwrap_or(KEY), Role::Caller, [7; 16]).unwrap();
            if key.is_some() {
                handshake.advance(&mut socket).unwrap();
            }
            assert!(self.poll().is_empty());
            (socket, handshake)
        }

        fn poll(&mut self) -> Vec<GreetingData> {
            let limit = Timespec { tv_sec: 60, tv_nsec: 0 };
            rustix::event::poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&limit)).unwrap();
            self.0
                .poll(BACKLOG, |_| Some((KEY, GreetingData::default())))
                .iter()
                .map(|accepted| accepted.data)
                .collect()
        }
    }

    #[test]
    fn silent_strangers_do_not_evict_a_caller_that_has_greeted() {
        let mut server = Server::new();
        let (mut socket, mut handshake) = server.connect(Some(KEY));
        let _strangers: Vec<_> = (0..50).map(|_| server.connect(None)).collect();
        assert_eq!(server.0.pending.len(), BACKLOG.anonymous + 1);
        socket.set_nonblocking(false).unwrap();
        assert!(handshake.advance(&mut socket).unwrap().is_some());
        assert_eq!(server.poll(), [[7; 16]]);
    }

    #[test]
    fn strangers_that_greet_are_bounded_give_way_and_expire() {
        let mut server = Server::new();
        let _strangers: Vec<_> = (0..50).map(|_| server.connect(Some([4; 32]))).collect();
        assert_eq!(server.0.pending.len(), BACKLOG.total);
        let mut failures = 0..3;
        server.0.with_room(|| failures.next().map_or(Ok(()), |_| Err(Errno::MFILE.into()))).unwrap();
        server.0.expire(HANDSHAKE_TIMEOUT);
        assert_eq!(server.0.pending.len(), BACKLOG.total - 3);
        server.0.expire(HANDSHAKE_TIMEOUT * 2);
        assert!(server.0.pending.is_empty());
    }
}
