//! The atomics and cells that rings and sleep flags are made of. Under loom they are its checked twins.

#[cfg(all(test, loom))]
pub use checked::*;
#[cfg(not(all(test, loom)))]
pub use plain::*;

#[cfg(not(all(test, loom)))]
mod plain {
    use std::cell::UnsafeCell;
    use std::ops::Range;
    pub use std::sync::atomic::{AtomicU32, AtomicU64, fence};

    /// Bytes that threads or processes take turns at, a range at a time.
    #[repr(transparent)]
    pub struct Bytes<const N: usize>(UnsafeCell<[u8; N]>);

    impl<const N: usize> Bytes<N> {
        /// # Safety
        /// Nothing else writes `range` while the result lives.
        #[inline(always)]
        pub unsafe fn get(&self, range: Range<usize>) -> &[u8] {
            assert!(range.start <= range.end && range.end <= N);
            // SAFETY: in bounds, and the caller excludes writers.
            unsafe { std::slice::from_raw_parts(self.0.get().cast::<u8>().add(range.start), range.len()) }
        }

        /// # Safety
        /// Nothing else touches `range` while the result lives.
        #[inline(always)]
        #[allow(clippy::mut_from_ref)]
        pub unsafe fn get_mut(&self, range: Range<usize>) -> &mut [u8] {
            assert!(range.start <= range.end && range.end <= N);
            // SAFETY: in bounds, and the caller excludes everyone else.
            unsafe { std::slice::from_raw_parts_mut(self.0.get().cast::<u8>().add(range.start), range.len()) }
        }
    }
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
