//! Whether a fast box's reader shares a cache with its writer.
//!
//! A virtual machine neither tells where its cores are nor keeps them there, so the writer now and then times the
//! fetch of a line that the reader has written.

use std::time::{Duration, Instant};

/// A shared cache answers in 10 to 40 ns, and another die or socket in over 100.
const FAR: Duration = Duration::from_nanos(70);
/// A sample costs little beside this many bytes.
const BYTES_A_SAMPLE: usize = 512 << 10;
/// Samples in a row that change the verdict. An interrupt spoils only one.
const AGREEING: u8 = 3;

#[derive(Default)]
pub struct Distance {
    is_far: bool,
    dissent: u8,
    bytes: usize,
}

impl Distance {
    #[inline(always)]
    pub fn is_far(&self) -> bool {
        self.is_far
    }

    /// `fetch` reads a word of the reader's, and tells whether it had changed and so missed the cache.
    #[inline(always)]
    pub fn note_write(&mut self, len: usize, fetch: impl FnOnce() -> bool) {
        self.bytes += len;
        if self.bytes >= BYTES_A_SAMPLE {
            self.sample(fetch);
        }
    }

    #[inline(never)]
    fn sample(&mut self, fetch: impl FnOnce() -> bool) {
        self.bytes = 0;
        let (first, before, missed, after) = (Instant::now(), Instant::now(), fetch(), Instant::now());
        if missed {
            self.record((after - before).saturating_sub(before - first));
        }
    }

    fn record(&mut self, fetch: Duration) {
        self.dissent = if (fetch > FAR) == self.is_far { 0 } else { self.dissent + 1 };
        if self.dissent == AGREEING {
            (self.is_far, self.dissent) = (!self.is_far, 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_run_of_samples_changes_the_verdict() {
        let mut distance = Distance::default();
        let verdicts = [20, 900, 150, 20, 150, 150, 150, 0, 150, 20, 20, 20].map(|nanos| {
            distance.record(Duration::from_nanos(nanos));
            u8::from(distance.is_far())
        });
        assert_eq!(verdicts, [0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 0]);
    }
}
