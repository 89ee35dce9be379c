/* What the session tests share. */
#include "check.h"

static inline MPI_Session new_session(void) {
    MPI_Session session = MPI_SESSION_NULL;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    return session;
}

static inline MPI_Comm comm_of(MPI_Session session, const char *set) {
    MPI_Group group;
    MPI_Comm comm;
    MPI_Group_from_session_pset(session, set, &group);
    MPI_Comm_create_from_group(group, "tests", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Group_free(&group);
    return comm;
}

/* Also sets rank and ranks. */
static inline MPI_Comm world_of(MPI_Session session) {
    MPI_Comm comm = comm_of(session, "mpi://WORLD");
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &ranks);
    return comm;
}

static inline void check_ring(MPI_Comm comm, int bytes) {
    int me, size, sum = -1;
    MPI_Comm_rank(comm, &me);
    MPI_Comm_size(comm, &size);
    int left = (me + size - 1) % size;
    unsigned char *out = new_pattern(bytes, me), *in = new_blank(bytes);
    MPI_Sendrecv(out, bytes, MPI_BYTE, (me + 1) % size, 0, in, bytes, MPI_BYTE, left, 0, comm, MPI_STATUS_IGNORE);
    CHECK_PATTERN(in, bytes, left);
    MPI_Allreduce(&me, &sum, 1, MPI_INT, MPI_SUM, comm);
    CHECK_EQ(sum, size * (size - 1) / 2);
    free(out), free(in);
}
