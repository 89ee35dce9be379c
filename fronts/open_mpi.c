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
