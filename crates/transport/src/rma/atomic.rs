//! The atomics that gates, locks and fences are made of. Under loom they are its checked twins.

#[cfg(all(test, loom))]
pub(super) use checked::*;
#[cfg(not(all(test, loom)))]
pub(super) use plain::*;

#[cfg(not(all(test, loom)))]
mod plain {
    pub use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, fence};

    /// Waits for a rank that is busy for microseconds, unless it has lost its processor or been stopped.
    #[inline(always)]
    pub fn spin_until(mut is_over: impl FnMut() -> bool) {
        let mut looks = 0u32;
        while !is_over() {
            looks = looks.saturating_add(1);
            match looks {
                ..256 => std::hint::spin_loop(),
                256..4096 => std::thread::yield_now(),
                _ => std::thread::sleep(std::time::Duration::from_micros(500)),
            }
        }
    }
}

/// Loom takes a `SeqCst` access for acquire-release, and models only `SeqCst` fences in full. So these twins put a
/// fence between a thread's `SeqCst` write and its next `SeqCst` read. If either is weakened, the fence is gone.
#[cfg(all(test, loom))]
#[allow(dead_code, reason = "not every type needs every operation")]
mod checked {
    use std::cell::Cell;
    use std::sync::atomic::Ordering::{self, SeqCst};

    pub use loom::sync::atomic::fence;

    loom::thread_local!(static HAS_WRITTEN: Cell<bool> = Cell::new(false));

    pub fn spin_until(mut is_over: impl FnMut() -> bool) {
        while !is_over() {
            loom::thread::yield_now();
        }
    }

    pub fn model(test: fn()) {
        let mut builder = loom::model::Builder::new();
        builder.preemption_bound = Some(3);
        builder.check(test);
    }

    fn before_read(order: Ordering) {
        if order == SeqCst && HAS_WRITTEN.with(Cell::take) {
            fence(SeqCst);
        }
    }

    fn before_write(order: Ordering) {
        HAS_WRITTEN.with(|flag| flag.set(flag.get() || order == SeqCst));
    }

    macro_rules! twin {
        ($name:ident, $word:ty, $($update:ident),*) => {
            #[derive(Default)]
            pub struct $name(loom::sync::atomic::$name);

            impl $name {
                pub fn load(&self, order: Ordering) -> $word {
                    before_read(order);
                    self.0.load(order)
                }

                pub fn store(&self, value: $word, order: Ordering) {
                    before_write(order);
                    self.0.store(value, order)
                }

                pub fn compare_exchange(
                    &self,
                    old: $word,
                    new: $word,
                    order: Ordering,
                    failure: Ordering,
                ) -> Result<$word, $word> {
                    before_read(order);
                    self.0.compare_exchange(old, new, order, failure).inspect(|_| before_write(order))
                }

                $(pub fn $update(&self, value: $word, order: Ordering) -> $word {
                    before_read(order);
                    before_write(order);
                    self.0.$update(value, order)
                })*
            }
        };
    }

    twin!(AtomicBool, bool,);
    twin!(AtomicU32, u32, fetch_add, fetch_sub, fetch_max);
    twin!(AtomicU64, u64, swap, fetch_or);
}
