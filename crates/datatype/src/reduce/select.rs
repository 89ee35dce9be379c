//! Which operation suits which type, and what it computes.

use half::{bf16, f16};

use super::loops::{Rule, scalar, vectorised};
use super::operation::{Function, Operation};
use super::wide;
use crate::{Basic, Class};

/// A kernel from an expression on two elements.
macro_rules! kernel {
    (@rule $element:ty, $a:ident, $b:ident, $result:expr) => {
        struct This;
        impl Rule<$element> for This {
            #[inline(always)]
            fn apply($a: $element, $b: $element) -> $element {
                $result
            }
        }
    };
    (vector $element:ty, |$a:ident, $b:ident| $result:expr) => {{
        kernel!(@rule $element, $a, $b, $result);
        Some(vectorised::<$element, This, { 64 / size_of::<$element>() }>())
    }};
    (scalar $element:ty, |$a:ident, $b:ident| $result:expr) => {{
        kernel!(@rule $element, $a, $b, $result);
        Some(scalar::<$element, This> as Function)
    }};
}

macro_rules! ordered {
    ($operation:expr, $loop:ident $element:ty) => {
        match $operation {
            Operation::Min => kernel!($loop $element, |a, b| if a < b { a } else { b }),
            Operation::Max => kernel!($loop $element, |a, b| if a > b { a } else { b }),
            _ => None,
        }
    };
}

/// Only comparisons depend on the sign, so the other kernels serve both.
macro_rules! integer {
    ($operation:expr, $signed:expr, $loop:ident $element:ty, $with_sign:ty) => {
        match $operation {
            Operation::Sum => kernel!($loop $element, |a, b| a.wrapping_add(b)),
            Operation::Prod => kernel!($loop $element, |a, b| a.wrapping_mul(b)),
            Operation::Band => kernel!($loop $element, |a, b| a & b),
            Operation::Bor => kernel!($loop $element, |a, b| a | b),
            Operation::Bxor => kernel!($loop $element, |a, b| a ^ b),
            Operation::Land => kernel!($loop $element, |a, b| ((a != 0) & (b != 0)).into()),
            Operation::Lor => kernel!($loop $element, |a, b| (a | b != 0).into()),
            Operation::Lxor => kernel!($loop $element, |a, b| ((a != 0) ^ (b != 0)).into()),
            _ if $signed => ordered!($operation, $loop $with_sign),
            _ => ordered!($operation, $loop $element),
        }
    };
}

macro_rules! real {
    ($operation:expr, $loop:ident $element:ty) => {
        match $operation {
            Operation::Sum => kernel!($loop $element, |a, b| a + b),
            Operation::Prod => kernel!($loop $element, |a, b| a * b),
            _ => ordered!($operation, $loop $element),
        }
    };
}

macro_rules! complex_product {
    ($loop:ident $part:ty) => {
        kernel!($loop [$part; 2], |a, b| [a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]])
    };
}

/// Among equal values the lower index wins.
macro_rules! located {
    ($operation:expr, $value:ty, $index:ty) => {
        match $operation {
            Operation::MinLoc => kernel!(scalar Pair<$value, $index>, |a, b| {
                if { a.0 } < { b.0 } || { a.0 } == { b.0 } && { a.1 } < { b.1 } { a } else { b }
            }),
            Operation::MaxLoc => kernel!(scalar Pair<$value, $index>, |a, b| {
                if { a.0 } > { b.0 } || { a.0 } == { b.0 } && { a.1 } < { b.1 } { a } else { b }
            }),
            _ => None,
        }
    };
}

pub(super) fn function(operation: Operation, basic: Basic) -> Option<Function> {
    use Operation::*;
    let size = basic.size();
    match (basic.class(), operation) {
        (Class::Signed, _) => integer(operation, size, true),
        (Class::Unsigned | Class::Byte, _) | (Class::Logical, Land | Lor | Lxor) => {
            integer(operation, size, false)
        }
        (Class::Real, _) => real(operation, size),
        (Class::Bfloat, _) => real!(operation, scalar bf16),
        (Class::Complex, Sum) => real(Sum, size / 2),
        (Class::Complex, Prod) => complex_product(size / 2),
        (Class::LongDouble, _) | (Class::LongDoubleComplex, Sum) => wide::long_double(operation),
        (Class::LongDoubleComplex, Prod) => Some(wide::ferry_long_double_complex_prod),
        (Class::Pair(..), _) => located(operation, basic),
        _ => None,
    }
}

fn integer(operation: Operation, size: usize, signed: bool) -> Option<Function> {
    match size {
        1 => integer!(operation, signed, vector u8, i8),
        2 => integer!(operation, signed, vector u16, i16),
        4 => integer!(operation, signed, vector u32, i32),
        8 => integer!(operation, signed, vector u64, i64),
        _ => integer!(operation, signed, scalar u128, i128),
    }
}

fn real(operation: Operation, size: usize) -> Option<Function> {
    match size {
        2 => real!(operation, scalar f16),
        4 => real!(operation, vector f32),
        8 => real!(operation, vector f64),
        _ => wide::quad(operation),
    }
}

fn complex_product(part_size: usize) -> Option<Function> {
    match part_size {
        2 => complex_product!(scalar f16),
        4 => complex_product!(vector f32),
        8 => complex_product!(vector f64),
        _ => Some(wide::ferry_quad_complex_prod),
    }
}

/// A value and its index, as they are packed.
#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Pair<V, I>(V, I);

fn located(operation: Operation, pair: Basic) -> Option<Function> {
    match pair {
        Basic::FloatInt => located!(operation, f32, i32),
        Basic::DoubleInt => located!(operation, f64, i32),
        Basic::LongInt => located!(operation, i64, i32),
        Basic::ShortInt => located!(operation, i16, i32),
        Basic::TwoInt | Basic::TwoInteger => located!(operation, i32, i32),
        Basic::TwoReal => located!(operation, f32, f32),
        Basic::TwoDoublePrecision => located!(operation, f64, f64),
        Basic::LongDoubleInt => wide::long_double_int(operation),
        _ => None,
    }
}
