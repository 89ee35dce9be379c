//! Copy plans: where the bytes of one item lie, in packing order, with their types forgotten.
//!
//! Offsets wrap, as addresses do. `Shape` has already checked that every byte's displacement fits.

use std::sync::Arc;

use crate::Error;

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
    /// Equal runs at any offsets.
    Scatter(Arc<[isize]>),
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

/// Fewer runs than this are likely a struct's fields, which are faster to copy across many items.
const SCATTERED_RUNS: usize = 12;

impl Joiner {
    pub fn push(&mut self, plan: Plan) -> Result<(), Error> {
        let wanted = 2 * self.parts.len() * size_of::<Part<Plan>>();
        self.parts.try_reserve(INLINED_RUNS).map_err(|_| Error::NoMemory(wanted))?;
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
        Ok(())
    }

    pub fn finish(mut self) -> Plan {
        if self.parts.len() <= 1 {
            return self.parts.pop().map_or(Plan::EMPTY, |part| part.item);
        }
        if !self.parts.iter().all(|part| part.item.is_run()) {
            return Plan { offset: 0, size: self.size, form: Form::List(self.parts.into()) };
        }
        if let Some(plan) = self.as_equal_runs() {
            return plan;
        }
        let runs = self.parts.iter().map(|Part { start, item }| Part {
            start: *start,
            item: Run { offset: item.offset, size: item.size },
        });
        Plan { offset: 0, size: self.size, form: Form::Runs(runs.collect()) }
    }

    /// The runs as equal ones, which copy without a branch on each size. Merged neighbours are cut apart again.
    fn as_equal_runs(&self) -> Option<Plan> {
        let runs = || self.parts.iter().map(|part| &part.item);
        let size = runs().map(|run| run.size).min()?;
        if self.size / size > 3 * self.parts.len() || !runs().all(|run| run.size.is_multiple_of(size)) {
            return None;
        }
        let offsets: Arc<[isize]> = runs()
            .flat_map(|run| (0..run.size).step_by(size).map(|at| run.offset.wrapping_add_unsigned(at)))
            .collect();
        let stride = offsets[1].wrapping_sub(offsets[0]);
        if offsets.windows(2).all(|pair| pair[1].wrapping_sub(pair[0]) == stride) {
            return Some(Plan::run(offsets[0], size).repeated(offsets.len(), stride));
        }
        (self.parts.len() >= SCATTERED_RUNS).then_some(Plan {
            offset: 0,
            size: self.size,
            form: Form::Scatter(offsets),
        })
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
}
