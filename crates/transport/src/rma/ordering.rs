//! The memory ordering of one-sided operations, for every way to reach a target.
//!
//! A put, a get or an atomic is unordered until it completes. Atomics of one origin on one location are the
//! exception: they take effect in the order of their calls.
//!
//! - *Local completion*: the origin's buffers are free, and hold what was fetched. The operation's reads of the
//!   target come before everything that the origin does next.
//! - *Remote completion*: the operation's writes are in the target's memory too. Anyone who learns of that
//!   afterwards, by any route, finds them there.
//!
//! | way | local completion | remote completion |
//! |---|---|---|
//! | loads and stores, processor atomics | [`complete_locally`] | [`complete_remotely`] |
//! | CMA, target-assisted copy | the same: the bytes moved within the call, which need not be a barrier | the same |
//! | active messages | the send or the reply has ended | the target answers a later message, after [`complete_remotely`] |
//! | RDMA, adapter atomics | the adapter reports it | a later read on each rail that was written has ended |
//!
//! The ends of messages and of RDMA are read with acquire ordering, so they need no fence of their own.

use std::sync::atomic::Ordering::{Acquire, SeqCst};

use super::atomic::fence;

/// Keeps later loads and stores from passing this thread's reads of a target. It costs nothing on x86-64.
#[inline(always)]
pub fn complete_locally() {
    fence(Acquire);
}

/// Keeps later loads and stores from passing this thread's reads and writes of a target.
#[inline(always)]
pub fn complete_remotely() {
    fence(SeqCst);
}

/// Relaxed accesses stand for the loads and stores of a mapped window.
#[cfg(all(test, loom))]
mod loom_tests {
    use std::sync::Arc;
    use std::sync::atomic::Ordering::Relaxed;

    use loom::thread;

    use super::super::atomic::{AtomicU32, model};
    use super::*;

    #[test]
    fn a_get_after_the_local_completion_of_another_is_no_older() {
        model(|| {
            let window = Arc::new(<[AtomicU32; 2]>::default());
            let theirs = window.clone();
            let putting = thread::spawn(move || {
                theirs[0].store(1, Relaxed);
                complete_remotely();
                theirs[1].store(1, Relaxed);
            });
            let flag = window[1].load(Relaxed);
            complete_locally();
            assert!(window[0].load(Relaxed) >= flag);
            putting.join().unwrap();
        });
    }

    #[test]
    fn of_two_origins_that_put_flush_and_get_one_sees_the_other() {
        fn put_flush_get(window: &[AtomicU32; 2], own: usize) -> u32 {
            window[own].store(1, Relaxed);
            complete_remotely();
            window[1 - own].load(Relaxed)
        }
        model(|| {
            let window = Arc::new(<[AtomicU32; 2]>::default());
            let theirs = window.clone();
            let other = thread::spawn(move || put_flush_get(&theirs, 1));
            assert!(put_flush_get(&window, 0) + other.join().unwrap() > 0);
        });
    }
}
