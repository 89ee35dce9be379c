//! Memory that other ranks read and write.
//!
//! Another process may write a window at any time, whatever this one has locked. So no reference to its memory is
//! ever made. It holds packed bytes, which are copied out first and only then checked and taken as elements.

use std::fmt;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::sync::{Arc, Weak};

use ferry_runtime::window::{Flavor, LockKind, Offer};

use crate::comm::Purpose;
use crate::element::fingerprint;
use crate::epoch::Span;
use crate::relay::lock;
use crate::{Comm, Element, Epoch, Error, ErrorKind, Result, job};

pub(crate) type Raw = ferry_runtime::window::Window;

/// An array on each rank that every rank can read and write, with no call by its owner.
///
/// All access, to this rank's own part too, is by copying within an [`Epoch`]. Accesses that race give a mixture of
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
    /// Each rank's, in bytes.
    pub(crate) sizes: Vec<usize>,
    _lease: Arc<()>,
    element: PhantomData<T>,
}

/// A window that its communicator has yet to free.
pub(crate) struct Tenant {
    /// Other ranks may still use it when the communicator goes.
    raw: ManuallyDrop<Arc<Raw>>,
    lease: Weak<()>,
}

impl Comm {
    /// Makes a window whose part on this rank starts as a copy of `contents`. Parts may differ in length, and may
    /// be empty. Collective.
    pub fn window<T: Element>(&self, contents: &[T]) -> Result<Window<T>> {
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
        let offer = Offer { flavor: Flavor::Allocated, size, ..Offer::NOTHING };
        // SAFETY: the offer names no memory of the program's.
        let raw = self.in_turn(|| unsafe { Raw::new(&private.raw, offer) }.map_err(Error::of))?;
        let (lease, sizes) = (Arc::default(), parts.iter().map(|part| part.2).collect());
        lock(&self.shared.windows)
            .push(Tenant { raw: ManuallyDrop::new(raw.clone()), lease: Arc::downgrade(&lease) });

        let window = Window { raw, parent: self.clone(), sizes, _lease: lease, element: PhantomData };
        window.lock(self.rank())?.put(self.rank(), 0, contents)?;
        private.barrier().map(|()| window)
    }

    /// Frees, in the order of their making, the windows that every rank has dropped. Collective.
    fn free_dropped_windows(&self, private: &Self) -> Result<()> {
        self.in_turn(|| {
            let mut tenants = lock(&self.shared.windows);
            let is_free = |tenant: &Tenant| tenant.lease.strong_count() == 0 && tenant.raw.is_idle();
            let own: Vec<_> = tenants.iter().map(|tenant| u8::from(is_free(tenant))).collect();
            let all = private.raw.allgather_bytes(&own).map_err(Error::of)?;
            let mut verdicts = (0..own.len())
                .map(|at| own[at] == 1 && all[at..].iter().step_by(own.len()).all(|it| *it == 1));
            for tenant in tenants.extract_if(.., |_| verdicts.next() == Some(true)) {
                tenant.raw.free().map_err(Error::of)?;
                drop(ManuallyDrop::into_inner(tenant.raw));
            }
            Ok(())
        })
    }
}

impl<T: Element> Window<T> {
    /// How many elements a rank's part has, if there is such a rank.
    pub fn len_at(&self, rank: usize) -> Option<usize> {
        self.sizes.get(rank).map(|size| size / T::PACKED_SIZE)
    }

    /// Opens an epoch on all ranks. Both opening and closing it are collective, and once it is closed every rank's
    /// accesses are complete.
    pub fn fence(&mut self) -> Result<Epoch<'_, T>> {
        self.open(Span::Fence, |raw| raw.fence(true))
    }

    /// Opens an epoch on one rank, once no one else has it locked. Several ranks may be locked at once.
    pub fn lock(&self, rank: usize) -> Result<Epoch<'_, T>> {
        self.lock_one(rank, LockKind::Exclusive)
    }

    /// Like [`lock`](Self::lock), but others may hold shared locks meanwhile. That suits reads and atomic updates.
    pub fn lock_shared(&self, rank: usize) -> Result<Epoch<'_, T>> {
        self.lock_one(rank, LockKind::Shared)
    }

    /// Opens an epoch with a shared lock on every rank. It is not collective.
    pub fn lock_all(&mut self) -> Result<Epoch<'_, T>> {
        self.open(Span::AllLocks, |raw| raw.lock_all(true))
    }

    /// Like [`fence`](Self::fence), among neighbours only. This rank may access `targets`, each of which lists it
    /// among its `origins`. Once the epoch is closed, the origins' accesses to this rank are complete.
    pub fn fence_among(&mut self, origins: &[usize], targets: &[usize]) -> Result<Epoch<'_, T>> {
        let (origins, targets) = (self.parent.group_of(origins)?, self.parent.group_of(targets)?);
        self.open(Span::Neighbours, |raw| raw.post(&origins, true).and_then(|()| raw.start(&targets, true)))
    }

    /// Gives the memory back now. Collective, on the communicator that made the window.
    pub fn free(self) -> Result<()> {
        let parent = self.parent.clone();
        drop(self);
        parent.free_dropped_windows(&parent.private(Purpose::Window)?)
    }

    fn lock_one(&self, rank: usize, kind: LockKind) -> Result<Epoch<'_, T>> {
        let rank = self.parent.check_rank(rank)?;
        self.open(Span::Lock(rank), |raw| raw.lock(kind, rank, true))
    }

    fn open(
        &self,
        span: Span,
        begin: impl FnOnce(&Raw) -> ferry_runtime::Result<()>,
    ) -> Result<Epoch<'_, T>> {
        job::check_running()?;
        job::without_unwinding(|| begin(&self.raw)).map_err(|error| match Error::of(error) {
            error if error.kind() == ErrorKind::Busy => Error::new(
                ErrorKind::Busy,
                "this rank has an epoch open that conflicts with this one; close it first",
            ),
            error => error,
        })?;
        Ok(Epoch::new(self, span))
    }
}

impl<T> fmt::Debug for Window<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Window").field("comm", &self.parent).finish_non_exhaustive()
    }
}
