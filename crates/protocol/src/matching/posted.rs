//! Receives that wait for a message.

use super::index::{Index, SCAN};
use crate::envelope::{Envelope, Pattern, SHAPES};
use crate::list::{self, Queue};

#[derive(Default)]
pub struct Posted {
    by_age: Queue,
    patterns: Vec<Pattern>,
    /// Whether `deep` describes `by_age`. It keeps its memory in between.
    indexed: bool,
    deep: Deep,
}

/// Each receive under its own pattern. A message looks under the four patterns that could accept it.
#[derive(Default)]
struct Deep {
    index: Index,
    in_shape: [usize; SHAPES],
    ages: Vec<u64>,
    next_age: u64,
}

impl Posted {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.by_age.is_empty()
    }

    #[inline(always)]
    pub fn push(&mut self, id: u32, pattern: Pattern) {
        list::set(&mut self.patterns, id, pattern);
        self.by_age.push(id);
        if self.indexed {
            self.deep.push(id, &self.patterns);
        }
    }

    /// Removes and gives the oldest receive that accepts the envelope.
    #[inline(always)]
    pub fn take(&mut self, envelope: &Envelope) -> Option<u32> {
        let oldest = self.by_age.first()?;
        let id =
            if self.patterns[oldest as usize].accepts(envelope) { oldest } else { self.search(envelope)? };
        self.remove(id);
        Some(id)
    }

    #[inline(always)]
    pub fn remove(&mut self, id: u32) {
        self.by_age.remove(id);
        if self.indexed {
            self.deep.remove(id, &self.patterns);
            self.indexed = !self.by_age.is_empty();
        }
    }

    #[inline(never)]
    fn search(&mut self, envelope: &Envelope) -> Option<u32> {
        if !self.indexed {
            let mut ids = self.by_age.iter();
            if let Some(id) = ids.by_ref().take(SCAN).find(|id| self.patterns[*id as usize].accepts(envelope))
            {
                return Some(id);
            }
            ids.next()?;
            self.by_age.iter().for_each(|id| self.deep.push(id, &self.patterns));
            self.indexed = true;
        }
        self.deep.oldest(envelope, &self.patterns)
    }
}

impl Deep {
    #[inline(never)]
    fn push(&mut self, id: u32, patterns: &[Pattern]) {
        list::set(&mut self.ages, id, self.next_age);
        self.next_age += 1;
        self.in_shape[patterns[id as usize].shape()] += 1;
        self.index.push(id, |id| patterns[id as usize]);
    }

    #[inline(never)]
    fn remove(&mut self, id: u32, patterns: &[Pattern]) {
        self.in_shape[patterns[id as usize].shape()] -= 1;
        self.index.remove(id, |id| patterns[id as usize]);
    }

    fn oldest(&self, envelope: &Envelope, patterns: &[Pattern]) -> Option<u32> {
        (0..SHAPES)
            .filter(|shape| self.in_shape[*shape] > 0)
            .filter_map(|shape| self.index.first(&envelope.pattern(shape), |id| patterns[id as usize]))
            .min_by_key(|id| self.ages[*id as usize])
    }
}
