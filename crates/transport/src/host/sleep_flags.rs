//! Flags by which a sleeper asks to be woken, with no fence on the waker's fast path.
//!
//! The sleeper raises a flag and then looks for work. The waker stores the work and then looks at the flags. One of
//! them must see the other's store, which takes a full fence on both sides. The waker's is made in one of two ways:
//!
//! - While the word is exactly [`UNFENCED`], wakers make none. A sleeper that ends that state has the kernel put a
//!   barrier on every running rank (`membarrier`), which stands in for the fences that were left out.
//! - In any other state, a waker makes the fence and looks again.
//!
//! A waker that has made many fences and found nobody restores `UNFENCED`. So a rank that sleeps often seldom
//! interrupts the others, and a busy one costs its wakers one load. Without `membarrier`, wakers always fence.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};

use rustix::thread::{MembarrierCommand, membarrier};

use crate::cell::{AtomicU32, fence};

/// The bits that callers may use.
const FLAGS: u32 = 0x3f;
const UNFENCED: u32 = 0x40;
/// The bits from here up count the sleepers that have ended `UNFENCED` and not yet finished their barrier.
const IN_BARRIER: u32 = 0x80;

/// This many fences cost about as much as one `membarrier`.
const FENCES_TO_RELAX: u32 = if cfg!(loom) { 1 } else { 32 };

/// All zeroes is no flag raised, with wakers fencing.
#[derive(Default)]
pub struct SleepFlags(AtomicU32);

/// One waker's run of fences that found no flag. An update that threads lose does no harm.
#[derive(Default)]
pub struct FenceCount(std::sync::atomic::AtomicU32);

/// A pair of barriers that order memory as two full fences do, where the light one costs nothing.
pub trait Barrier {
    /// Whether [`heavy`](Self::heavy) reaches every waker.
    fn is_available(&self) -> bool;

    fn light(&self);

    fn heavy(&self);
}

/// The kernel's barrier, and whether every rank of the host has registered for it.
#[derive(Clone, Copy)]
pub struct Membarrier(pub bool);

/// Has other ranks' barriers reach this process, and tells whether the kernel allows that. Call it before starting
/// threads: registering takes milliseconds once there are several.
pub fn register_for_barriers() -> bool {
    membarrier(MembarrierCommand::RegisterGlobalExpedited).is_ok()
}

impl Barrier for Membarrier {
    fn is_available(&self) -> bool {
        self.0
    }

    #[inline(always)]
    fn light(&self) {
        std::sync::atomic::compiler_fence(SeqCst);
    }

    fn heavy(&self) {
        // Only a seccomp filter that was added since can refuse it, and then the naps' timers remain.
        let _ = membarrier(MembarrierCommand::GlobalExpedited);
    }
}

impl SleepFlags {
    /// Raises flags. Whatever is stored from now on is seen by the caller's next look, or its waker sees the flags.
    pub fn raise(&self, flags: u32, barrier: &impl Barrier) {
        let may_miss = |word: u32| word & !FLAGS != 0;
        let raise =
            |word: u32| Some((word & !UNFENCED | flags) + if may_miss(word) { IN_BARRIER } else { 0 });
        if self.0.fetch_update(AcqRel, Acquire, raise).is_ok_and(may_miss) {
            barrier.heavy();
            self.0.fetch_sub(IN_BARRIER, AcqRel);
        }
        fence(SeqCst);
    }

    /// Whether surely nobody sleeps. Call it after storing the work, and if it fails, call [`raised`](Self::raised).
    #[inline(always)]
    pub fn is_clear(&self, barrier: &impl Barrier) -> bool {
        barrier.light();
        self.0.load(Relaxed) == UNFENCED
    }

    /// Makes the waker's fence, and gives the raised flags.
    pub fn raised(&self, fences: &FenceCount, barrier: &impl Barrier) -> u32 {
        fence(SeqCst);
        let flags = self.0.load(Acquire) & FLAGS;
        let run = if flags == 0 { (fences.0.load(Relaxed) + 1) % FENCES_TO_RELAX } else { 0 };
        fences.0.store(run, Relaxed);
        if flags == 0 && run == 0 {
            self.relax(barrier);
        }
        flags
    }

