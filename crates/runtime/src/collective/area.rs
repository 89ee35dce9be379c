//! Gives a busy communicator its shared area on each host.
//!
//! Ranks count their blocking collectives, so all come to make the area in the same call. Either all of a
//! host's ranks then have it, or none has and they go on with messages, which give the same results.

use std::ptr::NonNull;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ferry_collective::{Area, Call};
use ferry_datatype::Region;
use ferry_transport::{Segment, StoreChoice};

use super::network::Tag;
use crate::{Comm, Mode, Runtime};

/// Making an area costs about as much as a hundred small calls, so a communicator must show that it is busy.
const CALLS_BEFORE_AREA: u64 = 8;

/// Making an area also synchronises. A call that would not have done so makes one only after this many times
/// as long, for the sake of programs that wrongly count on a root not waiting.
const PATIENCE_WITH_ROOTS: u64 = 4;

/// The most areas that a rank is part of at once, which bounds its shared memory.
const MOST_AREAS: usize = 16;

#[derive(Default)]
pub(super) struct LazyArea {
    block: OnceLock<Box<Block>>,
    calls: AtomicU64,
    /// How often the host's ranks have declined. Each time doubles the wait.
    refusals: AtomicU64,
}

/// An area, and the segment that holds it.
struct Block {
    area: Area,
    stores: StoreChoice,
    _segment: Segment,
    runtime: Runtime,
}

impl LazyArea {
    /// Call it once for each blocking collective.
    #[inline]
    pub fn get(&self, comm: &Comm, call: &Call) -> Option<&Area> {
        self.block.get().map(|block| &block.area).or_else(|| self.count(comm, call))
    }

    /// How this rank stores into the area, once there is one.
    #[inline]
    pub fn stores(&self) -> Option<&StoreChoice> {
        self.block.get().map(|block| &block.stores)
    }

    #[inline(never)]
    fn count(&self, comm: &Comm, call: &Call) -> Option<&Area> {
        let calls = self.calls.load(Relaxed) + 1;
        self.calls.store(calls, Relaxed);
        let synchronises = matches!(call, Call::Barrier | Call::Allreduce { .. } | Call::Allgather { .. });
        let due = CALLS_BEFORE_AREA << self.refusals.load(Relaxed);
        if calls < due * if synchronises { 1 } else { PATIENCE_WITH_ROOTS } {
            return None;
        }
        let Some(block) = Block::agree(comm) else {
            self.refusals.fetch_add(1, Relaxed);
            return None;
        };
        Some(&self.block.get_or_init(|| block.into()).area)
    }
}

impl Block {
    /// The host's lowest rank allocates, the others say whether they could map it, and it gives the verdict.
    fn agree(comm: &Comm) -> Option<Self> {
        let (runtime, rank) = (comm.runtime(), comm.rank() as usize);
        let host = runtime.shared_memory().filter(|_| comm.remote_group().is_none())?;
        let mates =
            comm.placement().mates(rank).map_or_else(|| (0..comm.size() as usize).collect(), <[_]>::to_vec);
        let (&leader, others) = mates.split_first().filter(|(_, others)| !others.is_empty())?;
        let (ranks, live) = (mates.len(), &runtime.platform().collectives.live_areas);

        let offset =
            if rank == leader { host.allocate_segment(Area::bytes(ranks)) } else { hear(comm, leader) };
        let segment = (live.load(Relaxed) < MOST_AREAS)
            .then(|| host.attach_segment(offset, Area::bytes(ranks)).ok())
            .flatten();
        let mut all_mapped = segment.is_some();
        if rank == leader {
            others.iter().for_each(|&mate| tell(comm, mate, offset));
            others.iter().for_each(|&mate| all_mapped &= hear(comm, mate) != 0);
            others.iter().for_each(|&mate| tell(comm, mate, all_mapped.into()));
        } else {
            tell(comm, leader, all_mapped.into());
            all_mapped = hear(comm, leader) != 0;
        }

        let segment = segment.filter(|_| all_mapped)?;
        // SAFETY: a fresh segment is zeroed and aligned to a page, and the last rank to leave frees it.
        let area = unsafe { Area::new(NonNull::new(segment.as_ptr())?, ranks) };
        live.fetch_add(1, Relaxed);
        Some(Self { area, stores: StoreChoice::default(), _segment: segment, runtime: runtime.clone() })
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.runtime.platform().collectives.live_areas.fetch_sub(1, Relaxed);
    }
}

fn tell(comm: &Comm, rank: usize, mut word: u64) {
    // SAFETY: the send blocks, so the word outlives it.
    let data = unsafe { Region::bytes((&raw mut word).cast(), size_of::<u64>()) };
    // A failure shows in the collective that follows.
    let _ = comm.collective_channel().send(data, rank as u32, Tag::MAKING_AREA.0, Mode::Standard);
}

fn hear(comm: &Comm, rank: usize) -> u64 {
    let mut word = 0;
    // SAFETY: the receive blocks, so the word outlives it.
    let space = unsafe { Region::bytes((&raw mut word).cast(), size_of::<u64>()) };
    comm.collective_channel().receive(space, Some(rank as u32), Some(Tag::MAKING_AREA.0));
    word
}
