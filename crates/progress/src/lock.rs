//! A lock that costs its home thread two plain stores, and makes every other thread pay instead.
//!
//! While the lock is *biased*, the home thread takes it by raising `inside` and then seeing `biased` still set.
//! Any other thread takes the mutex, clears `biased`, has the kernel put a barrier on every thread of the
//! process, and waits for `inside` to fall: after that barrier, the home thread has either shown its flag or
//! will see the bias gone. The home thread then uses the mutex too, until it has had the lock to itself for a
//! while and, holding the mutex, restores the bias. Without `membarrier` the lock is never biased.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, compiler_fence};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::thread::{MembarrierCommand, membarrier};

/// The home thread's uninterrupted turns that earn the bias back. Losing it again costs microseconds.
const TURNS_FOR_BIAS: u32 = 1024;

pub struct BiasedLock<T> {
    home: usize,
    biased: AtomicBool,
    inside: AtomicBool,
    can_bias: bool,
    /// Holds the length of the home thread's run of turns.
    mutex: Mutex<u32>,
    value: UnsafeCell<T>,
}

// SAFETY: the protocol above lets one thread at a time reach the value.
unsafe impl<T: Send> Sync for BiasedLock<T> {}

pub struct Guard<'a, T> {
    lock: &'a BiasedLock<T>,
    /// `None` when the lock was taken by the bias.
    mutex: Option<MutexGuard<'a, u32>>,
}

/// Call it before starting threads: registering takes the kernel milliseconds once there are several.
pub fn prepare_bias() -> bool {
    membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok()
}

impl<T> BiasedLock<T> {
    /// The calling thread is its home.
    pub fn new(value: T) -> Self {
        let can_bias = prepare_bias();
        let (biased, inside) = (can_bias.into(), false.into());
        Self { home: this_thread(), biased, inside, can_bias, mutex: Mutex::new(0), value: value.into() }
    }

    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        if this_thread() == self.home {
            assert!(!self.inside.load(Relaxed), "Ferry was called again from within itself");
            self.inside.store(true, Relaxed);
            compiler_fence(SeqCst);
            if self.biased.load(Relaxed) {
                compiler_fence(SeqCst);
                return Guard { lock: self, mutex: None };
            }
            self.inside.store(false, Release);
        }
        Guard { lock: self, mutex: Some(self.lock_slowly()) }
    }

    #[cold]
    #[inline(never)]
    fn lock_slowly(&self) -> MutexGuard<'_, u32> {
        let mut turns = self.mutex.lock().unwrap_or_else(PoisonError::into_inner);
        if this_thread() == self.home {
            *turns = turns.saturating_add(1);
            return turns;
        }
        *turns = 0;
        if self.biased.swap(false, SeqCst) {
            membarrier(MembarrierCommand::PrivateExpedited).expect("the process is registered");
            while self.inside.load(Acquire) {
                std::thread::yield_now();
            }
        }
        turns
    }

    #[cold]
    #[inline(never)]
    fn unlock_slowly(&self, turns: MutexGuard<'_, u32>) {
        if *turns >= TURNS_FOR_BIAS && self.can_bias {
            self.biased.store(true, Relaxed);
        }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        match self.mutex.take() {
            None => self.lock.inside.store(false, Release),
            Some(turns) => self.lock.unlock_slowly(turns),
        }
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the guard holds the lock.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard holds the lock.
        unsafe { &mut *self.lock.value.get() }
    }
}

/// The thread pointer. A thread-local would cost a call, in a shared library.
#[inline(always)]
fn this_thread() -> usize {
    let pointer: usize;
    // SAFETY: the ABI keeps the thread pointer in the first word of the thread's own segment.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("mov {}, fs:0", out(reg) pointer, options(nostack, pure, readonly, preserves_flags))
    };
    // SAFETY: the ABI keeps the thread pointer in this register.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, pure, nomem, preserves_flags))
    };
    pointer
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_update_is_lost_while_the_bias_comes_and_goes() {
        let (lock, done) = (BiasedLock::new(0u64), AtomicBool::new(false));
        let bump = |mut guard: Guard<'_, u64>| *guard = std::hint::black_box(*guard) + 1;
        let (mut turns, mut biased_turns) = (0, 0);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for _ in 0..200 {
                    bump(lock.lock());
                    while lock.can_bias && !lock.biased.load(Relaxed) {
                        std::thread::yield_now();
                    }
                }
                done.store(true, Relaxed);
            });
            while !done.load(Relaxed) {
                let guard = lock.lock();
                (turns, biased_turns) = (turns + 1, biased_turns + u64::from(guard.mutex.is_none()));
                bump(guard);
            }
        });
        assert_eq!(*lock.lock(), turns + 200);
        assert_eq!(biased_turns > 0, lock.can_bias);
    }
}
