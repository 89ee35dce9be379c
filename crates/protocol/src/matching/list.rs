//! Doubly linked lists of table ids, from which any entry leaves in constant time.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::{BuildHasherDefault, Hasher};

use crate::Pattern;

/// One first-in, first-out list.
#[derive(Default)]
pub struct Queue {
    links: Links,
    ends: Ends,
}

/// A list for each pattern. An id is in at most one of them.
#[derive(Default)]
pub struct Index {
    links: Links,
    lists: HashMap<Pattern, Ends, BuildHasherDefault<FoldHasher>>,
}

impl Queue {
    #[inline]
    pub fn first(&self) -> Option<u32> {
        some(self.ends.first)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.first().is_none()
    }

    #[inline]
    pub fn push(&mut self, id: u32) {
        self.links.append(&mut self.ends, id);
    }

    #[inline]
    pub fn remove(&mut self, id: u32) {
        self.links.unlink(&mut self.ends, id);
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.links.walk(self.first())
    }
}

impl Index {
    pub fn first(&self, key: &Pattern) -> Option<u32> {
        self.lists.get(key).map(|ends| ends.first)
    }

    pub fn push(&mut self, key: Pattern, id: u32) {
        self.links.append(self.lists.entry(key).or_default(), id);
    }

    pub fn remove(&mut self, key: Pattern, id: u32) {
        let Entry::Occupied(mut list) = self.lists.entry(key) else { return };
        self.links.unlink(list.get_mut(), id);
        if list.get().first == NONE {
            list.remove();
        }
    }

    /// Each id twice: from the oldest and from the newest by turns.
    pub fn inwards(&self, key: &Pattern) -> impl Iterator<Item = u32> + use<'_> {
        let last = self.lists.get(key).map(|ends| ends.last);
        let backwards = std::iter::successors(last, |id| some(self.links.0[*id as usize].before));
        self.links.walk(self.first(key)).zip(backwards).flat_map(<[u32; 2]>::from)
    }
}

/// Stores `value` under `id` in a table that grows to fit.
#[inline]
pub fn set<T: Copy>(table: &mut Vec<T>, id: u32, value: T) {
    match table.get_mut(id as usize) {
        Some(entry) => *entry = value,
        None => grow(table, id, value),
    }
}

#[cold]
fn grow<T: Copy>(table: &mut Vec<T>, id: u32, value: T) {
    table.resize(id as usize + 1, value);
}

const NONE: u32 = u32::MAX;

#[inline]
fn some(id: u32) -> Option<u32> {
    (id != NONE).then_some(id)
}

struct Ends {
    first: u32,
    last: u32,
}

impl Default for Ends {
    fn default() -> Self {
        Self { first: NONE, last: NONE }
    }
}

#[derive(Clone, Copy)]
struct Neighbours {
    before: u32,
    after: u32,
}

#[derive(Default)]
struct Links(Vec<Neighbours>);

impl Links {
    #[inline]
    fn append(&mut self, ends: &mut Ends, id: u32) {
        set(&mut self.0, id, Neighbours { before: ends.last, after: NONE });
        match some(ends.last) {
            Some(last) => self.0[last as usize].after = id,
            None => ends.first = id,
        }
        ends.last = id;
    }

    #[inline]
    fn unlink(&mut self, ends: &mut Ends, id: u32) {
        let Neighbours { before, after } = self.0[id as usize];
        match some(before) {
            Some(before) => self.0[before as usize].after = after,
            None => ends.first = after,
        }
        match some(after) {
            Some(after) => self.0[after as usize].before = before,
            None => ends.last = before,
        }
    }

    fn walk(&self, first: Option<u32>) -> impl Iterator<Item = u32> {
        std::iter::successors(first, |id| some(self.0[*id as usize].after))
    }
}

/// One multiplication a field. Keys come from the job's own ranks, so they need no keyed hash.
#[derive(Default)]
struct FoldHasher(u64);

impl Hasher for FoldHasher {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|byte| self.write_u64((*byte).into()));
    }

    fn write_u32(&mut self, value: u32) {
        self.write_u64(value.into());
    }

    fn write_u64(&mut self, value: u64) {
        let product = u128::from(self.0 ^ value ^ 0x2545_f491_4f6c_dd1d) * 0x9e37_79b9_7f4a_7c15;
        self.0 = product as u64 ^ (product >> 64) as u64;
    }
}
