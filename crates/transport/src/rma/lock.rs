//! The lock behind `MPI_Win_lock`: shared or exclusive, in shared memory, and starving no one.
//!
//! Writers take turns by ticket. A reader lets the writers that asked before it go first, and then counts itself in,
//! which keeps later ones out.
//!
//! Strict order would deadlock correct programs: a reader that holds the lock may be waiting for others that are
//! queued behind a writer. So a reader that has waited long goes ahead, and so may all readers for as long again.
//! Then they queue, with twice the patience, until it outlasts those that hold the lock and the writer gets it.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use super::atomic::{AtomicU32, AtomicU64};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockKind {
    Shared,
    Exclusive,
}

/// A reader-writer lock whose waiters sleep elsewhere. All zeroes is free.
#[derive(Default)]
#[repr(C, align(128))]
pub struct FairLock {
    /// Readers that hold it or are next, and [`WRITER`].
    holders: AtomicU32,
    writers_asked: AtomicU32,
    writers_done: AtomicU32,
    /// How often the patience of readers has doubled since a writer last got in.
    doublings: AtomicU32,
    /// Until this many microseconds, readers do not queue.
    overtaking_until: AtomicU64,
    /// A bit for each class of waiter that a release must wake.
    waiters: AtomicU64,
}

/// A place in the queue. It cannot be given up before it is admitted.
pub enum LockRequest {
    Writer { ticket: u32 },
    Reader { writers_before: u32, doublings: u32, since: Option<Duration> },
    CountedReader,
}

const WRITER: u32 = 1 << 31;
const PATIENCE: Duration = Duration::from_millis(100);

impl FairLock {
    /// Joins the queue.
    #[inline]
    pub fn request(&self, kind: LockKind) -> LockRequest {
        match kind {
            LockKind::Exclusive => LockRequest::Writer { ticket: self.writers_asked.fetch_add(1, SeqCst) },
            LockKind::Shared => LockRequest::Reader {
                writers_before: self.writers_asked.load(SeqCst),
                doublings: self.doublings.load(Relaxed),
                since: None,
            },
        }
    }

    /// Whether the request now holds the lock. Ask until it does, and no more. `now` is the host's clock.
    pub fn admits(&self, request: &mut LockRequest, now: impl FnOnce() -> Duration) -> bool {
        match *request {
            LockRequest::Writer { ticket } => {
                let admitted = self.writers_done.load(SeqCst) == ticket
                    && self.holders.load(SeqCst) == 0
                    && self.holders.compare_exchange(0, WRITER, SeqCst, SeqCst).is_ok();
                if admitted {
                    self.doublings.store(0, Relaxed);
                    self.overtaking_until.store(0, Relaxed);
                }
                admitted
            }
            LockRequest::Reader { writers_before, doublings, ref mut since } => {
                let is_due = writers_before.wrapping_sub(self.writers_done.load(SeqCst)) as i32 <= 0;
                if !is_due && !self.may_overtake(doublings, since, now()) {
                    return false;
                }
                *request = LockRequest::CountedReader;
                self.holders.fetch_add(1, SeqCst) & WRITER == 0
            }
            LockRequest::CountedReader => self.holders.load(SeqCst) & WRITER == 0,
        }
    }

    /// Has the next release report `bit`. Ask for admission once more afterwards.
    #[inline]
    pub fn await_release(&self, bit: u64) {
        if self.waiters.load(SeqCst) & bit == 0 {
            self.waiters.fetch_or(bit, SeqCst);
        }
    }

    /// Releases the lock, and gives the bits of the waiters to wake.
    #[inline]
    pub fn release(&self, kind: LockKind) -> u64 {
        match kind {
            LockKind::Shared => self.holders.fetch_sub(1, SeqCst),
            LockKind::Exclusive => {
                self.holders.fetch_sub(WRITER, SeqCst);
                self.writers_done.fetch_add(1, SeqCst)
            }
        };
        if self.waiters.load(SeqCst) == 0 { 0 } else { self.waiters.swap(0, SeqCst) }
    }

