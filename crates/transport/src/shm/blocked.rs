//! The record of the writers that sleep because a ring is full.
//!
//! A writer adds itself and then tries the ring once more. The reader frees a slot and then looks here. By the rule of
//! [`SleepFlags`], the writer finds the room or the reader finds the writer.

use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use crate::cell::AtomicU64;
use crate::host::{Barrier, FenceCount, SleepFlags};

const WORDS: usize = if cfg!(loom) { 1 } else { 8 };

/// Writers whose places on the host are this far apart share a bit, which only wakes some in vain.
pub const BITS: usize = 64 * WORDS;

/// All zeroes is an empty record.
#[derive(Default)]
#[repr(C, align(128))]
pub struct BlockedWriters {
    /// Raised while any bit may be set.
    pub any: SleepFlags,
    bits: [AtomicU64; WORDS],
}

impl BlockedWriters {
    /// Records a writer, which must try the ring again before it sleeps.
    pub fn add(&self, writer: usize, barrier: &impl Barrier) {
        self.bits[writer % BITS / 64].fetch_or(1 << (writer % 64), AcqRel);
        self.any.raise(1, barrier);
    }

    /// Removes every writer, and calls `wake` with each one's bit. Call it after making room.
    pub fn take_all(&self, fences: &FenceCount, barrier: &impl Barrier, mut wake: impl FnMut(usize)) {
        if self.any.raised(fences, barrier) == 0 {
            return;
        }
        self.any.take();
        for (index, word) in self.bits.iter().enumerate() {
            let bits = word.swap(0, AcqRel);
            (0..64).filter(|bit| bits >> bit & 1 != 0).for_each(|bit| wake(64 * index + bit));
        }
    }

    /// Removes the first writer after the bit `last`, going round, and gives its bit.
    pub fn take_next(&self, last: usize) -> Option<usize> {
        let is_set = |bit: &usize| self.bits[bit / 64].load(Relaxed) >> (bit % 64) & 1 != 0;
        let bit = (1..=BITS).map(|step| (last + step) % BITS).find(is_set)?;
        self.bits[bit / 64].fetch_and(!(1 << (bit % 64)), AcqRel);
        Some(bit)
    }
}

#[cfg(all(test, loom))]
mod loom_tests {
    use loom::sync::Arc;
    use loom::thread;

    use super::*;
    use crate::cell::AtomicU32;
    use crate::host::Modelled;

    #[test]
    fn each_writer_finds_the_room_or_is_woken() {
        let mut builder = loom::model::Builder::new();
        builder.preemption_bound = Some(2);
        builder.check(|| {
            let shared = Arc::new((BlockedWriters::default(), Modelled::default(), AtomicU32::new(0)));
            let (blocked, barrier, room) = &*shared;
            blocked.any.relax(barrier);
            let writers = [0, 1].map(|writer| {
                let shared = shared.clone();
                thread::spawn(move || {
                    shared.0.add(writer, &shared.1);
                    shared.2.load(Relaxed) == 1
                })
            });
            room.store(1, Relaxed);
            let mut woken = Vec::new();
            if !blocked.any.is_clear(barrier) {
                blocked.take_all(&FenceCount::default(), barrier, |bit| woken.push(bit));
            }
            for (bit, writer) in writers.into_iter().enumerate() {
                assert!(writer.join().unwrap() || woken.contains(&bit), "a wake-up was lost");
            }
        });
    }
}
