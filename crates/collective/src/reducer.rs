use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use ferry_datatype::{Datatype, Kernel, Operation, Region};

use crate::cuts::{count_pieces, whole_elements};
use crate::memory::{self, NoMemory, Scratch, Span, Staged};
use crate::order::{Order, split_prefix};
use crate::touch;

/// An operation, bound to a datatype, that works on packed elements.
#[derive(Clone)]
pub struct Reducer(Method);

#[derive(Clone)]
enum Method {
    Predefined(Kernel),
    User(Arc<User<UserFunction>>),
}

/// Sets `inout = input op inout` over a count of items that lie as their datatype says.
type UserFunction = dyn Fn(*mut u8, *mut u8, usize) + Send + Sync;

struct User<F: ?Sized> {
    datatype: Datatype,
    commutative: bool,
    /// Room for the function's two operands, where an item spans too much to allocate in mid-algorithm.
    reserved: Mutex<Option<[Scratch; 2]>>,
    function: F,
}

/// A user's function gets at most this much at a time, so its count fits an `int` and its copies stay small.
const USER_BYTES: usize = 256 * 1024;

/// Bounds further apart than this come from absolute addresses, and describe no struct.
const LARGEST_STRUCT: usize = 1 << 30;

/// Partial results of [`Reducer::combine_all`], sized to stay in the first-level cache.
type Partials = [u128; 1024];

impl Reducer {
    #[inline]
    pub fn predefined(kernel: Kernel) -> Self {
        Self(Method::Predefined(kernel))
    }

    /// `function(input, inout, count)` sets `inout = input op inout`, over items laid out as `datatype` says.
    pub fn user(
        datatype: Datatype,
        commutative: bool,
        function: impl Fn(*mut u8, *mut u8, usize) + Send + Sync + 'static,
    ) -> Self {
        Self(Method::User(Arc::new(User { datatype, commutative, reserved: None.into(), function })))
    }

    /// Whether it calls the application, which only the application's own threads may do.
    pub fn is_user(&self) -> bool {
        matches!(self.0, Method::User(_))
    }

    /// `inout = input op inout`. Panics if the lengths differ.
    pub fn reduce_local(&self, input: &Region, inout: &Region) -> Result<(), NoMemory> {
        let (left, right) = (Staged::new(input, true)?, Staged::new(inout, true)?);
        if matches!(&self.0, Method::User(user) if !user.datatype.is_contiguous()) {
            self.reserve(input.len())?;
        }
        self.combine(left.span(), right.span(), right.span());
        right.store();
        Ok(())
    }

    /// Allocates what a user's function needs to combine up to `bytes`, if that is much, so that combining
    /// cannot fail later.
    pub(crate) fn reserve(&self, bytes: usize) -> Result<(), NoMemory> {
        match &self.0 {
            Method::User(user) if bytes > 0 => user.reserve(),
            _ => Ok(()),
        }
    }

    /// `None` for a user's.
    pub(crate) fn operation(&self) -> Option<Operation> {
        if let Method::Predefined(kernel) = &self.0 { Some(kernel.operation()) } else { None }
    }

    /// Packed bytes of the unit at which data may be cut.
    #[inline]
    pub(crate) fn element(&self) -> usize {
        match &self.0 {
            Method::Predefined(kernel) => kernel.element_size(),
            Method::User(user) => user.datatype.size().max(1),
        }
    }

    pub(crate) fn is_commutative(&self) -> bool {
        !matches!(&self.0, Method::User(user) if !user.commutative)
    }

    /// `out = left op right`, where `out` is one of them or apart from both.
    #[inline]
    pub(crate) fn combine(&self, left: Span<'_>, right: Span<'_>, out: Span<'_>) {
        assert!(left.len() == out.len() && right.len() == out.len());
        [left, right].into_iter().for_each(|operand| touch::read(operand.start(), operand.len()));
        touch::write(out.start(), out.len());
        match &self.0 {
            // SAFETY: the spans are valid, and of one length.
            Method::Predefined(kernel) => unsafe {
                kernel.combine(left.start(), right.start(), out.start(), out.len());
            },
            Method::User(user) => user.combine(left, right, out),
        }
    }

