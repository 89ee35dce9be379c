//! The memory that is attached to a dynamic window.
//!
//! Each rank keeps its ranges in a tree, and a log of their changes. An origin that uses CMA keeps a [`Replica`] of
//! the tree, and reads only the entries of the log that are new to it. A log that has grown to twice the tree is
//! replaced by the tree's ranges, and replicas start again from those. So a change costs O(log ranges) on both sides.

use std::collections::BTreeMap;
use std::io;
use std::ops::ControlFlow::{Break, Continue};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use ferry_datatype::Region;

use super::bounds::Span;
use crate::{Error, ErrorClass, Result};

/// A log this short is never replaced.
const SHORT_LOG: usize = 64;

/// The start and end of a range that was attached, or the start of one that was detached and zero.
type Change = [usize; 2];

/// Ends by starts. No range is empty, and none overlaps another.
#[derive(Default)]
pub(super) struct Ranges(BTreeMap<usize, usize>);

/// What this rank has attached.
#[derive(Default)]
pub(super) struct Attachments {
    pub ranges: Ranges,
    /// How many empty attachments each base has. They matter only to a detach.
    empties: BTreeMap<usize, usize>,
    log: Vec<Change>,
    /// The number of the log's first entry. Numbers are never reused.
    first: usize,
}

/// Tells the other ranks of a host where a rank's log is. They read the log, and it changes, only under a mutex.
#[derive(Default)]
#[repr(C)]
pub(super) struct LogHeader {
    address: AtomicUsize,
    first: AtomicUsize,
    end: AtomicUsize,
}

/// An origin's copy of another rank's ranges.
#[derive(Default)]
pub(super) struct Replica {
    pub ranges: Ranges,
    /// The number of the next entry to read.
    next: usize,
}

impl Ranges {
    /// Whether every byte of a region is attached. A datatype's gaps need not be.
    pub fn cover(&self, span: Span, region: &Region) -> bool {
        let check =
            |at: *mut u8, len| if self.cover_run(at as usize, len) { Continue(()) } else { Break(()) };
        self.cover_run(span.start as usize, span.len as usize)
            || region.try_for_each_run(0, region.len(), check).is_continue()
    }

    /// Whether the bytes are attached, in one piece or in several that touch.
    fn cover_run(&self, start: usize, len: usize) -> bool {
        let first = self.0.range(..=start).next_back().map(|(_, end)| *end);
        let mut ends = std::iter::successors(first, |end| self.0.get(end).copied());
        start.checked_add(len).is_some_and(|wanted| ends.any(|end| end >= wanted))
    }

    fn apply(&mut self, [start, end]: Change) {
        if end == 0 {
            self.0.remove(&start)
        } else {
            self.0.insert(start, end)
        };
    }
}

impl Attachments {
    pub fn attach(&mut self, base: usize, size: usize) -> Result<()> {
        let end = base.saturating_add(size);
        if end == base {
            *self.empties.entry(base).or_default() += 1;
            return Ok(());
        }
        if let Some((first, past)) = self.ranges.0.range(..end).next_back().filter(|(_, past)| **past > base)
        {
            let message = format!(
                "the {size} bytes at base {base:#x} overlap the {} at {first:#x}; detach those first",
                past - first
            );
            return Err(Error::new(ErrorClass::RmaAttach, message));
        }
        self.record([base, end]);
        Ok(())
    }

    /// Where an empty attachment has the base of another, the empty one goes first.
    pub fn detach(&mut self, base: usize) -> Result<()> {
        match self.empties.remove(&base) {
            Some(count) => self.empties.extend((count > 1).then_some((base, count - 1))),
            None if self.ranges.0.contains_key(&base) => self.record([base, 0]),
            None => {
                let message = format!("base is {base:#x}, which is not the start of attached memory");
                return Err(Error::new(ErrorClass::Base, message));
            }
        }
        Ok(())
    }

