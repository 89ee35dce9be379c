//! Finds out whether large messages reach this rank faster by one CMA read or by two pipelined
//! copies. Machines differ threefold in both directions, so it times the job's own messages.

use std::time::{Duration, Instant};

/// The smallest payload that is timed. Smaller ones say more about the clock than about the copy.
const LEAST_SAMPLE: usize = 16 << 10;
const PHASE_BYTES: u64 = 4 << 20;
/// A verdict for reading stands no longer than this, and the first one for copying as long.
const TERM: u64 = 64 * PHASE_BYTES;

/// A read may be this much slower than the receiver's half of a copy and still win: it spares the sender.
const READ_ALLOWANCE: f64 = 1.15;
/// A split read takes half the time, and busies both ranks as a copy does.
const SPLIT_ALLOWANCE: f64 = 2.0;
/// A read that loses by less than this costs little to try again, and may win with the program's next buffers.
const NARROW: f64 = 1.5;

pub struct Trial {
    /// Whether senders have processors of their own, with which to write half of what would be read.
    splits: bool,
    phase: Phase,
    /// Bytes until the phase ends.
    left: u64,
    /// Bytes until the next trial, after this phase.
    standing: u64,
    /// How long the next clear verdict for copying stands. It grows, so that trials cost an ever smaller share.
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

impl Trial {
    pub fn new(splits: bool) -> Self {
        Self {
            splits,
            phase: Phase::Timing(Method::Copy),
            left: PHASE_BYTES,
            standing: 0,
            term: TERM,
            best: [f64::MAX; 2],
        }
    }

    pub fn splits(&self) -> bool {
        self.splits
    }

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
        // Reads are always timed: their cost depends on what the sender has just done with its buffer.
        (method == Method::Read || self.phase == Phase::Timing(method)).then(Instant::now)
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
        let [copy, read] = self.best;
        let allowance = if self.splits { SPLIT_ALLOWANCE } else { READ_ALLOWANCE };
        self.left = PHASE_BYTES;
        self.best[Method::Read as usize] = f64::MAX;
        self.phase = match self.phase {
            Phase::Timing(Method::Copy) => {
                self.standing = TERM;
                Phase::Timing(Method::Read)
            }
            _ if method == Method::Read && read >= copy * allowance * NARROW => {
                self.left = self.term;
                self.term = self.term.saturating_mul(8);
                Phase::Settled(Method::Copy)
            }
            _ if method == Method::Read && read >= copy * allowance => {
                self.left = TERM.max(64 * len as u64);
                Phase::Settled(Method::Copy)
            }
            _ if method == Method::Read && self.standing > 0 => {
                self.standing = self.standing.saturating_sub(PHASE_BYTES.max(len as u64));
                Phase::Settled(Method::Read)
            }
            _ => {
                self.best[Method::Copy as usize] = f64::MAX;
                Phase::Timing(Method::Copy)
            }
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of 4,000 messages of 1 MiB that are read, given the microseconds that each method takes.
    fn share_read(trial: &mut Trial, copy: u64, read: u64) -> f64 {
        let reads = (0..4000).filter(|_| {
            let method = trial.method();
            trial.record(method, 1 << 20, Some(Duration::from_micros([copy, read][method as usize])));
            method == Method::Read
        });
        reads.count() as f64 / 4000.0
    }

    #[test]
    fn nearly_all_messages_go_by_the_faster_method() {
        assert!(share_read(&mut Trial::new(false), 30, 90) < 0.01);
        assert!(share_read(&mut Trial::new(false), 120, 90) > 0.98);
        assert!(share_read(&mut Trial::new(true), 30, 90) < 0.01);
        assert!(share_read(&mut Trial::new(true), 60, 90) > 0.98);
    }

    #[test]
    fn reading_is_soon_taken_up_after_it_has_long_lost_narrowly() {
        let mut trial = Trial::new(true);
        assert!(share_read(&mut trial, 40, 90) < 0.02);
        assert!(share_read(&mut trial, 40, 60) > 0.9);
    }

    #[test]
    fn reading_is_soon_given_up_when_it_slows_or_copying_quickens() {
        for (copy, read, most) in [(120, 300, 0.01), (30, 90, 0.08)] {
            let mut trial = Trial::new(false);
            share_read(&mut trial, 120, 90);
            assert!(share_read(&mut trial, copy, read) < most);
        }
    }
}
