//! The types that travel, and their packed form: each field in order, with no padding, as MPI has it.

pub(crate) mod fingerprint;

use std::any::type_name;

use fingerprint::fingerprint;

use crate::{Error, ErrorKind};

/// Plain data that can travel between ranks.
///
/// Numbers, `bool` and `char` are elements, and so are arrays and tuples of elements. Derive it for a struct of
/// elements, or for an enum whose variants have no fields:
///
/// ```
/// #[derive(Clone, Copy, Debug, PartialEq, ferry::Element)]
/// enum Charge { Negative, Positive }
///
/// #[derive(Clone, Copy, Debug, PartialEq, ferry::Element)]
/// struct Particle { position: [f64; 3], charge: Charge, alive: bool }
///
/// ferry::run_on(2, |world| {
///     let particle = Particle { position: [0.5; 3], charge: Charge::Positive, alive: true };
///     match world.rank() {
///         0 => world.to(1).send(&particle)?,
///         _ => assert_eq!(world.from(0).receive::<Particle>()?.0, particle),
///     }
///     Ok(())
/// })?;
/// # Ok::<(), ferry::Error>(())
/// ```
///
/// Fields travel in the order of their declaration, and padding is never read. An enum travels as the integer of
/// its `#[repr]`, or else as `i32`. A type that has padding or invalid bit patterns goes through a copy, which is
/// checked on arrival. Any other moves straight from buffer to buffer.
///
/// Two ranks' types match if their names and fields do. An array matches its element.
///
/// # Safety
/// Derive it. Its items are no part of the interface, so it cannot be implemented by hand.
#[diagnostic::on_unimplemented(
    note = "derive `ferry::Element` for plain data, or send it with `ferry::encode`"
)]
pub unsafe trait Element: Copy + Send + Sync + 'static {
    #[doc(hidden)]
    const FINGERPRINT: u32;

    #[doc(hidden)]
    const PACKED_SIZE: usize;

    /// The packed bytes at which a message may end within it: for an array, those of its elements.
    #[doc(hidden)]
    const GRAIN: usize = Self::PACKED_SIZE;

    /// Whether a value's memory is its packed form, and any bytes are a value. Soundness rests on this alone.
    #[doc(hidden)]
    const IS_PLAIN: bool;

    #[doc(hidden)]
    fn pack(self, bytes: &mut Vec<u8>);

    /// Takes one value off the front of `bytes`, if they begin with a valid one.
    #[doc(hidden)]
    fn unpack(bytes: &mut &[u8]) -> Option<Self>;
}

/// Whether plain fields fill a `T` in order. Each is given as its offset, its packed size, and whether it is plain.
pub const fn lies_packed<T>(mut fields: &[(usize, usize, bool)]) -> bool {
    let mut end = 0;
    while let [(offset, size, is_plain), rest @ ..] = fields {
        if !*is_plain || *offset != end {
            return false;
        }
        (end, fields) = (end + *size, rest);
    }
    end == size_of::<T>()
}

/// How many elements those bytes are, if they are a whole number.
#[inline(always)]
pub(crate) fn count<T: Element>(bytes: usize) -> Option<usize> {
    bytes.is_multiple_of(T::PACKED_SIZE).then(|| bytes.checked_div(T::PACKED_SIZE).unwrap_or(0))
}

#[cold]
pub(crate) fn invalid<T>(index: usize) -> Error {
    let message =
        format!("the bytes of element {index} are no valid {}; check what wrote them", type_name::<T>());
    Error::new(ErrorKind::InvalidValue, message)
}

macro_rules! numbers {
    ($($number:ident)*) => {$(
        // SAFETY: a number has no padding, and any bytes are one.
        unsafe impl Element for $number {
            const FINGERPRINT: u32 = fingerprint(stringify!($number), &[]);
            const PACKED_SIZE: usize = size_of::<Self>();
            const IS_PLAIN: bool = true;

            #[inline]
            fn pack(self, bytes: &mut Vec<u8>) {
                bytes.extend_from_slice(&self.to_ne_bytes());
            }

            #[inline]
            fn unpack(bytes: &mut &[u8]) -> Option<Self> {
                let (own, rest) = bytes.split_first_chunk()?;
                *bytes = rest;
                Some(Self::from_ne_bytes(*own))
            }
        }
        crate::__name_element!(stringify!($number));
    )*};
}

numbers!(u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize f32 f64);

macro_rules! subsets {
    ($($subset:ident of $number:ident),*) => {$(
        // SAFETY: it is not plain.
        unsafe impl Element for $subset {
            const FINGERPRINT: u32 = fingerprint(stringify!($subset), &[]);
            const PACKED_SIZE: usize = size_of::<$number>();
            const IS_PLAIN: bool = false;

            #[inline]
            fn pack(self, bytes: &mut Vec<u8>) {
                $number::from(self).pack(bytes);
            }

            #[inline]
            fn unpack(bytes: &mut &[u8]) -> Option<Self> {
                $number::unpack(bytes)?.try_into().ok()
            }
        }
        crate::__name_element!(stringify!($subset));
    )*};
}

subsets!(bool of u8, char of u32);

// SAFETY: an array adds no padding to its elements.
unsafe impl<T: Element, const N: usize> Element for [T; N] {
    const FINGERPRINT: u32 = T::FINGERPRINT;
    const PACKED_SIZE: usize = N * T::PACKED_SIZE;
    const GRAIN: usize = T::GRAIN;
    const IS_PLAIN: bool = T::IS_PLAIN;

    #[inline]
    fn pack(self, bytes: &mut Vec<u8>) {
        self.iter().for_each(|element| element.pack(bytes));
    }

    #[inline]
    fn unpack(bytes: &mut &[u8]) -> Option<Self> {
        let elements = [(); N].map(|()| T::unpack(bytes));
        elements.iter().all(Option::is_some).then(|| elements.map(Option::unwrap))
    }
}

const TUPLE: &str = "a tuple";
crate::__name_element!(TUPLE);

macro_rules! tuples {
    ($(($($field:ident $index:tt),*))*) => {$(
        // SAFETY: it is plain only if its fields are, and fill it in order.
        unsafe impl<$($field: Element),*> Element for ($($field,)*) {
            const FINGERPRINT: u32 = fingerprint(TUPLE, &[$($field::FINGERPRINT, $field::PACKED_SIZE as u32),*]);
            const PACKED_SIZE: usize = 0 $(+ $field::PACKED_SIZE)*;
            const IS_PLAIN: bool =
                lies_packed::<Self>(&[$((std::mem::offset_of!(Self, $index), $field::PACKED_SIZE, $field::IS_PLAIN)),*]);

            #[inline]
            fn pack(self, _bytes: &mut Vec<u8>) {
                $(self.$index.pack(_bytes);)*
            }

            #[inline]
            fn unpack(_bytes: &mut &[u8]) -> Option<Self> {
                Some(($($field::unpack(_bytes)?,)*))
            }
        }
    )*};
}

tuples! {
    ()
    (A 0)
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
}