    /// Combines two ranks' operands, with the lower rank's on the left.
    pub(crate) fn merge(&self, one: (usize, Span<'_>), other: (usize, Span<'_>), out: Span<'_>) {
        let (left, right) = if one.0 < other.0 { (one.1, other.1) } else { (other.1, one.1) };
        self.combine(left, right, out);
    }

    /// Combines every rank's operand, in the usual [`Order`]. `out` may be one of them, and is at most a slot.
    #[inline]
    pub(crate) fn combine_all<'a>(&self, ranks: usize, operand: impl Fn(usize) -> Span<'a>, out: Span<'_>) {
        self.combine_all_with(Span::EMPTY, ranks, operand, out);
    }

    /// As [`Reducer::combine_all`], for any length. `spare` has [`Reducer::spare_bytes`].
    #[inline]
    pub(crate) fn combine_all_with<'a>(
        &self,
        spare: Span<'_>,
        ranks: usize,
        operand: impl Fn(usize) -> Span<'a>,
        out: Span<'_>,
    ) {
        match ranks {
            1 => out.copy_from(operand(0)),
            2 => self.combine(operand(0), operand(1), out),
            _ => self.combine_many(spare, (ranks, &|it| Order::new(ranks).split(it)), &operand, out),
        }
    }

    /// Gives `rank` its result in a scan, as [`combine_all`](Self::combine_all) does. The first rank of an exclusive scan
    /// has none.
    #[inline]
    pub(crate) fn combine_prefix<'a>(
        &self,
        rank: usize,
        inclusive: bool,
        operand: impl Fn(usize) -> Span<'a>,
        out: Span<'_>,
    ) {
        match rank + usize::from(inclusive) {
            0 => {}
            ranks @ (1 | 2) => self.combine_all(ranks, operand, out),
            ranks => self.combine_many(
                Span::EMPTY,
                (ranks, &|it| split_prefix(it, rank, inclusive)),
                &operand,
                out,
            ),
        }
    }

    /// The memory for partial results when `ranks` operands of `bytes` are combined, or zero if the stack will do.
    pub(crate) fn spare_bytes(&self, ranks: usize, bytes: usize) -> usize {
        let (spares, block) = self.partials(ranks, bytes);
        Some(spares.saturating_mul(block))
            .filter(|&all| ranks > 2 && all > size_of::<Partials>())
            .unwrap_or(0)
    }

    /// How many partial results are held at once, and the bytes of each.
    fn partials(&self, ranks: usize, bytes: usize) -> (usize, usize) {
        let spares = ranks.next_power_of_two().ilog2() as usize + 1;
        (spares, whole_elements((size_of::<Partials>() / spares) & !63, self.element()).min(bytes))
    }

    #[inline(never)]
    fn combine_many<'a>(
        &self,
        spare: Span<'_>,
        (ranks, split): (usize, &Split<'_>),
        operand: &dyn Fn(usize) -> Span<'a>,
        out: Span<'_>,
    ) {
        let (spares, block) = self.partials(ranks, out.len());
        let (mut stack, heap) = (MaybeUninit::<Partials>::uninit(), std::cell::OnceCell::new());
        let spare = match spares * block {
            needed if needed <= size_of::<Partials>() => Span::over(&mut stack),
            needed if needed <= spare.len() => spare,
            needed => heap.get_or_init(|| Scratch::bounded(needed)).span(),
        };
        for index in 0..count_pieces(out.len(), block) {
            let operand = |rank| operand(rank).piece(index, block);
            let out = out.piece(index, block);
            let tree = Tree { reducer: self, split, operand: &operand, len: out.len() };
            tree.evaluate(0..ranks, out, spare);
        }
    }
}

/// Gives the left and right operands of the last step in combining several ranks.
type Split<'a> = dyn Fn(Range<usize>) -> (Range<usize>, Range<usize>) + 'a;

