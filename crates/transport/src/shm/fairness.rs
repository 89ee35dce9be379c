//! Keeps a reader's writers within a small factor of each other when more of them are busy than it has fast boxes.
//!
//! A writer that the inbox refuses says so. The reader counts those writers now and then, and gives each an equal
//! *window* of the inbox, which is how many of its packets may be unread. It narrows the fast boxes to a few times that,
//! and reads the inbox for as many turns as it has writers.

use std::sync::atomic::Ordering::Relaxed;

use crate::cell::AtomicU64;

/// Writers whose places on the host are this far apart count as one.
const BITS: usize = 1024;

/// The writers are counted after this many packets of the inbox, or of all rings while windows are narrowed.
const INBOX_PERIOD: u32 = 512;
const PERIOD: u32 = 16 << 10;

/// A fast box's window over that of a writer to the inbox.
const FAST_BOX_FACTOR: u32 = 2;

/// The writers that an inbox has refused since its reader last looked. All zeroes is none.
#[repr(C, align(128))]
pub struct RefusedWriters([AtomicU64; BITS / 64]);

/// The reader's private record.
#[derive(Default)]
pub struct Fairness {
    /// The inbox's refused writers, or zero if no window is narrowed.
    writers: u32,
    turns: u32,
    inbox_packets: u32,
    packets: u32,
}

impl RefusedWriters {
    pub fn add(&self, writer: usize) {
        let (word, bit) = (&self.0[writer % BITS / 64], 1 << (writer % 64));
        if word.load(Relaxed) & bit == 0 {
            word.fetch_or(bit, Relaxed);
        }
    }

    pub fn take_count(&self) -> u32 {
        self.0
            .iter()
            .filter(|word| word.load(Relaxed) != 0)
            .map(|word| word.swap(0, Relaxed).count_ones())
            .sum()
    }
}

impl Fairness {
    #[inline(always)]
    pub fn is_on(&self) -> bool {
        self.writers != 0
    }

    /// Counts a packet, and tells whether it is time to count the writers.
    pub fn note_packet(&mut self, is_from_inbox: bool) -> bool {
        self.inbox_packets += u32::from(is_from_inbox);
        self.packets += 1;
        self.inbox_packets >= INBOX_PERIOD || self.packets >= PERIOD
    }

    /// Begins a period. Tells whether the windows have changed.
    pub fn set_writers(&mut self, writers: u32) -> bool {
        std::mem::replace(self, Self { writers, turns: self.turns, ..Self::default() }).writers != writers
    }

    /// The window of each writer to an inbox of so many slots, and that of a fast box.
    pub fn windows(&self, slots: u32) -> [Option<u32>; 2] {
        let share = slots.checked_div(self.writers).map(|share| share.max(1));
        [share, share.map(|share| slots.min(FAST_BOX_FACTOR * share))]
    }

    /// Call it after each turn of the inbox. Tells whether the next is the inbox's too.
    pub fn repeats_inbox(&mut self, has_more: bool) -> bool {
        self.turns = if has_more && self.turns + 1 < self.writers { self.turns + 1 } else { 0 };
        self.turns != 0
    }
}
