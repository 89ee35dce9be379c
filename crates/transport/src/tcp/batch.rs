//! Lets a stream of packets share system calls and segments, without delaying a lone one or stranding the last.
//!
//! A *run* is the packets that go to one connection back to back, with no poll between them. A packet is held back
//! when its run is already long, or when the connection's last runs say that more will follow, as in a halo exchange.
//! What is held leaves with the run's expected last packet, or at the next poll. If the application computes instead,
//! an alarm has the helper thread poll.

use std::io;
use std::ops::RangeInclusive;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

/// The packets of an unforeseen run that leave one by one.
const UNHELD: u32 = 4;
/// The lengths of run that are worth foreseeing. Shorter ones save less than the alarm costs, and longer ones would
/// keep their receiver waiting.
const FORESEEN: RangeInclusive<u32> = 3..=32;
/// A longer pause than this, about the cost of a system call or two, ends a run.
const GAP: Duration = Duration::from_micros(10);
/// A sender that keeps sending releases what has been held this long, which also keeps the alarm quiet.
const LONGEST_HOLD: Duration = Duration::from_micros(100);
const ALARM: Duration = Duration::from_micros(250);

/// The connections that have bytes waiting for a poll.
pub struct Batch {
    alarm: OwnedFd,
    streams: Vec<u32>,
    since: Instant,
}

/// One connection's latest packets.
#[derive(Default)]
pub struct Run {
    length: u32,
    /// The lengths of the last two runs.
    earlier: [u32; 2],
    /// The count of polls at the time.
    polls: u64,
    last: Option<Instant>,
}

impl Run {
    /// Counts a packet, and tells whether it may be held back. Only small ones are held on foresight.
    #[inline]
    pub fn extend(&mut self, polls: u64, is_small: bool, now: impl FnOnce() -> Instant) -> bool {
        let continues = std::mem::replace(&mut self.polls, polls) == polls
            && self.last.is_some_and(|last| now() - last < GAP);
        if !continues {
            self.earlier = [std::mem::take(&mut self.length), self.earlier[0]];
        }
        self.length = self.length.saturating_add(1);
        let [foreseen, before] = self.earlier;
        if is_small && foreseen == before && FORESEEN.contains(&foreseen) && self.length <= foreseen {
            return self.length < foreseen;
        }
        self.length > UNHELD
    }

    /// Records when the packet's system call ended, so that its duration does not count as a pause.
    #[inline]
    pub fn finish(&mut self, now: Instant) {
        self.last = Some(now);
    }
}

impl Batch {
    pub fn new() -> io::Result<Self> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        let alarm = rustix::time::timerfd_create(TimerfdClockId::Monotonic, flags)?;
        Ok(Self { alarm, streams: Vec::new(), since: Instant::now() })
    }

    /// Readable while something has been held too long.
    pub fn alarm(&self) -> BorrowedFd<'_> {
        self.alarm.as_fd()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.streams.is_empty()
    }

    pub fn is_stale(&self, now: Instant) -> bool {
        !self.is_empty() && now - self.since > LONGEST_HOLD
    }

    pub fn hold(&mut self, stream: u32, now: Instant) {
        if self.is_empty() {
            self.since = now;
            self.set_alarm(ALARM);
        }
        if self.streams.last() != Some(&stream) {
            self.streams.push(stream);
        }
    }

    /// Gives the connections one by one, and stops the alarm after the last.
    pub fn release(&mut self) -> Option<u32> {
        let stream = self.streams.pop();
        if stream.is_none() {
            self.set_alarm(Duration::ZERO);
        }
        stream
    }

    /// Sets the alarm, or with zero stops it. Either way it is unreadable afterwards.
    fn set_alarm(&self, after: Duration) {
        let it_value = Timespec::try_from(after).expect("a short time");
        let setting = Itimerspec { it_interval: Timespec::default(), it_value };
        rustix::time::timerfd_settime(&self.alarm, TimerfdTimerFlags::empty(), &setting)
            .expect("a valid timer");
    }
}

#[cfg(test)]
mod tests {
    use rustix::event::{PollFd, PollFlags};

    use super::*;

    #[test]
    fn only_a_run_of_packets_with_no_pause_or_poll_is_held() {
        let (mut run, mut now) = (Run::default(), Instant::now());
        let mut held = |polls, pause| {
            now += Duration::from_micros(pause);
            let held = run.extend(polls, true, || now);
            run.finish(now);
            held
        };
        assert_eq!([1; 6].map(|pause| held(0, pause)), [false, false, false, false, true, true]);
        assert!((1..20).all(|polls| !held(polls, 1)), "a poll ends a run");
        assert!((0..20).all(|_| !held(20, 50)), "so does computing");

        let mut run_of = |polls, length| Vec::from_iter((0..length).map(|_| held(polls, 1)));
        assert_eq!([21, 22].map(|polls| run_of(polls, 3)), [[false; 3]; 2]);
        assert_eq!(
            run_of(23, 3),
            [true, true, false],
            "a run that has come twice leaves with its last packet"
        );
        assert_eq!([24, 25].map(|polls| run_of(polls, 1)), [[true], [false]], "one miss ends the foresight");
    }

    #[test]
    fn the_alarm_rings_until_what_is_held_is_released() {
        let mut batch = Batch::new().unwrap();
        let rings_within = |batch: &Batch, tv_sec| {
            let watched = &mut [PollFd::from_borrowed_fd(batch.alarm(), PollFlags::IN)];
            rustix::event::poll(watched, Some(&Timespec { tv_sec, tv_nsec: 0 })) == Ok(1)
        };
        batch.hold(3, Instant::now());
        assert!(rings_within(&batch, 60));
        assert_eq!([batch.release(), batch.release()], [Some(3), None]);
        assert!(!rings_within(&batch, 0));
    }
}
