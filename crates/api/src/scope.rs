//! Transfers that borrow their buffers.
//!
//! The scope, and not a handle, owns each transfer. It lives in [`scope`]'s own frame, where no program can forget
//! it, and it waits for every transfer before the borrows end.

use std::cell::RefCell;
use std::fmt;
use std::marker::PhantomData;
use std::ptr::NonNull;

use ferry_runtime::Lookout;

use crate::job::without_unwinding;
use crate::request::{Kind, failure_among};
use crate::transfer::{Incoming, Outgoing, packed_size};
use crate::{Buffer, BufferMut, Error, Receiver, Request, Result, Sender, Status, observed};

/// Starts transfers that borrow their buffers until [`scope`] returns.
pub struct Scope<'scope, 'env: 'scope> {
    transfers: RefCell<Transfers>,
    /// Both are invariant, as in [`std::thread::Scope`].
    lifetimes: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

/// A send within a [`scope`]. If it is dropped, the scope waits for it.
#[derive(Debug)]
pub struct Sending<'scope>(Slot<'scope>);

/// A receive within a [`scope`]. If it is dropped, the scope waits for it.
#[derive(Debug)]
pub struct Receiving<'scope, B: ?Sized> {
    slot: Slot<'scope>,
    /// An address, since a reference would assert that nothing else writes to the buffer.
    space: NonNull<B>,
    borrow: PhantomData<&'scope mut B>,
}

/// A scope's transfers. Slots are reused, so a long loop in one scope takes no more memory than a short one.
#[derive(Debug, Default)]
struct Transfers {
    slots: Vec<Option<Transfer>>,
    vacant: Vec<usize>,
    /// The slots whose handles were dropped.
    dropped: Vec<usize>,
    /// How many of those the last sweep left. Sweeping when they have doubled costs each transfer a constant.
    swept: usize,
    started: u64,
    /// The error of the oldest transfer that has failed with no handle, and that transfer's number.
    first_error: Option<(u64, Error)>,
}

#[derive(Debug)]
struct Transfer {
    number: u64,
    request: Request<Status>,
}

/// A handle's slot among the scope's transfers.
#[derive(Debug)]
struct Slot<'scope> {
    transfers: &'scope RefCell<Transfers>,
    index: usize,
}

/// Runs `body`, and then waits for every transfer that it started. Gives the first error among them.
///
/// If `body` fails, or a transfer gives an error that [calls for recovery](Error::calls_for_recovery), the transfers that
/// are still unmatched are withdrawn first.
///
/// ```
/// ferry::run_on(2, |world| {
///     let (other, mut cells) = (1 - world.rank(), [world.rank(); 8]);
///     let (halo, own) = cells.split_at_mut(2);
///     let sum = ferry::scope(|scope| {
///         scope.receive_into(world.from(other), halo)?;
///         scope.send(world.to(other), &own[4..])?;
///         Ok(own.iter().sum::<usize>())
///     })?;
///     assert_eq!((sum, cells[0]), (6 * world.rank(), other));
///     Ok(())
/// })?;
/// # Ok::<(), ferry::Error>(())
/// ```
///
/// A buffer in flight can be neither touched nor freed, even if its handle is forgotten:
///
/// ```compile_fail,E0506
/// fn touch(world: ferry::Comm, mut number: u8) -> ferry::Result<()> {
///     ferry::scope(|scope| {
///         std::mem::forget(scope.send(world.to(1), &number)?);
///         number = 1;
///         Ok(())
///     })
/// }
/// ```
#[track_caller]
pub fn scope<'env, T>(body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> Result<T>) -> Result<T> {
    /// Cancels and waits for the transfers that are left when `body` fails or unwinds.
    struct WaitOnExit<'a>(&'a RefCell<Transfers>);
    impl Drop for WaitOnExit<'_> {
        fn drop(&mut self) {
            without_unwinding(|| {
                let mut left: Vec<_> =
                    self.0.take().slots.into_iter().flatten().map(|it| it.request).collect();
                left.iter_mut().for_each(Request::cancel);
                left.into_iter().for_each(|transfer| drop(transfer.wait_regardless()));
            });
        }
    }
    let scope = Scope { transfers: RefCell::default(), lifetimes: PhantomData };
    let on_exit = WaitOnExit(&scope.transfers);
    let value = body(&scope)?;
    let _call = observed::enter("MPI_Waitall");
    without_unwinding(|| on_exit.0.borrow_mut().finish_all()).map(|()| value)
}

impl<'scope> Scope<'scope, '_> {
    /// Starts a [`Sender::send`].
    #[track_caller]
    pub fn send<B: Buffer + ?Sized>(
        &'scope self,
        to: Sender<'_>,
        data: &'scope B,
    ) -> Result<Sending<'scope>> {
        let _call = observed::enter_with("MPI_Isend", || packed_size(data));
        without_unwinding(|| {
            // SAFETY: the request keeps the one, and the scope waits for it before the borrow ends.
            let (raw, outgoing) = unsafe {
                let outgoing = Outgoing::borrowing(data);
                (to.post::<B::Element>(&outgoing)?, outgoing)
            };
            Ok(Sending(self.keep(Request::of_send(raw, outgoing, Status::NOBODYS))))
        })
    }

    /// Starts a [`Receiver::receive_into`].
    #[track_caller]
    pub fn receive_into<B: BufferMut + ?Sized>(
        &'scope self,
        from: Receiver<'_>,
        space: &'scope mut B,
    ) -> Result<Receiving<'scope, B>> {
        let _call = observed::enter_with("MPI_Irecv", || packed_size(space));
        let mut space = NonNull::from(space);
        without_unwinding(|| {
            // SAFETY: the view is used only until the request has ended, which is before anything else uses the
            // borrow. The request keeps the rest, and the scope waits for it before the borrow ends.
            let (raw, incoming, mut view) = unsafe {
                let mut view = crate::Strided::<&'static mut [B::Element]>::over(space.as_mut().locate_mut());
                let incoming = Incoming::owning(&mut view, false);
                (from.post(incoming.region())?, incoming, view)
            };
            let request =
                Request::new(raw, Kind::Receive, move |ended| Status::deliver(ended, incoming, &mut view));
            Ok(Receiving { slot: self.keep(request), space, borrow: PhantomData })
        })
    }

    fn keep(&'scope self, request: Request<Status>) -> Slot<'scope> {
        Slot { transfers: &self.transfers, index: self.transfers.borrow_mut().insert(request) }
    }
}

