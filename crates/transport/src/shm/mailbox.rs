//! Where each rank's pool and rings lie in the host's memory: one inbox that anyone writes, and a few fast boxes
//! that each have one writer at a time. Memory so grows with ranks, not with pairs.

use std::io;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::blocked::BlockedWriters;
use super::extent::PoolBytes;
use super::fairness::RefusedWriters;
use super::ring::Ring;
use crate::cell::AtomicU32;
use crate::host::{Host, Local, Mapping, Shareable};

/// The ring of a channel: slots for a burst of small messages, and bytes for two of the longest payloads.
pub type Queue = Ring<QUEUE_SLOTS, { 512 << 10 }>;
pub const QUEUE_SLOTS: usize = 256;

/// Enough for the 26 neighbours of a full stencil in three dimensions, and few enough to poll all the time.
const MOST_FAST_BOXES: usize = 32;
/// Only the first fast boxes hold payloads in their own bytes, which bounds a rank's memory.
pub const FAST_BOXES_WITH_BYTES: u8 = 8;

/// An inbox or a fast box.
#[repr(C, align(4096))]
pub struct Channel {
    pub queue: Queue,
    pub blocked: BlockedWriters,
    /// Used only in an inbox.
    pub refused: RefusedWriters,
    /// One while a writer holds this fast box.
    taken: AtomicU32,
}

// SAFETY: all zeroes is an empty ring that no one holds, and a ring changes only through atomics and cells.
unsafe impl Shareable for Channel {}

pub struct Mailboxes {
    channels: Mapping,
    pools: Mapping,
    fast_boxes: usize,
}

/// A channel, with no lookup on each use. It is kept only beside the [`Mailboxes`] that it came from.
#[derive(Clone, Copy, PartialEq)]
pub struct ChannelRef(NonNull<Channel>);

// SAFETY: it stands for a shared reference to a `Sync` type.
unsafe impl Send for ChannelRef {}

impl Mailboxes {
    pub fn map(host: &Host) -> io::Result<Self> {
        let fast_boxes = MOST_FAST_BOXES.min(host.size() - 1);
        let each = [(1 + fast_boxes) * size_of::<Channel>(), size_of::<PoolBytes>()];
        let [channels, pools] = host.map_mailboxes(each.map(|bytes| host.size() * bytes))?;
        Ok(Self { channels, pools, fast_boxes })
    }

    pub fn fast_boxes(&self) -> u8 {
        self.fast_boxes as u8
    }

    #[inline(always)]
    pub fn pool(&self, sender: Local) -> &PoolBytes {
        &self.pools.as_slice()[usize::from(sender)]
    }

    pub fn inbox(&self, reader: Local) -> ChannelRef {
        self.channel(reader, 0)
    }

    pub fn fast_box(&self, reader: Local, fast_box: u8) -> ChannelRef {
        assert!(fast_box < self.fast_boxes());
        self.channel(reader, 1 + usize::from(fast_box))
    }

    fn channel(&self, reader: Local, index: usize) -> ChannelRef {
        ChannelRef(NonNull::from(
            &self.channels.as_slice()[usize::from(reader) * (1 + self.fast_boxes) + index],
        ))
    }
}

impl Channel {
    /// Makes the caller the fast box's only writer, if it has none.
    pub fn take(&self) -> bool {
        self.taken.load(Relaxed) == 0 && self.taken.swap(1, Acquire) == 0
    }

    /// Frees the fast box for another writer. It must be empty, and its writer gone.
    pub fn release(&self) {
        self.taken.store(0, Release);
    }
}

impl Deref for ChannelRef {
    type Target = Channel;

    #[inline(always)]
    fn deref(&self) -> &Channel {
        // SAFETY: the link drops its references together with the mapping.
        unsafe { self.0.as_ref() }
    }
}
