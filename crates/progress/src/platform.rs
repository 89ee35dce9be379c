//! What the core needs from below, and what it asks of the services above it.

use std::io;
use std::time::{Duration, Instant};

use ferry_protocol::{Link, News, PeerId};
use ferry_transport::Sleeper;

use crate::{BlockedWaits, Doubt, Progress, State, Subject};

/// The link, the clock, the threads and the doorbells of one rank: a real process's, or the simulator's.
pub trait Platform: Sized + Send + Sync + 'static + Supervisor {
    type Link: WaitableLink<Buffer: Send> + Send;
    type Doorbell: Doorbell;
    type Gate: Gate;
    type Thread: Send;

    fn doorbell(&self) -> &Self::Doorbell;

    fn now(&self) -> Instant;

    fn yield_now(&self);

    /// Sleeps for all of `length`, whatever arrives.
    fn sleep(&self, length: Duration);

    /// Sleeps until the sleeper's doorbell rings, `watched` has an event, or `length` has passed. Gives `false` for
    /// the last. A ring that came before the call ends it at once.
    fn watch(progress: &Progress<Self>, sleeper: Sleeper, watched: Watched, length: Duration) -> bool;

    /// Whether some peers are reached by a network, and so cannot ring this rank's doorbell.
    fn has_networks(&self) -> bool;

    /// Whether a waiting thread wakes now and then by itself. If not, deadlocks and stalls go unnoticed.
    fn has_nap_timer(&self) -> bool {
        true
    }

    fn spawn_helper(&self, body: impl FnOnce() + Send + 'static) -> io::Result<Self::Thread>;

    fn join(&self, thread: Self::Thread);

    /// Returns once every rank of the job has called it. It does not use the link.
    fn fence(&self);
}

/// What wakes a sleeper besides its doorbell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Watched {
    Nothing,
    /// Network events that need an answer even while the application comes and goes, such as a new connection.
    Alarms,
    /// Every event of a link that has been [armed](WaitableLink::arm).
    Networks,
}

/// A link that a rank can sleep on.
pub trait WaitableLink: Link {
    /// Asks for a wake-up at the next event. Poll once more, and sleep only if this gave `true`.
    fn arm(&mut self) -> bool;

    /// Has a peer's helper thread look for work, unless the peer is looking itself.
    fn nudge(&mut self, peer: PeerId);

    /// The peers whose hosts may not yet have all that was sent, so that a fence by another route could overtake it.
    fn unconfirmed(&mut self) -> Vec<PeerId>;
}

/// This rank's flags and doorbells, which the other ranks of its host can see and ring.
pub trait Doorbell {
    /// Asks to be rung for the next packet, and with `wants_room` also when a full queue drains.
    fn arm(&self, sleeper: Sleeper, wants_room: bool);

    /// Whether the sleeper is armed and has not been rung since.
    fn is_armed(&self, sleeper: Sleeper) -> bool;

    fn disarm(&self, sleeper: Sleeper);

    /// Rings one of this rank's own sleepers, armed or not.
    fn ring_own(&self, sleeper: Sleeper);

    /// Lets peers nudge this rank again.
    fn clear_nudge(&self);

    /// Counts this thread as one that keeps looking for work, so that peers need not nudge the helper.
    fn enter_wait(&self);

    fn leave_wait(&self);

    fn is_waiting(&self) -> bool;

    /// Does a share of a copy that a peer has asked for help with. Tells whether there was one.
    fn assist(&self) -> bool;

    /// Counts a turn on a processor that this rank is about to give up. The result tells how long the job's ranks have
    /// run there since.
    fn end_turn(&self, length: Duration) -> impl FnOnce() -> Duration;
}

/// Parks threads until it is opened, once.
pub trait Gate: Default + Send + Sync {
    fn open(&self);

    fn wait(&self, longest: Duration);
}

/// The decisions that belong to the services above the core. None is on a fast path.
pub trait Supervisor: Sized {
    /// Where in the program a thread is.
    type Site: Send;
    /// Describes a collective call.
    type Outline: Copy + Send;

    fn capture_site(&self) -> Self::Site;

    /// A link has lost a peer, or a message of recovery has come. The supervisor ends the job, or tells the engine what to do.
    fn hear(progress: &Progress<Self>, state: &mut State<Self>, news: News)
    where
        Self: Platform;

    /// A wait has outlasted its spinning, and has been `idle` so far. No lock is held.
    fn long_wait_began(_progress: &Progress<Self>, _idle: Duration)
    where
        Self: Platform,
    {
    }

    /// A wait that outlasted its spinning has seen something move.
    fn long_wait_ended(&self, idle: Duration);

    /// A blocked wait has looked for work again and found none. `is_suspect` once nothing has moved for a second.
    fn still_waiting(
        progress: &Progress<Self>,
        state: &mut State<Self>,
        subject: Subject<Self::Outline>,
        is_suspect: bool,
    ) where
        Self: Platform;

    fn detects_deadlocks(&self) -> bool;

    /// What could wake the process, other than these waits' ends.
    fn doubt(&self, waits: &BlockedWaits<Self>) -> Option<Doubt>
    where
        Self: Platform;

    /// Whether a process outside this job could end a wait here. Deadlock waves see only this job.
    fn awaits_other_job(progress: &Progress<Self>, state: &State<Self>) -> bool
    where
        Self: Platform;

    /// This rank's part of a deadlock report.
    fn dump_state(progress: &Progress<Self>) -> Vec<u8>
    where
        Self: Platform;

    /// On rank 0, with every rank's dump. Tells whether the job is left as it is, and so must not be reported again.
    fn deadlocked(progress: &Progress<Self>, dumps: &[u8]) -> bool
    where
        Self: Platform;
}
