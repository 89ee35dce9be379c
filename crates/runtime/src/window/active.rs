//! Active-target synchronisation: fence, and post, start, complete and wait.

use std::sync::MutexGuard;

use ferry_datatype::Region;

use super::am::{Signal, tag};
use super::epoch::{Epoch, Epochs, out_of_turn};
use super::state::{EpochState, Flavor, Window};
use crate::{Error, ErrorClass, Group, Result, SendMode};

impl Window {
    /// Completes every rank's accesses. More may follow if `opens`.
    pub fn fence(&self, opens: bool) -> Result<()> {
        let mut epochs = self.epochs();
        epochs.expect(matches!(epochs.access, Epoch::None | Epoch::Fence))?;
        epochs.expect_unexposed()?;
        epochs.access = if opens { Epoch::Fence } else { Epoch::None };
        // The other ranks are waiting, whether or not this one's accesses were refused.
        let other = self.comm().rank() ^ 1;
        if self.size() != 2 || self.target(other).endpoint.is_on_host() {
            let closed = self.close_touched(epochs);
            return self.comm().barrier().and(closed);
        }
        // With no third rank to wait for, a signal each way is the barrier.
        let closed = self.close_and_signal(epochs, Some(&[other]), Signal::Fence);
        self.comm().channel().receive(Region::EMPTY, Some(other), Some(tag::FENCE)).into_result().and(closed)
    }

    /// Lets `origins` access this rank. Unless `checked`, they know already, and start likewise.
    pub fn post(&self, origins: &Group, checked: bool) -> Result<()> {
        let (ranks, mut epochs) = (self.ranks_of(origins)?, self.epochs());
        epochs.expect_unexposed()?;
        let channel = self.comm().channel();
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
                self.comm().channel().receive(Region::EMPTY, Some(rank), Some(tag::POST)).into_result()?;
            }
            self.target(rank).set_access(EpochState::Active);
        }
        Ok(())
    }

    pub fn complete(&self) -> Result<()> {
        let mut epochs = self.epochs();
        if epochs.access != Epoch::Start {
            return Err(out_of_turn("no start is open; call MPI_Win_start first"));
        }
        epochs.access = Epoch::None;
        self.close_and_signal(epochs, None, Signal::Complete)
    }

    /// Waits for the origins of the last post to complete.
    pub fn wait(&self) -> Result<()> {
        self.runtime().wait_until(|| self.end_exposure())
    }

    /// As [`wait`](Self::wait), if that would not block.
    pub fn test(&self) -> Result<bool> {
        self.runtime().test(|| self.end_exposure()).map_or(Ok(false), |ended| ended.map(|()| true))
    }

    /// Ends the exposure epoch, if every origin has completed.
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
        Some(self.check_alive())
    }

    /// Ends the epoch, and signals `ranks`, or else its targets. Each gets the signal after its accesses are in its memory.
    fn close_and_signal(
        &self,
        mut epochs: MutexGuard<'_, Epochs>,
        ranks: Option<&[u32]>,
        signal: Signal,
    ) -> Result<()> {
        let (touched, origin) = (std::mem::take(&mut epochs.touched), &self.resources.origin);
        drop(epochs);
        let ranks = ranks.unwrap_or(&touched).iter().copied();
        let in_line = ranks.clone().filter(|rank| self.signal_follows_accesses(*rank));
        for target in in_line.clone().map(|rank| self.target(rank)) {
            origin.start_signal(&target.endpoint.bounds, signal);
            target.set_access(EpochState::Closed);
        }
        let closed = self.close(touched.iter().copied().filter(|rank| !self.signal_follows_accesses(*rank)));
        let mut others = ranks.filter(|rank| !self.signal_follows_accesses(*rank));
        let signalled = others.try_for_each(|rank| self.signal(rank, signal.tag()));
        in_line.map(|rank| origin.wait(rank)).fold(signalled.and(closed), Result::and)
    }

    /// Whether all accesses to a target are active messages that it cannot refuse. A signal can then follow them, which
    /// saves the round trip of a flush.
    fn signal_follows_accesses(&self, rank: u32) -> bool {
        !self.target(rank).endpoint.is_on_host()
            && self.resources.registrations.is_empty()
            && self.flavor != Flavor::Dynamic
    }

    fn signal(&self, rank: u32, tag: u32) -> Result<()> {
        self.runtime().free(self.comm().channel().isend(Region::EMPTY, rank, tag, SendMode::Standard))
    }

    fn ranks_of(&self, group: &Group) -> Result<Vec<u32>> {
        let find = |(member, peer)| {
            self.comm().group().rank_of(peer).ok_or_else(|| {
                Error::new(ErrorClass::Group, format!("rank {member} of group is not in the window's group"))
            })
        };
        group.peers().enumerate().map(find).collect()
    }
}
