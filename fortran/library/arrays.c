/* Arrays whose items differ between the languages, and the lengths that only a communicator knows. */

#include "convert.h"

#if !MPICH_ABI
/* No handle is 0 in C, so that marks the room that C left unused. */
#define HANDLES(Kind)                                                                                                 \
    static void store_##Kind(Temporary *copy) {                                                                       \
        const Handle *wide = (Handle *)copy->data;                                                                    \
        int *handles = copy->original, handle;                                                                        \
        for (size_t at = 0; at < copy->length; at++)                                                                  \
            if (wide[at] && handles[at] != (handle = TO_FORTRAN(Kind, wide[at]))) handles[at] = handle;               \
    }                                                                                                                 \
    Handle *c_handles_##Kind(Call *call, int *handles, MPI_Count count, int access) {                                 \
        size_t length = count > 0 ? count : 0;                                                                        \
        Handle *wide = temporary(call, length * sizeof *wide, access & WRITE ? store_##Kind : NULL, handles, length); \
        if (access & READ)                                                                                            \
            for (size_t at = 0; at < length; at++) wide[at] = TO_C(Kind, handles[at]);                                \
        return wide;                                                                                                  \
    }
HANDLES(Datatype) HANDLES(Info) HANDLES(Request)
#endif

MPI_Aint *c_addresses(Call *call, const int *addresses, int count) {
    MPI_Aint *wide = temporary(call, (count > 0 ? count : 0) * sizeof *wide, NULL, NULL, 0);
    for (int at = 0; at < count; at++) wide[at] = addresses[at];
    return wide;
}

void count_from_one(int *indices, int count) {
    for (int at = 0; at < count; at++) indices[at]++;
}

int peers(MPI_Comm comm) {
    int is_inter, size = 0;
    if (comm == MPI_COMM_NULL || PMPI_Comm_test_inter(comm, &is_inter)) return 0;
    (is_inter ? PMPI_Comm_remote_size : PMPI_Comm_size)(comm, &size);
    return size;
}

Degrees neighbours(MPI_Comm comm) {
    int topology, rank, count = 0, weighted;
    if (comm == MPI_COMM_NULL || PMPI_Topo_test(comm, &topology)) return (Degrees){0, 0};
    Degrees degrees = {0, 0};
    switch (topology) {
    case MPI_CART:
        PMPI_Cartdim_get(comm, &count);
        return (Degrees){2 * count, 2 * count};
    case MPI_GRAPH:
        PMPI_Comm_rank(comm, &rank);
        PMPI_Graph_neighbors_count(comm, rank, &count);
        return (Degrees){count, count};
    case MPI_DIST_GRAPH:
        PMPI_Dist_graph_neighbors_count(comm, &degrees.in, &degrees.out, &weighted);
    }
    return degrees;
}

bool is_root(MPI_Comm comm, int root) {
    int rank;
    return comm != MPI_COMM_NULL && !PMPI_Comm_rank(comm, &rank) && rank == root;
}
