//! What programs built for MPICH bind besides the standard's functions.

use std::ffi::c_int;

use crate::abi::{self, RawHandle};
use crate::args::Address;
use crate::error::Error;
use crate::raise::{Scope, raise};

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

fn unsupported(call: &str) -> c_int {
    let error = Error::new(abi::ERR_UNSUPPORTED_OPERATION, "Ferry does not implement this function".into());
    raise(error, call, Scope::None)
}

macro_rules! refuse {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> c_int {
            unsupported(stringify!($name))
        }
    )*};
}
// A program that binds one of MPICH's extensions must still load. Few call them: PETSc does only with a GPU.
refuse!(
    MPIX_Allreduce_enqueue MPIX_Allreduce_enqueue_c MPIX_Irecv_enqueue MPIX_Irecv_enqueue_c MPIX_Isend_enqueue
    MPIX_Isend_enqueue_c MPIX_Recv_enqueue MPIX_Recv_enqueue_c MPIX_Send_enqueue MPIX_Send_enqueue_c
    MPIX_Wait_enqueue MPIX_Waitall_enqueue
    MPIX_Comm_get_stream MPIX_Info_set_hex MPIX_Stream_comm_create MPIX_Stream_comm_create_multiplex
    MPIX_Stream_create MPIX_Stream_free MPIX_Stream_irecv MPIX_Stream_irecv_c MPIX_Stream_isend
    MPIX_Stream_isend_c MPIX_Stream_progress MPIX_Stream_recv MPIX_Stream_recv_c MPIX_Stream_send
    MPIX_Stream_send_c MPIX_Start_progress_thread MPIX_Stop_progress_thread
    MPIX_Comm_agree MPIX_Comm_failure_ack MPIX_Comm_failure_get_acked MPIX_Comm_get_failed MPIX_Comm_revoke
    MPIX_Comm_shrink
    MPIX_Comm_test_threadcomm MPIX_Threadcomm_finish MPIX_Threadcomm_free MPIX_Threadcomm_init
    MPIX_Threadcomm_start
    MPIX_Async_spawn MPIX_Async_start MPIX_Grequest_class_allocate MPIX_Grequest_class_create
    MPIX_Grequest_start MPIX_Type_iov MPIX_Type_iov_len
);
// MPICH's library of C++ bindings, which many C++ programs load and never use, needs these for callbacks.
refuse!(
    MPII_Errhandler_set_cxx MPII_Keyval_set_proxy MPII_Op_set_cxx MPIX_Op_create_x
    MPIX_Comm_create_errhandler_x MPIX_File_create_errhandler_x MPIX_Session_create_errhandler_x
    MPIX_Win_create_errhandler_x
);
