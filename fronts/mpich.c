/* What programs built for MPICH bind besides the standard's functions. */
#include "front.h"

/* The values are those of the table of constants. */
const intptr_t MPI_UNWEIGHTED = FERRY_UNWEIGHTED, MPI_WEIGHTS_EMPTY = FERRY_WEIGHTS_EMPTY;
const intptr_t MPI_T_PVAR_ALL_HANDLES = FERRY_T_PVAR_ALL_HANDLES;

/* MPI_COMM_DUP_FN and its like. */
int MPIR_Dup_fn(int old, int key, void *state, void *value, void **copy, int *keep) {
    (void)old, (void)key, (void)state;
    *copy = value, *keep = 1;
    return FERRY_SUCCESS;
}

int MPIX_GPU_query_support(int kind, int *is_supported) {
    (void)kind;
    if (!is_supported) return FERRY_ERR_ARG;
    *is_supported = 0;
    return FERRY_SUCCESS;
}

ANSWER_NO(MPIX_Query_cuda_support) ANSWER_NO(MPIX_Query_hip_support) ANSWER_NO(MPIX_Query_ze_support)

/* MPICH's extensions. Few programs call them: PETSc does only with a GPU. */
UNSUPPORTED(MPIX_Allreduce_enqueue) UNSUPPORTED(MPIX_Allreduce_enqueue_c) UNSUPPORTED(MPIX_Irecv_enqueue)
UNSUPPORTED(MPIX_Irecv_enqueue_c) UNSUPPORTED(MPIX_Isend_enqueue) UNSUPPORTED(MPIX_Isend_enqueue_c)
UNSUPPORTED(MPIX_Recv_enqueue) UNSUPPORTED(MPIX_Recv_enqueue_c) UNSUPPORTED(MPIX_Send_enqueue)
UNSUPPORTED(MPIX_Send_enqueue_c) UNSUPPORTED(MPIX_Wait_enqueue) UNSUPPORTED(MPIX_Waitall_enqueue)
UNSUPPORTED(MPIX_Comm_get_stream) UNSUPPORTED(MPIX_Info_set_hex) UNSUPPORTED(MPIX_Stream_comm_create)
UNSUPPORTED(MPIX_Stream_comm_create_multiplex) UNSUPPORTED(MPIX_Stream_create) UNSUPPORTED(MPIX_Stream_free)
UNSUPPORTED(MPIX_Stream_irecv) UNSUPPORTED(MPIX_Stream_irecv_c) UNSUPPORTED(MPIX_Stream_isend)
UNSUPPORTED(MPIX_Stream_isend_c) UNSUPPORTED(MPIX_Stream_progress) UNSUPPORTED(MPIX_Stream_recv)
UNSUPPORTED(MPIX_Stream_recv_c) UNSUPPORTED(MPIX_Stream_send) UNSUPPORTED(MPIX_Stream_send_c)
UNSUPPORTED(MPIX_Start_progress_thread) UNSUPPORTED(MPIX_Stop_progress_thread) UNSUPPORTED(MPIX_Comm_test_threadcomm)
UNSUPPORTED(MPIX_Threadcomm_finish) UNSUPPORTED(MPIX_Threadcomm_free) UNSUPPORTED(MPIX_Threadcomm_init)
UNSUPPORTED(MPIX_Threadcomm_start) UNSUPPORTED(MPIX_Async_spawn) UNSUPPORTED(MPIX_Async_start)
UNSUPPORTED(MPIX_Grequest_class_allocate) UNSUPPORTED(MPIX_Grequest_class_create) UNSUPPORTED(MPIX_Grequest_start)
UNSUPPORTED(MPIX_Type_iov) UNSUPPORTED(MPIX_Type_iov_len)

#include "mpich_cxx.c"
