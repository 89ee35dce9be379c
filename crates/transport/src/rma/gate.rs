//! Makes every update of one target's memory atomic with every other, whatever its size, type or path.
//!
//! An update of one aligned word is a single atomic instruction. Any other *excludes* all the rest, and so can use
//! vector instructions or CMA. While the gate is open, word updates take no lock: a rank names the gate in its own
//! [`Hazard`], as with a hazard pointer, and then sees that gate still open. Whoever excludes closes the gate, and
//! waits until no hazard names it. Word updates then take the mutex too, until a long run of them opens it again.
//!
//! A rank may die with the mutex held or its hazard set. Each survivor then [gives up](Hazard::give_up), and passes over
//! the updates that it would have waited for.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::atomic::{AtomicBool, AtomicU32, spin_until};

/// The word updates in a row that open a gate. Closing it reads a cache line for each rank of the host.
const WORDS_TO_OPEN: u32 = 256;

/// Guards the updates of one target's memory. All zeroes is closed and free.
#[derive(Default)]
#[repr(C, align(128))]
pub struct UpdateGate {
    open: AtomicBool,
    held: AtomicBool,
    /// Word updates since the last exclusion.
    run: AtomicU32,
}

/// Names the gate behind which a rank is updating a word with no lock: one more than its number, or zero.
#[derive(Default)]
#[repr(C, align(128))]
pub struct Hazard(AtomicU32, AtomicBool);

/// Holds the gate's mutex. Others spin meanwhile, so the holder must never wait for another rank to make progress.
pub struct GateGuard<'a>(&'a UpdateGate);

impl Hazard {
    pub fn give_up(&self) {
        self.1.store(true, SeqCst);
    }

    #[inline]
    pub fn has_given_up(&self) -> bool {
        self.1.load(SeqCst)
    }

    /// Tells whether `is_over` held before this rank gave up.
    #[inline(always)]
    fn wait(&self, mut is_over: impl FnMut() -> bool) -> bool {
        let mut has_held = false;
        spin_until(|| {
            has_held = is_over();
            has_held || self.1.load(Acquire)
        });
        has_held
    }
}

impl UpdateGate {
    /// Runs an update of one word, which must use only atomic instructions. `hazard` is this rank's.
    #[inline(always)]
    pub fn update_word<T: Default>(&self, number: u32, hazard: &Hazard, update: impl FnOnce() -> T) -> T {
        let held = if self.enter(number, hazard) {
            None
        } else {
            let Some(held) = self.hold_for_word(hazard) else { return T::default() };
            Some(held)
        };
        let result = update();
        if held.is_none() {
            hazard.0.store(0, Release);
        }
        result
    }

    /// Keeps every other update out. `hazards` are those of every rank that can reach this gate.
    pub fn exclude<'a>(
        &self,
        number: u32,
        own: &Hazard,
        mut hazards: impl Iterator<Item = &'a Hazard>,
    ) -> Option<GateGuard<'_>> {
        let held = self.hold(own)?;
        self.run.store(0, Relaxed);
        if self.open.load(Relaxed) {
            self.open.store(false, SeqCst);
            hazards.all(|hazard| own.wait(|| hazard.0.load(SeqCst) != number + 1)).then_some(())?;
        }
        Some(held)
    }

    /// Takes only the mutex. Word updates go on meanwhile if the gate is open.
    #[inline]
    pub fn hold(&self, own: &Hazard) -> Option<GateGuard<'_>> {
        let is_held = own.wait(|| {
            !self.held.load(Relaxed) && self.held.compare_exchange(false, true, Acquire, Relaxed).is_ok()
        });
        is_held.then(|| GateGuard(self))
    }

    /// Sets the hazard if the gate is open. It fails while another of the rank's threads has set it.
    #[inline(always)]
    fn enter(&self, number: u32, hazard: &Hazard) -> bool {
        if !self.open.load(Relaxed) || hazard.0.compare_exchange(0, number + 1, SeqCst, Relaxed).is_err() {
            return false;
        }
        let is_open = self.open.load(SeqCst);
        if !is_open {
            hazard.0.store(0, Release);
        }
        is_open
    }

    #[inline(never)]
    fn hold_for_word(&self, own: &Hazard) -> Option<GateGuard<'_>> {
        let held = self.hold(own)?;
        match self.run.load(Relaxed) {
            WORDS_TO_OPEN => self.open.store(true, Release),
            run => self.run.store(run + 1, Relaxed),
        }
        Some(held)
    }
}

