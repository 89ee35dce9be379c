//! Passes bytes between the ranks of one host at start-up, before any transport is open.
//!
//! Each rank pins one notice, and the first rank then pins one more for all. A rank that dies meanwhile ends
//! the job through its launcher, so the waits have no time-out.

use std::io;
use std::ops::Deref;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use rustix::thread::futex;

use super::mapping::{Shareable, whole_pages};
use super::{Host, Mapping};

pub(crate) struct Board<'a> {
    host: &'a Host,
    pins: Mapping,
}

/// Bytes in the host's heap that no rank changes any more.
pub(crate) struct Notice {
    mapping: Mapping,
    offset: u64,
    len: usize,
}

#[repr(C, align(32))]
struct Pin {
    offset: AtomicU64,
    len: AtomicU64,
    pinned: AtomicU32,
}

// SAFETY: only atomics.
unsafe impl Shareable for Pin {}

pub(super) fn size(ranks: usize) -> usize {
    whole_pages((ranks + 1) * size_of::<Pin>())
}

impl Host {
    /// It serves one exchange.
    pub(crate) fn board(&self) -> io::Result<Board<'_>> {
        Ok(Board { host: self, pins: self.file.map(self.board_start, size(self.size()))? })
    }
}

impl Board<'_> {
    /// Gives the first rank what each rank brought, in their order, and the others nothing.
    pub fn gather(&self, bytes: &[u8]) -> io::Result<Option<Vec<Vec<u8>>>> {
        self.pin(self.host.me().into(), bytes)?;
        let take = |at| {
            let notice = self.read(at)?;
            let bytes = notice.to_vec();
            self.host.free(notice.offset, notice.len).map(|()| bytes)
        };
        (self.host.me() == 0).then(|| (0..self.host.size()).map(take).collect()).transpose()
    }

    /// Gives every rank a view of the one copy of what the first rank brought.
    pub fn share(&self, bytes: Option<&[u8]>) -> io::Result<Notice> {
        bytes.map_or(Ok(()), |bytes| self.pin(self.host.size(), bytes))?;
        self.read(self.host.size())
    }

    fn pin(&self, at: usize, bytes: &[u8]) -> io::Result<()> {
        let offset = self.host.allocate(bytes.len());
        let block = self.host.map(offset, bytes.len())?;
        // SAFETY: the block is that long, and no other rank knows of it yet.
        unsafe { block.as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        let pin = &self.pins.as_slice::<Pin>()[at];
        pin.offset.store(offset, Relaxed);
        pin.len.store(bytes.len() as u64, Relaxed);
        pin.pinned.store(1, Release);
        futex::wake(&pin.pinned, futex::Flags::empty(), i32::MAX as u32)?;
        Ok(())
    }

    fn read(&self, at: usize) -> io::Result<Notice> {
        let pin = &self.pins.as_slice::<Pin>()[at];
        while pin.pinned.load(Acquire) == 0 {
            // However the wait ends, the answer is to look again.
            let _ = futex::wait(&pin.pinned, futex::Flags::empty(), 0, None);
        }
        let (offset, len) = (pin.offset.load(Relaxed), pin.len.load(Relaxed) as usize);
        Ok(Notice { mapping: self.host.map(offset, len)?, offset, len })
    }
}

impl Deref for Notice {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the mapping is that long, and its writer had finished before it pinned it.
        unsafe { std::slice::from_raw_parts(self.mapping.as_ptr(), self.len) }
    }
}
