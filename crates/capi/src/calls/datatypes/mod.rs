//! Datatypes: their life, their measures, and addresses.

pub mod constructors;
pub mod decoding;
pub mod packing;

use ferry_datatype::Constructor;

use crate::prelude::*;

pub fn type_commit(datatype: &Object<Type>) -> Result<()> {
    datatype.commit();
    Ok(())
}

pub fn type_free(datatype: &Object<Type>) -> Result<()> {
    if let Some(Constructor::F90 { .. }) = datatype.layout.constructor() {
        fail!(ERR_TYPE, "datatype came from MPI_Type_create_f90, so it is predefined and cannot be freed");
    }
    datatype.delete_attributes()
}

pub fn type_size(datatype: &Object<Type>) -> Result<usize> {
    Ok(datatype.layout.size())
}

pub fn type_get_extent(datatype: &Object<Type>) -> Result<(isize, isize)> {
    Ok((datatype.layout.lower_bound(), datatype.layout.extent()))
}

pub fn type_get_true_extent(datatype: &Object<Type>) -> Result<(isize, isize)> {
    Ok((datatype.layout.true_lower_bound(), datatype.layout.true_extent()))
}

pub fn type_extent(datatype: &Object<Type>) -> Result<isize> {
    Ok(datatype.layout.extent())
}

pub fn type_lb(datatype: &Object<Type>) -> Result<isize> {
    Ok(datatype.layout.lower_bound())
}

pub fn type_ub(datatype: &Object<Type>) -> Result<isize> {
    Ok(datatype.layout.upper_bound())
}

pub fn get_count(status: Status, datatype: &Object<Type>) -> Result<Option<usize>> {
    Ok(datatype.layout.items_in(status.bytes()))
}

pub fn get_elements(status: Status, datatype: &Object<Type>) -> Result<Option<usize>> {
    Ok(datatype.layout.elements_in(status.bytes()))
}

pub fn status_set_elements(status: Status, datatype: &Object<Type>, count: usize) -> Result<()> {
    let Some(bytes) = datatype.layout.bytes_of_elements(count) else {
        fail!(ERR_COUNT, "count is {count}, whose size in bytes overflows")
    };
    status.set_outcome(bytes, status.is_cancelled());
    Ok(())
}

pub fn get_address(location: Buffer) -> Result<isize> {
    Ok(location.address().0 as isize)
}

pub fn aint_add(base: i64, displacement: i64) -> i64 {
    base.wrapping_add(displacement)
}

pub fn aint_diff(first: i64, second: i64) -> i64 {
    first.wrapping_sub(second)
}
