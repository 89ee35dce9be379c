/* A bad argument gives its own error class, and leaves the library usable. */
#include "check.h"

static int value;
static MPI_Request request;
static MPI_Message message;

/* Each call that takes these arguments must refuse them alike. */
static void check_sends(void *buffer, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm,
                        int class) {
    __typeof__(MPI_Send) *blocking[] = {MPI_Send, MPI_Ssend, MPI_Rsend, MPI_Bsend};
    __typeof__(MPI_Isend) *others[] = {MPI_Isend,     MPI_Issend,     MPI_Irsend,     MPI_Ibsend,
                                       MPI_Send_init, MPI_Ssend_init, MPI_Rsend_init, MPI_Bsend_init};
    for (int i = 0; i < LENGTH(blocking); i++)
        CHECK_CLASS(blocking[i](buffer, count, type, to, tag, comm), class);
    for (int i = 0; i < LENGTH(others); i++)
        CHECK_CLASS(others[i](buffer, count, type, to, tag, comm, &request), class);
    CHECK_CLASS(MPI_Sendrecv(buffer, count, type, to, tag, NULL, 0, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE),
                class);
    CHECK_CLASS(MPI_Sendrecv_replace(buffer, count, type, to, tag, 0, 0, comm, MPI_STATUS_IGNORE), class);
}

static void check_receives(void *buffer, int count, MPI_Datatype type, int from, int tag, MPI_Comm comm,
                           int class) {
    CHECK_CLASS(MPI_Recv(buffer, count, type, from, tag, comm, MPI_STATUS_IGNORE), class);
    CHECK_CLASS(MPI_Irecv(buffer, count, type, from, tag, comm, &request), class);
    CHECK_CLASS(MPI_Recv_init(buffer, count, type, from, tag, comm, &request), class);
    CHECK_CLASS(MPI_Sendrecv(NULL, 0, MPI_INT, 0, 0, buffer, count, type, from, tag, comm, MPI_STATUS_IGNORE),
                class);
}

static void check_both(void *buffer, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm,
                       int class) {
    check_sends(buffer, count, type, peer, tag, comm, class);
    check_receives(buffer, count, type, peer, tag, comm, class);
}

static void check_envelope(int peer, int tag, MPI_Comm comm, int class) {
    check_both(&value, 1, MPI_INT, peer, tag, comm, class);
    CHECK_CLASS(MPI_Probe(peer, tag, comm, MPI_STATUS_IGNORE), class);
    CHECK_CLASS(MPI_Iprobe(peer, tag, comm, &value, MPI_STATUS_IGNORE), class);
    CHECK_CLASS(MPI_Mprobe(peer, tag, comm, &message, MPI_STATUS_IGNORE), class);
    CHECK_CLASS(MPI_Improbe(peer, tag, comm, &value, &message, MPI_STATUS_IGNORE), class);
}

static void bad_ranks(void) {
    errors_return();
    check_envelope(ranks, 0, WORLD, MPI_ERR_RANK);
    check_envelope(-77, 0, WORLD, MPI_ERR_RANK);
    check_envelope(1, 0, MPI_COMM_SELF, MPI_ERR_RANK);
    check_sends(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, MPI_ERR_RANK);
    CHECK_CLASS(MPI_Bcast(&value, 1, MPI_INT, ranks, WORLD), MPI_ERR_ROOT);
}

static void bad_tags(void) {
    errors_return();
    check_envelope(0, -77, WORLD, MPI_ERR_TAG);
    check_sends(&value, 1, MPI_INT, 0, MPI_ANY_TAG, WORLD, MPI_ERR_TAG);
}

static void bad_counts_and_buffers(void) {
    errors_return();
    check_both(&value, -1, MPI_INT, 0, 0, WORLD, MPI_ERR_COUNT);
    check_both(NULL, 1, MPI_INT, 0, 0, WORLD, MPI_ERR_BUFFER);
    CHECK_CLASS(MPI_Send_c(&value, 1LL << 61, MPI_INT, MPI_PROC_NULL, 0, WORLD), MPI_ERR_COUNT);
    CHECK_EQ(MPI_Send_c(&value, (1LL << 61) - 1, MPI_INT, MPI_PROC_NULL, 0, WORLD), MPI_SUCCESS);
}

