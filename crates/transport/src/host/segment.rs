//! Blocks of the host's heap, which several ranks map: collective areas, windows and start-up notices.
//!
//! One rank [allocates](Host::allocate_segment) a segment and tells the others its offset. Each of them
//! [attaches](Host::attach_segment) it, and the last to drop it gives the memory back. So a rank that has written to
//! a segment keeps it until it knows that its readers have attached.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use super::mapping::{Mapping, MemoryFile, whole_pages};
use super::roster::Host;

/// One rank's mapping of a segment. It starts on a page, and starts as zeroes.
pub struct Segment {
    /// The last word counts the ranks that are attached.
    mapping: Mapping,
    offset: u64,
    file: Arc<MemoryFile>,
}

impl Host {
    /// Sets aside `len` bytes, and gives their offset, which is not zero. No memory is taken yet.
    pub fn allocate_segment(&self, len: usize) -> u64 {
        self.reserve_heap(mapped_size(len))
    }

    /// Maps the segment that some rank here allocated, with that same length.
    pub fn attach_segment(&self, offset: u64, len: usize) -> io::Result<Segment> {
        let segment =
            Segment { mapping: self.file.map(offset, mapped_size(len))?, offset, file: self.file.clone() };
        segment.attached().fetch_add(1, Relaxed);
        Ok(segment)
    }
}

impl Segment {
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.mapping.as_ptr()
    }

    /// Keeps the memory until the job ends, for readers that may attach at any time.
    pub(super) fn keep_for_job(&self) {
        self.attached().fetch_add(1, Relaxed);
    }

    fn attached(&self) -> &AtomicU64 {
        // SAFETY: the mapping's last word is aligned, lies past the caller's bytes, and is used only here.
        unsafe { AtomicU64::from_ptr(self.as_ptr().add(self.mapping.size() - size_of::<AtomicU64>()).cast()) }
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        if self.attached().fetch_sub(1, AcqRel) == 1 {
            // If it fails, the memory goes back when the job ends.
            let _ = self.file.discard(self.offset, self.mapping.size());
        }
    }
}

fn mapped_size(len: usize) -> usize {
    whole_pages(len + size_of::<AtomicU64>())
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use crate::Applicant;

    #[test]
    fn the_last_rank_to_leave_gives_the_memory_back() {
        let name = &format!("ferry-segment-test-{}", std::process::id());
        let applicant =
            Applicant { name, password: [0; 16], peer: 0, job_size: 1, unexpected_budget: 0, uses_shm: true };
        let host = Host::join(&applicant, || {}).unwrap();
        let blocks = || rustix::fs::fstat(&*host.file).unwrap().st_blocks;
        let (before, len) = (blocks(), whole_pages(1));
        let offset = host.allocate_segment(len);
        let [first, second] = [(); 2].map(|()| host.attach_segment(offset, len).unwrap());
        // SAFETY: the segment is that long, and this thread alone uses it.
        unsafe { first.as_ptr().write_bytes(7, len) };
        drop(first);
        // SAFETY: as above.
        assert_eq!(unsafe { second.as_ptr().add(len - 1).read() }, 7);
        assert!(blocks() > before);
        drop(second);
        assert_eq!(blocks(), before);
    }
}
