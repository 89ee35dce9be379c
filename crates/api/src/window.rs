//! Memory that other ranks read and write.
//!
//! Another process may write a window at any time, whatever this one has locked. So no reference to its memory is
//! ever made. It holds packed bytes, which are copied out first and only then checked and taken as elements.

use std::fmt;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use ferry_runtime::strict::WindowChecks;
use ferry_runtime::window::{Flavor, WindowSpec};

use crate::comm::{Purpose, UnfreedWindow};
use crate::element::fingerprint;
use crate::relay::lock;
use crate::{Comm, Element, Error, ErrorKind, Result, observed};

pub(crate) type Raw = ferry_runtime::window::Window;

/// An array on each rank that every rank can read and write, with no call by its owner.
///
/// All access, to this rank's own part too, is by copying within an [`Epoch`](crate::Epoch). Accesses that race give a mixture of
/// their bytes, and an error where that is no valid element.
///
/// Dropping a window waits for no one. Its memory goes back once all ranks have dropped it and they next make or
/// [`free`](Self::free) a window on the same communicator, or else when the job ends.
///
/// ```
/// ferry::run_on(3, |world| {
///     let mut window = world.window(&[0; 3])?;
///     let mut epoch = window.fence()?;
///     epoch.put(0, world.rank(), &(10 * world.rank()))?;
///     epoch.close()?;
///     assert_eq!(window.lock_shared(0)?.get(0, 0..3)?, [0, 10, 20]);
///     Ok(())
/// })?;
/// # Ok::<(), ferry::Error>(())
/// ```
pub struct Window<T> {
    pub(crate) raw: Arc<Raw>,
    pub(crate) parent: Comm,
    /// The size of each rank's part, in bytes.
    pub(crate) sizes: Vec<usize>,
    /// Under `--strict`.
    pub(crate) checks: Option<Arc<WindowChecks>>,
    _handle: Arc<()>,
    element: PhantomData<T>,
}

impl Comm {
    /// Makes a window whose part on this rank starts as a copy of `contents`. Parts may differ in length, and may
    /// be empty. Collective.
    #[track_caller]
    pub fn window<T: Element>(&self, contents: &[T]) -> Result<Window<T>> {
        let _call = observed::enter("MPI_Win_allocate");
        const { assert!(T::PACKED_SIZE > 0, "a window's elements must have a size") };
        let private = self.private(Purpose::Window)?;
        self.free_dropped_windows(&private)?;
        let size = contents.len().saturating_mul(T::PACKED_SIZE);
        let parts = private.all_gather(&(T::FINGERPRINT, T::PACKED_SIZE, size))?;
        if let Some(rank) = parts.iter().position(|part| (part.0, part.1) != (T::FINGERPRINT, T::PACKED_SIZE))
        {
            return Err(Error::new(
                ErrorKind::TypeMismatch,
                fingerprint::describe_mismatch::<T>(rank, parts[rank].0),
            ));
        }
        let spec = WindowSpec { flavor: Flavor::Allocated, size, ..WindowSpec::NOTHING };
        // SAFETY: the spec names no memory of the program's.
        let raw = self.in_turn(|| unsafe { Raw::new(&private.raw, spec) }.map_err(Error::of))?;
        let (handle, sizes) = (Arc::default(), parts.iter().map(|part| part.2).collect());
        lock(&self.shared.windows)
            .push(UnfreedWindow { raw: ManuallyDrop::new(raw.clone()), handle: Arc::downgrade(&handle) });

        let checks = WindowChecks::attach(&raw, false);
        let window =
            Window { raw, parent: self.clone(), sizes, checks, _handle: handle, element: PhantomData };
        window.lock(self.rank())?.put(self.rank(), 0, contents)?;
        private.barrier().map(|()| window)
    }

    /// Frees, in the order of their making, the windows that every rank has dropped. Collective.
    fn free_dropped_windows(&self, private: &Self) -> Result<()> {
        self.in_turn(|| {
            let mut windows = lock(&self.shared.windows);
            let own: Vec<_> =
                windows.iter().map(|window| u8::from(window.is_dropped() && window.raw.is_idle())).collect();
            let all = private.raw.allgather_bytes(&own).map_err(Error::of)?;
            let mut are_free = (0..own.len())
                .map(|at| own[at] == 1 && all[at..].iter().step_by(own.len()).all(|it| *it == 1));
            windows.extract_if(.., |_| are_free.next() == Some(true)).try_for_each(UnfreedWindow::free)
        })
    }

    /// Frees the windows that this rank has dropped. With a member dead, that needs no other rank.
    fn abandon_windows(&self) -> Result<()> {
        self.in_turn(|| {
            lock(&self.shared.windows)
                .extract_if(.., |window| window.is_dropped())
                .try_for_each(UnfreedWindow::free)
        })
    }
}

impl UnfreedWindow {
    fn is_dropped(&self) -> bool {
        self.handle.strong_count() == 0
    }

    fn free(self) -> Result<()> {
        self.raw.free().map_err(Error::of)?;
        WindowChecks::detach(&self.raw);
        drop(ManuallyDrop::into_inner(self.raw));
        Ok(())
    }
}

impl<T: Element> Window<T> {
    /// How many elements a rank's part has, if there is such a rank.
    pub fn len_at(&self, rank: usize) -> Option<usize> {
        self.sizes.get(rank).map(|size| size / T::PACKED_SIZE)
    }

    /// Gives the memory back now. Collective, on the communicator that made the window, until one of its ranks has died.
    #[track_caller]
    pub fn free(self) -> Result<()> {
        let _call = observed::enter("MPI_Win_free");
        let parent = self.parent.clone();
        drop(self);
        match parent.private(Purpose::Window).and_then(|private| parent.free_dropped_windows(&private)) {
            Err(error) if error.calls_for_recovery() && !parent.failed().is_empty() => {
                parent.abandon_windows()
            }
            freed => freed,
        }
    }
}

impl<T> fmt::Debug for Window<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Window").field("comm", &self.parent).finish_non_exhaustive()
    }
}
