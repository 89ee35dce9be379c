//! What the verbs and libfabric transports have in common: registered memory, and C libraries loaded late.

mod cache;
pub(crate) mod foreign;
mod one_sided;
mod pool;
mod region;
mod unmaps;

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub use cache::{Cache, Purpose};
use ferry_settings::{Rendezvous, Value};
pub(crate) use one_sided::{OneSided, PendingRma};
pub use one_sided::{Published, Reach, Rma, RmaKind};
pub use pool::{Pool, PoolSizes};
pub use region::{Extent, RemoteKeys, addresses};
use rustix::process::{Resource, getrlimit};
use rustix::time::{ClockId, clock_gettime};

use crate::Host;

/// Marks the seconds, cheaply enough for every poll.
#[derive(Default)]
pub struct Ticker(i64);

/// Tells the user, once a host, that large messages are being copied.
pub struct PinningWarning(pub Arc<Host>);

pub const UNSAFE_FROM_FORK: &str = "this kernel does not keep registered memory safe from fork; set RDMAV_FORK_SAFE=1 if the program never forks";

impl Ticker {
    /// Whether a new second has begun. A pause of any length counts as one second,
    /// so a job that was suspended does not time out on waking.
    #[inline]
    pub fn has_ticked(&mut self) -> bool {
        let second = clock_gettime(ClockId::MonotonicCoarse).tv_sec;
        std::mem::replace(&mut self.0, second) != second
    }
}

impl PinningWarning {
    /// Warns if the error is the lock limit. Others concern one buffer, such as a read-only one, and have no fix.
    pub fn note(&self, error: &io::Error) {
        if is_lock_limit(error) && !self.0.presence(0).warned_of_pinning.swap(true, Relaxed) {
            let (rank, fix) = (self.0.peer(self.0.me()), raise_the_lock_limit());
            eprintln!("ferry: rank {rank}: copying large messages, for want of memory to register; {fix}");
        }
    }
}

/// Whether the user has asked for libibverbs' own protection from `fork`, which takes each registered page from a
/// child, with whatever else is on it.
pub fn child_may_lack_pages() -> bool {
    ["RDMAV_FORK_SAFE", "IBV_FORK_SAFE"].into_iter().filter_map(std::env::var_os).any(|value| value != "0")
}

/// A warning, where the kernel does not let a cache be safe.
pub fn why_nothing_is_cached() -> Option<String> {
    let cause = unmaps::check_support().err()?;
    Some(format!(
        "each large message is registered anew, which is slow, since {cause}. FERRY_RENDEZVOUS=copy may be faster, and \
         FERRY_REGISTRATION_CACHE=0 ends this warning"
    ))
}

/// Fails if the user has asked for reads or writes, on a link that can only copy.
pub fn refuse_direct(rendezvous: Rendezvous, why: &str) -> io::Result<()> {
    match rendezvous {
        Rendezvous::Auto | Rendezvous::Copy => Ok(()),
        _ => Err(io::Error::other(format!("FERRY_RENDEZVOUS asks for reads or writes, but {why}"))),
    }
}

/// How much memory this process may pin.
pub fn lock_limit() -> Option<usize> {
    getrlimit(Resource::Memlock).current.map(|bytes| bytes as usize)
}

pub fn is_lock_limit(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ENOMEM | libc::EPERM | libc::EAGAIN))
}

pub fn raise_the_lock_limit() -> String {
    let now = lock_limit().map_or("unlimited".into(), |bytes| Value::Size(bytes).to_string());
    format!("raise the locked-memory limit (`ulimit -l`, now {now}) on every host")
}
