//! The shared memory that a window has on one host: a control for each rank, then any memory that Ferry allocates.

use std::io;

use ferry_transport::Host;

use super::control::{Control, Controls, Slot};
use crate::Group;

pub(super) struct Segment {
    memory: ferry_transport::Segment,
    /// The ranks that share it, by slot.
    peers: Group,
    /// How many they are, for the fast paths.
    slots: usize,
    own: Slot,
}

impl Segment {
    /// The bytes that so many ranks' controls take.
    pub fn controls_size(ranks: usize) -> usize {
        ranks * size_of::<Control>()
    }

    /// Maps `size` bytes that one of the peers has allocated for this purpose.
    pub fn map(host: &Host, offset: u64, size: usize, peers: Group, own: Slot) -> io::Result<Self> {
        let slots = peers.size() as usize;
        assert!(size >= Self::controls_size(slots));
        Ok(Self { memory: host.attach_segment(offset, size)?, peers, slots, own })
    }

    pub fn address(&self) -> usize {
        self.memory.as_ptr() as usize
    }

    #[inline(always)]
    pub fn controls(&self) -> Controls<'_> {
        // SAFETY: the mapping starts on a page and has room for them. A control is valid as zeroes.
        let all = unsafe { std::slice::from_raw_parts(self.memory.as_ptr().cast(), self.slots) };
        Controls { all, own: self.own }
    }

    pub fn own_control(&self) -> &Control {
        self.controls().at(self.own)
    }

    pub fn peers(&self) -> &Group {
        &self.peers
    }
}
