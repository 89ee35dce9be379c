//! Maps the handles of one kind to addresses, with a look-up that takes no lock and writes nothing.
//!
//! From the top, a handle that Ferry gives out holds its table's number, a generation and an index. The ABIs'
//! predefined handles have low indices, which are kept for them. A slot holds the whole handle, so one comparison
//! refuses a handle of another kind, a freed one and nearly any garbage.

use std::collections::VecDeque;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI64, AtomicPtr};
use std::sync::{Mutex, Once};

use super::lock;
use crate::abi::Handle;

const INDEX_BITS: u32 = 22;
const GENERATION_BITS: u32 = 4;
const GENERATION_MASK: Handle = ((1 << GENERATION_BITS) - 1) << INDEX_BITS;
const PREDEFINED_INDICES: usize = 0x4000;
const CHUNK: usize = 1024;
/// Freed indices wait until there are this many, so that a stale handle stays invalid for a long time.
const QUARANTINE: usize = 64;

pub struct Table {
    /// Each is null or points to a chunk that is never freed.
    chunks: [AtomicPtr<[Slot; CHUNK]>; (1 << INDEX_BITS) / CHUNK],
    spare: Mutex<Spare>,
    pub(super) predefined: Once,
}

#[derive(Default)]
struct Slot {
    handle: AtomicI64,
    object: AtomicPtr<()>,
}

struct Spare {
    /// How many indices have ever been given out.
    used: usize,
    freed: VecDeque<Handle>,
}

impl Table {
    /// How many objects of one kind may be alive.
    pub const CAPACITY: usize = (1 << INDEX_BITS) - PREDEFINED_INDICES;

    #[expect(clippy::new_without_default, reason = "tables are statics")]
    pub const fn new() -> Table {
        Table {
            chunks: [const { AtomicPtr::new(std::ptr::null_mut()) }; _],
            spare: Mutex::new(Spare { used: 0, freed: VecDeque::new() }),
            predefined: Once::new(),
        }
    }

    /// Null unless the handle is published.
    #[inline(always)]
    pub(super) fn get(&self, handle: Handle) -> *mut () {
        match self.slot(handle) {
            Some(slot) if slot.handle.load(Relaxed) == handle => slot.object.load(Acquire),
            _ => std::ptr::null_mut(),
        }
    }

    /// A handle that is not in use, unless the table is full. `number` tells this table from the others.
    pub(super) fn reserve(&self, number: u8) -> Option<Handle> {
        let mut spare = lock(&self.spare);
        if spare.freed.len() > QUARANTINE || spare.used == Table::CAPACITY {
            let old = spare.freed.pop_front()?;
            return Some(old & !GENERATION_MASK | (old + (1 << INDEX_BITS)) & GENERATION_MASK);
        }
        spare.used += 1;
        Some(
            Handle::from(number) << (INDEX_BITS + GENERATION_BITS)
                | (PREDEFINED_INDICES + spare.used - 1) as Handle,
        )
    }

    pub(super) fn recycle(&self, handle: Handle) {
        let mut spare = lock(&self.spare);
        if !is_predefined(handle) {
            spare.freed.push_back(handle);
        }
    }

    /// A published handle whose object passes the test. No call of `recycle` returns meanwhile.
    pub(super) fn search(&self, passes: &dyn Fn(*mut ()) -> bool) -> Option<Handle> {
        let spare = lock(&self.spare);
        let found = self.slots(&spare).find(|slot| {
            NonNull::new(slot.object.load(Acquire)).is_some_and(|object| passes(object.as_ptr()))
        });
        found.map(|slot| slot.handle.load(Relaxed))
    }

    /// Makes every handle invalid. The objects stay, since the program may still read a window's memory.
    pub fn invalidate_all(&self) {
        // A slot is found by its handle's low bits, so their complement matches no look-up.
        self.slots(&lock(&self.spare)).for_each(|slot| {
            slot.handle.fetch_xor(-1, Relaxed);
        });
    }

    /// Makes the handle give `object`, which is null to withdraw it.
    pub(super) fn publish(&self, handle: Handle, object: *mut ()) {
        let slot = self.slot(handle).unwrap_or_else(|| self.grow(handle));
        slot.handle.store(handle, Relaxed);
        slot.object.store(object, Release);
    }

    fn slots(&self, spare: &Spare) -> impl Iterator<Item = &Slot> + use<'_> {
        (0..PREDEFINED_INDICES + spare.used).filter_map(|index| self.slot(index as Handle))
    }

    #[inline(always)]
    fn slot(&self, handle: Handle) -> Option<&Slot> {
        let chunk = self.chunks[index(handle) / CHUNK].load(Acquire);
        // SAFETY: a chunk is initialised before it is stored, and is never freed.
        unsafe { chunk.as_ref() }.map(|chunk| &chunk[index(handle) % CHUNK])
    }

    #[cold]
    fn grow(&self, handle: Handle) -> &Slot {
        let _one_at_a_time = lock(&self.spare);
        let place = &self.chunks[index(handle) / CHUNK];
        if place.load(Relaxed).is_null() {
            let chunk: Box<[Slot]> = (0..CHUNK).map(|_| Slot::default()).collect();
            place.store(Box::into_raw(chunk).cast(), Release);
        }
        self.slot(handle).expect("the chunk exists")
    }
}

pub(super) fn is_predefined(handle: Handle) -> bool {
    index(handle) < PREDEFINED_INDICES
}

#[inline(always)]
fn index(handle: Handle) -> usize {
    handle as usize % (1 << INDEX_BITS)
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, HashSet};

    use super::*;

    #[test]
    fn a_handle_is_valid_only_while_it_is_published() {
        let table = Table::new();
        let object = std::ptr::dangling_mut();
        let handle = table.reserve(3).unwrap();
        assert!(table.get(handle).is_null());
        table.publish(handle, object);
        assert_eq!(table.get(handle), object);
        assert!((0..64).all(|bit| table.get(handle ^ 1 << bit).is_null()));
        table.publish(handle, std::ptr::null_mut());
        assert!(table.get(handle).is_null());
    }

    #[test]
    fn churn_reuses_indices_but_not_recent_handles() {
        let table = Table::new();
        let mut seen = HashSet::new();
        for _ in 0..1000 {
            let handle = table.reserve(15).unwrap();
            assert!(seen.insert(handle) && i32::try_from(handle).is_ok());
            table.recycle(handle);
        }
        assert_eq!(lock(&table.spare).used, QUARANTINE + 1);
    }

    #[test]
    fn predefined_datatypes_have_slots_of_their_own() {
        let mut slots = BTreeMap::new();
        for (handle, name) in crate::abi::datatypes() {
            assert!(is_predefined(handle), "{name}");
            assert_eq!(*slots.entry(index(handle)).or_insert(handle), handle, "{name}");
        }
    }
}
