//! Which accesses are allowed now, and the synchronisation that targets take part in: fence, and post and start.
//!
//! A fence and `lock_all` open each target at its first use, so closing an epoch costs by the targets touched.

use std::sync::MutexGuard;

use ferry_datatype::Region;

use super::order::tag;
use super::{Access, LockKind, Place, Window, guard};
use crate::{Error, ErrorClass, Group, Mode, Request, Result};

#[derive(Default)]
pub(super) struct Epochs {
    pub access: Epoch,
    /// The targets that are not closed.
    pub touched: Vec<u32>,
    pub null_locks: usize,
    /// After a post: a receive for each origin that has yet to complete.
    exposure: Option<Vec<Request>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Epoch {
    #[default]
    None,
    /// A fence opens one only if an access follows it.
    Fence,
    Start,
    Locks,
    LockAll {
        checked: bool,
    },
}

impl Window {
    /// Completes every rank's accesses. More may follow if `opens`.
    pub fn fence(&self, opens: bool) -> Result<()> {
        let mut epochs = self.epochs();
        epochs.expect(matches!(epochs.access, Epoch::None | Epoch::Fence))?;
        epochs.expect_unexposed()?;
        epochs.access = if opens { Epoch::Fence } else { Epoch::None };
        let closed = self.close_touched(epochs);
        // The other ranks are waiting, whether or not this one's accesses were refused.
        self.comm.barrier().and(closed)
    }

    /// Lets `origins` access this rank. Unless `checked`, they know already, and start likewise.
    pub fn post(&self, origins: &Group, checked: bool) -> Result<()> {
        let (ranks, mut epochs) = (self.ranks_of(origins)?, self.epochs());
        epochs.expect_unexposed()?;
        let channel = self.comm.channel();
        let completion = |rank: &u32| channel.ireceive(Region::EMPTY, Some(*rank), Some(tag::COMPLETE));
        epochs.exposure = Some(ranks.iter().map(completion).collect());
        ranks.iter().filter(|_| checked).try_for_each(|rank| self.signal(*rank, tag::POST))
    }

    /// Waits for each of `targets` to post, if `checked`.
    pub fn start(&self, targets: &Group, checked: bool) -> Result<()> {
        let (ranks, mut epochs) = (self.ranks_of(targets)?, self.epochs());
        epochs.expect(epochs.is_idle())?;
        epochs.access = Epoch::Start;
        epochs.touched.clone_from(&ranks);
        drop(epochs);
        for rank in ranks {
            if checked {
                self.comm.channel().receive(Region::EMPTY, Some(rank), Some(tag::POST)).into_result()?;
            }
            self.target(rank).set_access(Access::Active);
        }
        Ok(())
    }

    pub fn complete(&self) -> Result<()> {
        let mut epochs = self.epochs();
        if epochs.access != Epoch::Start {
            return Err(out_of_turn("no start is open; call MPI_Win_start first"));
        }
        epochs.access = Epoch::None;
        let ranks = epochs.touched.clone();
        let closed = self.close_touched(epochs);
        ranks.iter().try_for_each(|rank| self.signal(*rank, tag::COMPLETE)).and(closed)
    }

    /// Waits for the origins of the last post to complete.
    pub fn wait(&self) -> Result<()> {
        self.runtime().wait_until(|| self.end_exposure())
    }

    /// As [`wait`](Self::wait), if that would not block.
    pub fn test(&self) -> Result<bool> {
        self.runtime().test(|| self.end_exposure()).map_or(Ok(false), |ended| ended.map(|()| true))
    }

    /// Whether this rank has no access open, so that the window can end.
    pub fn is_idle(&self) -> bool {
        let epochs = self.epochs();
        epochs.is_idle() && epochs.exposure.is_none()
    }

    pub(super) fn epochs(&self) -> MutexGuard<'_, Epochs> {
        guard(&self.epochs)
    }

    /// Opens a target for its first access, if the epoch allows that.
    #[inline(never)]
    pub(super) fn open(&self, place: Place<'_>) -> Result<()> {
        let (rank, target, mut epochs) = (place.rank, self.target(place.rank), self.epochs());
        if target.access() != Access::Closed {
            drop(epochs);
            self.runtime().wait_until(|| (target.access() != Access::Opening).then_some(()));
            return Ok(());
        }
        let why = match epochs.access {
            Epoch::Fence => {
                epochs.touched.push(rank);
                target.set_access(Access::Active);
                return Ok(());
            }
            Epoch::LockAll { checked } => return self.take_lock(epochs, rank, LockKind::Shared, checked),
            Epoch::None => "call MPI_Win_fence, MPI_Win_start, MPI_Win_lock or MPI_Win_lock_all first",
            Epoch::Start => "it is not in the group that MPI_Win_start was given",
            Epoch::Locks => "lock it first",
        };
        let (offset, size) = (target.offset(place.displacement), target.size);
        Err(out_of_turn(format!(
            "no epoch is open on target rank {rank}, for offset {offset} of its window of {size} bytes; {why}"
        )))
    }

    /// Ends the accesses to every target of the epoch.
    pub(super) fn close_touched(&self, mut epochs: MutexGuard<'_, Epochs>) -> Result<()> {
        let touched = std::mem::take(&mut epochs.touched);
        drop(epochs);
        self.close(&touched)
    }

    fn end_exposure(&self) -> Option<Result<()>> {
        let mut epochs = self.epochs();
        let Some(awaited) = &mut epochs.exposure else {
            return Some(Err(out_of_turn("no post is open; call MPI_Win_post first")));
        };
        while let Some(request) = awaited.last() {
            self.runtime().collect(*request).expect("only the window has the request")?;
            awaited.pop();
        }
        epochs.exposure = None;
        Some(Ok(()))
    }

    fn signal(&self, rank: u32, tag: u32) -> Result<()> {
        self.runtime().free(self.comm.channel().isend(Region::EMPTY, rank, tag, Mode::Standard))
    }

    fn ranks_of(&self, group: &Group) -> Result<Vec<u32>> {
        let find = |(member, peer)| {
            self.comm.group().rank_of(peer).ok_or_else(|| {
                Error::new(ErrorClass::Group, format!("rank {member} of group is not in the window's group"))
            })
        };
        group.peers().enumerate().map(find).collect()
    }
}

impl Epochs {
    /// Whether another kind of epoch may begin.
    pub fn is_idle(&self) -> bool {
        matches!(self.access, Epoch::None | Epoch::Fence) && self.touched.is_empty()
    }

    /// Blames the open epoch unless `is_allowed`.
    pub fn expect(&self, is_allowed: bool) -> Result<()> {
        Err(out_of_turn(match self.access {
            _ if is_allowed => return Ok(()),
            Epoch::None | Epoch::Fence => {
                "accesses since the last fence are open; call MPI_Win_fence first".into()
            }
            Epoch::Start => "a start is open; call MPI_Win_complete first".into(),
            Epoch::Locks => format!("rank {} is locked; call MPI_Win_unlock first", self.touched[0]),
            Epoch::LockAll { .. } => String::from("all ranks are locked; call MPI_Win_unlock_all first"),
        }))
    }

    fn expect_unexposed(&self) -> Result<()> {
        self.exposure.as_ref().map_or(Ok(()), |_| Err(out_of_turn("a post is open; call MPI_Win_wait first")))
    }
}

#[cold]
pub(super) fn out_of_turn(message: impl Into<String>) -> Error {
    Error::new(ErrorClass::RmaSync, message)
}
