//! What one connection has accepted and the kernel has not yet taken.

use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;

use ferry_datatype::Region;

use super::frame::{Header, Kind};
use super::pool::Pool;
use super::socket;

#[derive(Default)]
pub struct Outbox {
    bytes: Vec<u8>,
    sent: usize,
    /// Follows the bytes, and is still in the user's contiguous buffer.
    borrowed: Option<(Region, Range<usize>)>,
}

impl Outbox {
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty() && self.borrowed.is_none()
    }

    pub fn copied(&self) -> usize {
        self.bytes.len() - self.sent
    }

    /// Adds a frame, and copies its payload.
    #[inline]
    pub fn push(&mut self, pool: &mut Pool, head: &[u8], region: &Region, range: Range<usize>) {
        self.begin(pool, Header { kind: Kind::Packet, head: head.len(), gap: 0, payload: range.len() }, head);
        self.copy(region, range);
    }

    /// Adds a frame. The region must be contiguous, and stay valid until the outbox is empty or has
    /// [`kept`](Self::keep) it.
    pub fn push_borrowing(
        &mut self,
        pool: &mut Pool,
        kind: Kind,
        head: &[u8],
        region: &Region,
        range: Range<usize>,
    ) {
        assert!(range.end <= region.len());
        let start =
            region.as_contiguous().expect("only contiguous regions are borrowed").addr() + range.start;
        let header = Header { kind, head: head.len(), gap: 0, payload: range.len() }.aligned_with(start);
        self.begin(pool, header, head);
        self.bytes.resize(self.bytes.len() + header.gap, 0);
        self.borrowed = (!range.is_empty()).then(|| (region.clone(), range));
    }

    pub fn push_close(&mut self, pool: &mut Pool) {
        self.begin(pool, Header { kind: Kind::Close, head: 0, gap: 0, payload: 0 }, &[]);
    }

    /// Copies what is left of a borrowed payload.
    pub fn keep(&mut self, pool: &mut Pool) {
        if let Some((region, range)) = self.borrowed.take() {
            pool.lend(&mut self.bytes);
            self.copy(&region, range);
        }
    }

    /// Gives the kernel as much as it takes, in one call. Tells whether it took anything.
    #[inline]
    pub fn write(&mut self, socket: BorrowedFd<'_>, pool: &mut Pool) -> io::Result<bool> {
        let payload = self.borrowed.as_ref().map_or(&[][..], |(region, range)| {
            let start = region.as_contiguous().expect("only contiguous regions are borrowed");
            // SAFETY: the range is within the buffer of a send that is under way.
            unsafe { std::slice::from_raw_parts(start.add(range.start), range.len()) }
        });
        let written = socket::send(socket, &self.bytes[self.sent..], payload)?;
        let of_payload = written.saturating_sub(self.copied());
        self.sent += written - of_payload;
        self.borrowed.take_if(|(_, range)| {
            range.start += of_payload;
            range.start == range.end
        });
        if self.copied() == 0 {
            self.bytes.clear();
            self.sent = 0;
            pool.reclaim(&mut self.bytes);
        }
        Ok(written > 0)
    }

    #[inline]
    fn begin(&mut self, pool: &mut Pool, header: Header, head: &[u8]) {
        debug_assert!(self.borrowed.is_none());
        pool.lend(&mut self.bytes);
        self.bytes.extend_from_slice(&header.encode());
        self.bytes.extend_from_slice(head);
    }

    #[inline]
    fn copy(&mut self, region: &Region, range: Range<usize>) {
        self.bytes.reserve(range.len());
        region.pack_uninit(range.start, &mut self.bytes.spare_capacity_mut()[..range.len()]);
        // SAFETY: those bytes were just written.
        unsafe { self.bytes.set_len(self.bytes.len() + range.len()) };
    }
}
