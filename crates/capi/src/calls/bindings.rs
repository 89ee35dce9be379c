//! ABI queries, and conversions between languages.

use crate::args::Field;
use crate::prelude::*;

/// The Fortran types whose sizes the ABI leaves to the compiler. Ferry has the usual ones, which gfortran also has.
const FORTRAN_SIZES: [(&str, usize); 4] =
    [("logical", 4), ("integer", 4), ("real", 4), ("double_precision", 8)];

const OPTIONAL_FORTRAN_TYPES: [&str; 19] = [
    "logical1",
    "logical2",
    "logical4",
    "logical8",
    "logical16",
    "integer1",
    "integer2",
    "integer4",
    "integer8",
    "integer16",
    "real2",
    "real4",
    "real8",
    "real16",
    "complex4",
    "complex8",
    "complex16",
    "complex32",
    "double_complex",
];

pub fn abi_get_version(caller: &Abi) -> Result<(i32, i32)> {
    Ok((caller.constants.abi_version, caller.constants.abi_subversion))
}

pub fn abi_get_info() -> Result<Hints> {
    let mut hints = Hints::default();
    for key in ["mpi_aint_size", "mpi_count_size", "mpi_offset_size"] {
        hints.set(key, size_of::<i64>().to_string());
    }
    Ok(hints)
}

pub fn abi_get_fortran_info() -> Result<Hints> {
    let mut hints = Hints::default();
    for (name, size) in FORTRAN_SIZES {
        hints.set(format!("mpi_{name}_size"), size.to_string());
    }
    for name in OPTIONAL_FORTRAN_TYPES {
        hints.set(format!("mpi_{name}_supported"), "true");
    }
    Ok(hints)
}

pub fn abi_set_fortran_info(_info: &Object<Info>) -> Result<()> {
    fail!(ERR_ABI, "the Fortran types are already set; MPI_Abi_get_fortran_info describes them")
}

pub fn abi_get_fortran_booleans(size: usize, truth: Buffer, falsehood: Buffer) -> Result<bool> {
    check_logical_size(size)?;
    truth.bytes_mut(size)?.copy_from_slice(&1_u128.to_le_bytes()[..size]);
    falsehood.bytes_mut(size)?.fill(0);
    Ok(true)
}

pub fn abi_set_fortran_booleans(size: usize, _truth: Buffer, _falsehood: Buffer) -> Result<()> {
    check_logical_size(size)?;
    fail!(ERR_ABI, "the Fortran booleans are already set: true is 1 and false is 0")
}

/// A status has the same layout in every language.
pub fn status_c2f(from: Status, to: Status) -> Result<()> {
    to.copy_from(from);
    to.set_field(Field::Error, from.field(Field::Error));
    Ok(())
}

fn check_logical_size(size: usize) -> Result<()> {
    if !size.is_power_of_two() || size > 16 {
        fail!(ERR_ARG, "logical_size is {size}, but must be 1, 2, 4, 8 or 16");
    }
    Ok(())
}
