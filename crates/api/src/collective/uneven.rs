//! Collectives in which each rank has its own count. The counts travel first.

use ferry_runtime::{Blocks, Call};

use crate::transfer::{self, Fresh, Outgoing, packed_size};
use crate::{Buffer, Comm, Element, Error, Result, observed};

/// The new vectors that a call fills, one from each rank.
struct Arrivals<T>(Vec<Fresh<T>>);

impl Comm {
    /// Makes every rank's vector a copy of the root's, whatever its length. Collective.
    #[track_caller]
    pub fn broadcast_vec<T: Element>(&self, root: usize, data: &mut Vec<T>) -> Result<()> {
        let _call = observed::enter_with("MPI_Bcast", || packed_size(data));
        let mut len = data.len();
        self.broadcast(root, &mut len)?;
        if self.rank() == root {
            return self.broadcast(root, data);
        }
        let mut copy = Fresh::new(len)?;
        // SAFETY: the call ends first, and fills the vector if it succeeds.
        unsafe {
            self.perform::<T>(&Call::Broadcast { buffer: copy.region(), root: self.root(root)? })?;
            copy.into_vec().map(|copy| *data = copy)
        }
    }

    /// Gives the root each rank's elements, however many, and the others `None`. Collective.
    #[track_caller]
    pub fn gather_vecs<B: Buffer + ?Sized>(
        &self,
        root: usize,
        data: &B,
    ) -> Result<Option<Vec<Vec<B::Element>>>> {
        let _call = observed::enter_with("MPI_Gatherv", || packed_size(data));
        let mut arrivals = Arrivals::new(&self.gather(root, &transfer::len(data))?.unwrap_or_default())?;
        // SAFETY: the call ends before the borrow does, and fills the vectors if it succeeds.
        unsafe {
            let own = Outgoing::borrowing(data);
            let call =
                Call::Gather { send: Some(own.region()), receive: arrivals.blocks(), root: self.root(root)? };
            self.perform::<B::Element>(&call)?;
            (self.rank() == root).then(|| arrivals.into_vecs()).transpose()
        }
    }

    /// Gives each rank its own of the root's `parts`. The other ranks' `parts` are ignored. Collective.
    #[track_caller]
    pub fn scatter_vecs<T: Element>(&self, root: usize, parts: &[impl AsRef<[T]>]) -> Result<Vec<T>> {
        let _call = observed::enter_with("MPI_Scatterv", || {
            parts.iter().map(|part| packed_size(part.as_ref())).sum()
        });
        let parts = if self.rank() == root { self.one_for_each(parts)? } else { Vec::new() };
        let mut len = 0;
        self.scatter(root, &lengths(&parts), &mut len)?;
        let mut own = Fresh::new(len)?;
        // SAFETY: the call ends before the borrows do, and fills the vector if it succeeds.
        unsafe {
            let (_kept, send) = departures(&parts);
            self.perform::<T>(&Call::Scatter { send, receive: Some(own.region()), root: self.root(root)? })?;
            own.into_vec()
        }
    }

    /// Gives every rank each rank's elements, however many. Collective.
    #[track_caller]
    pub fn all_gather_vecs<B: Buffer + ?Sized>(&self, data: &B) -> Result<Vec<Vec<B::Element>>> {
        let _call = observed::enter_with("MPI_Allgatherv", || packed_size(data));
        let mut arrivals = Arrivals::new(&self.all_gather(&transfer::len(data))?)?;
        // SAFETY: the call ends before the borrow does, and fills the vectors if it succeeds.
        unsafe {
            let own = Outgoing::borrowing(data);
            self.perform::<B::Element>(&Call::Allgather {
                send: Some(own.region()),
                receive: arrivals.blocks(),
            })?;
            arrivals.into_vecs()
        }
    }

    /// Sends `parts[i]` to rank `i`, and gives what each rank sent to this one. Collective.
    ///
    /// ```
    /// ferry::run_on(3, |world| {
    ///     let parts: Vec<_> = (0..3).map(|to| vec![world.rank(); to]).collect();
    ///     let arrived = world.all_to_all_vecs(&parts)?;
    ///     assert_eq!(arrived, [0, 1, 2].map(|from| vec![from; world.rank()]));
    ///     Ok(())
    /// })?;
    /// # Ok::<(), ferry::Error>(())
    /// ```
    #[track_caller]
    pub fn all_to_all_vecs<T: Element>(&self, parts: &[impl AsRef<[T]>]) -> Result<Vec<Vec<T>>> {
        let _call = observed::enter_with("MPI_Alltoallv", || {
            parts.iter().map(|part| packed_size(part.as_ref())).sum()
        });
        let parts = self.one_for_each(parts)?;
        let mut arrivals = Arrivals::new(&self.all_to_all(&lengths(&parts))?)?;
        // SAFETY: the call ends before the borrows do, and fills the vectors if it succeeds.
        unsafe {
            let (_kept, send) = departures(&parts);
            self.perform::<T>(&Call::Alltoall { send: Some(send), receive: arrivals.blocks() })?;
            arrivals.into_vecs()
        }
    }

    /// Asks each part for its slice once, since it could give another the next time.
    fn one_for_each<'a, T>(&self, parts: &'a [impl AsRef<[T]>]) -> Result<Vec<&'a [T]>> {
        let (given, ranks) = (parts.len(), self.size());
        let refuse =
            || Error::argument(format!("there are {given} parts for {ranks} ranks; give one for each"));
        (given == ranks).then(|| parts.iter().map(AsRef::as_ref).collect()).ok_or_else(refuse)
    }
}

impl<T: Element> Arrivals<T> {
    fn new(lengths: &[usize]) -> Result<Self> {
        lengths.iter().map(|len| Fresh::new(*len)).collect::<Result<_>>().map(Self)
    }

    /// # Safety
    /// As for [`Fresh::region`].
    unsafe fn blocks(&mut self) -> Blocks {
        // SAFETY: the caller's contract.
        Blocks::varying(self.0.iter_mut().map(|fresh| unsafe { fresh.region() }).collect())
    }

    /// # Safety
    /// As for [`Fresh::into_vec`].
    unsafe fn into_vecs(self) -> Result<Vec<Vec<T>>> {
        // SAFETY: the caller's contract.
        self.0.into_iter().map(|fresh| unsafe { fresh.into_vec() }).collect()
    }
}

fn lengths<T>(parts: &[&[T]]) -> Vec<usize> {
    parts.iter().map(|part| part.len()).collect()
}

/// # Safety
/// As for [`Outgoing::borrowing`].
unsafe fn departures<T: Element>(parts: &[&[T]]) -> (Vec<Outgoing>, Blocks) {
    // SAFETY: the caller's contract.
    let kept: Vec<_> = parts.iter().map(|part| unsafe { Outgoing::borrowing(*part) }).collect();
    let blocks = Blocks::varying(kept.iter().map(Outgoing::region).collect());
    (kept, blocks)
}
