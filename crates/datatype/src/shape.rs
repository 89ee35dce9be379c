//! The algebra of type maps: a plan with its bounds, under checked arithmetic.

use std::ops::Range;

use crate::plan::{Form, Joiner, Plan};
use crate::{Basic, Class, Error};

#[derive(Clone, Debug)]
pub(crate) struct Shape {
    pub plan: Plan,
    /// The displacements that the data spans; `0..0` when there is none.
    pub data: Range<isize>,
    /// How far past the data its items' own padding reaches.
    pub padding: isize,
    /// The lowest and highest explicit bound markers. They stick to every type built from this one.
    pub lower: Option<isize>,
    pub upper: Option<isize>,
    pub alignment: usize,
}

impl Shape {
    pub const EMPTY: Shape =
        Shape { plan: Plan::EMPTY, data: 0..0, padding: 0, lower: None, upper: None, alignment: 1 };

    pub const fn of(basic: Basic) -> Shape {
        let size = basic.size();
        let (head, gap) = match basic.class() {
            Class::Pair(value, index) => (value.size(), index.size().saturating_sub(value.size())),
            _ => (size, 0),
        };
        Shape {
            plan: Plan {
                offset: 0,
                size,
                form: if gap == 0 { Form::Run } else { Form::Split { head, gap } },
            },
            data: 0..(size + gap) as isize,
            padding: ((size + gap).next_multiple_of(basic.alignment()) - size - gap) as isize,
            lower: if matches!(basic, Basic::Lb) { Some(0) } else { None },
            upper: if matches!(basic, Basic::Ub) { Some(0) } else { None },
            alignment: basic.alignment(),
        }
    }

    /// The lower bound and the extent. Without an upper marker, the extent is padded to the alignment.
    pub fn bounds(&self) -> Result<(isize, isize), Error> {
        subtract(self.data.end, self.data.start)?;
        let data = (self.plan.size > 0).then_some(&self.data);
        let lower = self.lower.or(merge(data.map(|data| data.start), self.upper, isize::min)).unwrap_or(0);
        if let Some(upper) = self.upper {
            return Ok((lower, subtract(upper, lower)?));
        }
        let reach = subtract(data.map_or(Ok(lower), |_| self.padded_end())?.max(lower), lower)?;
        let extent = signed((reach as usize).next_multiple_of(self.alignment))?;
        add(lower, extent)?;
        Ok((lower, extent))
    }

    fn padded_end(&self) -> Result<isize, Error> {
        add(self.data.end, self.padding)
    }

    /// As the item of a type with this upper bound.
    pub fn padded_to(self, upper: isize) -> Result<Shape, Error> {
        let is_padded = self.upper.is_none() && self.plan.size > 0;
        Ok(Shape { padding: if is_padded { subtract(upper, self.data.end)? } else { 0 }, ..self })
    }

    pub fn resized(self, lower: isize, extent: isize) -> Result<Shape, Error> {
        Ok(Shape { lower: Some(lower), upper: Some(add(lower, extent)?), ..self })
    }

    pub fn shifted(mut self, by: isize) -> Result<Shape, Error> {
        if self.plan.size > 0 {
            self.data = add(self.data.start, by)?..add(self.data.end, by)?;
            self.plan.offset = self.plan.offset.wrapping_add(by);
        }
        self.lower = self.lower.map(|lower| add(lower, by)).transpose()?;
        self.upper = self.upper.map(|upper| add(upper, by)).transpose()?;
        Ok(self)
    }

    pub fn repeated(&self, count: usize, stride: isize) -> Result<Shape, Error> {
        if count == 0 {
            return Ok(Shape::EMPTY);
        }
        multiply(count, self.plan.size as isize)?;
        let last = multiply(count - 1, stride)?;
        Ok(Shape {
            plan: self.plan.repeated(count, stride),
            data: self.data_repeated(count, stride)?,
            padding: self.padding,
            lower: self.lower.map(|lower| add(lower, last.min(0))).transpose()?,
            upper: self.upper.map(|upper| add(upper, last.max(0))).transpose()?,
            alignment: self.alignment,
        })
    }

    #[inline]
    pub fn data_repeated(&self, count: usize, stride: isize) -> Result<Range<isize>, Error> {
        if count == 0 || self.plan.size == 0 {
            return Ok(0..0);
        }
        let last = multiply(count - 1, stride)?;
        Ok(add(self.data.start, last.min(0))?..add(self.data.end, last.max(0))?)
    }

    pub fn join(parts: impl IntoIterator<Item = Result<Shape, Error>>) -> Result<Shape, Error> {
        let (mut whole, mut plan, mut size) = (Shape::EMPTY, Joiner::default(), 0);
        for part in parts {
            let part = part?;
            if size == 0 {
                (whole.data, whole.padding) = (part.data, part.padding);
            } else if part.plan.size > 0 {
                let end = whole.padded_end()?.max(part.padded_end()?);
                whole.data = whole.data.start.min(part.data.start)..whole.data.end.max(part.data.end);
                whole.padding = end - whole.data.end;
            }
            size = add(size, part.plan.size as isize)?;
            whole.lower = merge(whole.lower, part.lower, isize::min);
            whole.upper = merge(whole.upper, part.upper, isize::max);
            whole.alignment = whole.alignment.max(part.alignment);
            plan.push(part.plan)?;
        }
        Ok(Shape { plan: plan.finish(), ..whole })
    }
}

#[inline]
pub(crate) fn multiply(count: usize, stride: isize) -> Result<isize, Error> {
    scale(signed(count)?, stride)
}

#[inline]
pub(crate) fn scale(a: isize, b: isize) -> Result<isize, Error> {
    a.checked_mul(b).ok_or(Error::Overflow)
}

#[inline]
fn add(a: isize, b: isize) -> Result<isize, Error> {
    a.checked_add(b).ok_or(Error::Overflow)
}

fn subtract(a: isize, b: isize) -> Result<isize, Error> {
    a.checked_sub(b).ok_or(Error::Overflow)
}

#[inline]
fn signed(value: usize) -> Result<isize, Error> {
    isize::try_from(value).map_err(|_| Error::Overflow)
}

fn merge(a: Option<isize>, b: Option<isize>, pick: fn(isize, isize) -> isize) -> Option<isize> {
    a.into_iter().chain(b).reduce(pick)
}
