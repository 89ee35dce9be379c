//! Put, get and the accumulating calls: their checks, before the target's endpoint carries them out.
//!
//! As with a message, the side that receives may have more room than the other has data.

use ferry_datatype::{Operation, Region};
use ferry_transport::rma::LockKind;

use super::am::CompletedBy;
use super::bounds::Place;
use super::endpoint::Endpoint;
use super::epoch::{Epoch, out_of_turn};
use super::state::{EpochState, Flavor, Window};
use super::update::Update;
use crate::{Error, ErrorClass, Request, Result};

impl Window {
    #[inline(always)]
    pub fn put(&self, data: &Region, to: Place<'_>) -> Result<()> {
        if let Some(endpoint) = self.open_endpoint(to.rank, EpochState::Active)
            && endpoint.try_put(data, to)
        {
            return Ok(());
        }
        self.put_slow(data, to, CompletedBy::Synchronisation).map(drop)
    }

    #[inline(always)]
    pub fn get(&self, space: &Region, from: Place<'_>) -> Result<()> {
        if let Some(endpoint) = self.open_endpoint(from.rank, EpochState::Active)
            && endpoint.try_get(space, from)
        {
            return Ok(());
        }
        self.get_slow(space, from, CompletedBy::Synchronisation).map(drop)
    }

    /// Accumulates. The update's regions must consist of the target's type of element.
    #[inline(always)]
    pub fn update(&self, update: Update<'_>, at: Place<'_>) -> Result<()> {
        if let Some(endpoint) = self.open_endpoint(at.rank, EpochState::Active)
            && endpoint.try_atomic(&self.resources, update, at)?
        {
            return Ok(());
        }
        self.update_slow(update, at, CompletedBy::Synchronisation).map(drop)
    }

    /// Adds to one 64-bit integer, which is the commonest update. `None` where it takes [`update`](Self::update).
    #[inline(always)]
    pub fn fetch_add(&self, amount: impl FnOnce() -> u64, at: Place<'_>) -> Option<u64> {
        self.open_endpoint(at.rank, EpochState::Active)?.try_fetch_add(&self.resources, amount, at)
    }

    /// Starts a put. The request ends when `data` may be changed, which is before the target has it.
    pub fn start_put(&self, data: &Region, to: Place<'_>) -> Result<Request> {
        self.put_slow(data, to, CompletedBy::Request)
    }

    pub fn start_get(&self, space: &Region, from: Place<'_>) -> Result<Request> {
        self.get_slow(space, from, CompletedBy::Request)
    }

    pub fn start_update(&self, update: Update<'_>, at: Place<'_>) -> Result<Request> {
        match self.update_slow(update, at, CompletedBy::Request)? {
            // It may have been passed over.
            Request::SENT => self.check_alive().map(|()| Request::SENT),
            request => Ok(request),
        }
    }

    /// Exposes more memory in a dynamic window.
    ///
    /// # Safety
    /// The memory must stay readable and writable until it is detached, or the window is freed.
    pub unsafe fn attach(&self, base: *mut u8, size: usize) -> Result<()> {
        self.require_dynamic()?;
        ferry_transport::mark_filled_elsewhere(base, size);
        self.resources.change_attachments(|attachments| attachments.attach(base as usize, size))
    }

    pub fn detach(&self, base: *const u8) -> Result<()> {
        self.require_dynamic()?;
        self.resources.change_attachments(|attachments| attachments.detach(base as usize))
    }

    #[inline(never)]
    fn put_slow(&self, data: &Region, to: Place<'_>, completion: CompletedBy) -> Result<Request> {
        check_room(("the origin", data.len()), ("the target", to.size()))?;
        let _accessing = self.begin_access()?;
        self.endpoint_for(to)?.put(&self.resources, data, to, completion)
    }

    #[inline(never)]
    fn get_slow(&self, space: &Region, from: Place<'_>, completion: CompletedBy) -> Result<Request> {
        check_room(("the target", from.size()), ("the origin", space.len()))?;
        let _accessing = self.begin_access()?;
        self.endpoint_for(from)?.get(&self.resources, &space.clone().truncated(from.size()), from, completion)
    }

    #[inline(never)]
    fn update_slow(&self, update: Update<'_>, at: Place<'_>, completion: CompletedBy) -> Result<Request> {
        let operand = if update.operation == Operation::NoOp { &Region::EMPTY } else { update.operand };
        check_room(("the origin", operand.len()), ("the target", at.size()))?;
        check_room(("the target", at.size()), ("the result", update.result.map_or(usize::MAX, Region::len)))?;
        let kernel = update.kernel(at.datatype)?;
        let _accessing = self.begin_access()?;
        self.endpoint_for(at)?.atomic(&self.resources, (Update { operand, ..update }, kernel), at, completion)
    }

    /// A target's endpoint, opened for the epoch if need be.
    #[inline(always)]
    fn endpoint_for(&self, place: Place<'_>) -> Result<&Endpoint> {
        let target = self.target(place.rank);
        if !target.allows(EpochState::Active) {
            self.open(place)?;
        }
        Ok(&target.endpoint)
    }

    /// Opens a target for its first access, if the epoch allows that.
    #[inline(never)]
    fn open(&self, place: Place<'_>) -> Result<()> {
        let (rank, target, mut epochs) = (place.rank, self.target(place.rank), self.epochs());
        if target.access() != EpochState::Closed {
            drop(epochs);
            self.runtime().wait_until(|| (target.access() != EpochState::Opening).then_some(()));
            return Ok(());
        }
        let why = match epochs.access {
            Epoch::Fence => {
                epochs.touched.push(rank);
                target.set_access(EpochState::Active);
                return Ok(());
            }
            Epoch::LockAll { checked } => return self.take_lock(epochs, rank, LockKind::Shared, checked),
            Epoch::None => "call MPI_Win_fence, MPI_Win_start, MPI_Win_lock or MPI_Win_lock_all first",
            Epoch::Start => "it is not in the group that MPI_Win_start was given",
            Epoch::Locks => "lock it first",
        };
        let (offset, size) = (target.endpoint.bounds.offset(place.displacement), target.endpoint.bounds.size);
        Err(out_of_turn(format!(
            "no epoch is open on target rank {rank}, for offset {offset} of its window of {size} bytes; {why}"
        )))
    }

    fn require_dynamic(&self) -> Result<()> {
        if self.flavor != Flavor::Dynamic {
            let message = "win is not dynamic; make it with MPI_Win_create_dynamic";
            return Err(Error::new(ErrorClass::RmaFlavor, message));
        }
        Ok(())
    }
}

#[inline(always)]
fn check_room((source, len): (&str, usize), (sink, room): (&str, usize)) -> Result<()> {
    if len <= room {
        return Ok(());
    }
    let message =
        format!("{source} has {len} bytes, and {sink} has room for {room}; make their counts agree");
    Err(Error::new(ErrorClass::Truncate, message))
}
