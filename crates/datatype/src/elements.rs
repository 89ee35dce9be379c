//! Counts and walks the basic elements of a datatype.

use std::ops::ControlFlow::{self, Continue};

use crate::{Basic, Class, Datatype};

type Measure = fn(&Datatype) -> usize;

const ELEMENTS: Measure = |datatype| datatype.node().signature.elements;

impl Datatype {
    /// How many whole items `bytes` packed bytes are, or `None` if they end inside one.
    #[inline]
    pub fn items_in(&self, bytes: usize) -> Option<usize> {
        match self.size() {
            0 => Some(0),
            size => bytes.is_multiple_of(size).then_some(bytes / size),
        }
    }

    /// How many basic elements the first `bytes` packed bytes hold, or `None` if they end inside one.
    pub fn elements_in(&self, bytes: usize) -> Option<usize> {
        self.convert(bytes, Datatype::size, ELEMENTS)
    }

    /// The packed bytes of the first `elements` basic elements, or `None` if they overflow.
    pub fn bytes_of_elements(&self, elements: usize) -> Option<usize> {
        self.convert(elements, ELEMENTS, Datatype::size).filter(|&bytes| bytes <= isize::MAX as usize)
    }

    /// Measures a prefix of a sequence of items in another unit. `None` if it ends inside an element.
    fn convert(&self, mut amount: usize, from: Measure, to: Measure) -> Option<usize> {
        if self.size() == 0 {
            return Some(0);
        }
        let (mut datatype, mut total) = (self, 0usize);
        loop {
            total = total.checked_add((amount / from(datatype)).checked_mul(to(datatype))?)?;
            amount %= from(datatype);
            if amount == 0 {
                return Some(total);
            }
            let mut cut = None;
            for (count, member) in datatype.members() {
                if amount < count * from(member) {
                    cut = Some(member);
                    break;
                }
                amount -= count * from(member);
                total = total.checked_add(count * to(member))?;
            }
            datatype = cut?;
        }
    }

    /// Calls `visit(basic, count)` along the signature of `count` items. Pairs are taken apart.
    pub(crate) fn for_each_element(
        &self,
        count: usize,
        visit: &mut impl FnMut(Basic, usize) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        match self.element().map(|basic| (basic, basic.class())) {
            _ if self.size() == 0 => Continue(()),
            Some((_, Class::Pair(..))) | None => {
                for _ in 0..count {
                    for (count, member) in self.members() {
                        member.for_each_element(count, visit)?;
                    }
                }
                Continue(())
            }
            Some((basic, _)) => visit(basic, count * (self.size() / basic.size())),
        }
    }

    /// One level of the signature, as (count, type). A basic element has no members.
    pub fn members(&self) -> impl Iterator<Item = (usize, &Datatype)> {
        let known = match (self.as_predefined().map(Basic::class), self.element()) {
            (Some(Class::Pair(value, index)), _) => {
                [Some((1, value.datatype())), Some((1, index.datatype()))]
            }
            (None, Some(basic)) => [Some((self.size() / basic.size(), basic.datatype())), None],
            _ => [None, None],
        };
        let mixed = self.constructor().filter(|_| self.element().is_none());
        known.into_iter().flatten().chain(mixed.into_iter().flat_map(|mixed| mixed.members(self.size())))
    }
}
