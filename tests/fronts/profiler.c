/* A profiler, to be preloaded under programs of its own ABI and of others. */
#include "check.h"

int MPI_Comm_size(MPI_Comm comm, int *size) {
    int code = PMPI_Comm_size(comm, size);
    if (comm == WORLD) puts("profiled");
    return code;
}
