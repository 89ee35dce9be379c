//! Decides from the kernel's counters whether a connection's other host is lost.
//!
//! The kernel doubles its pause between retransmissions, so silence can outlast the outage that caused it. A host is
//! therefore lost only when something sent after the time-out has gone unanswered too.

use std::time::{Duration, Instant};

use crate::network::outage::{HostTimeout, WARN_AFTER};

/// How long an answer may take.
const ROUND_TRIP: Duration = Duration::from_millis(1500);
/// The kernel's times are this coarse at worst.
const GRANULARITY: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Liveness(Option<Outage>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Alive,
    /// For long enough to warn.
    Silent,
    Lost,
}

struct Outage {
    /// When an unanswered attempt was first seen. The outage began no later.
    since: Instant,
    /// The count of attempts when the time-out ran out.
    attempts_at_timeout: Option<u32>,
    /// When a later attempt was first seen.
    last_attempt: Option<Instant>,
}

impl Liveness {
    pub fn is_in_doubt(&self) -> bool {
        self.0.is_some()
    }

    /// `attempts` counts the unanswered retransmissions and probes, and `silence` is the time since anything arrived.
    pub fn update(&mut self, now: Instant, attempts: u32, silence: Duration, timeout: HostTimeout) -> Status {
        self.0.take_if(|outage| silence < now - outage.since + GRANULARITY);
        if self.0.is_none() && attempts > 0 {
            self.0 = Some(Outage { since: now, attempts_at_timeout: None, last_attempt: None });
        }
        let Some(outage) = &mut self.0 else { return Status::Alive };
        if timeout.is_last_attempt(now - outage.since)
            && *outage.attempts_at_timeout.get_or_insert(attempts) != attempts
            && now - *outage.last_attempt.get_or_insert(now) > ROUND_TRIP
        {
            return Status::Lost;
        }
        if now - outage.since >= WARN_AFTER { Status::Silent } else { Status::Alive }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The worst status through an outage, with retransmissions as Linux times them and a look each second.
    fn worst_status(outage: Duration, timeout: HostTimeout) -> Status {
        let (start, mut liveness, mut status) = (Instant::now(), Liveness::default(), Status::Alive);
        let (mut attempts, mut pause) = (0, Duration::from_millis(200));
        let mut next_attempt = pause;
        for now in (1..).map(Duration::from_secs) {
            while next_attempt <= now {
                if next_attempt > outage {
                    assert_eq!(liveness.update(start + now, 0, now - next_attempt, timeout), Status::Alive);
                    return status;
                }
                pause = (pause * 2).min(Duration::from_secs(120));
                (attempts, next_attempt) = (attempts + 1, next_attempt + pause);
            }
            status = liveness.update(start + now, attempts, now, timeout);
            if status == Status::Lost {
                break;
            }
        }
        status
    }

    #[test]
    fn every_outage_within_the_time_out_is_survived_and_a_far_longer_one_is_not() {
        for seconds in [1, 3, 13, 20, 26, 120, 1000] {
            let timeout = HostTimeout(Duration::from_secs(seconds));
            for outage in (0..=seconds * 10).map(|tenths| Duration::from_millis(tenths * 100)) {
                assert_ne!(worst_status(outage, timeout), Status::Lost, "{outage:?} of {seconds} s");
            }
            assert_eq!(worst_status(timeout.with_back_off() + ROUND_TRIP * 4, timeout), Status::Lost);
        }
        let for_ever = HostTimeout(Duration::MAX);
        let statuses = [5, 16, 5000].map(|seconds| worst_status(Duration::from_secs(seconds), for_ever));
        assert_eq!(statuses, [Status::Alive, Status::Silent, Status::Silent]);
    }
}
