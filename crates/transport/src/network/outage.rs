//! What every network does about a peer that stops answering: it warns once, and waits for `FERRY_HOST_TIMEOUT`.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ferry_settings::{Settings, table};

use crate::host::Host;

pub const WARN_AFTER: Duration = Duration::from_secs(10);
/// How long after an outage's end a packet may still be lost, while the kernel looks for the neighbour again.
const SETTLING: Duration = Duration::from_secs(1);
/// The longest pause between two of TCP's retransmissions.
const LONGEST_BACK_OFF: Duration = Duration::from_secs(120);

/// The longest outage that a job survives. It is [`Duration::MAX`] where the user has asked to wait for ever.
#[derive(Clone, Copy)]
pub struct HostTimeout(pub Duration);

/// Tells the user of an outage, once for each host of the job.
#[derive(Clone)]
pub struct OutageWarning {
    host: Arc<Host>,
    timeout: HostTimeout,
}

impl HostTimeout {
    pub fn of(settings: &Settings) -> Self {
        let seconds = settings.value(&table::HOST_TIMEOUT).number().filter(|seconds| *seconds > 0);
        Self(seconds.map_or(Duration::MAX, |seconds| Duration::from_secs(seconds as u64)))
    }

    /// Whether an attempt that starts this long after the first unanswered one is the last. If it fails too, the
    /// outage has outlasted the time-out.
    pub fn is_last_attempt(self, outage: Duration) -> bool {
        outage >= self.0.saturating_add(SETTLING)
    }

    /// How long to wait on a transport that doubles its pauses unseen, so that it tries once after the time-out.
    pub fn with_back_off(self) -> Duration {
        self.0.saturating_add(self.0.min(LONGEST_BACK_OFF) * 9 / 8 + 3 * SETTLING)
    }
}

impl OutageWarning {
    pub fn new(host: &Arc<Host>, settings: &Settings) -> Self {
        Self { host: host.clone(), timeout: HostTimeout::of(settings) }
    }

    /// `path` names the other host and the way to it.
    pub fn print(&self, path: &str) {
        if self.timeout.0 <= WARN_AFTER || self.host.presence(0).warned_of_outage.swap(true, Relaxed) {
            return;
        }
        let limit = match self.timeout.0 {
            Duration::MAX => "for ever".into(),
            timeout => format!("through an outage of up to {} s", timeout.as_secs()),
        };
        let (rank, seconds) = (self.host.peer(self.host.me()), WARN_AFTER.as_secs());
        eprintln!(
            "ferry: rank {rank}: warning: {path} has not answered for {seconds} s; the job waits {limit} \
             (FERRY_HOST_TIMEOUT)"
        );
    }
}

/// Whether an error is one that an outage causes, and that ends with it.
pub fn is_transient(error: &io::Error) -> bool {
    use libc::{EADDRNOTAVAIL, EHOSTDOWN, EHOSTUNREACH, ENETDOWN, ENETUNREACH, ETIMEDOUT};
    matches!(
        error.raw_os_error(),
        Some(ETIMEDOUT | EHOSTUNREACH | EHOSTDOWN | ENETUNREACH | ENETDOWN | EADDRNOTAVAIL)
    )
}
