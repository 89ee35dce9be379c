//! A map that remembers the order in which its keys were added, as attributes and info objects must.

use std::borrow::Borrow;
use std::collections::{BTreeMap, VecDeque};

/// Finds an entry by key or by place in logarithmic time. Removal is as quick near either end.
#[derive(Clone)]
pub(super) struct OrderedMap<K, V> {
    /// Each with a serial number, and those rise.
    entries: VecDeque<(u64, K, V)>,
    serials: BTreeMap<K, u64>,
}

impl<K, V> Default for OrderedMap<K, V> {
    fn default() -> Self {
        Self { entries: VecDeque::new(), serials: BTreeMap::new() }
    }
}

impl<K: Ord + Clone, V> OrderedMap<K, V> {
    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        Some(&self.entries[self.place(*self.serials.get(key)?)].2)
    }

    /// A key that is there keeps its place. Gives the value that it had.
    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        if let Some(place) = self.serials.get(&key).map(|serial| self.place(*serial)) {
            return Some(std::mem::replace(&mut self.entries[place].2, value));
        }
        let serial = self.entries.back().map_or(0, |(last, ..)| last + 1);
        self.serials.insert(key.clone(), serial);
        self.entries.push_back((serial, key, value));
        None
    }

    pub fn remove<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        let serial = self.serials.remove(key)?;
        self.entries.remove(self.place(serial)).map(|(.., value)| value)
    }

    pub fn pop_last(&mut self) -> Option<V> {
        let (_, key, value) = self.entries.pop_back()?;
        self.serials.remove(&key);
        Some(value)
    }

    pub fn nth_key(&self, place: usize) -> Option<&K> {
        self.entries.get(place).map(|(_, key, _)| key)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&K, &V)> {
        self.entries.iter().map(|(_, key, value)| (key, value))
    }

    fn place(&self, serial: u64) -> usize {
        self.entries.partition_point(|(other, ..)| *other < serial)
    }
}
