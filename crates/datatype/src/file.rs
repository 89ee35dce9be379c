//! What files ask of a datatype: its layout in another representation, and whether its bytes ascend.

use std::collections::HashMap;
use std::ops::ControlFlow::{Break, Continue};
use std::ops::Range;
use std::ptr;

use crate::datatype::{Node, Origin};
use crate::plan::{Form, Plan};
use crate::shape::Shape;
use crate::signature::Signature;
use crate::{Basic, Class, Datatype, Error};

/// The first whole elements of a sequence of items.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Prefix {
    pub elements: usize,
    /// Their packed bytes in memory.
    pub native: usize,
    /// Their bytes in the other representation.
    pub foreign: usize,
}

type SizeOf<'a> = &'a mut dyn FnMut(Basic) -> usize;

impl Datatype {
    /// The same constructors, on unaligned elements of other sizes. `size_of` is never asked about a pair.
    pub fn layout_with(&self, size_of: SizeOf) -> Result<Datatype, Error> {
        // Each type is rebuilt once, after its parts. Recursion would need megabytes of stack for the deepest.
        let (mut done, mut pending) = (HashMap::new(), vec![(self, false)]);
        while let Some((datatype, has_parts)) = pending.pop() {
            let key = ptr::from_ref(datatype.node());
            if has_parts {
                done.insert(key, datatype.relaid(size_of, &done)?);
            } else if !done.contains_key(&key) {
                pending.push((datatype, true));
                pending.extend(
                    datatype.constructor().into_iter().flat_map(|it| it.types()).map(|old| (old, false)),
                );
            }
        }
        Ok(done[&ptr::from_ref(self.node())].clone())
    }

    /// The elements that fit in `room` bytes of a representation in which one item has `item` bytes, not zero.
    pub fn prefix_within(&self, room: usize, item: usize, size_of: SizeOf) -> Prefix {
        let whole = room / item;
        let mut prefix = Prefix {
            elements: whole * self.node().signature.elements,
            native: whole * self.size(),
            foreign: whole * item,
        };
        let _ = self.for_each_element(1, &mut |basic, count| {
            let size = size_of(basic);
            let fit = count.min((room - prefix.foreign) / size);
            prefix.elements += fit;
            prefix.native += fit * basic.size();
            prefix.foreign += fit * size;
            if fit < count { Break(()) } else { Continue(()) }
        });
        prefix
    }

    /// Whether each packed byte of one item lies after the one before it.
    pub fn ascends(&self) -> bool {
        self.size() == 0 || ascent(&self.node().shape.plan).is_some()
    }

    /// `done` has the layout of each type that this one is made of.
    fn relaid(&self, size_of: SizeOf, done: &HashMap<*const Node, Datatype>) -> Result<Datatype, Error> {
        match (self.constructor(), self.element().map(|basic| (basic, basic.class()))) {
            (Some(constructor), _) => {
                let mut constructor = constructor.clone();
                for old in constructor.types_mut() {
                    *old = done[&ptr::from_ref(old.node())].clone();
                }
                Datatype::new(constructor, self.counts())
            }
            (None, Some((_, Class::Pair(value, index)))) => opaque(size_of(value) + size_of(index)),
            (None, Some((basic, _))) if self.size() > 0 => {
                opaque(self.size() / basic.size() * size_of(basic))
            }
            (None, _) => Ok(self.clone()),
        }
    }
}

/// Unaligned bytes that add nothing to a type's depth.
fn opaque(size: usize) -> Result<Datatype, Error> {
    let shape = Shape::of(Basic::Byte).repeated(size, 1)?;
    Datatype::derive(shape, Signature::uniform(Basic::Byte, size), 0, Origin::Bare)
}

/// The displacements that a plan spans, if its bytes ascend.
fn ascent(plan: &Plan) -> Option<Range<isize>> {
    let run = |offset: isize, size: usize| Some(offset..offset.wrapping_add_unsigned(size));
    let span = match &plan.form {
        Form::Run => run(0, plan.size)?,
        Form::Split { gap, .. } => run(0, plan.size + gap)?,
        Form::Repeat { stride, item } => {
            let (one, more) = (ascent(item)?, (plan.size / item.size - 1) as isize);
            let has_room = more == 0 || *stride >= one.end.wrapping_sub(one.start);
            has_room.then(|| one.start..one.end.wrapping_add(more.wrapping_mul(*stride)))?
        }
        Form::Scatter(offsets) => chain(offsets.iter().map(|at| run(*at, plan.size / offsets.len())))?,
        Form::Runs(runs) => chain(runs.iter().map(|part| run(part.item.offset, part.item.size)))?,
        Form::List(parts) => chain(parts.iter().map(|part| ascent(&part.item)))?,
    };
    Some(span.start.wrapping_add(plan.offset)..span.end.wrapping_add(plan.offset))
}

fn chain(mut spans: impl Iterator<Item = Option<Range<isize>>>) -> Option<Range<isize>> {
    let first = spans.next()??;
    spans.try_fold(first, |all, span| {
        span.filter(|span| span.start >= all.end).map(|span| all.start..span.end)
    })
}
