//! The functions of `wide.c`.

use super::operation::{Function, Operation};

pub(super) fn long_double(operation: Operation) -> Option<Function> {
    match operation {
        Operation::Sum => Some(ferry_long_double_sum),
        Operation::Prod => Some(ferry_long_double_prod),
        Operation::Min => Some(ferry_long_double_min),
        Operation::Max => Some(ferry_long_double_max),
        _ => None,
    }
}

pub(super) fn quad(operation: Operation) -> Option<Function> {
    match operation {
        Operation::Sum => Some(ferry_quad_sum),
        Operation::Prod => Some(ferry_quad_prod),
        Operation::Min => Some(ferry_quad_min),
        Operation::Max => Some(ferry_quad_max),
        _ => None,
    }
}

pub(super) fn long_double_int(operation: Operation) -> Option<Function> {
    match operation {
        Operation::MinLoc => Some(ferry_long_double_minloc),
        Operation::MaxLoc => Some(ferry_long_double_maxloc),
        _ => None,
    }
}

/// A `long double` as IEEE binary128.
pub(crate) fn to_quad(mut number: [u8; 16]) -> [u8; 16] {
    ferry_long_double_to_quad(&mut number);
    number
}

/// The `long double` nearest to an IEEE binary128 number.
pub(crate) fn from_quad(mut number: [u8; 16]) -> [u8; 16] {
    ferry_quad_to_long_double(&mut number);
    number
}

unsafe extern "C" {
    safe fn ferry_long_double_to_quad(number: &mut [u8; 16]);
    safe fn ferry_quad_to_long_double(number: &mut [u8; 16]);
    fn ferry_long_double_sum(a: *const u8, b: *const u8, out: *mut u8, len: usize);
    fn ferry_long_double_prod(a: *const u8, b: *const u8, out: *mut u8, len: usize);
    fn ferry_long_double_min(a: *const u8, b: *const u8, out: *mut u8, len: usize);
    fn ferry_long_double_max(a: *const u8, b: *const u8, out: *mut u8, len: usize);
    pub(super) fn ferry_long_double_complex_prod(a: *const u8, b: *const u8, out: *mut u8, len: usize);
    fn ferry_quad_sum(a: *const u8, b: *const u8, out: *mut u8, len: usize);
    fn ferry_quad_prod(a: *const u8, b: *const u8, out: *mut u8, len: usize);
    fn ferry_quad_min(a: *const u8, b: *const u8, out: *mut u8, len: usize);
    fn ferry_quad_max(a: *const u8, b: *const u8, out: *mut u8, len: usize);
    pub(super) fn ferry_quad_complex_prod(a: *const u8, b: *const u8, out: *mut u8, len: usize);
    fn ferry_long_double_minloc(a: *const u8, b: *const u8, out: *mut u8, len: usize);
    fn ferry_long_double_maxloc(a: *const u8, b: *const u8, out: *mut u8, len: usize);
}