    fn may_overtake(&self, doublings: u32, since: &mut Option<Duration>, now: Duration) -> bool {
        if now < Duration::from_micros(self.overtaking_until.load(Relaxed)) {
            return true;
        }
        let patience = PATIENCE * 2u32.saturating_pow(doublings);
        if now < *since.get_or_insert(now) + patience {
            return false;
        }
        self.doublings.fetch_max(doublings + 1, Relaxed);
        self.overtaking_until.store((now + patience).as_micros() as u64, Relaxed);
        true
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::LockKind::*;
    use super::*;

    const NOW: fn() -> Duration = || Duration::ZERO;

    #[test]
    fn readers_and_writers_go_in_the_order_of_asking_as_tickets_wrap() {
        let near_the_end = || AtomicU32::new(u32::MAX);
        let lock = FairLock { writers_asked: near_the_end(), writers_done: near_the_end(), ..<_>::default() };
        let kinds = [Shared, Exclusive, Shared, Exclusive, Exclusive, Shared];
        let mut requests = kinds.map(|kind| lock.request(kind));
        for (turn, kind) in kinds.into_iter().enumerate() {
            assert!(lock.admits(&mut requests[turn], NOW), "{turn}");
            assert!(requests[turn + 1..].iter_mut().all(|later| !lock.admits(later, NOW)), "{turn}");
            lock.release(kind);
        }
    }

    #[test]
    fn a_reader_overtakes_a_waiting_writer_ever_more_reluctantly() {
        let lock = FairLock::default();
        assert!(lock.admits(&mut lock.request(Shared), NOW));
        let mut writer = lock.request(Exclusive);
        let mut time = Duration::ZERO;
        for patience in [PATIENCE, 2 * PATIENCE, 4 * PATIENCE] {
            let mut reader = lock.request(Shared);
            assert!(!lock.admits(&mut reader, || time));
            assert!(!lock.admits(&mut reader, || time + patience * 9 / 10));
            assert!(lock.admits(&mut reader, || time + patience));
            lock.release(Shared);
            for _ in 0..100 {
                assert!(lock.admits(&mut lock.request(Shared), || time + patience * 19 / 10));
                lock.release(Shared);
            }
            time += 2 * patience;
            assert!(!lock.admits(&mut writer, || time));
        }
        lock.release(Shared);
        assert!(lock.admits(&mut writer, NOW));
    }

    #[test]
    fn no_impatience_gets_a_reader_past_a_writer_that_holds_the_lock() {
        let lock = FairLock::default();
        assert!(lock.admits(&mut lock.request(Exclusive), NOW));
        let mut reader = lock.request(Shared);
        assert!((0..3).all(|turn| !lock.admits(&mut reader, || turn * 2 * PATIENCE)));
        lock.await_release(4);
        assert_eq!(lock.release(Exclusive), 4);
        assert!(lock.admits(&mut reader, NOW));
    }
}

#[cfg(all(test, loom))]
mod loom_tests {
    use std::sync::Arc;

    use loom::cell::UnsafeCell;
    use loom::sync::{Condvar, Mutex};
    use loom::thread;

    use super::super::atomic::model;
    use super::LockKind::*;
    use super::*;

    /// A waiter sleeps with no timer, so loom reports a lost wake-up as a deadlock.
    #[derive(Default)]
    struct Target {
        lock: FairLock,
        memory: UnsafeCell<()>,
        rung: [(Mutex<bool>, Condvar); 2],
    }

    impl Target {
        fn access(&self, rank: usize, kind: LockKind) {
            let mut request = self.lock.request(kind);
            let mut is_admitted = self.lock.admits(&mut request, Duration::default);
            while !is_admitted {
                self.lock.await_release(1 << rank);
                is_admitted = self.lock.admits(&mut request, Duration::default);
                if !is_admitted {
                    self.sleep(rank);
                }
            }
            match kind {
                Shared => self.memory.with(|_| ()),
                Exclusive => self.memory.with_mut(|_| ()),
            }
            let waiters = self.lock.release(kind);
            for (_, (rung, bell)) in self.rung.iter().enumerate().filter(|(rank, _)| waiters >> rank & 1 == 1)
            {
                *rung.lock().unwrap() = true;
                bell.notify_one();
            }
        }

        fn sleep(&self, rank: usize) {
            let mut rung = self.rung[rank].0.lock().unwrap();
            while !std::mem::take(&mut *rung) {
                rung = self.rung[rank].1.wait(rung).unwrap();
            }
        }
    }

    fn race(own: LockKind, other: LockKind) {
        let target = Arc::new(Target::default());
        let theirs = target.clone();
        let other = thread::spawn(move || theirs.access(1, other));
        target.access(0, own);
        other.join().unwrap();
    }

    #[test]
    fn writers_exclude_and_wake_each_other() {
        model(|| race(Exclusive, Exclusive));
    }

    #[test]
    fn a_reader_and_a_writer_exclude_and_wake_each_other() {
        model(|| race(Shared, Exclusive));
        model(|| race(Exclusive, Shared));
    }
}
