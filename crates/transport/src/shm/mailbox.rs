//! Where each rank's rings lie in the host's memory: one inbox that anyone writes, and a few lanes that
//! each have one writer at a time. Memory so grows with ranks, not with pairs.

use std::io;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::ring::Ring;
use crate::host::{Host, Local, Mapping, Shareable};

/// Slots for a burst of small messages; bytes enough for the writer to stay well ahead of the reader.
pub type Queue = Ring<256, { 512 << 10 }>;

/// Enough for the neighbours of most stencils, and few enough to poll all the time.
const MOST_LANES: usize = 16;

#[repr(C, align(4096))]
pub struct Channel {
    pub queue: Queue,
    /// Whether a writer holds this lane.
    taken: AtomicBool,
}

// SAFETY: all zeroes is an empty ring that no one holds, and a ring changes only through atomics and cells.
unsafe impl Shareable for Channel {}

pub struct Mailboxes {
    mapping: Mapping,
    lanes: usize,
}

/// A channel, with no lookup on each use. It is kept only beside the [`Mailboxes`] that it came from.
#[derive(Clone, Copy)]
pub struct ChannelRef(NonNull<Channel>);

// SAFETY: it stands for a shared reference to a `Sync` type.
unsafe impl Send for ChannelRef {}

pub fn mailboxes_size(ranks: usize) -> usize {
    ranks * (1 + lanes_among(ranks)) * size_of::<Channel>()
}

fn lanes_among(ranks: usize) -> usize {
    MOST_LANES.min(ranks - 1)
}

impl Mailboxes {
    pub fn map(host: &Host) -> io::Result<Self> {
        Ok(Self { mapping: host.map_mailboxes()?, lanes: lanes_among(host.size()) })
    }

    pub fn lanes(&self) -> u8 {
        self.lanes as u8
    }

    pub fn inbox(&self, reader: Local) -> ChannelRef {
        self.channel(reader, 0)
    }

    pub fn lane(&self, reader: Local, lane: u8) -> ChannelRef {
        assert!(lane < self.lanes());
        self.channel(reader, 1 + usize::from(lane))
    }

    fn channel(&self, reader: Local, index: usize) -> ChannelRef {
        ChannelRef(NonNull::from(&self.mapping.as_slice()[usize::from(reader) * (1 + self.lanes) + index]))
    }
}

impl Channel {
    /// Makes the caller the lane's only writer, if it has none.
    pub fn take(&self) -> bool {
        !self.taken.load(Relaxed) && !self.taken.swap(true, Acquire)
    }

    /// The lane must be empty, and its writer gone.
    pub fn release(&self) {
        self.taken.store(false, Release);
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
