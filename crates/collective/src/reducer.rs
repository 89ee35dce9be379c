use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::Arc;

use ferry_datatype::{Datatype, Kernel, Operation, Region};

use crate::cuts::{count_pieces, whole_elements};
use crate::memory::{self, Scratch, Span, Staged};
use crate::order::Order;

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
        Self(Method::User(Arc::new(User { datatype, commutative, function })))
    }

    /// Whether it calls the application, which only the application's own threads may do.
    pub fn is_user(&self) -> bool {
        matches!(self.0, Method::User(_))
    }

    /// `inout = input op inout`. Panics if the lengths differ.
    pub fn reduce_local(&self, input: &Region, inout: &Region) {
        let (left, right) = (Staged::new(input, true), Staged::new(inout, true));
        self.combine(left.span(), right.span(), right.span());
        right.store();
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

    /// Combines every rank's operand, in the usual [`Order`]. `out` may be one of them.
    #[inline]
    pub(crate) fn combine_all<'a>(&self, ranks: usize, operand: impl Fn(usize) -> Span<'a>, out: Span<'_>) {
        match ranks {
            1 => out.copy_from(operand(0)),
            2 => self.combine(operand(0), operand(1), out),
            _ => self.combine_many(ranks, &operand, out),
        }
    }

    #[inline(never)]
    fn combine_many<'a>(&self, ranks: usize, operand: &dyn Fn(usize) -> Span<'a>, out: Span<'_>) {
        let spares = ranks.next_power_of_two().ilog2() as usize + 1;
        let block = whole_elements((size_of::<Partials>() / spares) & !63, self.element());
        let mut stack = MaybeUninit::<Partials>::uninit();
        let heap = (spares * block > size_of::<Partials>()).then(|| Scratch::new(spares * block));
        let spare = heap.as_ref().map_or(Span::over(&mut stack), Scratch::span);
        for index in 0..count_pieces(out.len(), block) {
            let operand = |rank| operand(rank).piece(index, block);
            let out = out.piece(index, block);
            let tree = Tree { reducer: self, order: Order::new(ranks), operand: &operand, len: out.len() };
            tree.evaluate(0..ranks, out, spare);
        }
    }
}

struct Tree<'a, 'b> {
    reducer: &'a Reducer,
    order: Order,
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
        let (left, right) = self.order.split(ranks);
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
        let size = self.datatype.size();
        let piece = (USER_BYTES / size.max(self.datatype.extent().unsigned_abs())).max(1) * size;
        for index in 0..out.len().div_ceil(piece) {
            let [left, right, out] = [left, right, out].map(|span| span.piece(index, piece));
            let count = out.len() / size;
            if self.datatype.is_contiguous() && !out.is(left) {
                let base = |span: Span<'_>| span.start().wrapping_offset(-self.datatype.true_lower_bound());
                out.copy_from(right);
                (self.function)(base(left), base(out), count);
            } else {
                let (input, inout) = (self.lay_out(left, count), self.lay_out(right, count));
                (self.function)(input.base, inout.base, count);
                memory::pack(&inout.region, 0, out);
            }
        }
    }

    fn lay_out(&self, packed: Span<'_>, count: usize) -> LaidOut {
        let span = self.reach(count);
        // Rounding down keeps the base, and so each member, as aligned as in the caller's buffer.
        let lowest = span.start & !15;
        let memory = Scratch::new(span.end.abs_diff(lowest));
        let base = memory.span().start().wrapping_offset(lowest.wrapping_neg());
        // SAFETY: the scratch covers the items' span, and lives as long as the region.
        let region = unsafe { Region::new(base, count, &self.datatype) };
        memory::unpack(packed, &region, 0);
        LaidOut { base, region, _memory: memory }
    }

    /// The items' data, and the gaps at both ends too, since a function may assign whole structs. Bounds that leave
    /// data out describe no struct.
    fn reach(&self, count: usize) -> Range<isize> {
        let data = self.datatype.span(count).expect("the caller's buffer holds at least these items");
        let start = self.datatype.lower_bound();
        let end = start.saturating_add(self.datatype.extent().saturating_mul(count as isize));
        let is_struct = start <= data.start && data.end <= end && end.abs_diff(start) <= LARGEST_STRUCT;
        if is_struct { start..end } else { data }
    }
}

/// A copy of packed items, as a user's function expects to find them.
struct LaidOut {
    base: *mut u8,
    region: Region,
    _memory: Scratch,
}
