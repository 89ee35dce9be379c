//! Finds out whether large messages reach this rank faster by one cross-memory read or by two pipelined
//! copies. Machines differ threefold in both directions, so it times the job's own messages.

use std::time::{Duration, Instant};

/// Smaller pieces say more about the clock than about the copy.
const LEAST_SAMPLE: usize = 16 << 10;
const PHASE_BYTES: u64 = 4 << 20;

/// A read may be this much slower than the receiver's half of a copy and still win: it spares the sender.
const READ_ALLOWANCE: f64 = 1.15;

pub struct Trial {
    phase: Phase,
    /// Bytes until the phase ends.
    left: u64,
    /// How long the next verdict stands. It grows, so that trials cost an ever smaller share.
    term: u64,
    /// The best seconds a byte of each method. Page faults and scattered buffers only ever add time.
    best: [f64; 2],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Method {
    Copy,
    Read,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Timing(Method),
    Settled(Method),
}

impl Default for Trial {
    fn default() -> Self {
        Self {
            phase: Phase::Timing(Method::Copy),
            left: PHASE_BYTES,
            term: 256 * PHASE_BYTES,
            best: [f64::MAX; 2],
        }
    }
}

impl Trial {
    #[inline(always)]
    pub fn cares_about(len: usize) -> bool {
        len >= LEAST_SAMPLE
    }

    pub fn method(&self) -> Method {
        let (Phase::Timing(method) | Phase::Settled(method)) = self.phase;
        method
    }

    pub fn is_settled(&self) -> bool {
        matches!(self.phase, Phase::Settled(_))
    }

    /// Call it before moving bytes by `method`, and pass the result to [`finish`](Self::finish).
    pub fn start(&self, method: Method) -> Option<Instant> {
        (self.phase == Phase::Timing(method)).then(Instant::now)
    }

    pub fn finish(&mut self, method: Method, len: usize, began: Option<Instant>) {
        self.record(method, len, began.map(|began| began.elapsed()));
    }

    fn record(&mut self, method: Method, len: usize, took: Option<Duration>) {
        if method != self.method() {
            return;
        }
        if let Some(took) = took {
            self.best[method as usize] = self.best[method as usize].min(took.as_secs_f64() / len as f64);
        }
        self.left = self.left.saturating_sub(len as u64);
        if self.left > 0 {
            return;
        }
        (self.phase, self.left) = match self.phase {
            Phase::Timing(Method::Copy) => (Phase::Timing(Method::Read), PHASE_BYTES),
            Phase::Timing(Method::Read) => {
                let [copy, read] = std::mem::replace(&mut self.best, [f64::MAX; 2]);
                (
                    Phase::Settled(if read < copy * READ_ALLOWANCE { Method::Read } else { Method::Copy }),
                    self.term,
                )
            }
            Phase::Settled(_) => {
                self.term = self.term.saturating_mul(8);
                (Phase::Timing(Method::Copy), PHASE_BYTES)
            }
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of 4,000 messages of 1 MiB that are read, given the microseconds that each method takes.
    fn share_read(copy: u64, read: u64) -> f64 {
        let mut trial = Trial::default();
        let reads = (0..4000).filter(|_| {
            let method = trial.method();
            trial.record(method, 1 << 20, Some(Duration::from_micros([copy, read][method as usize])));
            method == Method::Read
        });
        reads.count() as f64 / 4000.0
    }

    #[test]
    fn nearly_all_messages_go_by_the_faster_method() {
        assert!(share_read(30, 90) < 0.01);
        assert!(share_read(120, 90) > 0.99);
    }
}