static void bad_types(void) {
    MPI_Datatype uncommitted;
    MPI_Type_contiguous(1, MPI_INT, &uncommitted);
    errors_return();
    check_both(&value, 1, MPI_DATATYPE_NULL, 0, 0, WORLD, MPI_ERR_TYPE);
    check_both(&value, 1, uncommitted, 0, 0, WORLD, MPI_ERR_TYPE);
    MPI_Type_free(&uncommitted);
}

static void null_handles(void) {
    errors_return();
    int sum;
    check_envelope(0, 0, MPI_COMM_NULL, MPI_ERR_COMM);
    CHECK_CLASS(MPI_Comm_rank(MPI_COMM_NULL, &value), MPI_ERR_COMM);
    CHECK_CLASS(MPI_Allreduce(&value, &sum, 1, MPI_INT, MPI_OP_NULL, WORLD), MPI_ERR_OP);
    request = MPI_REQUEST_NULL;
    CHECK_CLASS(MPI_Start(&request), MPI_ERR_REQUEST);
    CHECK_CLASS(MPI_Cancel(&request), MPI_ERR_REQUEST);
    CHECK_CLASS(MPI_Request_free(&request), MPI_ERR_REQUEST);
}

static void null_results(void) {
    errors_return();
    CHECK_CLASS(MPI_Comm_size(WORLD, NULL), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Iprobe(0, 0, WORLD, NULL, MPI_STATUS_IGNORE), MPI_ERR_ARG);
}

static void freed_handles(void) {
    MPI_Comm comm, old_comm;
    MPI_Datatype type, old_type;
    MPI_Comm_dup(WORLD, &comm);
    old_comm = comm;
    MPI_Comm_free(&comm);
    MPI_Type_contiguous(1, MPI_INT, &type);
    MPI_Type_commit(&type);
    old_type = type;
    MPI_Type_free(&type);
    MPI_Request old_request;
    MPI_Irecv(&value, 1, MPI_INT, rank, 0, WORLD, &request);
    old_request = request;
    MPI_Send(&rank, 1, MPI_INT, rank, 0, WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    errors_return();
    check_envelope(0, 0, old_comm, MPI_ERR_COMM);
    check_both(&value, 1, old_type, 0, 0, WORLD, MPI_ERR_TYPE);
    CHECK_CLASS(MPI_Wait(&old_request, MPI_STATUS_IGNORE), MPI_ERR_REQUEST);
}

/* Uninitialised variables, and handles of the wrong kind. */
static void wild_handles(void) {
    intptr_t wild[] = {0, -1, 0x7ffc12345678, (intptr_t)MPI_SUM};
    errors_return();
    for (int i = 0; i < LENGTH(wild); i++) {
        CONTEXT("handle %#lx", (long)wild[i]);
        check_envelope(0, 0, (MPI_Comm)wild[i], MPI_ERR_COMM);
        check_both(&value, 1, (MPI_Datatype)wild[i], 0, 0, WORLD, MPI_ERR_TYPE);
        request = (MPI_Request)wild[i];
        CHECK_CLASS(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_ERR_REQUEST);
        CHECK_CLASS(MPI_Test(&request, &value, MPI_STATUS_IGNORE), MPI_ERR_REQUEST);
    }
}

static void only_an_inactive_persistent_request_starts(void) {
    errors_return();
    for (int persistent = 0; persistent < 2; persistent++) {
        (persistent ? MPI_Recv_init : MPI_Irecv)(&value, 1, MPI_INT, rank, 0, WORLD, &request);
        if (persistent) MPI_Start(&request);
        CHECK_CLASS(MPI_Start(&request), MPI_ERR_REQUEST);
        MPI_Cancel(&request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    MPI_Request_free(&request);
}

static void refused_calls_left_nothing_behind(void) {
    int out = 10 + rank;
    MPI_Sendrecv(&out, 1, MPI_INT, 1 - rank, 0, &value, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD,
                 MPI_STATUS_IGNORE);
    CHECK_EQ(value, 11 - rank);
}

RUN_CASES(CASE(bad_ranks), CASE(bad_tags), CASE(bad_counts_and_buffers), CASE(bad_types), CASE(null_handles),
          CASE(null_results), CASE(freed_handles), CASE(wild_handles),
          CASE(only_an_inactive_persistent_request_starts), CASE(refused_calls_left_nothing_behind))
