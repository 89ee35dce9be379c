//! One-sided reads and writes through network adapters: which rail each byte takes, and what a flush must do.
//!
//! An adapter reports a write as done once the target's *adapter* has it, which may be before memory does. Only
//! within one rail is there order: writes land in turn, and a read waits for the writes before it. So every origin
//! takes the same rail to an address, and a flush is a read on each rail that has been written.

use std::collections::VecDeque;

use crate::{Access, MAX_RAILS};

/// Addresses in one aligned block of this size share a rail.
pub const RAIL_BLOCK: u64 = 64 << 10;

/// Picks one of the target's rails, as the target numbers them.
pub trait RailChoice {
    fn rail(&mut self, address: u64, rails: usize) -> usize;
}

/// Picks a rail by the address's block alone, so all origins agree.
#[derive(Default)]
pub struct ByAddress;

/// Schedules one origin's accesses to one target on its rails. `T` tells whose steps are whose.
pub struct RailScheduler<T, R = ByAddress> {
    queues: Box<[RailQueue<T>]>,
    largest_transfer: usize,
    choice: R,
}

/// One read or write of the adapter's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step<T> {
    pub rail: usize,
    pub access: Access,
    /// In the target's address space.
    pub address: u64,
    pub len: usize,
    /// Where the bytes lie in the owner's buffer. Each read of a flush has a byte of its own, below [`MAX_RAILS`].
    pub offset: usize,
    pub owner: T,
}

struct RailQueue<T> {
    /// The steps that the adapter has yet to take.
    waiting: VecDeque<Step<T>>,
    /// An address that has been written since the last flush.
    written: Option<u64>,
}

impl RailChoice for ByAddress {
    /// Multiplying by the golden ratio spreads consecutive blocks evenly, and most regular strides too.
    fn rail(&mut self, address: u64, rails: usize) -> usize {
        let fraction = (address / RAIL_BLOCK).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        ((fraction * rails as u64) >> 32) as usize
    }
}

impl<T: Clone, R: RailChoice + Default> RailScheduler<T, R> {
    /// `rails` is how many the target has, from 1 to [`MAX_RAILS`]. The origin must reach them all.
    pub fn new(rails: usize, largest_transfer: usize) -> Self {
        assert!((1..=MAX_RAILS).contains(&rails) && largest_transfer > 0);
        let queues = (0..rails).map(|_| RailQueue { waiting: VecDeque::new(), written: None }).collect();
        Self { queues, largest_transfer, choice: R::default() }
    }

    /// Queues a read or a write, and tells how many steps it takes.
    pub fn access(&mut self, access: Access, start: u64, len: usize, owner: &T) -> usize {
        let (mut offset, mut steps, rails) = (0, 0, self.queues.len());
        while offset < len {
            let address = start + offset as u64;
            let room = if rails == 1 { u64::MAX } else { RAIL_BLOCK - address % RAIL_BLOCK };
            let len = room.min((len - offset).min(self.largest_transfer) as u64) as usize;
            let rail = self.choice.rail(address, rails);
            let queue = &mut self.queues[rail];
            queue.waiting.push_back(Step { rail, access, address, len, offset, owner: owner.clone() });
            queue.written = if access == Access::Write { Some(address) } else { queue.written };
            (offset, steps) = (offset + len, steps + 1);
        }
        steps
    }

    /// Whether a flush would have anything to do.
    pub fn has_written(&self) -> bool {
        self.queues.iter().any(|queue| queue.written.is_some())
    }

    /// Queues the reads whose ends show that all earlier writes are in memory, and tells how many there are.
    pub fn flush(&mut self, owner: &T) -> usize {
        let mut steps = 0;
        for (rail, queue) in self.queues.iter_mut().enumerate() {
            let Some(address) = queue.written.take() else { continue };
            // An adapter may answer an empty read without going to memory.
            let (access, len) = (Access::Read, 1);
            queue.waiting.push_back(Step { rail, access, address, len, offset: rail, owner: owner.clone() });
            steps += 1;
        }
        steps
    }

    /// Offers each rail's steps in order, until `start` refuses one. Tells whether all have been taken.
    pub fn dispatch(&mut self, mut start: impl FnMut(&Step<T>) -> bool) -> bool {
        for queue in &mut self.queues {
            while queue.waiting.pop_front_if(|step| start(step)).is_some() {}
        }
        self.queues.iter().all(|queue| queue.waiting.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn steps(scheduler: &mut RailScheduler<()>) -> Vec<Step<()>> {
        let mut steps = Vec::new();
        assert!(scheduler.dispatch(|step| (steps.push(step.clone()), true).1));
        steps.sort_by_key(|step| step.offset);
        steps
    }

    #[test]
    fn a_large_access_is_cut_within_blocks_and_uses_every_rail() {
        let (start, len, largest) = (0x7f12_3456_789a, 1 << 20, 50_000);
        for rails in 2..=MAX_RAILS {
            let mut scheduler = RailScheduler::new(rails, largest);
            let (count, steps) = (scheduler.access(Access::Write, start, len, &()), steps(&mut scheduler));
            assert_eq!(count, steps.len());
            let end = steps.iter().fold(0, |offset, step| {
                assert_eq!((step.offset, step.address), (offset, start + offset as u64));
                assert_eq!(step.address / RAIL_BLOCK, (step.address + step.len as u64 - 1) / RAIL_BLOCK);
                assert!(step.len <= largest);
                offset + step.len
            });
            assert_eq!(end, len);
            assert!((0..rails).all(|rail| steps.iter().any(|step| step.rail == rail)), "{rails}");
        }
    }

    #[test]
    fn a_flush_reads_the_rails_written_since_the_last_one_and_no_others() {
        let mut scheduler = RailScheduler::new(4, usize::MAX);
        scheduler.access(Access::Read, 0, 1 << 20, &());
        assert!(!scheduler.has_written());
        steps(&mut scheduler);
        for block in 0..8 {
            scheduler.access(Access::Write, (block + 1) * RAIL_BLOCK - 1, 2, &());
            let mut written: Vec<_> = steps(&mut scheduler).iter().map(|step| step.rail).collect();
            written.sort_unstable();
            written.dedup();
            assert_eq!([scheduler.flush(&()), scheduler.flush(&())], [written.len(), 0]);
            assert!(steps(&mut scheduler).iter().map(|step| step.rail).eq(written));
        }
    }
}
