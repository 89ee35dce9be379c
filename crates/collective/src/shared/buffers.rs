//! A rank's pool of buffers, which all of its areas draw on, so that its shared memory does not grow with them.
//!
//! The pool is twice the size of the second-level cache, and is used in turn. So by the time a line is written again it
//! has left its readers' caches. Where ranks share processors they share caches too, so there the latest comes first.
//!
//! No area waits for another's readers. One that finds the pool empty, and holds none of it, gets a buffer besides.

use std::collections::VecDeque;
use std::sync::Arc;

use super::layout::{BUFFERS, PLACE_BYTES, POOLED_BUFFERS, Place, SLOT_BYTES};
use super::members::{Laggard, Members, Usage};

/// Shorter data starts its buffer, so that a program with only small collectives touches few pages.
const SPREAD_FROM: usize = 2048;

pub(super) struct Buffers {
    pooled: usize,
    is_crowded: bool,
    free: VecDeque<usize>,
    /// The free buffers beyond the pool. The last has been used most.
    extra: Vec<usize>,
    /// Where each buffer's last data ended. The next goes behind it if it fits.
    ends: [usize; BUFFERS],
    /// Oldest first.
    loans: Vec<Loan>,
}

struct Loan {
    buffer: usize,
    members: Arc<Members>,
    usage: Usage,
}

impl Buffers {
    pub fn new(l2_bytes: usize, is_crowded: bool) -> Self {
        let pooled = (2 * l2_bytes / SLOT_BYTES).clamp(1, POOLED_BUFFERS);
        let (free, extra) = ((0..pooled).collect(), (pooled..BUFFERS).rev().collect());
        Self { pooled, is_crowded, free, extra, ends: [0; _], loans: Vec::new() }
    }

    /// Gives room for a step's data, or else the rank that holds up the area's oldest buffer.
    pub fn lend(&mut self, members: &Arc<Members>, usage: Usage, bytes: usize) -> Result<Place, Laggard> {
        if self.is_crowded {
            self.reclaim(|loan| loan.usage.step < loan.members.all_finished());
        }
        let buffer = loop {
            if let Some(buffer) = self.free.pop_front() {
                break buffer;
            }
            self.reclaim(|loan| loan.members.check_unused(loan.usage).is_ok());
            match self.loans.iter().find(|loan| Arc::ptr_eq(&loan.members, members)) {
                _ if !self.free.is_empty() => {}
                Some(oldest) => members.check_unused(oldest.usage)?,
                None => break self.extra.pop().expect("each area has a buffer beyond the pool"),
            }
        };
        self.loans.push(Loan { buffer, members: members.clone(), usage });
        let end = &mut self.ends[buffer];
        let spreads = bytes >= SPREAD_FROM && !self.is_crowded && *end + bytes <= SLOT_BYTES;
        let offset = if spreads { *end } else { 0 };
        *end = (offset + bytes).next_multiple_of(PLACE_BYTES);
        Ok(Place::in_buffer(buffer, offset))
    }

    fn reclaim(&mut self, is_unused: impl Fn(&Loan) -> bool) {
        for Loan { buffer, .. } in self.loans.extract_if(.., |loan| is_unused(loan)) {
            match (buffer < self.pooled, self.is_crowded) {
                (true, false) => self.free.push_back(buffer),
                (true, true) => self.free.push_front(buffer),
                (false, _) => self.extra.push(buffer),
            }
        }
    }
}
