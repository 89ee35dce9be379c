//! Blocks of the host's heap, which several ranks map: collective areas, windows and start-up notices.
//!
//! One rank [allocates](Host::allocate_segment) a segment and tells the others its offset. Each of them
//! [attaches](Host::attach_segment) it, and the last to drop it gives the memory back. So a rank that has written to
//! a segment keeps it until it knows that its readers have attached.
//!
//! Mapping and unmapping cost more than the rest of making a window. So a small segment takes one of its allocator's
//! *spare blocks* if one is free. Every rank has those mapped from the start.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use super::mapping::{Mapping, MemoryFile, whole_pages};
use super::roster::{Host, SPARE_BYTES, SPARES_SIZE};

/// In a spare block's count, from its allocation until its allocator attaches it.
const RESERVED: u64 = 1 << 63;

/// One rank's view of a segment. It starts on a page, and starts as zeroes.
pub struct Segment {
    mapping: Arc<Mapping>,
    /// Its bytes in the mapping. Their last word counts the ranks that are attached.
    range: Range<usize>,
    /// Where its pages go back to, unless it is a spare block.
    home: Option<(Arc<MemoryFile>, u64)>,
}

impl Host {
    /// Sets aside `len` bytes, and gives their offset, which is not zero. The caller attaches it next.
    pub fn allocate_segment(&self, len: usize) -> u64 {
        self.take_spare(len).unwrap_or_else(|| self.reserve_heap(mapped_size(len)))
    }

    /// Maps the segment that some rank here allocated, with that same length.
    pub fn attach_segment(&self, offset: u64, len: usize) -> io::Result<Segment> {
        let in_spares = offset.checked_sub(self.spares_start).map(|at| at as usize);
        if let Some(start) = in_spares.filter(|start| *start < self.spares.size()) {
            let count = attached(&self.spares, start + SPARE_BYTES);
            count.fetch_add(1, Relaxed);
            if start / SPARES_SIZE == usize::from(self.me) {
                count.fetch_and(!RESERVED, Relaxed);
            }
            return Ok(Segment {
                mapping: self.spares.clone(),
                range: start..start + SPARE_BYTES,
                home: None,
            });
        }
        let mapping = Arc::new(self.file.map(offset, mapped_size(len))?);
        attached(&mapping, mapping.size()).fetch_add(1, Relaxed);
        Ok(Segment { range: 0..mapping.size(), mapping, home: Some((self.file.clone(), offset)) })
    }

    fn take_spare(&self, len: usize) -> Option<u64> {
        let first = usize::from(self.me) * SPARES_SIZE;
        let start = (first..first + SPARES_SIZE).step_by(SPARE_BYTES).find(|start| {
            len <= SPARE_BYTES - size_of::<AtomicU64>()
                && attached(&self.spares, start + SPARE_BYTES)
                    .compare_exchange(0, RESERVED, Acquire, Relaxed)
                    .is_ok()
        })?;
        // SAFETY: the block is that long, and every rank that used it has left.
        unsafe { self.spares.as_ptr().add(start).write_bytes(0, len) };
        Some(self.spares_start + start as u64)
    }
}

impl Segment {
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.mapping.as_ptr().wrapping_add(self.range.start)
    }

    /// Keeps the memory until the job ends, for readers that may attach at any time.
    pub(super) fn keep_for_job(&self) {
        self.attached().fetch_add(1, Relaxed);
    }

    fn attached(&self) -> &AtomicU64 {
        attached(&self.mapping, self.range.end)
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        if self.attached().fetch_sub(1, AcqRel) == 1
            && let Some((file, offset)) = &self.home
        {
            // If it fails, the memory goes back when the job ends.
            let _ = file.discard(*offset, self.range.len());
        }
    }
}

/// The count of a segment that ends at `end`.
fn attached(mapping: &Mapping, end: usize) -> &AtomicU64 {
    assert!(end <= mapping.size());
    // SAFETY: a segment's last word is aligned, lies past its user's bytes, and is used only here.
    unsafe { AtomicU64::from_ptr(mapping.as_ptr().add(end - size_of::<AtomicU64>()).cast()) }
}

fn mapped_size(len: usize) -> usize {
    whole_pages(len + size_of::<AtomicU64>())
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use crate::Applicant;

    fn host(test: &str) -> Host {
        let name = &format!("ferry-{test}-test-{}", std::process::id());
        let applicant =
            Applicant { name, password: [0; 16], peer: 0, job_size: 1, unexpected_budget: 0, uses_shm: true };
        Host::join(&applicant, || {}).unwrap()
    }

    #[test]
    fn a_spare_block_is_used_again_only_when_free_and_is_then_zeroed() {
        let host = host("spare");
        let make = || host.attach_segment(host.allocate_segment(8), 8).unwrap();
        // SAFETY: each segment has a word, and this thread alone uses it.
        let swap = |segment: &Segment, word| unsafe { segment.as_ptr().cast::<u64>().replace(word) };
        let mut segments = Vec::from_iter((0..SPARES_SIZE / SPARE_BYTES + 2).map(|_| make()));
        assert!(segments.iter().all(|segment| swap(segment, 7) == 0));
        let freed = segments.remove(1).as_ptr();
        let again = make();
        assert_eq!((again.as_ptr(), swap(&again, 9)), (freed, 0));
        assert!(segments.iter().all(|segment| swap(segment, 0) == 7));

        segments.clear();
        let offset = host.allocate_segment(8);
        let [kept, second] = [(); 2].map(|()| host.attach_segment(offset, 8).unwrap());
        drop(second);
        assert_ne!(
            make().as_ptr(),
            kept.as_ptr(),
            "a block that its allocator attached twice was freed early"
        );
    }

    #[test]
    fn the_last_rank_to_leave_gives_the_memory_back() {
        let host = host("segment");
        let blocks = || rustix::fs::fstat(&*host.file).unwrap().st_blocks;
        let (before, len) = (blocks(), SPARE_BYTES);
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