    /// Shows the log as it is now. Hold the mutex from before the change until after this.
    pub fn publish(&self, header: &LogHeader) {
        header.address.store(self.log.as_ptr() as usize, Relaxed);
        header.first.store(self.first, Relaxed);
        header.end.store(self.first + self.log.len(), Release);
    }

    fn record(&mut self, change: Change) {
        self.ranges.apply(change);
        self.log.push(change);
        if self.log.len() > SHORT_LOG.max(2 * self.ranges.0.len()) {
            // No replica has read the entry just pushed, so each finds itself before the new log's start.
            self.first += self.log.len();
            self.log = self.ranges.0.iter().map(|(start, end)| [*start, *end]).collect();
        }
    }
}

impl Replica {
    pub fn is_current(&self, header: &LogHeader) -> bool {
        self.next == header.end.load(Acquire)
    }

    /// Catches up, under the owner's mutex. `read` copies from a region of the owner's to one of this process.
    pub fn refresh(
        &mut self,
        header: &LogHeader,
        read: impl FnOnce(&Region, &Region) -> io::Result<()>,
    ) -> io::Result<()> {
        let (first, end) = (header.first.load(Relaxed), header.end.load(Relaxed));
        if self.next < first {
            *self = Self { ranges: Ranges::default(), next: first };
        }
        let mut changes: Vec<Change> = vec![[0; 2]; end - self.next];
        let address = header.address.load(Relaxed) + (self.next - first) * size_of::<Change>();
        let size = size_of_val(&changes[..]);
        // SAFETY: the vector has that size, and the log stays as it is while the mutex is held.
        let [theirs, ours] = [address as *mut u8, changes.as_mut_ptr().cast()]
            .map(|base| unsafe { Region::bytes(base, size) });
        read(&theirs, &ours)?;
        changes.into_iter().for_each(|change| self.ranges.apply(change));
        self.next = end;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_attached_bytes_are_covered() {
        let mut own = Attachments::default();
        for (base, size) in [(30, 5), (10, 5), (15, 3), (20, 0), (12, 0)] {
            own.attach(base, size).unwrap();
        }
        assert!(
            [(9, 2), (17, 1), (0, 99), (34, 9)].iter().all(|&(base, size)| own.attach(base, size).is_err())
        );
        let is_attached = |byte| matches!(byte, 10..18 | 30..35);
        for (start, end) in (0..40).flat_map(|start| (start + 1..40).map(move |end| (start, end))) {
            assert_eq!(
                own.ranges.cover_run(start, end - start),
                (start..end).all(is_attached),
                "{start}..{end}"
            );
        }
        assert_eq!([11, 20, 20, 15].map(|base| own.detach(base).is_ok()), [false, true, false, true]);
        assert!(own.ranges.cover_run(10, 5) && !own.ranges.cover_run(10, 6));
    }

    #[test]
    fn a_replica_keeps_up_by_reading_a_few_entries_for_each_change() {
        const CHANGES: usize = 20_000;
        for lag in [1, 7, 1500] {
            let (mut own, header, mut replica) = <(Attachments, LogHeader, Replica)>::default();
            let mut entries_read = 0;
            for turn in 0..CHANGES {
                // All the cells come in a scattered order, and then all go.
                let base = 8 + 8 * (turn * 37 % 500);
                own.attach(base, 4 + turn % 3).or_else(|_| own.detach(base)).unwrap();
                own.publish(&header);
                if turn % lag == 0 {
                    assert!(!replica.is_current(&header));
                    let read = |theirs: &Region, ours: &Region| {
                        entries_read += ours.copy_from(theirs) / size_of::<Change>();
                        Ok(())
                    };
                    replica.refresh(&header, read).unwrap();
                    assert!(replica.is_current(&header) && replica.ranges.0 == own.ranges.0, "turn {turn}");
                }
                assert!(own.log.len() <= SHORT_LOG.max(2 * own.ranges.0.len()));
            }
            assert!(entries_read < 3 * CHANGES, "{entries_read}");
        }
    }
}
