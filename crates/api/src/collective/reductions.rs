//! Collectives that combine the ranks' elements, position by position.

use ferry_datatype::Region;
use ferry_runtime::Call;

use super::Plan;
use crate::op::{self, Op};
use crate::transfer::{Fresh, Incoming, Outgoing, packed_size};
use crate::{Buffer, BufferMut, Comm, Element, Request, Result, observed};

/// Where the result is an owned copy of `data`, one element gives one element, and a slice gives a `Vec`.
impl Comm {
    /// Combines all ranks' elements, and gives every rank the result. Collective. [`op`] has an example.
    #[inline]
    #[track_caller]
    pub fn all_reduce<T: Element, B>(&self, data: &B, op: impl Op<T>) -> Result<B::Owned>
    where
        B: Buffer<Element = T> + ToOwned<Owned: BufferMut<Element = T>> + ?Sized,
    {
        let _call = observed::enter_with("MPI_Allreduce", || packed_size(data));
        let mut result = data.to_owned();
        self.all_reduce_in_place(&mut result, op).map(|()| result)
    }

    /// Like [`all_reduce`](Self::all_reduce), but the result replaces `data`.
    #[inline]
    #[track_caller]
    pub fn all_reduce_in_place<B: BufferMut + ?Sized>(
        &self,
        data: &mut B,
        op: impl Op<B::Element>,
    ) -> Result<()> {
        let _call = observed::enter_with("MPI_Allreduce", || packed_size(data));
        self.in_place(data, |receive| Call::Allreduce { send: None, receive, reducer: op::reducer(op) })
    }

    /// Starts an [`all_reduce_in_place`](Self::all_reduce_in_place), which owns `data` and gives it back.
    #[track_caller]
    pub fn start_all_reduce<B>(&self, mut data: B, op: impl Op<B::Element>) -> Result<Request<B>>
    where
        B: BufferMut + Send + 'static,
    {
        let _call = observed::enter_with("MPI_Iallreduce", || packed_size(&data));
        // SAFETY: the request keeps both until the call has ended.
        let incoming = unsafe { Incoming::owning(&mut data, true) };
        let call = Call::Allreduce { send: None, receive: incoming.region(), reducer: op::reducer(op) };
        let finish = move || incoming.deliver(&mut data, usize::MAX).map(|()| data);
        self.start_plan::<B::Element, _>(Plan { call, finish })
    }

    /// Combines all ranks' elements, and gives the root the result and the others `None`. Collective.
    #[track_caller]
    pub fn reduce<T: Element, B>(&self, root: usize, data: &B, op: impl Op<T>) -> Result<Option<B::Owned>>
    where
        B: Buffer<Element = T> + ToOwned<Owned: BufferMut<Element = T>> + ?Sized,
    {
        let _call = observed::enter_with("MPI_Reduce", || packed_size(data));
        let (is_root, root, reducer) = (self.rank() == root, self.root(root)?, op::reducer(op));
        if is_root {
            let mut result = data.to_owned();
            self.in_place(&mut result, |receive| Call::Reduce { send: None, receive, reducer, root })?;
            return Ok(Some(result));
        }
        // SAFETY: the call ends before the borrow does.
        let own = unsafe { Outgoing::borrowing(data) };
        let call = Call::Reduce { send: Some(own.region()), receive: Region::EMPTY, reducer, root };
        self.perform::<T>(&call).map(|()| None)
    }

    /// Combines all ranks' elements, and gives each rank an equal share of the result. Collective.
    #[track_caller]
    pub fn reduce_scatter<T: Element>(&self, data: &[T], op: impl Op<T>) -> Result<Vec<T>> {
        let _call = observed::enter_with("MPI_Reduce_scatter_block", || packed_size(data));
        let mut share = Fresh::new(self.share_of(data.len())?)?;
        // SAFETY: the call ends before the borrow does, and fills the vector if it succeeds.
        unsafe {
            let (own, receive) = (Outgoing::borrowing(data), share.region());
            let lengths = vec![receive.len(); self.size()];
            self.perform::<T>(&Call::ReduceScatter {
                send: own.region(),
                receive,
                lengths,
                reducer: op::reducer(op),
            })?;
            share.into_vec()
        }
    }

    /// Combines the elements of the ranks up to and including this one. Collective.
    #[track_caller]
    pub fn scan<T: Element, B>(&self, data: &B, op: impl Op<T>) -> Result<B::Owned>
    where
        B: Buffer<Element = T> + ToOwned<Owned: BufferMut<Element = T>> + ?Sized,
    {
        let _call = observed::enter_with("MPI_Scan", || packed_size(data));
        self.scan_copy(data.to_owned(), op, true)
    }

    /// Combines the elements of the ranks before this one, so rank 0 gets `None`. Collective.
    #[track_caller]
    pub fn exclusive_scan<T: Element, B>(&self, data: &B, op: impl Op<T>) -> Result<Option<B::Owned>>
    where
        B: Buffer<Element = T> + ToOwned<Owned: BufferMut<Element = T>> + ?Sized,
    {
        let _call = observed::enter_with("MPI_Exscan", || packed_size(data));
        self.scan_copy(data.to_owned(), op, false).map(|result| (self.rank() > 0).then_some(result))
    }

    fn scan_copy<B: BufferMut>(&self, mut data: B, op: impl Op<B::Element>, inclusive: bool) -> Result<B> {
        let reducer = op::reducer(op);
        self.in_place(&mut data, |receive| Call::Scan { send: None, receive, reducer, inclusive })
            .map(|()| data)
    }

    #[inline(always)]
    fn in_place<B: BufferMut + ?Sized>(&self, data: &mut B, call: impl FnOnce(Region) -> Call) -> Result<()> {
        // SAFETY: the call ends before the borrow does.
        let incoming = unsafe { Incoming::borrowing(data, true) };
        self.perform::<B::Element>(&call(incoming.region()))?;
        incoming.deliver(data, usize::MAX)
    }
}
