/* Checks a communicator by using it. */

/* Its peers must be these ranks of the world, in this order. */
static inline void check_peers(MPI_Comm comm, int count, const int *members) {
    int inter, size, got[16];
    MPI_Request sends[16];
    MPI_Comm_test_inter(comm, &inter);
    (inter ? MPI_Comm_remote_size : MPI_Comm_size)(comm, &size);
    CHECK_EQ(size, count);
    MPI_Allgather(&rank, 1, MPI_INT, got, 1, MPI_INT, comm);
    for (int i = 0; i < count; i++) MPI_Isend(&rank, 1, MPI_INT, i, 0, comm, &sends[i]);
    for (int i = 0, from; i < count; i++) {
        MPI_Recv(&from, 1, MPI_INT, i, 0, comm, MPI_STATUS_IGNORE);
        CHECK_EQ(from, members[i]);
        CHECK_EQ(got[i], members[i]);
    }
    MPI_Waitall(count, sends, MPI_STATUSES_IGNORE);
}
#define CHECK_PEERS(comm, ...) check_peers(comm, LENGTH(((int[]){__VA_ARGS__})), (int[]){__VA_ARGS__})

static inline MPI_Group subgroup(MPI_Comm comm, int count, const int *members) {
    MPI_Group whole, part;
    MPI_Comm_group(comm, &whole);
    MPI_Group_incl(whole, count, members, &part);
    MPI_Group_free(&whole);
    return part;
}
#define SUBGROUP(comm, ...) subgroup(comm, LENGTH(((int[]){__VA_ARGS__})), (int[]){__VA_ARGS__})