impl Drop for GateGuard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.held.store(false, Release);
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::sync::atomic::AtomicU64;

    use super::*;

    #[test]
    fn a_long_run_of_word_updates_drops_the_mutex_until_the_next_exclusion() {
        let (gate, hazard) = (UpdateGate::default(), Hazard::default());
        let takes_mutex = || gate.update_word(7, &hazard, || gate.held.load(Relaxed));
        assert!((0..=WORDS_TO_OPEN).all(|_| takes_mutex()));
        assert!(!takes_mutex());
        drop(gate.exclude(7, &hazard, [&hazard].into_iter()));
        assert!(takes_mutex());
    }

    #[test]
    fn a_rank_that_has_given_up_passes_over_what_a_dead_one_holds() {
        let (gate, [own, dead]) = (UpdateGate::default(), <[Hazard; 2]>::default());
        own.give_up();
        gate.open.store(true, Relaxed);
        assert!(gate.enter(0, &dead) && gate.exclude(0, &own, [&dead].into_iter()).is_none());
        std::mem::forget(gate.hold(&dead));
        assert_eq!(gate.update_word(0, &own, || 7), 0);
        assert!(gate.hold(&own).is_none() && gate.held.load(Relaxed));
    }

    #[test]
    fn no_update_is_lost_while_the_gate_opens_and_closes() {
        let (gate, hazards, total) = (UpdateGate::default(), <[Hazard; 2]>::default(), AtomicU64::new(0));
        let count = |hazard| {
            for turn in 0..200_000 {
                if turn % 1000 > 0 {
                    gate.update_word(0, hazard, || total.fetch_add(1, Relaxed));
                    continue;
                }
                let _held = gate.exclude(0, hazard, hazards.iter());
                let before = total.load(Relaxed);
                (0..50).for_each(|_| std::hint::spin_loop());
                total.store(before + 1, Relaxed);
            }
        };
        std::thread::scope(|scope| {
            for hazard in [&hazards[0], &hazards[0], &hazards[1]] {
                scope.spawn(|| count(hazard));
            }
        });
        assert_eq!(total.into_inner(), 600_000);
    }
}

#[cfg(all(test, loom))]
mod loom_tests {
    use std::sync::Arc;

    use loom::cell::UnsafeCell;
    use loom::thread;

    use super::super::atomic::model;
    use super::*;

    /// Word updates may overlap each other, like reads of the cell. An exclusion may overlap nothing, like a write.
    #[derive(Default)]
    struct Target {
        gate: UpdateGate,
        hazards: [Hazard; 2],
        memory: UnsafeCell<()>,
    }

    impl Target {
        fn update_word(&self, rank: usize) {
            self.gate.update_word(0, &self.hazards[rank], || self.memory.with(|_| ()));
        }

        fn update_array(&self) {
            let _held = self.gate.exclude(0, &self.hazards[0], self.hazards.iter());
            self.memory.with_mut(|_| ());
        }
    }

    fn race(open: bool, other: fn(&Target), own: fn(&Target)) {
        let target = Arc::new(Target::default());
        target.gate.open.store(open, Relaxed);
        let theirs = target.clone();
        let other = thread::spawn(move || other(&theirs));
        own(&target);
        other.join().unwrap();
    }

    #[test]
    fn an_exclusion_never_overlaps_a_word_update_that_took_no_lock() {
        model(|| race(true, |target| target.update_word(1), Target::update_array));
    }

    #[test]
    fn exclusions_never_overlap() {
        model(|| race(false, Target::update_array, Target::update_array));
    }

    #[test]
    fn a_word_update_through_a_reopened_gate_follows_the_last_exclusion() {
        fn exclude_and_reopen(target: &Target) {
            target.update_array();
            let held = target.gate.hold(&target.hazards[0]);
            target.gate.run.store(WORDS_TO_OPEN, Relaxed);
            drop(held);
            target.update_word(0);
        }
        model(|| race(false, |target| target.update_word(1), exclude_and_reopen));
    }
}
