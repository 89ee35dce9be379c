//! Copy plans: where the bytes of one item lie, in packing order, with their types forgotten.
//!
//! Offsets wrap, as addresses do. `Shape` has already checked that every byte's displacement fits.

use std::sync::Arc;

#[derive(Clone, Debug)]
pub(crate) struct Plan {
    /// Added to every displacement in `form`.
    pub offset: isize,
    /// Packed bytes. Only a whole plan may be empty, never a part of one.
    pub size: usize,
    pub form: Form,
}

#[derive(Clone, Debug)]
pub(crate) enum Form {
    Run,
    /// Two runs. It needs no allocation, so a predefined pair can be a static.
    Split {
        head: usize,
        gap: usize,
    },
    /// As many items as make up the plan's size.
    Repeat {
        stride: isize,
        item: Arc<Plan>,
    },
    Runs(Arc<[Part<Run>]>),
    List(Arc<[Part<Plan>]>),
}

/// A member of a list, with the packed position at which it starts, for bisection.
#[derive(Clone, Debug)]
pub(crate) struct Part<T> {
    pub start: usize,
    pub item: T,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Run {
    pub offset: isize,
    pub size: usize,
}

impl Plan {
    pub const EMPTY: Plan = Plan::run(0, 0);

    pub const fn run(offset: isize, size: usize) -> Plan {
        Plan { offset, size, form: Form::Run }
    }

    #[inline]
    pub fn is_run(&self) -> bool {
        matches!(self.form, Form::Run)
    }

    /// `count` copies, `stride` apart. The caller has checked that their size fits.
    pub fn repeated(&self, count: usize, stride: isize) -> Plan {
        let size = self.size * count;
        if size == 0 {
            return Plan::EMPTY;
        }
        let form = match &self.form {
            form if count == 1 => form.clone(),
            Form::Run if stride == self.size as isize => Form::Run,
            Form::Repeat { stride: inner, item }
                if inner.checked_mul((self.size / item.size) as isize) == Some(stride) =>
            {
                self.form.clone()
            }
            _ => Form::Repeat { stride, item: Arc::new(Plan { offset: 0, ..self.clone() }) },
        };
        Plan { offset: self.offset, size, form }
    }
}

/// Joins plans end to end, merging the runs that touch.
#[derive(Default)]
pub(crate) struct Joiner {
    parts: Vec<Part<Plan>>,
    size: usize,
}

/// A list this short is copied into its parent, which saves a level in every walk.
const INLINED_RUNS: usize = 4;

impl Joiner {
    pub fn push(&mut self, plan: Plan) {
        match &plan.form {
            _ if plan.size == 0 => {}
            Form::Run => self.push_run(plan.offset, plan.size),
            &Form::Split { head, gap } => {
                self.push_run(plan.offset, head);
                self.push_run(plan.offset.wrapping_add_unsigned(head + gap), plan.size - head);
            }
            Form::Runs(runs) if runs.len() <= INLINED_RUNS => {
                for Part { item, .. } in runs.iter() {
                    self.push_run(plan.offset.wrapping_add(item.offset), item.size);
                }
            }
            _ => self.append(plan),
        }
    }

    pub fn finish(mut self) -> Plan {
        if self.parts.len() <= 1 {
            return self.parts.pop().map_or(Plan::EMPTY, |part| part.item);
        }
        if !self.parts.iter().all(|part| part.item.is_run()) {
            return Plan { offset: 0, size: self.size, form: Form::List(self.parts.into()) };
        }
        if let Some(stride) = self.even_stride() {
            return self.parts[0].item.repeated(self.parts.len(), stride);
        }
        let runs = self.parts.iter().map(|Part { start, item }| Part {
            start: *start,
            item: Run { offset: item.offset, size: item.size },
        });
        Plan { offset: 0, size: self.size, form: Form::Runs(runs.collect()) }
    }

    fn push_run(&mut self, offset: isize, size: usize) {
        match self.parts.last_mut() {
            Some(Part { item, .. })
                if item.is_run() && item.offset.wrapping_add_unsigned(item.size) == offset =>
            {
                item.size += size;
                self.size += size;
            }
            _ => self.append(Plan::run(offset, size)),
        }
    }

    fn append(&mut self, item: Plan) {
        let start = self.size;
        self.size += item.size;
        self.parts.push(Part { start, item });
    }

    /// The distance between the runs, if they are equal and evenly spaced.
    fn even_stride(&self) -> Option<isize> {
        let step = |pair: &[Part<Plan>]| pair[1].item.offset.wrapping_sub(pair[0].item.offset);
        let stride = step(&self.parts);
        let even = |pair: &[Part<Plan>]| step(pair) == stride && pair[0].item.size == pair[1].item.size;
        self.parts.windows(2).all(even).then_some(stride)
    }
}
