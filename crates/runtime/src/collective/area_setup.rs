//! Gives a busy communicator its shared area on each host.
//!
//! Ranks count their blocking collectives, so all come to make the area in the same call. Either all of a
//! host's ranks then have it, or none has and they go on with messages, which give the same results.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ferry_collective::{Area, Call};
use ferry_datatype::Region;

use super::area::HostArea;
use super::tag::Tag;
use crate::{Comm, SendMode};

/// Making an area costs about as much as a hundred small calls, so a communicator must show that it is busy.
const CALLS_BEFORE_AREA: u64 = 8;

/// Making an area also synchronises. A call that would not have done so makes one only after this many times
/// as long, for the sake of programs that wrongly count on a root not waiting.
const ROOTED_DELAY: u64 = 4;

/// The most areas that a rank is part of at once, which bounds its shared memory.
const MOST_AREAS: usize = 16;

/// The communicator's area, once it has one. Call it once for each blocking collective.
#[inline]
pub(super) fn area_for<'a>(comm: &'a Comm, call: &Call) -> Option<&'a Area> {
    comm.collectives().area.get().or_else(|| make_if_due(comm, call)).map(|shared| &shared.area)
}

#[inline(never)]
fn make_if_due<'a>(comm: &'a Comm, call: &Call) -> Option<&'a Arc<HostArea>> {
    let state = comm.collectives();
    let calls = state.calls.load(Relaxed) + 1;
    state.calls.store(calls, Relaxed);
    let synchronises = matches!(call, Call::Barrier | Call::Allreduce { .. } | Call::Allgather { .. });
    let due = CALLS_BEFORE_AREA << state.refusals.load(Relaxed);
    if calls < due * if synchronises { 1 } else { ROOTED_DELAY } {
        return None;
    }
    let Some(area) = make(comm).map(Arc::new) else {
        state.refusals.fetch_add(1, Relaxed);
        return None;
    };
    comm.runtime().contexts().set_area(comm.context(), Arc::downgrade(&area));
    Some(state.area.get_or_init(|| area))
}

/// The host's lowest rank allocates, the others say whether they could map it, and it tells them the result.
fn make(comm: &Comm) -> Option<HostArea> {
    let (runtime, rank) = (comm.runtime(), comm.rank() as usize);
    let host = runtime.shared_memory().filter(|_| comm.remote_group().is_none())?;
    let mates =
        comm.placement().mates(rank).map_or_else(|| (0..comm.size() as usize).collect(), <[_]>::to_vec);
    let (&leader, others) = mates.split_first().filter(|(_, others)| !others.is_empty())?;
    let (bytes, live) = (Area::bytes(mates.len()), &runtime.platform().collectives.live_areas);

    let offset = if rank == leader { host.allocate_segment(bytes) } else { receive_word(comm, leader) };
    let segment =
        (live.load(Relaxed) < MOST_AREAS).then(|| host.attach_segment(offset, bytes).ok()).flatten();
    let mut all_mapped = segment.is_some();
    if rank == leader {
        others.iter().for_each(|&mate| send_word(comm, mate, offset));
        others.iter().for_each(|&mate| all_mapped &= receive_word(comm, mate) != 0);
        others.iter().for_each(|&mate| send_word(comm, mate, all_mapped.into()));
    } else {
        send_word(comm, leader, all_mapped.into());
        all_mapped = receive_word(comm, leader) != 0;
    }

    let segment = segment.filter(|_| all_mapped)?;
    let members = mates.iter().map(|&mate| comm.group().peer(mate as u32)).collect();
    // SAFETY: the leader has just allocated the segment, and every member has attached it.
    unsafe { HostArea::new(segment, members, live.clone()) }
}

fn send_word(comm: &Comm, rank: usize, mut word: u64) {
    // SAFETY: the send blocks, so the word outlives it.
    let data = unsafe { Region::bytes((&raw mut word).cast(), size_of::<u64>()) };
    // A failure shows in the collective that follows.
    let _ = comm.collective_channel().send(data, rank as u32, Tag::MAKING_AREA.0, SendMode::Standard);
}

fn receive_word(comm: &Comm, rank: usize) -> u64 {
    let mut word = 0;
    // SAFETY: the receive blocks, so the word outlives it.
    let space = unsafe { Region::bytes((&raw mut word).cast(), size_of::<u64>()) };
    comm.collective_channel().receive(space, Some(rank as u32), Some(Tag::MAKING_AREA.0));
    word
}
