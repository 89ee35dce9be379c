/* Memory that lasts for one call. */

#include <stdio.h>
#include <stdlib.h>

#include "convert.h"

void *allocated(void *memory) {
    if (memory) return memory;
    fputs("ferry: there is no memory to convert the arguments of a Fortran call\n", stderr);
    PMPI_Abort(MPI_COMM_WORLD, MPI_ERR_NO_MEM);
    abort();
}

void *temporary(Call *call, size_t bytes, void (*conclude)(Temporary *), void *original, size_t length) {
    Temporary *added = allocated(calloc(1, sizeof *added + bytes));
    *added = (Temporary){call->temporaries, conclude, original, length};
    call->temporaries = added;
    return added->data;
}

void finish(Call *call) {
    for (Temporary *first; (first = call->temporaries); free(first)) {
        call->temporaries = first->next;
        if (first->conclude) first->conclude(first);
    }
}
