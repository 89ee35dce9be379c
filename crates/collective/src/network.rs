use std::mem::MaybeUninit;

use ferry_datatype::Region;

use crate::{Area, Choices, NoMemory, Placement};

/// One rank's view of a communicator for the length of one collective call.
///
/// Messages between two ranks match in the order in which they were started, and never match another
/// call's. A transfer that fails still completes: the network keeps the first error and reports it when the
/// call ends, so that one rank's mistake neither strands the others nor frees a buffer that is in use.
pub trait Network {
    /// A send or receive that is under way whether or not it is polled.
    type Transfer: Future<Output = ()>;

    fn rank(&self) -> usize;

    /// Ranks in the local group.
    fn size(&self) -> usize;

    /// Ranks in an intercommunicator's other group, which are addressed from `size()` up; otherwise zero.
    fn remote_size(&self) -> usize;

    /// Where the local group's ranks run.
    fn placement(&self) -> &Placement;

    fn choices(&self) -> &Choices;

    /// Whether this host's ranks outnumber their processors. They all give the same answer.
    fn is_crowded(&self) -> bool;

    /// Starts a send. `data` stays valid until the transfer completes.
    fn send(&self, to: usize, data: Region) -> Self::Transfer;

    /// Starts a receive. `space` stays valid until the transfer completes.
    fn receive(&self, from: usize, space: Region) -> Self::Transfer;

    /// The memory shared by the group's ranks on this host. For any one call, all of them give it or none
    /// does, and no two calls that were given it run at once on one rank.
    fn area(&self) -> Option<&Area>;

    /// As [`Region::pack_uninit`], into the area. A network may know of faster stores for other cores to read.
    #[inline]
    fn pack_for_peers(&self, region: &Region, offset: usize, out: &mut [MaybeUninit<u8>]) {
        region.pack_uninit(offset, out);
    }

    /// Completes once `ready`, which reads the area, returns true.
    fn until(&self, ready: impl FnMut() -> bool + Send + Unpin) -> impl Future<Output = ()>;

    /// If `rank` sleeps, asks `can_go_on` whether to make it look at the area again. A rank that is going to
    /// sleep either counts as asleep here, or sees the caller's earlier stores in its last look.
    fn wake_if(&self, rank: usize, can_go_on: impl FnOnce() -> bool);

    /// Records an error that no transfer saw.
    fn fail(&self, mismatch: Mismatch);

    /// Records that this rank left the call early, with no transfer under way.
    fn fail_for_memory(&self, error: NoMemory);

    /// Stands for the type of this rank's elements, or is zero. A call that has one takes only exact sizes, and
    /// gives no uninitialised byte even when it fails.
    fn fingerprint(&self) -> u32 {
        0
    }

    /// Records an error if another rank's fingerprint is at odds with this one's.
    fn compare_fingerprint(&self, _rank: usize, _theirs: u32) {}
}

/// The ranks disagree about a size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Mismatch {
    /// `from` is this rank where its own two buffers differ.
    #[error("rank {from} gave {sent} bytes where this rank's count and datatype make {expected}")]
    Seen { from: usize, sent: usize, expected: usize },
    #[error("rank {by} found that the ranks gave different numbers of bytes")]
    Reported { by: usize },
}
