//! Where elements lie.

use std::sync::Arc;

use crate::Element;

/// Elements that can be sent: one [`Element`], a slice, `Vec`, `Box<[T]>` or `Arc<[T]>` of them, or a
/// [`Strided`](crate::Strided) view. It cannot be implemented outside this crate.
#[diagnostic::on_unimplemented(note = "pass a reference to an `Element`, to a slice or to a `Vec`")]
pub trait Buffer: Sealed {
    /// The type of its elements.
    type Element: Element;

    /// Whether the elements keep their address, and pointers to them stay valid, when the buffer is moved.
    #[doc(hidden)]
    const STAYS_PUT: bool = false;

    #[doc(hidden)]
    fn locate(&self) -> Rows<Self::Element>;
}

/// A [`Buffer`] that can also be received into. Its length is the room, and never changes.
pub trait BufferMut: Buffer {
    #[doc(hidden)]
    fn locate_mut(&mut self) -> Rows<Self::Element>;
}

pub trait Sealed {}

/// `count` rows of `width` elements, which start `stride` elements apart. `stride` is at least `width`.
#[derive(Clone, Copy)]
pub struct Rows<T> {
    pub(crate) start: *mut T,
    pub(crate) count: usize,
    pub(crate) width: usize,
    pub(crate) stride: usize,
}

// SAFETY: it is only an address. Whoever follows it vouches for the memory.
unsafe impl<T: Send + Sync> Send for Rows<T> {}
// SAFETY: as above.
unsafe impl<T: Send + Sync> Sync for Rows<T> {}

impl<T> Rows<T> {
    #[inline(always)]
    pub(crate) fn one(start: *const T, width: usize) -> Self {
        Self { start: start.cast_mut(), count: 1, width, stride: width }
    }

    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.count * self.width
    }

    #[inline(always)]
    pub(crate) fn has_gaps(&self) -> bool {
        self.count > 1 && self.width != self.stride
    }

    pub(crate) fn addresses(self) -> impl Iterator<Item = *mut T> {
        let row = move |row| (0..self.width).map(move |at| self.start.wrapping_add(row * self.stride + at));
        (0..self.count).flat_map(row)
    }
}

impl<T: Element> Sealed for T {}

impl<T: Element> Buffer for T {
    type Element = T;

    #[inline(always)]
    fn locate(&self) -> Rows<T> {
        Rows::one(self, 1)
    }
}

impl<T: Element> BufferMut for T {
    #[inline(always)]
    fn locate_mut(&mut self) -> Rows<T> {
        Rows::one(&raw mut *self, 1)
    }
}

macro_rules! sequences {
    ($($sequence:ty: $stays_put:literal),*) => {$(
        impl<T: Element> Sealed for $sequence {}

        impl<T: Element> Buffer for $sequence {
            type Element = T;
            const STAYS_PUT: bool = $stays_put;

            #[inline(always)]
            fn locate(&self) -> Rows<T> {
                Rows::one(self.as_ptr(), self.len())
            }
        }
    )*};
}

// Moving a box asserts that nothing else points into it.
sequences!([T]: false, Box<[T]>: false, Vec<T>: true, Arc<[T]>: true);

macro_rules! mutable_sequences {
    ($($sequence:ty),*) => {$(
        impl<T: Element> BufferMut for $sequence {
            #[inline(always)]
            fn locate_mut(&mut self) -> Rows<T> {
                let len = self.len();
                Rows::one(self.as_mut_ptr(), len)
            }
        }
    )*};
}

mutable_sequences!([T], Box<[T]>, Vec<T>);
