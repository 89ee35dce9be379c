//! Prefetches for writing: brings the pool's next cache lines into the writer's cache while the writer has nothing to do.
//!
//! That is much of the cost of writing them. Programs repeat themselves, so a writer prefetches as many bytes as
//! it wrote since it was last idle.

use std::ops::Range;

/// More would leave the second-level cache before it is used.
const MOST: usize = 128 << 10;
/// In one poll, so that a packet that arrives meanwhile is hardly delayed.
const STEP: usize = 1024;

/// In bytes past the pool's next extent.
#[derive(Default)]
pub struct Prefetch {
    /// Since the writer was last idle.
    written: usize,
    done: usize,
    wanted: usize,
}

impl Prefetch {
    #[inline(always)]
    pub fn note_write(&mut self, len: usize) {
        self.written += len;
    }

    #[inline(always)]
    pub fn is_due(&self) -> bool {
        self.written > 0 || self.done < self.wanted
    }

    /// Leaves the rest unfetched.
    pub fn give_up(&mut self) {
        self.wanted = 0;
    }

    /// The next range to prefetch, if any.
    pub fn step(&mut self) -> Option<Range<usize>> {
        if self.written > 0 {
            self.done = self.done.saturating_sub(self.written);
            self.wanted = std::mem::take(&mut self.written).min(MOST);
        }
        let range = self.done..self.wanted.min(self.done + STEP);
        self.done = self.done.max(range.end);
        (!range.is_empty()).then_some(range)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_prefetches_as_much_as_was_written_and_nothing_twice() {
        let mut prefetch = Prefetch::default();
        let mut after_writes = |lens: &[usize]| {
            lens.iter().for_each(|len| prefetch.note_write(*len));
            std::iter::from_fn(|| prefetch.step()).reduce(|all, next| all.start..next.end)
        };
        assert_eq!(after_writes(&[3000, 2000]), Some(0..5000));
        assert_eq!(after_writes(&[3000]), Some(2000..3000));
        assert_eq!(after_writes(&[100]), None);
        assert_eq!(after_writes(&[4 * MOST]), Some(0..MOST));
    }
}
