//! What the verbs and libfabric transports have in common: registered memory, and C libraries loaded late.

mod cache;
pub(crate) mod foreign;
mod one_sided;
mod pool;
mod unmaps;

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub use cache::{Cache, Purpose};
use ferry_protocol::{Payload, Ticket};
use ferry_settings::{Rendezvous, Value};
pub(crate) use one_sided::{Errand, OneSided};
pub use one_sided::{Published, Reach, Rma, RmaKind};
pub use pool::{Pool, PoolSizes};
use rustix::process::{Resource, getrlimit};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::codec::{decode, encode};
use crate::{Host, Memory};

/// What a ticket says.
#[derive(Serialize, Deserialize)]
pub struct Grant {
    /// The owner's own name for it.
    pub id: u32,
    pub address: u64,
    pub len: usize,
    /// One for each of the owner's rails.
    pub keys: Vec<u64>,
}

/// Where a piece lies in this process.
pub struct Extent {
    /// As much of the buffer as its transfer may touch.
    pub whole: Range<usize>,
    pub piece: Range<usize>,
}

/// Marks the seconds, cheaply enough for every poll.
#[derive(Default)]
pub struct Ticker(i64);

/// Tells the user, once a host, that large messages are being copied.
pub struct PinningWarning(pub Arc<Host>);

pub const UNSAFE_FROM_FORK: &str = "this kernel does not keep registered memory safe from fork; set RDMAV_FORK_SAFE=1 if the program never forks";

impl Grant {
    pub fn ticket(&self) -> Ticket {
        Ticket::new(&encode(self)).expect("a ticket has room for a key a rail")
    }

    pub fn of(ticket: &Ticket) -> Option<Self> {
        decode(ticket.bytes()).ok()
    }
}

impl Extent {
    /// `None` for a scattered buffer, or a piece that is not within the first `len` bytes.
    pub fn of(local: &Payload<'_, Memory>, len: usize) -> Option<Self> {
        let whole = addresses(local.buffer, len)?;
        let start = whole.start.checked_add(local.offset)?;
        let piece = start..start.checked_add(local.len)?;
        (piece.end <= whole.end).then_some(Self { whole, piece })
    }

    pub fn all(range: Range<usize>) -> Self {
        Self { whole: range.clone(), piece: range }
    }
}

impl Ticker {
    /// A pause of any length counts as one second, so a job that was suspended does not time out on waking.
    #[inline]
    pub fn has_ticked(&mut self) -> bool {
        let second = clock_gettime(ClockId::MonotonicCoarse).tv_sec;
        std::mem::replace(&mut self.0, second) != second
    }
}

impl PinningWarning {
    /// Other errors are about one buffer, such as a read-only one, and there is nothing for the user to fix.
    pub fn note(&self, error: &io::Error) {
        if is_lock_limit(error) && !self.0.presence(0).warned_of_pinning.swap(true, Relaxed) {
            let (rank, fix) = (self.0.peer(self.0.me()), raise_the_lock_limit());
            eprintln!("ferry: rank {rank}: copying large messages, for want of memory to register; {fix}");
        }
    }
}

/// The first `len` bytes of a buffer, at most. `None` if it is scattered.
pub fn addresses(buffer: &Memory, len: usize) -> Option<Range<usize>> {
    let start = buffer.0.as_contiguous()? as usize;
    Some(start..start + len.min(buffer.0.len()))
}

/// Whether the user has asked for libibverbs' own protection from `fork`, which takes each registered page from a
/// child, with whatever else is on it.
pub fn child_may_lack_pages() -> bool {
    ["RDMAV_FORK_SAFE", "IBV_FORK_SAFE"].into_iter().filter_map(std::env::var_os).any(|value| value != "0")
}

/// For a link that must leave the program's memory unregistered, and so can only copy.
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

fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start < b.end && b.start < a.end
}

fn covers(outer: &Range<usize>, inner: &Range<usize>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_grants_fit_a_ticket() {
        for keys in [vec![u64::from(u32::MAX); ferry_protocol::MAX_RAILS], vec![u64::MAX]] {
            let ticket =
                Grant { id: u32::MAX, address: u64::MAX, len: usize::MAX, keys: keys.clone() }.ticket();
            assert_eq!(Grant::of(&ticket).unwrap().keys, keys);
        }
    }
}
