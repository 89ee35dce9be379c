//! Rectangles within a row-major array.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};

use crate::buffer::{Rows, Sealed};
use crate::{Buffer, BufferMut, Element};

/// A rectangle within a row-major array, such as a column. It travels row by row, as a slice of its elements would.
///
/// `S` is the borrow that it was made from: `&[T]` or `&mut [T]`. A view splits into parts that share no element, so
/// one column can be received while its neighbour is sent. A face of a three-dimensional array is such a rectangle
/// too. As with slices, a range that is out of bounds panics.
///
/// ```
/// use ferry::Strided;
///
/// ferry::run_on(2, |world| {
///     let (other, mut cells) = (1 - world.rank(), [world.rank(); 6]);
///     let (mut halo, rest) = Strided::new_mut(&mut cells, 3).split_at_column(1);
///     world.to(other).send_receive(&rest.columns(1..), world.from(other), &mut halo)?;
///     assert_eq!(cells[3..], [other, world.rank(), world.rank()]);
///     Ok(())
/// })?;
/// # Ok::<(), ferry::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Strided<S> {
    /// Counted in elements. The view holds `S`'s rights over exactly these.
    rows: Rows<u8>,
    element_size: usize,
    borrow: PhantomData<S>,
}

impl<'a, T: Element> Strided<&'a [T]> {
    /// The whole of an array whose rows have `width` elements. Panics unless it is a whole number of rows.
    #[track_caller]
    pub fn new(array: &'a [T], width: usize) -> Self {
        Self::whole(array.locate(), width)
    }
}

impl<'a, T: Element> Strided<&'a mut [T]> {
    /// Like [`new`](Self::new), for a view that can be received into.
    #[track_caller]
    pub fn new_mut(array: &'a mut [T], width: usize) -> Self {
        Self::whole(array.locate_mut(), width)
    }

    /// # Safety
    /// The rows must be writable, and otherwise unused, for as long as the view is used.
    pub(crate) unsafe fn over(Rows { start, count, width, stride }: Rows<T>) -> Self {
        let rows = Rows { start: start.cast(), count, width, stride };
        Self { rows, element_size: size_of::<T>(), borrow: PhantomData }
    }

    /// The elements of one row, to change.
    #[track_caller]
    pub fn row_mut(&mut self, row: usize) -> &mut [T] {
        // SAFETY: the row is within the view, which alone has the right to it and is borrowed.
        unsafe { std::slice::from_raw_parts_mut(self.row_start(row).cast(), self.width()) }
    }
}

impl<S> Strided<S> {
    /// How many rows it has.
    pub fn height(&self) -> usize {
        self.rows.count
    }

    /// How many columns it has.
    pub fn width(&self) -> usize {
        self.rows.width
    }

    /// The elements of one row.
    #[track_caller]
    pub fn row(&self, row: usize) -> &[<Self as Buffer>::Element]
    where
        Self: Buffer,
    {
        // SAFETY: the row is within the view, which has the right to read it and is borrowed.
        unsafe { std::slice::from_raw_parts(self.row_start(row).cast(), self.width()) }
    }

    /// Only these rows.
    #[track_caller]
    pub fn rows(self, range: impl RangeBounds<usize>) -> Self {
        self.part(within(range, self.height()), 0..self.width())
    }

    /// Only these columns.
    #[track_caller]
    pub fn columns(self, range: impl RangeBounds<usize>) -> Self {
        self.part(0..self.height(), within(range, self.width()))
    }

    /// The rows before `row`, and the rest.
    #[track_caller]
    pub fn split_at_row(self, row: usize) -> (Self, Self) {
        (self.alias().rows(..row), self.rows(row..))
    }

    /// The columns before `column`, and the rest.
    #[track_caller]
    pub fn split_at_column(self, column: usize) -> (Self, Self) {
        (self.alias().columns(..column), self.columns(column..))
    }

    #[track_caller]
    fn whole<T>(array: Rows<T>, width: usize) -> Self {
        let len = array.len();
        assert!(len.is_multiple_of(width), "{len} elements are no whole number of rows of {width}");
        let count = len.checked_div(width).unwrap_or(0);
        let rows = Rows { start: array.start.cast(), count, width, stride: width };
        Self { rows, element_size: size_of::<T>(), borrow: PhantomData }
    }

    /// The caller narrows the two views until they share nothing.
    fn alias(&self) -> Self {
        Self { borrow: PhantomData, ..*self }
    }

    fn part(&self, rows: Range<usize>, columns: Range<usize>) -> Self {
        let start = self.address(rows.start, columns.start);
        Self { rows: Rows { start, count: rows.len(), width: columns.len(), ..self.rows }, ..self.alias() }
    }

    #[track_caller]
    fn row_start(&self, row: usize) -> *mut u8 {
        assert!(row < self.height(), "row {row} is outside a view of {} rows", self.height());
        self.address(row, 0)
    }

    /// An empty view may have any width, and then no address but its start.
    fn address(&self, row: usize, column: usize) -> *mut u8 {
        let elements = if self.height() == 0 { 0 } else { (row * self.rows.stride).wrapping_add(column) };
        self.rows.start.wrapping_add(elements * self.element_size)
    }

    fn typed<T>(&self) -> Rows<T> {
        let Rows { start, count, width, stride } = self.rows;
        Rows { start: start.cast(), count, width, stride }
    }
}

impl<S> Sealed for Strided<S> {}

impl<T: Element> Buffer for Strided<&[T]> {
    type Element = T;
    const STAYS_PUT: bool = true;

    fn locate(&self) -> Rows<T> {
        self.typed()
    }
}

impl<T: Element> Buffer for Strided<&mut [T]> {
    type Element = T;
    const STAYS_PUT: bool = true;

    fn locate(&self) -> Rows<T> {
        self.typed()
    }
}

impl<T: Element> BufferMut for Strided<&mut [T]> {
    fn locate_mut(&mut self) -> Rows<T> {
        self.typed()
    }
}

impl<S> fmt::Debug for Strided<S> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Strided");
        fields.field("height", &self.height()).field("width", &self.width()).finish_non_exhaustive()
    }
}

#[track_caller]
fn within(range: impl RangeBounds<usize>, len: usize) -> Range<usize> {
    let start = match range.start_bound() {
        Bound::Included(start) => Some(*start),
        Bound::Excluded(before) => before.checked_add(1),
        Bound::Unbounded => Some(0),
    };
    let end = match range.end_bound() {
        Bound::Included(last) => last.checked_add(1),
        Bound::Excluded(end) => Some(*end),
        Bound::Unbounded => Some(len),
    };
    match (start, end) {
        (Some(start), Some(end)) if start <= end && end <= len => start..end,
        _ => panic!("the range is outside the view, which has {len} that way"),
    }
}
