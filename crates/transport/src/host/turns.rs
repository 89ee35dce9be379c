//! How long the job's ranks have run on each processor, where they take turns.
//!
//! A rank that yields and is gone for long cannot tell by the clock alone whether its own job ran meanwhile, or another.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::mapping::Shareable;
use super::roster::Host;

/// Processors whose numbers are this far apart share a count.
pub(super) const PROCESSORS: usize = 512;

/// The nanoseconds of all turns that have ended on one processor.
#[repr(C, align(128))]
pub(super) struct Turns(AtomicU64);

// SAFETY: only an atomic.
unsafe impl Shareable for Turns {}

impl Host {
    /// Counts a turn that the caller is about to end. The result tells how long those have been that ended after it on
    /// the same processor.
    pub fn end_turn(&self, length: Duration) -> impl FnOnce() -> Duration {
        // SAFETY: it takes no argument, and cannot harm.
        let processor = unsafe { libc::sched_getcpu() } as usize;
        let (Turns(total), nanos) =
            (&self.turns.as_slice()[processor % PROCESSORS], length.as_nanos() as u64);
        let before = total.fetch_add(nanos, Relaxed) + nanos;
        move || Duration::from_nanos(total.load(Relaxed) - before)
    }
}
