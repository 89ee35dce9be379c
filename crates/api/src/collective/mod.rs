//! Collectives.
//!
//! Each is a *typed* call of the runtime's, in which ranks check each other's types and counts as the data passes.
//! If it succeeds it has written all of its output, and if it fails it has written no uninitialised byte.

mod even;
mod reductions;
mod uneven;

use ferry_datatype::{Basic, Region};
use ferry_runtime::{Blocks, Call, Root, TypeSignature};

use crate::element::fingerprint::describe_mismatch;
use crate::request::Kind;
use crate::{Comm, Element, Error, Request, Result, observed};

/// A call, and what turns its buffers into a result. Where a call owns its buffers, `finish` has them.
struct Plan<F> {
    call: Call,
    finish: F,
}

impl Comm {
    /// Returns once every rank has called it. Collective.
    #[track_caller]
    pub fn barrier(&self) -> Result<()> {
        let _call = observed::enter("MPI_Barrier");
        self.in_turn(|| self.raw.barrier().map_err(Error::of))
    }

    /// Starts a [`barrier`](Self::barrier).
    #[track_caller]
    pub fn start_barrier(&self) -> Result<Request<()>> {
        let _call = observed::enter("MPI_Ibarrier");
        let raw = self.in_turn(|| Ok(self.raw.start_collective(Call::Barrier)))?;
        Ok(Request::new(raw, Kind::Other, |finished| finished.into_result().map(drop).map_err(Error::of)))
    }

    /// Every use of the call's memory is over when this returns.
    #[inline(always)]
    fn perform<T: Element>(&self, call: &Call) -> Result<()> {
        self.in_turn(|| self.raw.typed_collective(call, Some(signature::<T>())).map_err(Error::of))
    }

    fn perform_plan<T: Element, R>(&self, plan: Plan<impl FnOnce() -> Result<R>>) -> Result<R> {
        self.perform::<T>(&plan.call).and_then(|()| (plan.finish)())
    }

    fn start_plan<T: Element, R>(
        &self,
        plan: Plan<impl FnOnce() -> Result<R> + Send + 'static>,
    ) -> Result<Request<R>> {
        let Plan { call, finish } = plan;
        let raw = self.in_turn(|| Ok(self.raw.start_typed_collective(call, Some(signature::<T>()))))?;
        Ok(Request::new(raw, Kind::Other, |finished| {
            finished.into_result().map_err(Error::of).and_then(|_| finish())
        }))
    }

    #[inline(always)]
    fn root(&self, rank: usize) -> Result<Root> {
        self.check_rank(rank).map(|_| Root::Rank(rank))
    }

    /// How many of `len` elements each rank gets.
    fn share_of(&self, len: usize) -> Result<usize> {
        let (ranks, advice) = (self.size(), "for uneven shares, use the call whose name ends in `_vecs`");
        let refuse =
            || Error::argument(format!("{len} elements do not divide among {ranks} ranks; {advice}"));
        len.is_multiple_of(ranks).then_some(len / ranks).ok_or_else(refuse)
    }

    /// Cuts a region with no gaps into one equal block for each rank.
    fn equal_blocks(&self, region: &Region) -> Blocks {
        let start = region.as_contiguous().expect("a slice has no gaps");
        // SAFETY: the blocks are within the region, and are used as it would be.
        unsafe { Blocks::equal(start, region.len() / self.size(), Basic::Byte.datatype(), self.size()) }
    }
}

#[inline(always)]
fn signature<T: Element>() -> &'static TypeSignature {
    const { &TypeSignature { fingerprint: T::FINGERPRINT, describe_mismatch: describe_mismatch::<T> } }
}
