//! Reads, writes and atomics on memory that another rank has published, for windows.
//!
//! What is promised, among the operations of one origin on one (peer, rail):
//! - writes land in the order in which they were started;
//! - a read or an atomic follows all earlier writes, so when it is done they are in the target's memory.
//!
//! Nothing else is. A write or an atomic that is done may have reached only the target's adapter, and a write
//! may overtake an earlier read. Nothing is ordered across rails or with messages. An atomic is atomic only against
//! others by the same rail, not against the processor. Under libfabric the target must poll, as its helper does.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Release;

use ferry_protocol::{PeerId, Started};
use ferry_settings::Transport;
use serde::{Deserialize, Serialize};

use super::cache::Purpose;
use super::pool::Pool;
use super::region::{Extent, RemoteKeys};
use crate::codec::{decode, encode};

/// Memory that its owner has opened to the job's ranks, on each of its rails.
#[derive(Serialize, Deserialize)]
pub struct Published {
    pub(crate) transport: u8,
    pub(crate) remote_keys: RemoteKeys,
}

/// What one rail to a peer can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reach {
    pub largest: usize,
    /// Up to this size the bytes go through Ferry's own buffers, so the answer is never `Unable`.
    pub largest_certain: usize,
    pub has_atomics: bool,
}

pub struct Rma<'a> {
    pub kind: RmaKind,
    /// Any memory. An atomic puts the old value there.
    pub local: *mut u8,
    /// From 1 to [`Reach::largest`]. For an atomic it is 8, and the target's address a multiple of 8.
    pub len: usize,
    /// The local buffer that those bytes are part of. One registration serves all of it.
    pub whole: Range<usize>,
    pub memory: &'a Published,
    pub offset: usize,
    /// A poll adds 1, with release order, once the local memory is free, and holds what was fetched.
    pub done: &'a Arc<AtomicU64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RmaKind {
    Write,
    Read,
    FetchAdd(u64),
    CompareSwap { expected: u64, new: u64 },
}

pub(crate) trait OneSided {
    fn publish(&mut self, range: Range<usize>) -> Option<RemoteKeys>;

    fn withdraw(&mut self, id: u32);

    /// Of a peer that the network reaches. `rail` is the peer's own number for it.
    fn reach(&mut self, peer: PeerId, rail: usize) -> Option<Reach>;

    /// # Safety
    /// The local memory is valid, and left alone, until the operation is done.
    unsafe fn rma(&mut self, peer: PeerId, rail: usize, rma: &Rma<'_>) -> Started;
}

/// An operation under way, with what is left to do when it completes.
pub(crate) struct PendingRma {
    slot: Option<u32>,
    /// Where the slot's bytes belong.
    copy_to: Option<Range<usize>>,
    done: Arc<AtomicU64>,
}

impl Published {
    pub fn to_bytes(&self) -> Vec<u8> {
        encode(self)
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        decode(bytes).ok()
    }

    /// How many rails its owner has. They are numbered alike for every origin.
    pub fn rails(&self) -> usize {
        self.remote_keys.keys.len()
    }

    pub(crate) fn is_on(&self, transport: Transport) -> bool {
        self.transport == transport as u8
    }
}

impl Rma<'_> {
    /// The remote address and key.
    pub(crate) fn target(&self, rail: usize) -> (u64, u64) {
        let remote_keys = &self.memory.remote_keys;
        assert!(self.len > 0 && self.offset.checked_add(self.len).is_some_and(|end| end <= remote_keys.len));
        (remote_keys.address.wrapping_add(self.offset as u64), remote_keys.keys[rail])
    }

    pub(crate) fn range(&self) -> Range<usize> {
        self.local as usize..self.local as usize + self.len
    }

    pub(crate) fn extent(&self) -> Extent {
        Extent { whole: self.whole.clone(), piece: self.range() }
    }

    pub(crate) fn purpose(&self) -> Purpose {
        if self.kind == RmaKind::Write { Purpose::Source } else { Purpose::Destination }
    }
}

impl PendingRma {
    pub fn in_place(rma: &Rma<'_>) -> Self {
        Self { slot: None, copy_to: None, done: rma.done.clone() }
    }

    /// Takes a slot to stand in for the local memory, and gives the part of it to use.
    ///
    /// # Safety
    /// As for [`OneSided::rma`].
    pub unsafe fn bounced(rma: &Rma<'_>, pool: &mut Pool) -> Option<(Self, Range<usize>)> {
        let (slot, is_write) = (pool.take()?, rma.kind == RmaKind::Write);
        if is_write {
            // SAFETY: the caller's promise.
            unsafe { pool.bytes(slot)[..rma.len].as_mut_ptr().copy_from_nonoverlapping(rma.local, rma.len) };
        }
        let pending =
            Self { slot: Some(slot), copy_to: (!is_write).then(|| rma.range()), done: rma.done.clone() };
        Some((pending, pool.address(slot)..pool.address(slot) + rma.len))
    }

    pub fn has_slot(&self) -> bool {
        self.slot.is_some()
    }

    pub fn finish(self, pool: &mut Pool) {
        if let Some((slot, to)) = self.slot.zip(self.copy_to.clone()) {
            // SAFETY: the memory was promised until now.
            unsafe { (to.start as *mut u8).copy_from_nonoverlapping(pool.bytes(slot).as_ptr(), to.len()) };
        }
        self.done.fetch_add(1, Release);
        self.abandon(pool);
    }

    pub fn abandon(self, pool: &mut Pool) {
        self.slot.into_iter().for_each(|slot| pool.give_back(slot));
    }
}
