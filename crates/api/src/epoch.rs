//! Access to a window.
//!
//! Every access takes `&mut self`, and no two open epochs of one process reach the same rank. So the program's
//! threads never race with each other on a window's memory.

use std::ops::Range;
use std::panic::Location;

use ferry_datatype::{Basic, Operation, Region};
use ferry_runtime::strict::{AccessKind, Assertions, WindowChecks};
use ferry_runtime::window::{LockKind, Place, Update};

use crate::job::{self, runtime, without_unwinding};
use crate::op::{self, And, Predefined};
use crate::request::Kind;
use crate::transfer::{self, Fresh, Incoming, Outgoing, packed_size};
use crate::window::Raw;
use crate::{Buffer, BufferMut, Element, Error, ErrorKind, Request, Result, Window, observed};

/// The right to access a [`Window`]. Dropping it closes it.
///
/// An access names a rank, and an offset in elements within that rank's part. Its buffers are free again when it
/// returns. What it wrote is in the target's memory after a [`flush`](Self::flush), or once the epoch is closed.
///
/// Updates are atomic for each number, against other updates of the same type.
#[derive(Debug)]
#[must_use = "dropping it closes the epoch"]
pub struct Epoch<'a, T> {
    window: &'a Window<T>,
    /// `None` once it is closed.
    kind: Option<EpochKind>,
    /// The report puts the call that closes the epoch there too.
    opened_at: &'static Location<'static>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum EpochKind {
    Fence,
    Neighbours,
    Lock(u32),
    AllLocks,
}

impl<T: Element> Window<T> {
    /// Opens an epoch on all ranks. Both opening and closing it are collective, and once it is closed every rank's
    /// accesses are complete.
    #[track_caller]
    pub fn fence(&mut self) -> Result<Epoch<'_, T>> {
        let _call = observed::enter("MPI_Win_fence");
        self.open(EpochKind::Fence, |_| self.checked_fence(true))
    }

    /// Opens an epoch on one rank, once no one else has it locked. Several ranks may be locked at once.
    #[track_caller]
    pub fn lock(&self, rank: usize) -> Result<Epoch<'_, T>> {
        let _call = observed::enter("MPI_Win_lock");
        self.lock_one(rank, LockKind::Exclusive)
    }

    /// Like [`lock`](Self::lock), but others may hold shared locks meanwhile. That suits reads and atomic updates.
    #[track_caller]
    pub fn lock_shared(&self, rank: usize) -> Result<Epoch<'_, T>> {
        let _call = observed::enter("MPI_Win_lock");
        self.lock_one(rank, LockKind::Shared)
    }

    /// Opens an epoch with a shared lock on every rank. It is not collective.
    #[track_caller]
    pub fn lock_all(&mut self) -> Result<Epoch<'_, T>> {
        let _call = observed::enter("MPI_Win_lock_all");
        self.open(EpochKind::AllLocks, |raw| {
            raw.lock_all(true).map(|()| self.check(|it| it.locked(None, false, false)))
        })
    }

    /// Like [`fence`](Self::fence), among neighbours only. This rank may access `targets`, each of which lists it
    /// among its `origins`. Once the epoch is closed, the origins' accesses to this rank are complete.
    #[track_caller]
    pub fn fence_among(&mut self, origins: &[usize], targets: &[usize]) -> Result<Epoch<'_, T>> {
        let _call = observed::enter("MPI_Win_start");
        let (origins, targets) = (self.parent.group_of(origins)?, self.parent.group_of(targets)?);
        self.open(EpochKind::Neighbours, |raw| {
            self.check(|checks| {
                checks.posting(&origins, Assertions::default());
                checks.starting(&targets, false);
            });
            raw.post(&origins, true).and_then(|()| raw.start(&targets, true))
        })
    }

    #[track_caller]
    fn lock_one(&self, rank: usize, lock: LockKind) -> Result<Epoch<'_, T>> {
        let rank = self.parent.check_rank(rank)?;
        let tell = || self.check(|checks| checks.locked(Some(rank), lock == LockKind::Exclusive, false));
        self.open(EpochKind::Lock(rank), |raw| raw.lock(lock, rank, true).map(|()| tell()))
    }

    #[track_caller]
    fn open(
        &self,
        kind: EpochKind,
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
        Ok(Epoch::new(self, kind))
    }
}