struct Tree<'a, 'b> {
    reducer: &'a Reducer,
    split: &'a Split<'a>,
    operand: &'a dyn Fn(usize) -> Span<'b>,
    len: usize,
}

impl<'b> Tree<'_, 'b> {
    /// Gives the result of `ranks`: a lone rank's operand, or else `out`, which is written last. The left
    /// operand takes the first of the `spare` buffers, and the right the second.
    fn evaluate<'c>(&self, ranks: Range<usize>, out: Span<'c>, spare: Span<'c>) -> Span<'c>
    where
        'b: 'c,
    {
        if ranks.len() == 1 {
            return (self.operand)(ranks.start);
        }
        let (left, right) = (self.split)(ranks);
        let rest = spare.slice(self.len.min(spare.len())..spare.len());
        // An operand may be built over its own left half's result, which is why `spare` is passed twice.
        let left = self.evaluate(left, spare.piece(0, self.len), spare);
        let right = self.evaluate(right, rest.piece(0, self.len), rest);
        self.reducer.combine(left, right, out);
        out
    }
}

impl User<UserFunction> {
    #[inline(never)]
    fn combine(&self, left: Span<'_>, right: Span<'_>, out: Span<'_>) {
        if out.len() == 0 {
            return;
        }
        let (size, reserved) =
            (self.datatype.size(), self.reserved.lock().unwrap_or_else(PoisonError::into_inner));
        let piece = self.items_at_once() * size;
        for index in 0..out.len().div_ceil(piece) {
            let [left, right, out] = [left, right, out].map(|span| span.piece(index, piece));
            let count = out.len() / size;
            if self.datatype.is_contiguous() && !out.is(left) {
                let below = self.datatype.true_lower_bound().wrapping_neg();
                out.copy_from(right);
                (self.function)(
                    left.start().wrapping_offset(below),
                    out.start().wrapping_offset(below),
                    count,
                );
                continue;
            }
            let (lowest, bytes) = self.reach(count);
            let fresh;
            let memory = match &*reserved {
                Some(memory) => memory,
                None => {
                    fresh = [(); 2].map(|()| Scratch::bounded(bytes));
                    &fresh
                }
            };
            let bases = memory.each_ref().map(|it| it.span().start().wrapping_offset(lowest.wrapping_neg()));
            // SAFETY: each scratch covers the items' reach, and outlives the region.
            let [input, inout] = bases.map(|base| unsafe { Region::new(base, count, &self.datatype) });
            memory::unpack(left, &input, 0);
            memory::unpack(right, &inout, 0);
            (self.function)(bases[0], bases[1], count);
            memory::pack(&inout, 0, out);
        }
    }

    fn reserve(&self) -> Result<(), NoMemory> {
        // Fewer items reach no further.
        let bytes = self.reach(self.items_at_once()).1;
        let mut reserved = self.reserved.lock().unwrap_or_else(PoisonError::into_inner);
        if bytes > 2 * USER_BYTES && reserved.is_none() {
            *reserved = Some([Scratch::new(bytes)?, Scratch::new(bytes)?]);
        }
        Ok(())
    }

    fn items_at_once(&self) -> usize {
        (USER_BYTES / self.datatype.size().max(self.datatype.extent().unsigned_abs()).max(1)).max(1)
    }

    /// The lowest displacement and the bytes of a copy of `count` items as the function expects them. It has the
    /// gaps at both ends too, since a function may assign whole structs. Bounds that leave data out describe no struct.
    fn reach(&self, count: usize) -> (isize, usize) {
        let Ok(data) = self.datatype.span(count) else { return (0, usize::MAX) };
        let start = self.datatype.lower_bound();
        let end = start.saturating_add(self.datatype.extent().saturating_mul(count as isize));
        let is_struct = start <= data.start && data.end <= end && end.abs_diff(start) <= LARGEST_STRUCT;
        let span = if is_struct { start..end } else { data };
        // Rounding down keeps the base, and so each member, as aligned as in the caller's buffer.
        let lowest = span.start & !15;
        (lowest, span.end.abs_diff(lowest))
    }
}
