//! Passes bytes between the ranks of one host at start-up, before any transport is open.
//!
//! Each rank pins one notice, and the first rank then pins one more for all. A rank that dies meanwhile ends
//! the job through its launcher, so the waits have no time-out.

use std::cell::OnceCell;
use std::io;
use std::ops::Deref;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use rustix::thread::futex;

use super::mapping::{Mapping, Shareable};
use super::roster::{BOARD_ENTRY, Host, board_size};
use super::segment::Segment;

pub(crate) struct Board<'a> {
    host: &'a Host,
    pins: Mapping,
    /// This rank's notice, which the first rank has read by the time that it shares its own.
    own: OnceCell<Segment>,
}

/// Bytes in the host's heap that no rank changes any more.
pub(crate) struct Notice {
    segment: Segment,
    len: usize,
}

/// Where one notice is.
#[repr(C, align(32))]
struct Pin {
    offset: AtomicU64,
    len: AtomicU64,
    pinned: AtomicU32,
}

// SAFETY: only atomics.
unsafe impl Shareable for Pin {}

const _: () = assert!(size_of::<Pin>() == BOARD_ENTRY);

impl Host {
    /// Maps the board, which serves one exchange.
    pub(crate) fn board(&self) -> io::Result<Board<'_>> {
        Ok(Board {
            host: self,
            pins: self.file.map(self.board_start, board_size(self.size()))?,
            own: OnceCell::new(),
        })
    }
}

impl Board<'_> {
    /// Gives the first rank what each rank brought, in their order, and the others nothing.
    pub fn gather(&self, bytes: &[u8]) -> io::Result<Option<Vec<Vec<u8>>>> {
        let own = self.pin(self.host.me().into(), bytes)?;
        self.own.get_or_init(|| own);
        let take = |at| self.read(at).map(|notice| notice.to_vec());
        (self.host.me() == 0).then(|| (0..self.host.size()).map(take).collect()).transpose()
    }

    /// Gives every rank a view of the one copy of what the first rank brought.
    pub fn share(&self, bytes: Option<&[u8]>) -> io::Result<Notice> {
        if let Some(bytes) = bytes {
            self.pin(self.host.size(), bytes)?.keep_for_job();
        }
        self.read(self.host.size())
    }

    fn pin(&self, at: usize, bytes: &[u8]) -> io::Result<Segment> {
        let offset = self.host.allocate_segment(bytes.len());
        let segment = self.host.attach_segment(offset, bytes.len())?;
        // SAFETY: the segment is that long, and no other rank knows of it yet.
        unsafe { segment.as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        let pin = &self.pins.as_slice::<Pin>()[at];
        pin.offset.store(offset, Relaxed);
        pin.len.store(bytes.len() as u64, Relaxed);
        pin.pinned.store(1, Release);
        futex::wake(&pin.pinned, futex::Flags::empty(), i32::MAX as u32)?;
        Ok(segment)
    }

    fn read(&self, at: usize) -> io::Result<Notice> {
        let pin = &self.pins.as_slice::<Pin>()[at];
        while pin.pinned.load(Acquire) == 0 {
            // However the wait ends, the answer is to look again.
            let _ = futex::wait(&pin.pinned, futex::Flags::empty(), 0, None);
        }
        let (offset, len) = (pin.offset.load(Relaxed), pin.len.load(Relaxed) as usize);
        Ok(Notice { segment: self.host.attach_segment(offset, len)?, len })
    }
}

impl Deref for Notice {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the segment is that long, and its writer had finished before it pinned it.
        unsafe { std::slice::from_raw_parts(self.segment.as_ptr(), self.len) }
    }
}
