//! Waking a rank that sleeps, or the helper thread of one that computes.
//!
//! A sleeper raises a flag in shared memory, looks for work once more, and sleeps on a datagram socket.
//! Whoever makes work for it looks at the flag afterwards, and rings the socket if it is raised. `sleep_flags` shows
//! why one of them always sees the other, although the small-message path has no fence.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::bells::{Owner, Sleeper};
use super::roster::{Host, Local};

/// A flag beside those of the [`Sleeper`]s: the sleeper is held up by a full ring, so draining one is news to it.
const WANTS_ROOM: u32 = 4;

impl Host {
    /// Wakes a rank if it sleeps. Call it after storing what the rank may be waiting for.
    #[inline(always)]
    pub fn wake(&self, local: Local) {
        if self.is_asleep(local) {
            self.wake_sleepers(local);
        }
    }

    /// Whether [`wake`](Self::wake) would do anything. If so, it has made a full fence.
    #[inline(always)]
    pub fn is_asleep(&self, local: Local) -> bool {
        !self.presence(local).sleepers.is_clear(&self.barrier) && self.raised_flags(local) != 0
    }

    /// Wakes a rank if it sleeps with packets that it could not send.
    pub(crate) fn wake_writer(&self, local: Local) {
        if self.presence(local).sleepers.peek() & WANTS_ROOM != 0 {
            self.wake_sleepers(local);
        }
    }

    /// Tells the host's other ranks whether this one has finalized its last session.
    pub fn set_paused(&self, is_paused: bool) {
        self.presence(self.me()).is_paused.store(is_paused, SeqCst);
    }

    pub fn is_paused(&self, local: Local) -> bool {
        self.presence(local).is_paused.load(SeqCst)
    }

    /// Whether a rank's process is gone, which shows in that its doorbell is.
    pub fn has_exited(&self, local: Local) -> bool {
        self.bells.is_closed(self.bell_owner(local))
    }

    /// Has a rank's helper thread look for work, unless the rank is looking itself.
    pub fn nudge(&self, local: Local) {
        let attention = &self.presence(local).attention;
        if attention.waiters.load(Relaxed) == 0 && !attention.nudged.swap(true, SeqCst) {
            self.bells.ring(self.bell_owner(local), Sleeper::Helper);
        }
    }

    /// Tells whether this rank was nudged, and lets it be nudged again.
    pub fn take_nudge(&self) -> bool {
        self.presence(self.me).attention.nudged.swap(false, SeqCst)
    }

    /// Asks a rank's helper thread to start the window handlers that are wanted, whatever the rank is doing.
    pub fn request_handler(&self, local: Local) {
        self.presence(local).attention.handler_wanted.store(true, SeqCst);
        self.bells.ring(self.bell_owner(local), Sleeper::Helper);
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
        let flags = sleeper.bit() | if wants_room { WANTS_ROOM } else { 0 };
        self.presence(self.me).sleepers.raise(flags, &self.barrier);
    }

    pub fn is_armed(&self, sleeper: Sleeper) -> bool {
        self.presence(self.me).sleepers.peek() & sleeper.bit() != 0
    }

    pub fn disarm(&self, sleeper: Sleeper) {
        let is_last = |flags: u32| flags & !(sleeper.bit() | WANTS_ROOM) == 0;
        self.presence(self.me).sleepers.lower(|flags| if is_last(flags) { flags } else { sleeper.bit() });
    }

    /// The socket to sleep on. It is readable once rung, until [`silence`](Self::silence).
    pub fn bell(&self, sleeper: Sleeper) -> BorrowedFd<'_> {
        self.bells.sockets[sleeper as usize].as_fd()
    }

    /// Takes a ring off the socket.
    pub fn silence(&self, sleeper: Sleeper) {
        // One ring is the rule. Any more only make the next nap end at once.
        let _ = self.bells.sockets[sleeper as usize].recv(&mut []);
    }

    /// Rings one of this rank's own sleepers, armed or not.
    pub fn ring_own(&self, sleeper: Sleeper) {
        self.bells.ring(self.bell_owner(self.me), sleeper);
    }

    #[cold]
    #[inline(never)]
    fn raised_flags(&self, local: Local) -> u32 {
        self.presence(local).sleepers.raised(&self.members[usize::from(local)].fences, &self.barrier)
    }

    #[cold]
    fn wake_sleepers(&self, local: Local) {
        let asleep = self.presence(local).sleepers.take();
        for sleeper in [Sleeper::Application, Sleeper::Helper] {
            if asleep & sleeper.bit() != 0 {
                self.bells.ring(self.bell_owner(local), sleeper);
            }
        }
    }

    fn bell_owner(&self, local: Local) -> Owner {
        (self.peer(local), self.members[usize::from(local)].token)
    }
}
