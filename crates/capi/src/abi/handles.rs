//! Converts handles between an ABI and the canonical values.
//!
//! Only predefined handles differ. Any other has one value in every ABI, and as a Fortran integer too.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI64};

use super::{ALL, Abi, Handle};

/// Several times the number of predefined handles, so that most look-ups end at their first slot.
const SLOTS: usize = 512;

pub(super) struct Handles {
    is_loaded: AtomicBool,
    /// Leaves out the null handles, since those of two kinds may be equal.
    from_c: Map,
    to_c: Map,
    /// The keys hold the kind above the integer.
    from_integer: Map,
    to_integer: Map,
}

/// A hash table that is filled once, before the ABI's first call. Zero is no key.
struct Map([(AtomicI64, AtomicI64); SLOTS]);

impl Abi {
    /// Call it when the ABI's front is loaded. `addresses` are its predefined handles, in the table's order, if
    /// they are not the Fortran integers.
    pub fn load(&self, mut addresses: impl Iterator<Item = i64>) {
        for predefined in self.predefined.iter().filter(|_| self.is_converted) {
            let (canonical, integer) = (predefined.canonical, predefined.integer);
            let in_c = addresses.next().unwrap_or(integer.into());
            if canonical != predefined.kind {
                self.handles.from_c.insert(in_c, canonical);
            }
            self.handles.to_c.insert(canonical, in_c);
            self.handles.from_integer.insert(integer_key(predefined.kind, integer), canonical);
            self.handles.to_integer.insert(canonical, integer.into());
        }
        self.handles.is_loaded.store(true, Release);
    }

    pub fn is_loaded(&self) -> bool {
        self.handles.is_loaded.load(Acquire)
    }

    /// Like [`import`](Self::import), for a handle that is neither null nor another ABI's. Those give no object.
    #[inline(always)]
    pub fn import_quickly(&self, handle: i64) -> Handle {
        if self.is_converted { self.handles.from_c.get(handle).unwrap_or(handle) } else { handle }
    }

    /// The canonical handle of the kind whose null handle is `kind`. It takes another ABI's Fortran integer too,
    /// since `MPI_Comm_f2c` is only a cast in MPICH's header and in the Fortran libraries.
    #[inline(never)]
    pub fn import(&self, kind: Handle, handle: i64) -> Handle {
        if handle == self.export(kind) {
            return kind;
        }
        let as_integer =
            || i32::try_from(handle).ok().and_then(|integer| import_integer(kind, integer, Some(self)));
        self.handles.from_c.get(handle).or_else(as_integer).unwrap_or(handle)
    }

    #[inline(always)]
    pub fn export(&self, handle: Handle) -> i64 {
        if self.is_converted { self.handles.to_c.get(handle).unwrap_or(handle) } else { handle }
    }

    /// `MPI_Comm_toint` and its like.
    pub fn to_integer(&self, kind: Handle, handle: i64) -> i32 {
        let canonical = self.import(kind, handle);
        self.handles.to_integer.get(canonical).unwrap_or(canonical) as i32
    }

    /// `MPI_Comm_fromint` and its like.
    pub fn handle_of_integer(&self, kind: Handle, integer: i32) -> i64 {
        self.export(import_integer(kind, integer, None).unwrap_or(integer.into()))
    }
}

/// The predefined handle that some loaded ABI knows by this integer. No two give one integer different meanings.
fn import_integer(kind: Handle, integer: i32, except: Option<&Abi>) -> Option<Handle> {
    let mut loaded = ALL.iter().filter(|abi| abi.is_converted && abi.is_loaded() && except != Some(abi));
    loaded.find_map(|abi| abi.handles.from_integer.get(integer_key(kind, integer)))
}

fn integer_key(kind: Handle, integer: i32) -> i64 {
    kind << 32 | i64::from(integer as u32)
}

impl Handles {
    pub const fn new() -> Self {
        let is_loaded = AtomicBool::new(false);
        Self {
            is_loaded,
            from_c: Map::new(),
            to_c: Map::new(),
            from_integer: Map::new(),
            to_integer: Map::new(),
        }
    }
}

impl Map {
    const fn new() -> Self {
        Self([const { (AtomicI64::new(0), AtomicI64::new(0)) }; SLOTS])
    }

    #[inline(always)]
    fn get(&self, key: i64) -> Option<i64> {
        let (found, value) = self.slot(key);
        (found != 0).then(|| value.1.load(Relaxed))
    }

    /// A synonym leaves the first name's value.
    fn insert(&self, key: i64, value: i64) {
        if let (0, slot) = self.slot(key) {
            slot.1.store(value, Relaxed);
            slot.0.store(key, Release);
        }
    }

    /// The slot that has the key, or else the empty one that would, and the key in it.
    #[inline(always)]
    fn slot(&self, key: i64) -> (i64, &(AtomicI64, AtomicI64)) {
        let mut at = ((key as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOTS.ilog2())) as usize;
        loop {
            let found = self.0[at].0.load(Acquire);
            if found == key || found == 0 {
                return (found, &self.0[at]);
            }
            at = (at + 1) % SLOTS;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::abi::{MPICH, OPEN_MPI, STANDARD};

    #[test]
    fn every_abi_takes_every_abis_integers() {
        STANDARD.load([].into_iter());
        MPICH.load([].into_iter());
        OPEN_MPI.load((1..).map(|object| 0x7f00_0000_0000 + 512 * object));
        for (giver, taker) in ALL.iter().flat_map(|giver| ALL.iter().map(move |taker| (giver, taker))) {
            for predefined in giver.predefined {
                let (kind, canonical) = (predefined.kind, predefined.canonical);
                let handle = taker.handle_of_integer(kind, predefined.integer);
                assert_eq!(taker.import(kind, handle), canonical, "{} to {}", giver.name, taker.name);
                let back = giver.handle_of_integer(kind, taker.to_integer(kind, handle));
                assert_eq!(back, giver.export(canonical));
            }
        }
    }
}
