/* Memory that lasts for one call, and the end of a job whose call cannot be made. */

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "convert.h"

void stop(int code, const char *format, ...) {
    char reason[PATH_MAX + 512];
    va_list values;
    va_start(values, format);
    vsnprintf(reason, sizeof reason, format, values);
    va_end(values);
    fprintf(stderr, "ferry: %s\n", reason);
    PMPI_Abort(MPI_COMM_WORLD, code);
    abort();
}

void *allocated(void *memory) {
    if (!memory) stop(MPI_ERR_NO_MEM, "there is no memory to convert the arguments of a Fortran call");
    return memory;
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
