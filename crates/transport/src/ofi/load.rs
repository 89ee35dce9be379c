//! Shares the endpoint's bounded resources among peers, so that a stopped peer cannot hold them all.
//!
//! A peer may take more of a resource only while it holds less than is free. One peer thus gets half at most, the
//! next half of the rest, and so on.

/// What the operations under way hold: those of one peer, or of all.
#[derive(Clone, Copy, Default)]
pub struct Load {
    /// Send buffers.
    pub slots: usize,
    /// Reads, writes and tagged receives.
    pub transfers: usize,
    pub bytes: usize,
    /// Tagged sends that peers asked for.
    pub answers: usize,
}

/// Transfers and answers are bounded apart, so that two ranks that are full of requests can still answer each other.
pub const MOST_TRANSFERS: usize = 128;
pub const MOST_ANSWERS: usize = 128;
const BUSY_BYTES: usize = 64 << 20;

impl Load {
    /// `sign` is 1 as an operation starts, and -1 as it ends.
    #[inline]
    pub fn add(&mut self, other: Self, sign: isize) {
        let add = |sum: &mut usize, amount: usize| *sum = sum.wrapping_add_signed(sign * amount as isize);
        add(&mut self.slots, other.slots);
        add(&mut self.transfers, other.transfers);
        add(&mut self.bytes, other.bytes);
        add(&mut self.answers, other.answers);
    }

    #[inline]
    pub fn may_take_slot(&self, free_slots: usize) -> bool {
        self.slots < free_slots
    }

    pub fn may_start_transfer(&self, total: &Self) -> bool {
        self.transfers < MOST_TRANSFERS - total.transfers && (self.bytes == 0 || total.bytes < BUSY_BYTES)
    }

    pub fn may_start_answer(&self, total: &Self) -> bool {
        self.answers < MOST_ANSWERS - total.answers
    }
}
