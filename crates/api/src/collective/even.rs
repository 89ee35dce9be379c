//! Collectives that move as many elements to or from each rank.

use ferry_runtime::{Blocks, Call};

use super::Plan;
use crate::transfer::{self, Fresh, Incoming, Outgoing, packed_size};
use crate::{Buffer, BufferMut, Comm, Element, Error, Request, Result, observed};

type Filling<T> = Plan<Box<dyn FnOnce() -> Result<Vec<T>> + Send>>;

impl Comm {
    /// Copies the root's elements into every other rank's buffer, which has the same length. Collective.
    ///
    /// ```
    /// ferry::run_on(3, |world| {
    ///     let mut steps = if world.rank() == 0 { 100 } else { 0 };
    ///     world.broadcast(0, &mut steps)?;
    ///     assert_eq!(world.all_gather(&(steps + world.rank()))?, [100, 101, 102]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), ferry::Error>(())
    /// ```
    #[track_caller]
    pub fn broadcast<B: BufferMut + ?Sized>(&self, root: usize, data: &mut B) -> Result<()> {
        let _call = observed::enter_with("MPI_Bcast", || packed_size(data));
        // SAFETY: the call ends before the borrow does.
        let incoming = unsafe { Incoming::borrowing(data, self.rank() == root) };
        self.perform::<B::Element>(&Call::Broadcast { buffer: incoming.region(), root: self.root(root)? })?;
        incoming.deliver(data, usize::MAX)
    }

    /// Starts a [`broadcast`](Self::broadcast), which owns `data` and gives it back.
    #[track_caller]
    pub fn start_broadcast<B: BufferMut + Send + 'static>(
        &self,
        root: usize,
        mut data: B,
    ) -> Result<Request<B>> {
        let _call = observed::enter_with("MPI_Ibcast", || packed_size(&data));
        // SAFETY: the request keeps both until the call has ended.
        let incoming = unsafe { Incoming::owning(&mut data, self.rank() == root) };
        let call = Call::Broadcast { buffer: incoming.region(), root: self.root(root)? };
        let finish = move || incoming.deliver(&mut data, usize::MAX).map(|()| data);
        self.start_plan::<B::Element, _>(Plan { call, finish })
    }

    /// Gives the root every rank's elements, joined in rank order, and the others `None`. Collective.
    #[track_caller]
    pub fn gather<B: Buffer + ?Sized>(&self, root: usize, data: &B) -> Result<Option<Vec<B::Element>>> {
        let _call = observed::enter_with("MPI_Gather", || packed_size(data));
        let is_root = self.rank() == root;
        let mut all = Fresh::new(if is_root { transfer::len(data).saturating_mul(self.size()) } else { 0 })?;
        // SAFETY: the call ends before the borrow does, and fills the vector if it succeeds.
        unsafe {
            let own = Outgoing::borrowing(data);
            let receive = if is_root { self.equal_blocks(&all.region()) } else { Blocks::empty() };
            self.perform::<B::Element>(&Call::Gather {
                send: Some(own.region()),
                receive,
                root: self.root(root)?,
            })?;
            is_root.then(|| all.into_vec()).transpose()
        }
    }

    /// Deals the root's `data` out in rank order, so that each rank's `share` is filled. The other ranks' `data` is
    /// ignored. Collective.
    #[track_caller]
    pub fn scatter<B: BufferMut + ?Sized>(
        &self,
        root: usize,
        data: &[B::Element],
        share: &mut B,
    ) -> Result<()> {
        let _call = observed::enter_with("MPI_Scatter", || packed_size(share));
        let (data, room) = (if self.rank() == root { data } else { &[] }, transfer::len(share));
        if self.rank() == root && self.share_of(data.len())? != room {
            let message = format!("{} elements do not make {} shares of {room}", data.len(), self.size());
            return Err(Error::argument(message));
        }
        // SAFETY: the call ends before the borrows do.
        let (all, own) = unsafe { (Outgoing::borrowing(data), Incoming::borrowing(share, false)) };
        let send = self.equal_blocks(&all.region());
        self.perform::<B::Element>(&Call::Scatter {
            send,
            receive: Some(own.region()),
            root: self.root(root)?,
        })?;
        own.deliver(share, usize::MAX)
    }

    /// Gives every rank every rank's elements, joined in rank order. Collective.
    #[track_caller]
    pub fn all_gather<B: Buffer + ?Sized>(&self, data: &B) -> Result<Vec<B::Element>> {
        let _call = observed::enter_with("MPI_Allgather", || packed_size(data));
        // SAFETY: the call ends before the borrow does.
        let own = unsafe { Outgoing::borrowing(data) };
        self.perform_plan::<B::Element, _>(self.plan_all_gather(own, transfer::len(data))?)
    }

    /// Starts an [`all_gather`](Self::all_gather) of a copy of `data`.
    #[track_caller]
    pub fn start_all_gather<B: Buffer + ?Sized>(&self, data: &B) -> Result<Request<Vec<B::Element>>> {
        let _call = observed::enter_with("MPI_Iallgather", || packed_size(data));
        self.start_plan::<B::Element, _>(self.plan_all_gather(Outgoing::copying(data), transfer::len(data))?)
    }

    /// Cuts `data` into an equal share for each rank, and gives the shares for this one in rank order. Collective.
    #[track_caller]
    pub fn all_to_all<T: Element>(&self, data: &[T]) -> Result<Vec<T>> {
        let _call = observed::enter_with("MPI_Alltoall", || packed_size(data) / self.size());
        // SAFETY: the call ends before the borrow does.
        self.perform_plan::<T, _>(self.plan_all_to_all(unsafe { Outgoing::borrowing(data) }, data.len())?)
    }

    /// Starts an [`all_to_all`](Self::all_to_all) of a copy of `data`.
    #[track_caller]
    pub fn start_all_to_all<T: Element>(&self, data: &[T]) -> Result<Request<Vec<T>>> {
        let _call = observed::enter_with("MPI_Ialltoall", || packed_size(data) / self.size());
        self.start_plan::<T, _>(self.plan_all_to_all(Outgoing::copying(data), data.len())?)
    }

    fn plan_all_gather<T: Element>(&self, own: Outgoing, len: usize) -> Result<Filling<T>> {
        let send = Some(own.region());
        self.plan_filling(own, len.saturating_mul(self.size()), |receive| Call::Allgather { send, receive })
    }

    fn plan_all_to_all<T: Element>(&self, own: Outgoing, len: usize) -> Result<Filling<T>> {
        self.share_of(len)?;
        let send = Some(self.equal_blocks(&own.region()));
        self.plan_filling(own, len, |receive| Call::Alltoall { send, receive })
    }

    /// A call that reads `own`, and writes a block from each rank into a new vector of `len` elements.
    fn plan_filling<T: Element>(
        &self,
        own: Outgoing,
        len: usize,
        call: impl FnOnce(Blocks) -> Call,
    ) -> Result<Filling<T>> {
        let mut all = Fresh::new(len)?;
        // SAFETY: `finish` keeps the vector until the call has ended.
        let call = call(self.equal_blocks(&unsafe { all.region() }));
        let finish = Box::new(move || {
            drop(own);
            // SAFETY: this runs only if the call succeeded.
            unsafe { all.into_vec() }
        });
        Ok(Plan { call, finish })
    }
}
