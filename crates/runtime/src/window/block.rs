//! The shared memory that a window has on one host: a control for each rank, then any memory that Ferry allocates.

use std::io;

use ferry_protocol::PeerId;
use ferry_transport::{Host, Local, Mapping};

use super::attached::Listing;
use super::gate::{Gate, Held, Visit};
use super::lock::FairLock;

pub(super) struct Block {
    mapping: Mapping,
    offset: u64,
    /// The ranks that share it, by seat.
    mates: Box<[PeerId]>,
    own_seat: Local,
}

/// What governs one rank's part. It holds only atomics, and starts as zeroes.
#[repr(C)]
pub(super) struct Control {
    pub lock: FairLock,
    pub gate: Gate,
    visit: Visit,
    pub listing: Listing,
}

impl Block {
    /// Where the controls end.
    pub fn controls_size(seats: usize) -> usize {
        seats * size_of::<Control>()
    }

    /// Maps `size` bytes that one of the mates has allocated for this purpose.
    pub fn map(
        host: &Host,
        offset: u64,
        size: usize,
        mates: Box<[PeerId]>,
        own_seat: Local,
    ) -> io::Result<Self> {
        assert!(size >= Self::controls_size(mates.len()));
        Ok(Self { mapping: host.map(offset, size)?, offset, mates, own_seat })
    }

    pub fn address(&self) -> usize {
        self.mapping.as_ptr() as usize
    }

    #[inline(always)]
    pub fn control(&self, seat: Local) -> &Control {
        &self.controls()[usize::from(seat)]
    }

    pub fn own_control(&self) -> &Control {
        self.control(self.own_seat)
    }

    /// See [`Gate::word`].
    #[inline(always)]
    pub fn update_word<T>(&self, seat: Local, update: impl FnOnce() -> T) -> T {
        self.control(seat).gate.word(seat.into(), &self.control(self.own_seat).visit, update)
    }

    pub fn exclude(&self, seat: Local) -> Held<'_> {
        self.control(seat).gate.exclude(seat.into(), self.controls().iter().map(|control| &control.visit))
    }

    /// What stands for this rank among a lock's waiters. Seats share bits, which only wakes some in vain.
    pub fn own_bit(&self) -> u64 {
        bit(self.own_seat.into())
    }

    pub fn mates_among(&self, bits: u64) -> impl Iterator<Item = PeerId> {
        let mates = if bits == 0 { &[][..] } else { &self.mates };
        mates.iter().enumerate().filter(move |(seat, _)| bits & bit(*seat) != 0).map(|(_, peer)| *peer)
    }

    /// Gives the memory back. Every mate calls it, once all are done with the block.
    pub fn discard(&self, host: &Host) {
        if self.own_seat == 0 {
            // If it fails, the memory goes back when the job ends.
            let _ = host.free(self.offset, self.mapping.size());
        }
    }

    #[inline(always)]
    fn controls(&self) -> &[Control] {
        // SAFETY: the mapping starts on a page and has room for them. Any bytes are a valid control.
        unsafe { std::slice::from_raw_parts(self.mapping.as_ptr().cast(), self.mates.len()) }
    }
}

fn bit(seat: usize) -> u64 {
    1 << (seat % 64)
}
