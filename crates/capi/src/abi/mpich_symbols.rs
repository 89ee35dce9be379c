//! What programs built for MPICH bind besides the standard's functions.

use std::ffi::c_int;

use crate::abi::{self, RawHandle};
use crate::args::Address;
use crate::raise::{Scope, unsupported};

#[unsafe(no_mangle)]
static MPI_UNWEIGHTED: isize = abi::UNWEIGHTED;
#[unsafe(no_mangle)]
static MPI_WEIGHTS_EMPTY: isize = abi::WEIGHTS_EMPTY;
#[unsafe(no_mangle)]
static MPI_T_PVAR_ALL_HANDLES: abi::Handle = abi::T_PVAR_ALL_HANDLES;

// A Fortran library stores the addresses of its own sentinels here.
#[unsafe(no_mangle)]
static mut MPI_F_STATUS_IGNORE: Address = Address::NULL;
#[unsafe(no_mangle)]
static mut MPI_F_STATUSES_IGNORE: Address = Address::NULL;
#[unsafe(no_mangle)]
static mut MPI_F08_STATUS_IGNORE: Address = Address::NULL;
#[unsafe(no_mangle)]
static mut MPI_F08_STATUSES_IGNORE: Address = Address::NULL;

/// `MPI_COMM_DUP_FN` and its like.
#[unsafe(no_mangle)]
extern "C" fn MPIR_Dup_fn(
    _old: RawHandle,
    _key: c_int,
    _state: Address,
    value: Address,
    copy: &mut Address,
    keep: &mut c_int,
) -> c_int {
    (*copy, *keep) = (value, 1);
    abi::SUCCESS
}

/// Ferry takes no pointers to a GPU's memory.
#[unsafe(no_mangle)]
extern "C" fn MPIX_GPU_query_support(_kind: c_int, is_supported: Option<&mut c_int>) -> c_int {
    let Some(is_supported) = is_supported else { return abi::ERR_ARG };
    *is_supported = 0;
    abi::SUCCESS
}

macro_rules! answer_no {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> c_int {
            0
        }
    )*};
}
answer_no!(MPIX_Query_cuda_support MPIX_Query_hip_support MPIX_Query_ze_support);

macro_rules! refuse {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> c_int {
            unsupported(stringify!($name), Scope::None)
        }
    )*};
}
// PETSc binds these, and calls them only with a GPU.
refuse!(MPIX_Isend_enqueue MPIX_Irecv_enqueue MPIX_Waitall_enqueue);
