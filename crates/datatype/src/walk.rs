//! Follows a plan over a range of packed bytes. Only addresses are computed here; visitors touch memory.

use std::ops::ControlFlow::{self, Continue};

use crate::plan::{Form, Part, Plan, Run};

/// Receives the runs of a walk, in packing order. No run is empty.
pub(crate) trait Visitor {
    type Break;

    fn run(&mut self, at: *mut u8, size: usize) -> ControlFlow<Self::Break>;

    fn strided(&mut self, at: *mut u8, size: usize, count: usize, stride: isize) -> ControlFlow<Self::Break> {
        (0..count).try_for_each(|index| self.run(step(at, index, stride), size))
    }

    fn scattered(&mut self, base: *mut u8, size: usize, offsets: &[isize]) -> ControlFlow<Self::Break> {
        offsets.iter().try_for_each(|&offset| self.run(base.wrapping_offset(offset), size))
    }

    /// The same runs for each of `count` items. A visitor that only copies may reorder them.
    fn runs(
        &mut self,
        base: *mut u8,
        runs: &[Part<Run>],
        count: usize,
        stride: isize,
    ) -> ControlFlow<Self::Break> {
        for index in 0..count {
            let base = step(base, index, stride);
            runs.iter().try_for_each(|run| self.run(base.wrapping_offset(run.item.offset), run.item.size))?;
        }
        Continue(())
    }
}

/// Visits packed bytes `skip..skip + take` of a sequence of items `stride` apart. `take` is not zero.
pub(crate) fn items<V: Visitor>(
    item: &Plan,
    stride: isize,
    mut base: *mut u8,
    mut skip: usize,
    mut take: usize,
    visitor: &mut V,
) -> ControlFlow<V::Break> {
    if skip >= item.size {
        (base, skip) = (step(base, skip / item.size, stride), skip % item.size);
    }
    if take <= item.size - skip {
        return within(item, base, skip, take, visitor);
    }
    if skip > 0 {
        within(item, base, skip, item.size - skip, visitor)?;
        (base, take) = (base.wrapping_offset(stride), take - (item.size - skip));
    }
    let (count, tail) = (take / item.size, take % item.size);
    let first = base.wrapping_offset(item.offset);
    match &item.form {
        Form::Run => visitor.strided(first, item.size, count, stride)?,
        &Form::Split { head, gap } => visitor.runs(first, &split(head, gap, item.size), count, stride)?,
        Form::Runs(runs) => visitor.runs(first, runs, count, stride)?,
        _ => {
            for index in 0..count {
                within(item, step(base, index, stride), 0, item.size, visitor)?;
            }
        }
    }
    if tail == 0 {
        return Continue(());
    }
    within(item, step(base, count, stride), 0, tail, visitor)
}

#[inline(always)]
pub(crate) fn step(base: *mut u8, index: usize, stride: isize) -> *mut u8 {
    base.wrapping_offset(stride.wrapping_mul(index as isize))
}

/// Visits packed bytes `skip..skip + take` of one item.
fn within<V: Visitor>(
    plan: &Plan,
    base: *mut u8,
    skip: usize,
    take: usize,
    visitor: &mut V,
) -> ControlFlow<V::Break> {
    let base = base.wrapping_offset(plan.offset);
    match &plan.form {
        Form::Run => visitor.run(base.wrapping_add(skip), take),
        &Form::Split { head, gap } => within_runs(&split(head, gap, plan.size), base, skip, take, visitor),
        Form::Repeat { stride, item } => items(item, *stride, base, skip, take, visitor),
        Form::Scatter(offsets) => {
            within_scatter(offsets, plan.size / offsets.len(), base, skip, take, visitor)
        }
        Form::Runs(runs) => within_runs(runs, base, skip, take, visitor),
        Form::List(parts) => {
            for Part { start, item } in overlapping(parts, skip, take) {
                let (from, to) = (skip.saturating_sub(*start), item.size.min(skip + take - start));
                within(item, base, from, to - from, visitor)?;
            }
            Continue(())
        }
    }
}

fn within_scatter<V: Visitor>(
    offsets: &[isize],
    size: usize,
    base: *mut u8,
    skip: usize,
    mut take: usize,
    visitor: &mut V,
) -> ControlFlow<V::Break> {
    let (mut offsets, inside) = (&offsets[skip / size..], skip % size);
    if inside > 0 {
        let head = take.min(size - inside);
        visitor.run(base.wrapping_offset(offsets[0]).wrapping_add(inside), head)?;
        (offsets, take) = (&offsets[1..], take - head);
    }
    visitor.scattered(base, size, &offsets[..take / size])?;
    match take % size {
        0 => Continue(()),
        tail => visitor.run(base.wrapping_offset(offsets[take / size]), tail),
    }
}

fn split(head: usize, gap: usize, size: usize) -> [Part<Run>; 2] {
    let second = Run { offset: (head + gap) as isize, size: size - head };
    [Part { start: 0, item: Run { offset: 0, size: head } }, Part { start: head, item: second }]
}

fn within_runs<V: Visitor>(
    runs: &[Part<Run>],
    base: *mut u8,
    skip: usize,
    take: usize,
    visitor: &mut V,
) -> ControlFlow<V::Break> {
    let clipped = |Part { start, item }: &Part<Run>, visitor: &mut V| {
        let (from, to) = (skip.saturating_sub(*start), item.size.min(skip + take - start));
        visitor.run(base.wrapping_offset(item.offset).wrapping_add(from), to - from)
    };
    match overlapping(runs, skip, take) {
        [first, whole @ .., last] => {
            clipped(first, visitor)?;
            visitor.runs(base, whole, 1, 0)?;
            clipped(last, visitor)
        }
        only => clipped(&only[0], visitor),
    }
}

/// The parts that hold any of packed bytes `skip..skip + take`.
fn overlapping<T>(parts: &[Part<T>], skip: usize, take: usize) -> &[Part<T>] {
    let first = if skip == 0 { 0 } else { parts.partition_point(|part| part.start <= skip) - 1 };
    let parts = &parts[first..];
    if parts[parts.len() - 1].start < skip + take {
        return parts;
    }
    &parts[..parts.partition_point(|part| part.start < skip + take)]
}