impl<T> Window<T> {
    #[inline(always)]
    fn check(&self, tell: impl FnOnce(&WindowChecks)) {
        if let Some(checks) = &self.checks {
            tell(checks);
        }
    }

    fn checked_fence(&self, opens: bool) -> ferry_runtime::Result<()> {
        match &self.checks {
            Some(checks) => checks.fence(Assertions::default(), || self.raw.fence(opens)),
            None => self.raw.fence(opens),
        }
    }

    /// Starts an access. The compiler has checked its buffers, so `--strict` looks only for conflicts.
    #[inline(always)]
    fn access(
        &self,
        (name, place): (&str, Place<'_>),
        kind: impl FnOnce() -> AccessKind,
        start: impl FnOnce(&Raw) -> ferry_runtime::Result<ferry_runtime::Request>,
    ) -> ferry_runtime::Result<ferry_runtime::Request> {
        let request = start(&self.raw)?;
        self.check(|checks| checks.note_access(name, kind(), place));
        Ok(request)
    }
}

impl<T: Element> Epoch<'_, T> {
    /// Writes elements to a rank.
    #[track_caller]
    pub fn put<B: Buffer<Element = T> + ?Sized>(
        &mut self,
        rank: usize,
        offset: usize,
        data: &B,
    ) -> Result<()> {
        let _call = observed::enter_with("MPI_Put", || packed_size(data));
        let place = self.place(rank, offset, transfer::len(data), Basic::Byte)?;
        // SAFETY: the access ends before the borrow does.
        let outgoing = unsafe { Outgoing::borrowing(data) };
        complete(|| {
            self.window.access(
                ("put", place),
                || AccessKind::Put,
                |raw| raw.start_put(&outgoing.region(), place),
            )
        })
    }

    /// Reads a range of a rank's elements.
    #[track_caller]
    pub fn get(&mut self, rank: usize, range: Range<usize>) -> Result<Vec<T>> {
        let _call = observed::enter_with("MPI_Get", || range.len().saturating_mul(T::PACKED_SIZE));
        self.start_get(rank, range)?.wait()
    }

    /// Reads as many elements as `space` has.
    #[track_caller]
    pub fn get_into<B>(&mut self, rank: usize, offset: usize, space: &mut B) -> Result<()>
    where
        B: BufferMut<Element = T> + ?Sized,
    {
        let _call = observed::enter_with("MPI_Get", || packed_size(space));
        let place = self.place(rank, offset, transfer::len(space), Basic::Byte)?;
        // SAFETY: the access ends before the borrow does.
        let incoming = unsafe { Incoming::borrowing(space, false) };
        complete(|| {
            self.window.access(
                ("get", place),
                || AccessKind::Get,
                |raw| raw.start_get(&incoming.region(), place),
            )
        })?;
        incoming.deliver(space, usize::MAX)
    }

    /// Starts a [`get`](Self::get), so that several can cross a network at once.
    #[track_caller]
    pub fn start_get(&mut self, rank: usize, range: Range<usize>) -> Result<Request<Vec<T>>> {
        let _call = observed::enter_with("MPI_Rget", || range.len().saturating_mul(T::PACKED_SIZE));
        let place = self.place(rank, range.start, range.len(), Basic::Byte)?;
        let mut fresh = Fresh::new(range.len())?;
        // SAFETY: the request keeps the vector until the access has ended.
        let start = |raw: &Raw| raw.start_get(&unsafe { fresh.region() }, place);
        let raw = without_unwinding(|| self.window.access(("get", place), || AccessKind::Get, start));
        Ok(Request::new(raw.map_err(Error::of)?, Kind::Other, move |finished| {
            finished.into_result().map_err(Error::of)?;
            // SAFETY: a get that succeeds fills its space.
            unsafe { fresh.into_vec() }
        }))
    }

