//! Takes a lane's next cache lines back from its reader while the writer has nothing to do.
//!
//! That is half the cost of writing to a ring. Programs repeat themselves, so a writer claims as many bytes as it
//! wrote since it was last idle. A claim is only a hint to the processor.

use std::ops::Range;

use super::Shm;
use super::outgoing::Lane;

/// More would leave the second-level cache before it is used.
const MOST: usize = 128 << 10;
/// In one poll, so that a packet that arrives meanwhile is hardly delayed.
const STEP: usize = 1024;

/// One lane's progress, in bytes past the writer's position.
#[derive(Default)]
pub struct Claim {
    /// Since the writer was last idle.
    written: usize,
    done: usize,
    wanted: usize,
}

impl Claim {
    /// Tells whether the lane has just come to need a claim.
    #[inline(always)]
    pub fn note_write(&mut self, len: usize) -> bool {
        let was_settled = self.written == 0 && self.wanted == 0;
        self.written += len;
        was_settled
    }

    /// The next range to claim, if any.
    fn step(&mut self) -> Option<Range<usize>> {
        if self.written > 0 {
            self.done = self.done.saturating_sub(self.written);
            self.wanted = std::mem::take(&mut self.written).min(MOST);
        }
        let range = self.done..self.wanted.min(self.done + STEP);
        self.done = self.done.max(range.end);
        (!range.is_empty()).then_some(range)
    }
}

impl Shm {
    /// Lines that a distant reader holds come too slowly to be worth it.
    #[inline(never)]
    pub(super) fn claim_some(&mut self) {
        let Some(&reader) = self.unclaimed.last() else { return };
        if let Some(Lane { channel, writer, distance, claim, .. }) =
            &mut self.outgoing[usize::from(reader)].lane
        {
            let range = claim.step().filter(|_| !distance.is_far());
            if range.is_some_and(|range| channel.queue.claim(writer, range)) {
                return;
            }
            claim.wanted = 0;
        }
        self.unclaimed.pop();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_claims_as_much_as_was_written_and_nothing_twice() {
        let mut claim = Claim::default();
        let mut after_writes = |lens: &[usize]| {
            lens.iter().for_each(|len| _ = claim.note_write(*len));
            std::iter::from_fn(|| claim.step()).reduce(|all, next| all.start..next.end)
        };
        assert_eq!(after_writes(&[3000, 2000]), Some(0..5000));
        assert_eq!(after_writes(&[3000]), Some(2000..3000));
        assert_eq!(after_writes(&[100]), None);
        assert_eq!(after_writes(&[4 * MOST]), Some(0..MOST));
    }
}
