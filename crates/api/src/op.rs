//! How a reduction combines elements.
//!
//! The predefined operations work on numbers, and on arrays of them element by element. Integers wrap round.
//! A closure works on any [`Element`]:
//!
//! ```
//! use ferry::op::{Max, Sum};
//!
//! ferry::run_on(3, |world| {
//!     let x = world.rank() as f64;
//!     assert_eq!(world.all_reduce(&x, Max)?, 2.0);
//!     assert_eq!(world.all_reduce(&vec![x, 1.0], Sum)?, [3.0, 3.0]);
//!
//!     let lower = |a: (f64, usize), b: (f64, usize)| if b.0 < a.0 { b } else { a };
//!     assert_eq!(world.all_reduce(&((x - 1.0).abs(), world.rank()), lower)?, (0.0, 1));
//!     Ok(())
//! })?;
//! # Ok::<(), ferry::Error>(())
//! ```

use ferry_datatype::{Basic, Datatype, Kernel, Operation};
use ferry_runtime::Reducer;

use crate::Element;
use crate::job::without_unwinding;

/// A way to combine two elements: a [`Predefined`] operation, or a closure `Fn(T, T) -> T`.
///
/// A closure must be associative, and need not be commutative: lower ranks' elements are always on the left. It may
/// run on Ferry's own thread, so it should not block.
#[diagnostic::on_unimplemented(
    note = "use one of `ferry::op`, or a closure with typed arguments: `|a: T, b: T| ..`"
)]
pub trait Op<T>: sealed::Op<T> {}

/// An operation that Ferry computes itself, and so can also apply to a [`Window`](crate::Window).
pub trait Predefined<T>: Op<T> + sealed::Predefined<T> {}

mod sealed {
    pub trait Op<T> {
        fn combiner(self) -> Combiner;
    }

    pub trait Predefined<T> {
        const RULE: Rule;
    }

    pub struct Combiner(pub(crate) super::Reducer);

    pub struct Rule {
        pub(crate) operation: super::Operation,
        pub(crate) scalar: super::Basic,
    }
}

use sealed::{Combiner, Rule};

#[inline]
pub(crate) fn reducer<T>(op: impl Op<T>) -> Reducer {
    op.combiner().0
}

/// The operation, and the scalars that `T` consists of.
#[inline]
pub(crate) fn rule<T, P: Predefined<T>>(_: P) -> (Operation, Basic) {
    (P::RULE.operation, P::RULE.scalar)
}

impl<T: Element, F: Fn(T, T) -> T + Send + Sync + 'static> Op<T> for F {}

impl<T: Element, F: Fn(T, T) -> T + Send + Sync + 'static> sealed::Op<T> for F {
    fn combiner(self) -> Combiner {
        let packed =
            Datatype::contiguous(T::PACKED_SIZE, Basic::Byte.datatype()).expect("one element's size");
        Combiner(Reducer::user(packed, false, move |left, right, count| {
            let len = count * T::PACKED_SIZE;
            // SAFETY: the runtime gives two separate runs of `count` packed elements. A typed call leaves none of
            // their bytes uninitialised.
            let (left, right) = unsafe {
                (std::slice::from_raw_parts(left, len), std::slice::from_raw_parts_mut(right, len))
            };
            without_unwinding(|| combine(&self, left, right));
        }))
    }
}

/// Bytes that are no element are never shown to `op`. They become the result, which is checked in the end.
fn combine<T: Element>(op: impl Fn(T, T) -> T, left: &[u8], right: &mut [u8]) {
    let (size, mut result) = (T::PACKED_SIZE.max(1), Vec::with_capacity(T::PACKED_SIZE));
    for (left, right) in left.chunks_exact(size).zip(right.chunks_exact_mut(size)) {
        match (T::unpack(&mut &*left), T::unpack(&mut &*right)) {
            (Some(a), Some(b)) => {
                result.clear();
                op(a, b).pack(&mut result);
                right.copy_from_slice(&result);
            }
            (None, _) => right.copy_from_slice(left),
            (_, None) => {}
        }
    }
}

#[inline]
fn predefined(Rule { operation, scalar }: Rule) -> Combiner {
    Combiner(Reducer::predefined(
        Kernel::find(operation, scalar.datatype()).expect("the traits allow only these"),
    ))
}

macro_rules! operations {
    ($($(#[$doc:meta])* $name:ident { $($class:ident: $operation:ident),* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub struct $name;

        $($class!($name $operation);)*

        impl<T, const N: usize> Op<[T; N]> for $name where Self: Predefined<T> {}
        impl<T, const N: usize> Predefined<[T; N]> for $name where Self: Predefined<T> {}
        impl<T, const N: usize> sealed::Predefined<[T; N]> for $name where Self: Predefined<T> {
            const RULE: Rule = <Self as sealed::Predefined<T>>::RULE;
        }
        impl<T, const N: usize> sealed::Op<[T; N]> for $name where Self: Predefined<T> {
            #[inline]
            fn combiner(self) -> Combiner {
                predefined(<Self as sealed::Predefined<T>>::RULE)
            }
        }
    )*};
}

macro_rules! scalars {
    ($name:ident $operation:ident: $($scalar:ident $basic:ident),*) => {$(
        impl Op<$scalar> for $name {}
        impl Predefined<$scalar> for $name {}
        impl sealed::Predefined<$scalar> for $name {
            const RULE: Rule = Rule { operation: Operation::$operation, scalar: Basic::$basic };
        }
        impl sealed::Op<$scalar> for $name {
            #[inline]
            fn combiner(self) -> Combiner {
                predefined(<Self as sealed::Predefined<$scalar>>::RULE)
            }
        }
    )*};
}

macro_rules! integers {
    ($name:ident $operation:ident) => {
        scalars!($name $operation: u8 Uint8, u16 Uint16, u32 Uint32, u64 Uint64, usize Uint64);
        scalars!($name $operation: i8 Int8, i16 Int16, i32 Int32, i64 Int64, isize Int64);
    };
}

macro_rules! floats {
    ($name:ident $operation:ident) => {
        scalars!($name $operation: f32 Float, f64 Double);
    };
}

macro_rules! bools {
    ($name:ident $operation:ident) => {
        scalars!($name $operation: bool CBool);
    };
}

const _: () = assert!(usize::BITS == 64);

operations! {
    /// `a + b`.
    Sum { integers: Sum, floats: Sum }
    /// `a * b`.
    Product { integers: Prod, floats: Prod }
    /// The lesser. With a NaN, the result depends on which rank has it.
    Min { integers: Min, floats: Min }
    /// The greater. With a NaN, the result depends on which rank has it.
    Max { integers: Max, floats: Max }
    /// `a & b`, on integers and `bool`.
    And { integers: Band, bools: Land }
    /// `a | b`, on integers and `bool`.
    Or { integers: Bor, bools: Lor }
    /// `a ^ b`, on integers and `bool`.
    Xor { integers: Bxor, bools: Lxor }
}
