/* Rank 0 exits as soon as its sends have returned. */
#include "check.h"

enum { COUNT = 100, BYTES = 100 };

int main(void) {
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    unsigned char bytes[BYTES];
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "last words", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Comm_rank(comm, &rank);
    for (int i = 0; i < COUNT; i++) {
        if (rank == 0) fill_pattern(bytes, BYTES, i), MPI_Send(bytes, BYTES, MPI_BYTE, 1, 0, comm);
        else MPI_Recv(bytes, BYTES, MPI_BYTE, 0, 0, comm, MPI_STATUS_IGNORE);
        CHECK_PATTERN(bytes, BYTES, i);
    }
    MPI_Group_free(&group);
    MPI_Session_finalize(&session);
    if (rank == 1) puts("passed");
}
