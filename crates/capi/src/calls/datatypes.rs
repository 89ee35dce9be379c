//! Datatypes.

use crate::prelude::*;

pub fn get_address(location: Buffer) -> Result<isize> {
    Ok(location.address().0 as isize)
}

pub fn aint_add(base: i64, displacement: i64) -> i64 {
    base.wrapping_add(displacement)
}

pub fn aint_diff(first: i64, second: i64) -> i64 {
    first.wrapping_sub(second)
}
