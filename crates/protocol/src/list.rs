//! Doubly linked lists of table ids, from which any entry leaves in constant time.

/// One first-in, first-out list.
#[derive(Default)]
pub struct Queue {
    links: Links,
    ends: Ends,
}

impl Queue {
    #[inline]
    pub fn first(&self) -> Option<u32> {
        self.ends.first()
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

/// The first and last ids of one list, whose other entries are found in a [`Links`].
pub struct Ends {
    first: u32,
    last: u32,
}

impl Ends {
    #[inline]
    pub fn first(&self) -> Option<u32> {
        some(self.first)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.first == NONE
    }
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

/// Each id's neighbours. Lists may share it if no id is in two of them.
#[derive(Default)]
pub struct Links(Vec<Neighbours>);

impl Links {
    #[inline]
    pub fn append(&mut self, ends: &mut Ends, id: u32) {
        set(&mut self.0, id, Neighbours { before: ends.last, after: NONE });
        match some(ends.last) {
            Some(last) => self.0[last as usize].after = id,
            None => ends.first = id,
        }
        ends.last = id;
    }

    #[inline]
    pub fn unlink(&mut self, ends: &mut Ends, id: u32) {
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
