//! The memory of a dynamic window.
//!
//! Each rank keeps a sorted list of what it has attached, and says in its control where the list is. An origin that
//! uses cross-memory calls keeps a copy, and reads it again when its version changes. The control's mutex keeps
//! the list still meanwhile.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use ferry_datatype::Region;

use super::{Flavor, Path, Window, guard};
use crate::{Error, ErrorClass, Result};

#[derive(Default)]
pub(super) struct Attached {
    own: Mutex<List>,
    copies: Mutex<BTreeMap<u32, List>>,
}

#[derive(Default)]
pub(super) struct List {
    /// Starts and ends, in order. None is empty, and none overlaps another.
    ranges: Vec<[usize; 2]>,
    /// The bases of empty attachments, which matter only to a detach.
    empties: Vec<usize>,
    version: usize,
}

/// Where a rank's ranges are, in its own address space.
#[repr(C, align(128))]
pub(super) struct Listing {
    version: AtomicUsize,
    address: AtomicUsize,
    count: AtomicUsize,
}

impl Window {
    /// # Safety
    /// The memory must stay readable and writable until it is detached, or the window is freed.
    pub unsafe fn attach(&self, base: *mut u8, size: usize) -> Result<()> {
        ferry_transport::mark_filled_elsewhere(base, size);
        self.change_list(|list| list.insert(base as usize, size))
    }

    pub fn detach(&self, base: *const u8) -> Result<()> {
        self.change_list(|list| list.remove(base as usize))
    }

    /// Asks a question of the list of a rank that has a direct path.
    pub(super) fn with_list<T>(&self, rank: u32, ask: impl FnOnce(&List) -> T) -> Result<T> {
        let target = self.target(rank);
        let (Path::Cross(local), Some(control)) = (target.path, self.control(target)) else {
            return Ok(ask(&guard(&self.attached.own)));
        };
        let (mut copies, listing) = (guard(&self.attached.copies), &control.listing);
        let copy = copies.entry(rank).or_default();
        if copy.version != listing.version.load(Acquire) {
            let _still = control.gate.hold();
            let mut ranges = vec![[0; 2]; listing.count.load(Relaxed)];
            let size = size_of_val(&ranges[..]);
            // SAFETY: the vector has that size, and the other region is only read, by the kernel.
            let [ours, theirs] = [ranges.as_mut_ptr().cast(), listing.address.load(Relaxed) as *mut u8]
                .map(|base| unsafe { Region::bytes(base, size) });
            self.read_across(rank, local, &theirs, 0, &ours)?;
            *copy = List { ranges, empties: Vec::new(), version: listing.version.load(Relaxed) };
        }
        Ok(ask(copy))
    }

    fn change_list(&self, change: impl FnOnce(&mut List) -> Result<()>) -> Result<()> {
        if self.flavor != Flavor::Dynamic {
            let message = "win is not dynamic; make it with MPI_Win_create_dynamic";
            return Err(Error::new(ErrorClass::RmaFlavor, message));
        }
        let (mut list, control) = (guard(&self.attached.own), self.block.own_control());
        let _still = control.gate.hold();
        change(&mut list)?;
        list.version += 1;
        control.listing.address.store(list.ranges.as_ptr() as usize, Relaxed);
        control.listing.count.store(list.ranges.len(), Relaxed);
        control.listing.version.store(list.version, Release);
        Ok(())
    }
}

impl List {
    /// Whether all of `start..end` is attached, in one piece or in several that touch.
    pub fn covers(&self, mut start: usize, end: usize) -> bool {
        for &[first, past] in &self.ranges[self.first_past(start)..] {
            if first > start || start >= end {
                break;
            }
            start = past;
        }
        start >= end
    }

    fn insert(&mut self, base: usize, size: usize) -> Result<()> {
        if size == 0 {
            self.empties.push(base);
            return Ok(());
        }
        let (at, end) = (self.first_past(base), base.saturating_add(size));
        if let Some([first, past]) = self.ranges.get(at).filter(|[first, _]| *first < end) {
            let message = format!(
                "the {size} bytes at base {base:#x} overlap the {} at {first:#x}; detach those first",
                past - first
            );
            return Err(Error::new(ErrorClass::RmaAttach, message));
        }
        self.ranges.insert(at, [base, end]);
        Ok(())
    }

    /// Where an empty attachment has the base of another, the empty one goes first.
    fn remove(&mut self, base: usize) -> Result<()> {
        if let Some(at) = self.empties.iter().rposition(|empty| *empty == base) {
            self.empties.swap_remove(at);
            return Ok(());
        }
        let at = self.ranges.binary_search_by_key(&base, |[first, _]| *first).map_err(|_| {
            Error::new(
                ErrorClass::Base,
                format!("base is {base:#x}, which is not the start of attached memory"),
            )
        })?;
        self.ranges.remove(at);
        Ok(())
    }

    fn first_past(&self, address: usize) -> usize {
        self.ranges.partition_point(|[_, past]| *past <= address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_attached_bytes_are_covered() {
        let mut list = List::default();
        for (base, size) in [(30, 5), (10, 5), (15, 3), (20, 0), (12, 0)] {
            list.insert(base, size).unwrap();
        }
        assert!(
            [(9, 2), (17, 1), (0, 99), (34, 9)].iter().all(|&(base, size)| list.insert(base, size).is_err())
        );
        let is_attached = |byte| matches!(byte, 10..18 | 30..35);
        for (start, end) in (0..40).flat_map(|start| (start + 1..40).map(move |end| (start, end))) {
            assert_eq!(list.covers(start, end), (start..end).all(is_attached), "{start}..{end}");
        }
        assert_eq!([11, 20, 20, 15].map(|base| list.remove(base).is_ok()), [false, true, false, true]);
        assert!(list.covers(10, 15) && !list.covers(10, 16));
    }
}
