//! The atomics and cells that rings and sleep flags are made of. Under loom they are its checked twins, and in other
//! tests they record the cache lines that they touch.

#[cfg(all(test, loom))]
pub use checked::*;
#[cfg(not(all(test, loom)))]
pub use plain::*;

#[cfg(not(all(test, loom)))]
mod plain {
    use std::cell::UnsafeCell;
    use std::ops::Range;
    pub use std::sync::atomic::fence;
    #[cfg(not(test))]
    pub use std::sync::atomic::{AtomicU32, AtomicU64};

    #[cfg(test)]
    pub use super::recorded::{AtomicU32, AtomicU64};

    /// Bytes that threads or processes take turns at, a range at a time.
    #[repr(transparent)]
    pub struct Bytes<const N: usize>(UnsafeCell<[u8; N]>);

    impl<const N: usize> Bytes<N> {
        /// # Safety
        /// Nothing else writes `range` while the result lives.
        #[inline(always)]
        pub unsafe fn get(&self, range: Range<usize>) -> &[u8] {
            assert!(range.start <= range.end && range.end <= N);
            #[cfg(test)]
            super::recorded::record(self.0.get().addr() + range.start, range.len(), false);
            // SAFETY: in bounds, and the caller excludes writers.
            unsafe { std::slice::from_raw_parts(self.0.get().cast::<u8>().add(range.start), range.len()) }
        }

        /// # Safety
        /// Nothing else touches `range` while the result lives.
        #[inline(always)]
        #[allow(clippy::mut_from_ref)]
        pub unsafe fn get_mut(&self, range: Range<usize>) -> &mut [u8] {
            assert!(range.start <= range.end && range.end <= N);
            #[cfg(test)]
            super::recorded::record(self.0.get().addr() + range.start, range.len(), true);
            // SAFETY: in bounds, and the caller excludes everyone else.
            unsafe { std::slice::from_raw_parts_mut(self.0.get().cast::<u8>().add(range.start), range.len()) }
        }
    }
}

#[cfg(all(test, not(loom)))]
pub mod recorded {
    use std::cell::RefCell;
    use std::ops::Deref;
    use std::sync::atomic::Ordering;

    thread_local! {
        /// The address of each line that was touched, and whether it may have been written. `None` records nothing.
        pub static LINES: RefCell<Option<Vec<(usize, bool)>>> = const { RefCell::new(None) };
    }

    pub fn record(start: usize, len: usize, is_write: bool) {
        let touched = (start / 64 * 64..start + len).step_by(64).map(|line| (line, is_write));
        LINES.with_borrow_mut(|lines| lines.as_mut().map(|lines| lines.extend(touched)));
    }

    macro_rules! recorded {
        ($name:ident, $value:ty) => {
            #[derive(Default)]
            #[repr(transparent)]
            pub struct $name(std::sync::atomic::$name);

            impl $name {
                pub fn load(&self, order: Ordering) -> $value {
                    record(self.0.as_ptr().addr(), 1, false);
                    self.0.load(order)
                }
            }

            impl Deref for $name {
                type Target = std::sync::atomic::$name;

                fn deref(&self) -> &Self::Target {
                    record(self.0.as_ptr().addr(), 1, true);
                    &self.0
                }
            }
        };
    }

    recorded!(AtomicU32, u32);
    recorded!(AtomicU64, u64);
}

#[cfg(all(test, loom))]
mod checked {
    use std::ops::Range;

    pub use loom::sync::atomic::{AtomicU32, AtomicU64, fence};

    /// Loom cannot look into a slice, so each cache line has a witness that is touched along with it.
    pub struct Bytes<const N: usize> {
        bytes: std::cell::UnsafeCell<[u8; N]>,
        witnesses: Vec<loom::cell::UnsafeCell<()>>,
    }

    impl<const N: usize> Default for Bytes<N> {
        fn default() -> Self {
            let witnesses = (0..N.div_ceil(64)).map(|_| loom::cell::UnsafeCell::new(())).collect();
            Self { bytes: [0; N].into(), witnesses }
        }
    }

    impl<const N: usize> Bytes<N> {
        pub unsafe fn get(&self, range: Range<usize>) -> &[u8] {
            self.witnesses[range.start / 64..range.end.div_ceil(64)]
                .iter()
                .for_each(|line| line.with(|_| ()));
            // SAFETY: loom runs one thread at a time, and has just checked the access.
            unsafe { &(&*self.bytes.get())[range] }
        }

        pub unsafe fn get_mut(&self, range: Range<usize>) -> &mut [u8] {
            self.witnesses[range.start / 64..range.end.div_ceil(64)]
                .iter()
                .for_each(|line| line.with_mut(|_| ()));
            // SAFETY: as above.
            unsafe { &mut (&mut *self.bytes.get())[range] }
        }
    }
}
