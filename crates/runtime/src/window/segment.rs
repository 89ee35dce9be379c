//! The shared memory that a window has on one host: a control for each rank, then any memory that Ferry allocates.

use std::io;

use ferry_protocol::PeerId;
use ferry_transport::Host;

use super::control::{Control, Controls, Slot};

pub(super) struct Segment {
    memory: ferry_transport::Segment,
    /// The ranks that share it, by slot.
    peers: Box<[PeerId]>,
    own: Slot,
}

impl Segment {
    /// The bytes that so many ranks' controls take.
    pub fn controls_size(ranks: usize) -> usize {
        ranks * size_of::<Control>()
    }

    /// Maps `size` bytes that one of the peers has allocated for this purpose.
    pub fn map(host: &Host, offset: u64, size: usize, peers: Box<[PeerId]>, own: Slot) -> io::Result<Self> {
        assert!(size >= Self::controls_size(peers.len()));
        Ok(Self { memory: host.attach_segment(offset, size)?, peers, own })
    }

    pub fn address(&self) -> usize {
        self.memory.as_ptr() as usize
    }

    #[inline(always)]
    pub fn controls(&self) -> Controls<'_> {
        // SAFETY: the mapping starts on a page and has room for them. A control is valid as zeroes.
        let all = unsafe { std::slice::from_raw_parts(self.memory.as_ptr().cast(), self.peers.len()) };
        Controls { all, own: self.own }
    }

    pub fn own_control(&self) -> &Control {
        self.controls().at(self.own)
    }

    pub fn peers(&self) -> &[PeerId] {
        &self.peers
    }
}