impl Transfers {
    fn insert(&mut self, request: Request<Status>) -> usize {
        if self.dropped.len() > 2 * self.swept {
            self.sweep();
        }
        self.started += 1;
        let index = self.vacant.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.slots[index] = Some(Transfer { number: self.started, request });
        index
    }

    fn remove(&mut self, index: usize) -> Option<Transfer> {
        self.slots[index].take().inspect(|_| self.vacant.push(index))
    }

    /// Frees the slots of transfers that have ended and have no handle.
    fn sweep(&mut self) {
        let mut dropped = std::mem::take(&mut self.dropped);
        dropped.retain(|&index| {
            let has_ended = self.slots[index].as_ref().is_none_or(|it| it.request.has_ended());
            if has_ended {
                self.finish(index);
            }
            !has_ended
        });
        (self.swept, self.dropped) = (dropped.len(), dropped);
    }

    /// Waits for them all, or leaves the rest once the program must recover.
    fn finish_all(&mut self) -> Result<()> {
        let mut lookout = Lookout::default();
        for index in 0..self.slots.len() {
            if self.first_error.as_ref().is_some_and(|(_, error)| error.calls_for_recovery()) {
                break;
            }
            let later = || self.slots[index + 1..].iter().flatten().map(|it| &it.request);
            if self.slots[index].as_ref().is_some_and(|it| !it.request.wait_among(later, &mut lookout)) {
                return Err(failure_among(
                    self.slots
                        .iter_mut()
                        .filter_map(|slot| slot.take_if(|it| it.request.has_failed()))
                        .map(|it| it.request),
                ));
            }
            self.finish(index);
        }
        self.first_error.take().map_or(Ok(()), |(_, error)| Err(error))
    }

    /// Waits for a transfer that has no handle, and keeps its error for the end of the scope. One that calls for
    /// recovery goes before any other.
    fn finish(&mut self, index: usize) {
        if let Some(Transfer { number, request }) = self.remove(index)
            && let Err(error) = request.wait_regardless()
            && self.first_error.as_ref().is_none_or(|(first, kept)| {
                (!error.calls_for_recovery(), number) < (!kept.calls_for_recovery(), *first)
            })
        {
            self.first_error = Some((number, error));
        }
    }
}

impl Sending<'_> {
    /// Blocks until the send has ended.
    #[track_caller]
    pub fn wait(self) -> Result<()> {
        let _call = observed::enter("MPI_Wait");
        self.0.wait().map(drop)
    }

    /// Makes progress, and tells whether the send has ended.
    #[track_caller]
    pub fn is_finished(&self) -> bool {
        let _call = observed::enter("MPI_Test");
        self.0.is_finished()
    }
}

impl<'scope, B: ?Sized> Receiving<'scope, B> {
    /// Blocks until the receive has ended, and gives the buffer back.
    #[track_caller]
    pub fn wait(mut self) -> Result<(&'scope mut B, Status)> {
        let _call = observed::enter("MPI_Wait");
        let status = self.slot.wait()?;
        // SAFETY: this was a borrow for `'scope`, and its one transfer has ended.
        Ok((unsafe { self.space.as_mut() }, status))
    }

    /// Makes progress, and tells whether the receive has ended.
    #[track_caller]
    pub fn is_finished(&self) -> bool {
        let _call = observed::enter("MPI_Test");
        self.slot.is_finished()
    }
}

impl Slot<'_> {
    fn wait(self) -> Result<Status> {
        let transfer = self.transfers.borrow_mut().remove(self.index);
        std::mem::forget(self);
        transfer.expect("a handle is used once").request.wait_regardless()
    }

    fn is_finished(&self) -> bool {
        self.transfers.borrow().slots[self.index].as_ref().is_none_or(|it| it.request.is_finished())
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        self.transfers.borrow_mut().dropped.push(self.index);
    }
}

impl fmt::Debug for Scope<'_, '_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Scope").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_are_reused_and_the_first_error_is_kept() {
        let transfers = RefCell::<Transfers>::default();
        for turn in 0..1000 {
            let result =
                if turn < 500 { Ok(Status::NOBODYS) } else { Err(Error::argument(turn.to_string())) };
            let index = transfers.borrow_mut().insert(Request::ended(result));
            let slot = Slot { transfers: &transfers, index };
            if turn % 2 == 0 {
                assert_eq!(slot.wait().is_ok(), turn < 500);
            }
        }
        let Transfers { slots, first_error, .. } = transfers.take();
        assert_eq!((slots.len(), first_error.map(|(_, error)| error.to_string())), (1, Some("501".into())));
    }
}
