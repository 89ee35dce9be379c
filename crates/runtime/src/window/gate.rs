//! Makes every update of one target's memory atomic with every other, whatever its size, type or path.
//!
//! An update of one aligned word is a single atomic instruction. Any other *excludes* all the rest, and so can use
//! vector instructions or cross-memory calls. While the gate is open, word updates take no lock: a rank shows in its
//! own [`Visit`] which gate it is at, and then sees that gate still open. Whoever excludes closes the gate, and waits
//! for those visits to end. Word updates then take the mutex too, until a long run of them opens the gate again.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

/// Closing a gate reads a cache line for each rank of the host, which a run this long pays for.
const WORDS_TO_OPEN: u32 = 256;

/// All zeroes is closed and free.
#[derive(Default)]
#[repr(C, align(128))]
pub(super) struct Gate {
    open: AtomicBool,
    held: AtomicBool,
    /// Word updates since the last exclusion.
    run: AtomicU32,
}

/// One more than the number of the gate that a rank is at, or zero.
#[derive(Default)]
#[repr(C, align(128))]
pub(super) struct Visit(AtomicU32);

/// The gate's mutex. Its holder never waits for another rank to call MPI.
pub(super) struct Held<'a>(&'a Gate);

impl Gate {
    /// `update` must use only atomic instructions.
    #[inline(always)]
    pub fn word<T>(&self, number: u32, visit: &Visit, update: impl FnOnce() -> T) -> T {
        let held = if self.enter(number, visit) { None } else { Some(self.hold_for_word()) };
        let result = update();
        if held.is_none() {
            visit.0.store(0, Release);
        }
        result
    }

    /// `visits` are those of every rank that can reach this gate.
    pub fn exclude<'a>(&self, number: u32, visits: impl Iterator<Item = &'a Visit>) -> Held<'_> {
        let held = self.hold();
        self.run.store(0, Relaxed);
        if self.open.load(Relaxed) {
            self.open.store(false, SeqCst);
            visits.for_each(|visit| wait(|| visit.0.load(SeqCst) != number + 1));
        }
        held
    }

    /// Takes the mutex alone, which word updates may go on without.
    pub fn hold(&self) -> Held<'_> {
        wait(|| !self.held.load(Relaxed) && !self.held.swap(true, Acquire));
        Held(self)
    }

    /// It also fails while another of the rank's threads is on a visit.
    #[inline(always)]
    fn enter(&self, number: u32, visit: &Visit) -> bool {
        if !self.open.load(Relaxed) || visit.0.compare_exchange(0, number + 1, SeqCst, Relaxed).is_err() {
            return false;
        }
        let is_open = self.open.load(SeqCst);
        if !is_open {
            visit.0.store(0, Release);
        }
        is_open
    }

    #[inline(never)]
    fn hold_for_word(&self) -> Held<'_> {
        let held = self.hold();
        match self.run.load(Relaxed) {
            WORDS_TO_OPEN => self.open.store(true, Release),
            run => self.run.store(run + 1, Relaxed),
        }
        held
    }
}

impl Drop for Held<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.held.store(false, Release);
    }
}

/// Waits for a rank that is busy for microseconds, unless it has lost its processor or been stopped.
#[inline(always)]
fn wait(mut is_over: impl FnMut() -> bool) {
    let mut looks = 0u32;
    while !is_over() {
        looks = looks.saturating_add(1);
        match looks {
            ..256 => std::hint::spin_loop(),
            256..4096 => std::thread::yield_now(),
            _ => std::thread::sleep(Duration::from_micros(500)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU64;

    use super::*;

    #[test]
    fn an_exclusion_outlasts_a_word_update_that_took_no_lock() {
        let (gate, visit, excluded) = (Gate::default(), Visit::default(), AtomicBool::new(false));
        (0..=WORDS_TO_OPEN).for_each(|_| gate.word(7, &visit, || assert!(gate.held.load(Relaxed))));
        std::thread::scope(|scope| {
            gate.word(7, &visit, || {
                assert!(!gate.held.load(Relaxed));
                scope.spawn(|| {
                    let _held = gate.exclude(7, [&visit].into_iter());
                    excluded.store(true, SeqCst);
                });
                wait(|| !gate.open.load(SeqCst));
                std::thread::sleep(Duration::from_millis(20));
                assert!(!excluded.load(SeqCst));
            });
        });
        assert!(excluded.load(SeqCst));
    }

    #[test]
    fn no_update_is_lost_while_the_gate_opens_and_closes() {
        let (gate, visits, total) = (Gate::default(), <[Visit; 2]>::default(), AtomicU64::new(0));
        let count = |visit| {
            for turn in 0..200_000 {
                if turn % 1000 > 0 {
                    gate.word(0, visit, || total.fetch_add(1, Relaxed));
                    continue;
                }
                let _held = gate.exclude(0, visits.iter());
                let before = total.load(Relaxed);
                (0..50).for_each(|_| std::hint::spin_loop());
                total.store(before + 1, Relaxed);
            }
        };
        std::thread::scope(|scope| {
            for visit in [&visits[0], &visits[0], &visits[1]] {
                scope.spawn(|| count(visit));
            }
        });
        assert_eq!(total.into_inner(), 600_000);
    }
}
