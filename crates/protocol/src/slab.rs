//! A table whose entries keep their small integer ids, which are reused.

use std::ops::{Index, IndexMut};

pub struct Slab<T> {
    entries: Vec<Option<T>>,
    vacant: Vec<u32>,
}

impl<T> Default for Slab<T> {
    fn default() -> Self {
        Self { entries: Vec::new(), vacant: Vec::new() }
    }
}

impl<T> Slab<T> {
    #[inline(always)]
    pub fn insert(&mut self, value: T) -> u32 {
        self.insert_with(|| value)
    }

    /// Makes the value once it has a place, so that it is written there directly.
    #[inline(always)]
    pub fn insert_with(&mut self, value: impl FnOnce() -> T) -> u32 {
        let id = self.vacant.pop().unwrap_or_else(|| self.grow());
        let entry = &mut self.entries[id as usize];
        // The entry is vacant, so there is nothing to drop, and no code is spent on finding that out.
        std::mem::forget(entry.replace(value()));
        id
    }

    #[inline(always)]
    pub fn remove(&mut self, id: u32) -> Option<T> {
        let value = self.entries.get_mut(id as usize)?.take()?;
        self.vacant.push(id);
        Some(value)
    }

    /// Like [`remove`](Self::remove) of a live id, without moving the value.
    #[inline(always)]
    pub fn discard(&mut self, id: u32) {
        assert!(self.entries[id as usize].is_some());
        self.entries[id as usize] = None;
        self.vacant.push(id);
    }

    #[inline]
    pub fn get(&self, id: u32) -> Option<&T> {
        self.entries.get(id as usize)?.as_ref()
    }

    #[inline]
    pub fn get_mut(&mut self, id: u32) -> Option<&mut T> {
        self.entries.get_mut(id as usize)?.as_mut()
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.entries.len() - self.vacant.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The most entries that it has held at once.
    pub fn high_water(&self) -> usize {
        self.entries.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        (0..).zip(&self.entries).filter_map(|(id, entry)| Some((id, entry.as_ref()?)))
    }

    #[cold]
    fn grow(&mut self) -> u32 {
        self.entries.push(None);
        u32::try_from(self.entries.len() - 1).expect("fewer than 2^32 entries")
    }
}

impl<T> Index<u32> for Slab<T> {
    type Output = T;

    #[inline]
    fn index(&self, id: u32) -> &T {
        self.get(id).expect("a live id")
    }
}

impl<T> IndexMut<u32> for Slab<T> {
    #[inline]
    fn index_mut(&mut self, id: u32) -> &mut T {
        self.get_mut(id).expect("a live id")
    }
}
