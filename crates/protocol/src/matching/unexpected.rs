//! Messages that wait for a receive.

use super::index::{Index, SCAN};
use crate::envelope::{Envelope, Pattern, SHAPES, Shape};
use crate::list::{self, Queue};

#[derive(Default)]
pub struct Unexpected {
    by_age: Queue,
    envelopes: Vec<Envelope>,
    /// Every message under its pattern of each shape that a deep search has used.
    indexes: [Option<Index>; SHAPES],
}

impl Unexpected {
    pub fn push(&mut self, id: u32, envelope: Envelope) {
        list::set(&mut self.envelopes, id, envelope);
        self.by_age.push(id);
        built(&mut self.indexes).for_each(|(shape, index)| index.push(id, key_of(&self.envelopes, shape)));
    }

    /// The envelope that was last pushed with this id, even if it has been removed since.
    pub fn envelope(&self, id: u32) -> Envelope {
        self.envelopes[id as usize]
    }

    /// The oldest message that the pattern accepts.
    #[inline]
    pub fn find(&mut self, pattern: &Pattern) -> Option<u32> {
        if self.by_age.is_empty() { None } else { self.search(pattern) }
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.by_age.iter()
    }

    pub fn remove(&mut self, id: u32) {
        self.by_age.remove(id);
        built(&mut self.indexes).for_each(|(shape, index)| index.remove(id, key_of(&self.envelopes, shape)));
        if self.by_age.is_empty() {
            self.drop_indexes();
        }
    }

    pub fn drop_indexes(&mut self) {
        self.indexes.iter_mut().for_each(|index| *index = None);
    }

    #[inline(never)]
    fn search(&mut self, pattern: &Pattern) -> Option<u32> {
        let (index, key_of) = (&mut self.indexes[pattern.shape()], key_of(&self.envelopes, pattern.shape()));
        if index.is_none() {
            let mut ids = self.by_age.iter();
            if let Some(id) =
                ids.by_ref().take(SCAN).find(|id| pattern.accepts(&self.envelopes[*id as usize]))
            {
                return Some(id);
            }
            ids.next()?;
            let index = index.insert(Index::default());
            self.by_age.iter().for_each(|id| index.push(id, &key_of));
        }
        index.as_ref()?.first(pattern, key_of)
    }
}

fn key_of(envelopes: &[Envelope], shape: Shape) -> impl Fn(u32) -> Pattern {
    move |id| envelopes[id as usize].pattern(shape)
}

fn built(indexes: &mut [Option<Index>]) -> impl Iterator<Item = (Shape, &mut Index)> {
    indexes.iter_mut().enumerate().filter_map(|(shape, index)| Some((shape, index.as_mut()?)))
}
