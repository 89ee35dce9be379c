//! The state by which a poll decides which sockets to read, and when to run the timers.

use std::time::{Duration, Instant};

use super::poller::Interest;

/// A longer time between timer runs means that this process was stopped, and does not count towards time-outs.
const LONGEST_STEP: Duration = Duration::from_secs(1);

pub struct PollSchedule {
    pub beside_shm: bool,
    pub polls: u64,
    /// The stream that brought the latest bytes, and whether it brought those before too.
    pub hot: Option<(u32, bool)>,
    /// `None` makes the next poll ask epoll about every socket.
    pub polled_all: Option<Instant>,
    /// Reads of the hot stream since then.
    pub direct_reads: u32,
    pub has_sent: bool,
    pub active: Instant,
    pub ran_timers: Instant,
    /// How long this process has been running with the link open.
    pub clock: Duration,
    pub ready: Vec<(u32, Interest)>,
}

impl PollSchedule {
    pub fn new(beside_shm: bool) -> Self {
        let (polls, hot, polled_all, direct_reads, has_sent, clock, ready) = Default::default();
        let (active, ran_timers) = (Instant::now(), Instant::now());
        Self { beside_shm, polls, hot, polled_all, direct_reads, has_sent, active, ran_timers, clock, ready }
    }

    /// Advances the clock to now, and gives it.
    pub fn advance_clock(&mut self, now: Instant) -> Duration {
        self.clock += (now - std::mem::replace(&mut self.ran_timers, now)).min(LONGEST_STEP);
        self.clock
    }

    pub fn poll_all_next(&mut self) {
        self.polled_all = None;
    }

    #[inline]
    pub fn note_sending(&mut self, needs_room: bool) {
        self.has_sent = true;
        if needs_room {
            self.hot = None;
        }
    }
}