    /// Lets wakers leave out their fences, unless a flag is raised.
    pub fn relax(&self, barrier: &impl Barrier) {
        if barrier.is_available() {
            let _ = self.0.compare_exchange(0, UNFENCED, Relaxed, Relaxed);
        }
    }

    /// Lowers every flag, and gives those that were raised.
    pub fn take(&self) -> u32 {
        self.0.fetch_and(!FLAGS, AcqRel) & FLAGS
    }

    /// Lowers the flags that `which` picks among those that are raised.
    pub fn lower(&self, which: impl Fn(u32) -> u32) {
        let lower = |word: u32| Some(word & !which(word & FLAGS)).filter(|lowered| *lowered != word);
        let _ = self.0.fetch_update(Relaxed, Relaxed, lower);
    }

    /// The raised flags, with no ordering.
    pub fn peek(&self) -> u32 {
        self.0.load(Relaxed) & FLAGS
    }
}

#[cfg(all(test, loom))]
pub(crate) mod loom_tests {
    use loom::sync::Arc;
    use loom::thread;

    use super::*;

    /// Orders a light barrier against a heavy one, and not against a plain fence, as `membarrier` does.
    #[derive(Default)]
    pub struct Modelled {
        is_missing: bool,
        order: AtomicU32,
    }

    impl Barrier for Modelled {
        fn is_available(&self) -> bool {
            !self.is_missing
        }

        fn light(&self) {
            self.order.fetch_add(1, AcqRel);
        }

        fn heavy(&self) {
            assert!(!self.is_missing);
            self.order.fetch_add(1, AcqRel);
        }
    }

    #[derive(Default)]
    struct Doorbell {
        flags: SleepFlags,
        barrier: Modelled,
        work: AtomicU32,
    }

    impl Doorbell {
        /// Gives the flags that it rang.
        fn send(&self, work: u32) -> u32 {
            self.work.store(work, Relaxed);
            let is_asleep = !self.flags.is_clear(&self.barrier)
                && self.flags.raised(&FenceCount::default(), &self.barrier) != 0;
            if is_asleep { self.flags.take() } else { 0 }
        }

        /// Gives the work that the last look before sleeping found.
        fn arm(&self, flag: u32) -> u32 {
            self.flags.raise(flag, &self.barrier);
            self.work.load(Relaxed)
        }
    }

    /// Every sleeper sees the last of `sends`, or is rung.
    fn check(is_missing: bool, starts_relaxed: bool, sleepers: &'static [u32], sends: u32) {
        let mut builder = loom::model::Builder::new();
        builder.preemption_bound = Some(3);
        builder.check(move || {
            let barrier = Modelled { is_missing, ..Modelled::default() };
            let bell = Arc::new(Doorbell { barrier, ..Doorbell::default() });
            if starts_relaxed {
                bell.flags.relax(&bell.barrier);
            }
            let arm = |&flag: &u32| {
                (
                    flag,
                    thread::spawn({
                        let bell = bell.clone();
                        move || bell.arm(flag)
                    }),
                )
            };
            let sleepers: Vec<_> = sleepers.iter().map(arm).collect();
            let rung = (1..=sends).fold(0, |rung, work| rung | bell.send(work));
            for (flag, sleeper) in sleepers {
                assert!(sleeper.join().unwrap() == sends || rung & flag != 0, "a wake-up was lost");
            }
        });
    }

    #[test]
    fn a_waker_with_no_fence_misses_no_sleeper() {
        check(false, true, &[1], 1);
    }

    #[test]
    fn a_waker_that_stops_fencing_misses_no_sleeper() {
        check(false, false, &[1], 2);
    }

    #[test]
    fn a_second_sleeper_does_not_trust_an_unfinished_barrier() {
        check(false, true, &[1, 2], 1);
    }

    #[test]
    fn without_membarrier_wakers_keep_fencing() {
        check(true, true, &[1], 2);
    }
}