    /// Combines `data` into a rank's elements.
    #[track_caller]
    pub fn update<B>(&mut self, rank: usize, offset: usize, data: &B, op: impl Predefined<T>) -> Result<()>
    where
        B: Buffer<Element = T> + ?Sized,
    {
        let _call = observed::enter_with("MPI_Accumulate", || packed_size(data));
        let (operation, scalar) = op::rule(op);
        let place = self.place(rank, offset, transfer::len(data), scalar)?;
        // SAFETY: the access ends before the borrow does.
        let outgoing = unsafe { Outgoing::borrowing(data) };
        let update = Update { operation, operand: &outgoing.region(), expected: None, result: None };
        self.perform(update, place)
    }

    /// Combines `value` into one element, and gives what that was before.
    #[track_caller]
    pub fn fetch_update(
        &mut self,
        rank: usize,
        offset: usize,
        value: T,
        op: impl Predefined<T>,
    ) -> Result<T> {
        let _call = observed::enter_with("MPI_Fetch_and_op", || T::PACKED_SIZE);
        self.fetch(rank, offset, op::rule(op), value, None)
    }

    /// Replaces one integer or `bool`, and gives what it was before.
    #[track_caller]
    pub fn swap(&mut self, rank: usize, offset: usize, value: T) -> Result<T>
    where
        And: Predefined<T>,
    {
        let _call = observed::enter_with("MPI_Fetch_and_op", || T::PACKED_SIZE);
        self.fetch(rank, offset, (Operation::Replace, op::rule(And).1), value, None)
    }

    /// Replaces one integer or `bool` if it is `expected`, and gives what it was before. An array is refused.
    #[track_caller]
    pub fn compare_and_swap(&mut self, rank: usize, offset: usize, expected: T, value: T) -> Result<T>
    where
        And: Predefined<T>,
    {
        let _call = observed::enter_with("MPI_Compare_and_swap", || T::PACKED_SIZE);
        let scalar = op::rule(And).1;
        if scalar.size() != T::PACKED_SIZE {
            return Err(Error::argument(
                "an array cannot be compared and swapped; make a window of its elements",
            ));
        }
        self.fetch(rank, offset, (Operation::Replace, scalar), value, Some(expected))
    }

    /// Returns once this rank's accesses so far are in their targets' memory. It needs an epoch of locks.
    #[track_caller]
    pub fn flush(&mut self) -> Result<()> {
        let _call = observed::enter("MPI_Win_flush");
        job::check_running()?;
        let flushed = match self.kind {
            Some(EpochKind::Lock(rank)) => {
                self.window.check(|checks| checks.flushing(Some(rank), false));
                self.window.raw.flush(rank)
            }
            Some(EpochKind::AllLocks) => {
                self.window.check(|checks| checks.flushing(None, false));
                self.window.raw.flush_all()
            }
            _ => {
                return Err(Error::argument("a fence's epoch cannot be flushed; close it, and open another"));
            }
        };
        flushed.map_err(Error::of)
    }

    /// Completes the epoch's accesses. Dropping it does the same, but says nothing if a rank has died, and ends the job
    /// on any other error.
    pub fn close(mut self) -> Result<()> {
        job::check_running().and_then(|()| self.end())
    }

