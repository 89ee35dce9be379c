/* What programs built for Open MPI bind besides the standard's functions and the predefined objects. */
#include "front.h"

/* The predefined attribute callbacks. A null one keeps nothing, and a DUP one keeps the same value. */
#define COPY_FUNCTION(name, keeps)                                                           \
    int OMPI_C_MPI_##name(void *old, int key, void *state, void *value, void **copy, int *keep) { \
        (void)old, (void)key, (void)state;                                                   \
        if ((*keep = keeps)) *copy = value;                                                  \
        return FERRY_SUCCESS;                                                                \
    }
#define CALLBACKS(kind)                  \
    COPY_FUNCTION(kind##NULL_COPY_FN, 0) \
    COPY_FUNCTION(kind##DUP_FN, 1)       \
    int OMPI_C_MPI_##kind##NULL_DELETE_FN(void) { return FERRY_SUCCESS; }

CALLBACKS() CALLBACKS(COMM_) CALLBACKS(TYPE_) CALLBACKS(WIN_)

ANSWER_NO(MPIX_Query_cuda_support) ANSWER_NO(MPIX_Query_rocm_support)
UNSUPPORTED(OMPI_Affinity_str) UNSUPPORTED(MPI_Session_set_info) UNSUPPORTED(PMPI_Session_set_info)

/* The header declares it, but makes no handle of it. */
_Alignas(64) char ompi_mpi_ldblcplex[512];

/* Open MPI 4 had the persistent collectives as an extension. */
__asm__(".irp name, Allgather, Allgatherv, Allreduce, Alltoall, Alltoallv, Alltoallw, Barrier, Bcast, Exscan, Gather,"
        "Gatherv, Neighbor_allgather, Neighbor_allgatherv, Neighbor_alltoall, Neighbor_alltoallv, Neighbor_alltoallw,"
        "Reduce, Reduce_scatter, Reduce_scatter_block, Scan, Scatter, Scatterv\n"
        ".weak MPIX_\\name\\()_init; .set MPIX_\\name\\()_init, PMPI_\\name\\()_init\n"
        ".globl PMPIX_\\name\\()_init; .set PMPIX_\\name\\()_init, PMPI_\\name\\()_init\n"
        ".endr");

/* MPI::Op::Init makes an operation of a function that takes the program's own as a fifth argument. */
typedef void Intercept(void *in, void *inout, int *count, void *type, void *function);

static void reduce_in_cxx(void *in, void *inout, int *count, void *type, Intercept *intercept, void *function) {
    intercept(in, inout, count, type, function);
}

void ompi_op_set_cxx_callback(intptr_t op, void *function) {
    ferry_relay(op, (Relays){(Procedure)reduce_in_cxx}, function, NULL);
}
