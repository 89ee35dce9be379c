//! Messages that wait for a receive.

use super::SCAN;
use super::list::{self, Index, Queue};
use crate::envelope::{Envelope, Pattern, SHAPES, Shape};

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
        self.built().for_each(|(shape, index)| index.push(envelope.pattern(shape), id));
    }

    /// The oldest message that the pattern accepts.
    #[inline]
    pub fn find(&mut self, pattern: &Pattern) -> Option<u32> {
        if self.by_age.is_empty() { None } else { self.search(pattern) }
    }

    /// Every message with this very envelope, from both ends of their queue.
    pub fn with_envelope(&mut self, envelope: &Envelope) -> impl Iterator<Item = u32> + use<'_> {
        self.index(0).inwards(&envelope.pattern(0))
    }

    pub fn remove(&mut self, id: u32) {
        let envelope = self.envelopes[id as usize];
        self.by_age.remove(id);
        self.built().for_each(|(shape, index)| index.remove(envelope.pattern(shape), id));
        if self.by_age.is_empty() {
            self.indexes.iter_mut().for_each(|index| *index = None);
        }
    }

    #[inline(never)]
    fn search(&mut self, pattern: &Pattern) -> Option<u32> {
        if self.indexes[pattern.shape()].is_none() {
            let mut ids = self.by_age.iter();
            if let Some(id) =
                ids.by_ref().take(SCAN).find(|id| pattern.accepts(&self.envelopes[*id as usize]))
            {
                return Some(id);
            }
            ids.next()?;
        }
        self.index(pattern.shape()).first(pattern)
    }

    fn index(&mut self, shape: Shape) -> &Index {
        self.indexes[shape].get_or_insert_with(|| {
            let mut index = Index::default();
            self.by_age.iter().for_each(|id| index.push(self.envelopes[id as usize].pattern(shape), id));
            index
        })
    }

    fn built(&mut self) -> impl Iterator<Item = (Shape, &mut Index)> {
        self.indexes.iter_mut().enumerate().filter_map(|(shape, index)| Some((shape, index.as_mut()?)))
    }
}
