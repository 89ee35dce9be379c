/* What the tests of fault tolerance share. */
#include "check.h"

/* An error handler that counts its calls. */
static int handled, handled_class;
static MPI_Comm handled_comm;

static void note_error(MPI_Comm *comm, int *code, ...) {
    handled++, handled_comm = *comm, handled_class = class_of(*code);
}

/* A copy with that handler. The predefined communicators' errors stay fatal, so one that goes astray ends the test. */
static MPI_Comm noting_copy(MPI_Comm original) {
    MPI_Comm comm;
    MPI_Errhandler handler;
    MPI_Comm_dup(original, &comm);
    MPI_Comm_create_errhandler(note_error, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    MPI_Errhandler_free(&handler);
    return comm;
}

/* The call gives the bare class, and raises it once on the communicator. */
#define CHECK_RAISES(call, class, comm)             \
    do {                                            \
        handled = 0;                                \
        CHECK_EQ(call, class);                      \
        CHECK_EQ(handled, 1);                       \
        CHECK_EQ(handled_class, class);             \
        CHECK(handled_comm == (comm));              \
    } while (0)

static inline int size_of(MPI_Comm comm) {
    int size = -1;
    MPI_Comm_size(comm, &size);
    return size;
}

/* It works, has so many ranks, and has inherited the handler. */
static inline void check_shrunk(MPI_Comm shrunk, int size) {
    int sum = 1;
    CHECK_EQ(MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, shrunk), MPI_SUCCESS);
    CHECK(sum == size && size_of(shrunk) == size);
    MPI_Request request;
    MPI_Irecv(&sum, 1, MPI_INT, 0, 0, shrunk, &request);
    MPIX_Comm_agree(shrunk, &sum);
    MPIX_Comm_revoke(shrunk);
    CHECK_RAISES(MPI_Wait(&request, MPI_STATUS_IGNORE), MPIX_ERR_REVOKED, shrunk);
    CHECK_EQ(MPI_Comm_free(&shrunk), MPI_SUCCESS);
}

static inline void check_both_shrinks(MPI_Comm comm, int size) {
    MPI_Comm shrunk;
    MPI_Request request;
    CHECK_EQ(MPIX_Comm_shrink(comm, &shrunk), MPI_SUCCESS);
    check_shrunk(shrunk, size);
    CHECK_EQ(MPIX_Comm_ishrink(comm, &shrunk, &request), MPI_SUCCESS);
    MPI_Fint early = MPI_Comm_c2f(shrunk);
    CHECK_EQ(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_SUCCESS);
    check_shrunk(MPI_Comm_f2c(early), size);
}
