/* The C half of mixed.inc, and a profiler. */
#include <malloc.h>
#include <mpi.h>

static int scans, sizes;

void send_from_c(MPI_Fint *comm, MPI_Fint *datatype, MPI_Fint *request, MPI_Fint *reversed) {
    static const int pair[] = {11, 12};
    MPI_Comm own = MPI_Comm_f2c(*comm), split;
    MPI_Request started;
    int rank;
    MPI_Comm_rank(own, &rank);
    MPI_Isend(pair, 1, MPI_Type_f2c(*datatype), rank, 13, own, &started);
    MPI_Comm_split(own, 0, -rank, &split);
    *request = MPI_Request_c2f(started);
    *reversed = MPI_Comm_c2f(split);
}

int tag_in_c(MPI_Fint *fortran) {
    MPI_Status status;
    int count;
    MPI_Status_f2c(fortran, &status);
    MPI_Get_count(&status, MPI_INT, &count);
    return count == 2 ? status.MPI_TAG : -1;
}

int are_ignored_in_c(void *one, void *several) {
    return (one == MPI_F_STATUS_IGNORE && several == MPI_F_STATUSES_IGNORE) ||
           (one == MPI_F08_STATUS_IGNORE && several == MPI_F08_STATUSES_IGNORE);
}

MPI_Aint heap_in_c(void) { return mallinfo2().uordblks; }

/* Gives the value that Fortran set, and sets an address. */
MPI_Aint swap_attribute_in_c(int *key, MPI_Aint *address) {
    MPI_Aint *value;
    int found;
    MPI_Comm_get_attr(MPI_COMM_WORLD, *key, &value, &found);
    MPI_Aint old = found ? *value : -1;
    MPI_Comm_set_attr(MPI_COMM_WORLD, *key, &scans);
    *address = (MPI_Aint)&scans;
    return old;
}

int MPI_Scan(const void *in, void *out, int count, MPI_Datatype datatype, MPI_Op op, MPI_Comm comm) {
    scans++;
    return PMPI_Scan(in, out, count, datatype, op, comm);
}

int MPI_Comm_size(MPI_Comm comm, int *size) {
    sizes++;
    return PMPI_Comm_size(comm, size);
}

void calls_seen_in_c(int *seen_scans, int *seen_sizes) { *seen_scans = scans, *seen_sizes = sizes; }