    fn fetch(
        &mut self,
        rank: usize,
        offset: usize,
        (operation, scalar): (Operation, Basic),
        value: T,
        expected: Option<T>,
    ) -> Result<T> {
        let (place, mut before) = (self.place(rank, offset, 1, scalar)?, value);
        // SAFETY: the access ends before the variables do.
        let (operand, compared, result) = unsafe {
            let compared = expected.as_ref().map(|expected| Outgoing::borrowing(expected));
            (Outgoing::borrowing(&value), compared, Incoming::borrowing(&mut before, false))
        };
        let (expected, space): (Option<Region>, _) =
            (compared.as_ref().map(Outgoing::region), result.region());
        let update = Update {
            operation,
            operand: &operand.region(),
            expected: expected.as_ref(),
            result: Some(&space),
        };
        self.perform(update, place)?;
        result.deliver(&mut before, 1).map(|()| before)
    }

    #[inline]
    fn perform(&self, update: Update<'_>, place: Place<'_>) -> Result<()> {
        let kind = || AccessKind::update(place.datatype.element(), update.operation, update.result.is_some());
        complete(|| self.window.access(("update", place), kind, |raw| raw.start_update(update, place)))
    }

    /// `len` elements from `offset`, as a count of `scalar`.
    #[inline]
    fn place(&self, rank: usize, offset: usize, len: usize, scalar: Basic) -> Result<Place<'static>> {
        job::check_running()?;
        let (target, room) = (self.window.parent.check_rank(rank)?, self.window.sizes[rank] / T::PACKED_SIZE);
        if let Some(EpochKind::Lock(locked)) = self.kind.filter(|kind| *kind != EpochKind::Lock(target)) {
            return Err(Error::argument(format!(
                "this epoch locks rank {locked}, so it cannot access rank {rank}"
            )));
        }
        if offset > room || len > room - offset {
            let message =
                format!("{len} elements from offset {offset} end past the {room} that rank {rank} has");
            return Err(Error::argument(message));
        }
        let (displacement, count) = ((offset * T::PACKED_SIZE) as i64, len * T::PACKED_SIZE / scalar.size());
        Ok(Place { rank: target, displacement, count, datatype: scalar.datatype() })
    }
}

impl<'a, T> Epoch<'a, T> {
    #[track_caller]
    fn new(window: &'a Window<T>, kind: EpochKind) -> Self {
        Self { window, kind: Some(kind), opened_at: Location::caller() }
    }

    fn end(&mut self) -> Result<()> {
        let (Some(kind), window, raw) = (self.kind.take(), self.window, &self.window.raw) else {
            return Ok(());
        };
        let name = match kind {
            EpochKind::Fence => "MPI_Win_fence",
            EpochKind::Neighbours => "MPI_Win_complete",
            EpochKind::Lock(_) => "MPI_Win_unlock",
            EpochKind::AllLocks => "MPI_Win_unlock_all",
        };
        let _call = observed::enter_at(name, self.opened_at, || 0);
        let ended = without_unwinding(|| match kind {
            EpochKind::Fence => window.checked_fence(false),
            EpochKind::Neighbours => {
                window.check(WindowChecks::completing);
                raw.complete().and(raw.wait()).map(|()| window.check(WindowChecks::waited))
            }
            EpochKind::Lock(rank) => {
                window.check(|checks| checks.unlocking(Some(rank)));
                raw.unlock(rank)
            }
            EpochKind::AllLocks => {
                window.check(|checks| checks.unlocking(None));
                raw.unlock_all()
            }
        });
        ended.map_err(Error::of)
    }
}

impl<T> Drop for Epoch<'_, T> {
    fn drop(&mut self) {
        if let Ok(Err(error)) = job::check_running().map(|()| self.end())
            && !error.calls_for_recovery()
        {
            runtime().abort(1, &format!("cannot close a window's epoch: {error}"));
        }
    }
}

/// Starts an access, and waits until it needs its buffers no longer.
#[inline]
fn complete(start: impl FnOnce() -> ferry_runtime::Result<ferry_runtime::Request>) -> Result<()> {
    without_unwinding(|| runtime().wait(start()?)?.into_result().map(drop)).map_err(Error::of)
}
