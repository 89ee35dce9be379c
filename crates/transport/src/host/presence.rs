//! What the other ranks of a host can see of one.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use super::mapping::Shareable;
use super::sleep_flags::SleepFlags;

/// One rank's flags in shared memory. The first cache line is read far more often than written.
/// Its size is a power of two, so that a send finds its peer's with no division.
#[repr(C, align(256))]
pub(crate) struct Presence {
    /// Which of its threads want waking.
    pub(super) sleepers: SleepFlags,
    /// Whether the rank would rather read large messages than have them copied.
    pub prefers_reading: AtomicBool,
    /// On the host's first rank: whether any rank has said that it cannot register memory.
    pub warned_of_pinning: AtomicBool,
    /// On the host's first rank: whether any rank has said that a peer does not answer.
    pub warned_of_outage: AtomicBool,
    /// On the host's first rank: whether any rank has said that it closes connections to make room.
    pub warned_of_closing: AtomicBool,
    /// Whether the rank has finalized its last session, after delivering all that it sent.
    pub(super) is_paused: AtomicBool,
    pub(super) attention: Attention,
    pub claim: Claim,
}

/// The slot of an inbox that the rank may be filling. Others read it only after a death.
#[repr(C, align(128))]
pub(crate) struct Claim(pub AtomicU64);

/// Whether the rank's helper thread needs a nudge.
#[repr(C, align(128))]
pub(super) struct Attention {
    /// Application threads that are in a long wait, and so will see whatever arrives.
    pub waiters: AtomicU32,
    pub nudged: AtomicBool,
    /// Whether a peer has asked the helper to start a window's handler.
    pub handler_wanted: AtomicBool,
}

// SAFETY: only atomics, whose zeroes mean awake.
unsafe impl Shareable for Presence {}
