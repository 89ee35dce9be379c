//! Which of a listener's addresses to dial next, and when to give up on each.
//!
//! An address is dialled again through an outage. So is one that hangs up, since a flooded listener drops callers.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::time::Duration;

use ferry_bootstrap::proof::Refusal;

use super::socket::is_hang_up;
use crate::network::outage::{HostTimeout, is_transient};

/// What accepts connections and proves nothing may be a rank that is stopped or flooded. It gets this many time-outs.
pub const MUTE_TIMEOUTS: u32 = 3;
const OUTAGE_PAUSE: Duration = Duration::from_millis(500);
/// The pause after a hang-up grows by this much each time, up to [`OUTAGE_PAUSE`].
const HANG_UP_PAUSE: Duration = Duration::from_millis(2);

/// All times are on the caller's clock.
pub struct DialQueue {
    timeout: HostTimeout,
    /// Each address with the time from which it may be dialled.
    waiting: VecDeque<(IpAddr, Duration)>,
    failures: Vec<Failure>,
    is_abandoned: bool,
}

/// An address's latest run of failures of one kind.
struct Failure {
    to: IpAddr,
    kind: Kind,
    cause: String,
    /// When the first of them was dialled.
    since: Duration,
    repeats: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Outage,
    HangUp,
    Final,
}

impl DialQueue {
    pub fn new(addresses: impl IntoIterator<Item = IpAddr>, timeout: HostTimeout) -> Self {
        let waiting = addresses.into_iter().map(|to| (to, Duration::ZERO)).collect();
        Self { timeout, waiting, failures: Vec::new(), is_abandoned: false }
    }

    pub fn next_due(&mut self, now: Duration) -> Option<IpAddr> {
        let at = self.waiting.iter().position(|(_, due)| *due <= now)?;
        self.waiting.remove(at).map(|(to, _)| to)
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Queues an address again whose attempt was withdrawn, or could not be made.
    pub fn put_back(&mut self, to: IpAddr) {
        self.waiting.push_back((to, Duration::ZERO));
    }

    /// Records why an attempt failed, and queues the address again if that may pass.
    pub fn failed(&mut self, to: IpAddr, refusal: &Refusal, dialled: Duration, now: Duration) {
        let (kind, cause) = match refusal {
            Refusal::Io(error) if is_hang_up(error) => (Kind::HangUp, "what answers there hangs up".into()),
            Refusal::Io(error) if is_transient(error) => (Kind::Outage, error.to_string()),
            _ => (Kind::Final, refusal.to_string()),
        };
        let earlier = self.failures.extract_if(.., |it| it.to == to).next().filter(|it| it.kind == kind);
        let (since, repeats) = earlier.map_or((dialled, 0), |it| (it.since, it.repeats.saturating_add(1)));
        let pause = match kind {
            Kind::Outage if !self.timeout.is_last_attempt(dialled - since) => Some(OUTAGE_PAUSE),
            Kind::HangUp if dialled - since < self.timeout.0.saturating_mul(MUTE_TIMEOUTS) => {
                Some((HANG_UP_PAUSE * repeats).min(OUTAGE_PAUSE))
            }
            _ => None,
        };
        self.waiting.extend(pause.filter(|_| !self.is_abandoned).map(|pause| (to, now + pause)));
        self.failures.push(Failure { to, kind, cause, since, repeats });
    }

    /// Repeats no attempt from now on, since the listener is known to have closed.
    pub fn abandon(&mut self) {
        self.is_abandoned = true;
        self.waiting.retain(|(to, _)| self.failures.iter().all(|failure| failure.to != *to));
    }

    /// How long no address has answered at all.
    pub fn outage(&self, now: Duration) -> Duration {
        let repeated = self.failures.iter().filter(|it| it.kind != Kind::Final);
        repeated
            .map(|it| if it.kind == Kind::Outage { now - it.since } else { Duration::ZERO })
            .min()
            .unwrap_or_default()
    }

    /// Each address that has failed, with its latest cause.
    pub fn describe_failures(&self) -> String {
        self.failures.iter().map(|it| format!("{}: {}", it.to, it.cause)).collect::<Vec<_>>().join("; ")
    }
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(20);

    /// When the last attempt starts, if each fails at once with that error.
    fn last_attempt(error: i32) -> Duration {
        let mut queue = DialQueue::new([IpAddr::from([10, 0, 0, 1])], HostTimeout(TIMEOUT));
        for now in (0..100_000).map(Duration::from_millis) {
            let Some(to) = queue.next_due(now) else { continue };
            queue.failed(to, &io::Error::from_raw_os_error(error).into(), now, now);
            if queue.is_empty() {
                return now;
            }
        }
        panic!("it never gave up");
    }

    #[test]
    fn an_address_is_dialled_until_its_failure_cannot_be_a_passing_one() {
        assert_eq!(last_attempt(libc::ECONNREFUSED), Duration::ZERO);
        for error in [libc::EHOSTUNREACH, libc::ENETUNREACH, libc::ETIMEDOUT] {
            assert!((TIMEOUT..TIMEOUT * 11 / 10).contains(&last_attempt(error)));
        }
        assert!(last_attempt(libc::ECONNRESET) >= TIMEOUT * MUTE_TIMEOUTS);
    }
}
