//! Waking a rank that sleeps, or the helper thread of one that computes.
//!
//! A sleeper raises a flag in shared memory, looks for work once more, and sleeps on a datagram socket.
//! Whoever makes work for it looks at the flag afterwards, and rings the socket if it is raised. That side is
//! the small-message path, so it has no fence, and may miss a flag that went up in the same instant. The
//! sleeper covers this: its first nap is short, and the flag stays up between naps.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, compiler_fence, fence};

use ferry_protocol::PeerId;

use super::favour::Desk;
use super::mapping::Shareable;
use super::{Host, Local};

/// The two places where a rank sleeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sleeper {
    Application,
    Helper,
}

/// What the other ranks of a host can see of one. It is read far more often than written.
#[repr(C, align(128))]
pub(crate) struct Presence {
    /// A bit for each [`Sleeper`] that wants waking, and [`WANTS_ROOM`].
    asleep: AtomicU32,
    /// Whether the rank would rather read large messages than have them copied.
    pub prefers_reading: AtomicBool,
    /// On the host's first rank: whether any rank has said that it cannot register memory.
    pub warned_of_pinning: AtomicBool,
    /// On the host's first rank: whether any rank has said that a peer does not answer.
    pub warned_of_outage: AtomicBool,
    attention: Attention,
    pub(super) desk: Desk,
}

#[repr(C, align(128))]
struct Attention {
    /// Application threads that are in a long wait, and so will see whatever arrives.
    waiters: AtomicU32,
    nudged: AtomicBool,
    /// Whether a peer has asked this rank to start the active-message handler of some window.
    handler_wanted: AtomicBool,
}

// SAFETY: only atomics and a cell, whose zeroes mean awake and free.
unsafe impl Shareable for Presence {}

/// The sleeper is held up by a full ring, so draining one is news to it.
const WANTS_ROOM: u32 = 4;

pub(super) struct Bells {
    name: String,
    sockets: [UnixDatagram; 2],
}

impl Sleeper {
    fn bit(self) -> u32 {
        1 << self as u32
    }
}

impl Bells {
    pub fn bind(name: &str, peer: PeerId) -> io::Result<Self> {
        let bind = |sleeper| {
            let socket = UnixDatagram::bind_addr(&address(name, peer, sleeper)?)?;
            socket.set_nonblocking(true).map(|()| socket)
        };
        Ok(Self { name: name.into(), sockets: [bind(Sleeper::Application)?, bind(Sleeper::Helper)?] })
    }

    /// A ring that fails is to a rank that is gone or already rung, and naps end by themselves anyway.
    fn ring(&self, peer: PeerId, sleeper: Sleeper) {
        let Ok(address) = address(&self.name, peer, sleeper) else { return };
        if self.sockets[0]
            .send_to_addr(&[], &address)
            .is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
        {
            // Unread rings count against the socket that sent them, and a few hundred fill it.
            let fresh =
                UnixDatagram::unbound().and_then(|socket| socket.set_nonblocking(true).map(|()| socket));
            let _ = fresh.and_then(|socket| socket.send_to_addr(&[], &address));
        }
    }
}

fn address(name: &str, peer: PeerId, sleeper: Sleeper) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("{name}-{peer}-{}", sleeper as u8))
}

impl Presence {
    /// Call it after storing what the rank may be waiting for.
    #[inline(always)]
    pub fn is_asleep(&self) -> bool {
        compiler_fence(SeqCst);
        self.asleep.load(Relaxed) != 0
    }

    #[inline(always)]
    pub fn wants_room(&self) -> bool {
        self.asleep.load(Relaxed) & WANTS_ROOM != 0
    }
}

impl Host {
    /// Wakes a rank if it sleeps. Call it after storing what the rank may be waiting for.
    #[inline(always)]
    pub fn wake(&self, local: Local) {
        if self.presence(local).is_asleep() {
            self.wake_sleepers(local);
        }
    }

    /// Whether [`wake`](Self::wake) would do anything.
    #[inline(always)]
    pub fn is_asleep(&self, local: Local) -> bool {
        self.presence(local).is_asleep()
    }

    /// Has a rank's helper thread look for work, unless the rank is looking itself.
    pub fn nudge(&self, local: Local) {
        let attention = &self.presence(local).attention;
        if attention.waiters.load(Relaxed) == 0 && !attention.nudged.swap(true, SeqCst) {
            self.bells.ring(self.peer(local), Sleeper::Helper);
        }
    }

    /// Tells whether this rank was nudged, and lets it be nudged again.
    pub fn take_nudge(&self) -> bool {
        self.presence(self.me).attention.nudged.swap(false, SeqCst)
    }

    /// Asks a rank's helper thread to start the window handlers that are wanted, whatever the rank is doing.
    pub fn request_handler(&self, local: Local) {
        self.presence(local).attention.handler_wanted.store(true, SeqCst);
        self.bells.ring(self.peer(local), Sleeper::Helper);
    }

    /// Tells whether a peer has called [`request_handler`](Self::request_handler) since the last call.
    pub fn take_handler_request(&self) -> bool {
        let wanted = &self.presence(self.me).attention.handler_wanted;
        wanted.load(Relaxed) && wanted.swap(false, SeqCst)
    }

    /// Counts this thread as one that keeps looking for work, until [`leave_wait`](Self::leave_wait).
    pub fn enter_wait(&self) {
        self.presence(self.me).attention.waiters.fetch_add(1, Relaxed);
    }

    pub fn leave_wait(&self) {
        self.presence(self.me).attention.waiters.fetch_sub(1, Relaxed);
    }

    pub fn is_waiting(&self) -> bool {
        self.presence(self.me).attention.waiters.load(Relaxed) > 0
    }

    /// Asks to be rung. Look for work once more before sleeping on [`bell`](Self::bell).
    pub fn arm(&self, sleeper: Sleeper, wants_room: bool) {
        self.presence(self.me)
            .asleep
            .fetch_or(sleeper.bit() | if wants_room { WANTS_ROOM } else { 0 }, SeqCst);
        fence(SeqCst);
    }

    pub fn is_armed(&self, sleeper: Sleeper) -> bool {
        self.presence(self.me).asleep.load(Relaxed) & sleeper.bit() != 0
    }

    pub fn disarm(&self, sleeper: Sleeper) {
        let other = 3 & !sleeper.bit();
        let lower =
            |bits: u32| (bits != 0).then_some(if bits & other == 0 { 0 } else { bits & !sleeper.bit() });
        let _ = self.presence(self.me).asleep.fetch_update(Relaxed, Relaxed, lower);
    }

    /// Readable once rung, until [`silence`](Self::silence).
    pub fn bell(&self, sleeper: Sleeper) -> BorrowedFd<'_> {
        self.bells.sockets[sleeper as usize].as_fd()
    }

    pub fn silence(&self, sleeper: Sleeper) {
        // One ring is the rule. Any more only make the next nap end at once.
        let _ = self.bells.sockets[sleeper as usize].recv(&mut []);
    }

    /// Rings one of this rank's own sleepers, armed or not.
    pub fn ring_own(&self, sleeper: Sleeper) {
        self.bells.ring(self.peer(self.me), sleeper);
    }

    #[cold]
    pub(crate) fn wake_sleepers(&self, local: Local) {
        let asleep = self.presence(local).asleep.swap(0, SeqCst);
        for sleeper in [Sleeper::Application, Sleeper::Helper] {
            if asleep & sleeper.bit() != 0 {
                self.bells.ring(self.peer(local), sleeper);
            }
        }
    }
}
