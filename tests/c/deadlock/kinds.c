/* Programs that hang, one for each kind of deadlock. Name one case. */
#include "check.h"

#define NEXT ((rank + 1) % ranks)
#define PREVIOUS ((rank + ranks - 1) % ranks)

static double value, sum;

static void send_ring(void) {
    MPI_Send(new_blank(MIB), MIB, MPI_BYTE, NEXT, 7, WORLD); /* the ring's line */
    FAIL("the send returned");
}

static void synchronous_pair(void) { MPI_Ssend(&value, 1, MPI_DOUBLE, rank ^ 1, 3, WORLD); }

static void receive_ring(void) { MPI_Recv(&value, 1, MPI_DOUBLE, PREVIOUS, rank, WORLD, MPI_STATUS_IGNORE); }

static void receive_beside_allreduce(void) {
    if (rank == 2) MPI_Recv(&value, 1, MPI_DOUBLE, 0, 99, WORLD, MPI_STATUS_IGNORE);
    MPI_Allreduce(&value, &sum, 1, MPI_DOUBLE, MPI_SUM, WORLD);
}

static void wrong_tag(void) {
    if (rank == 0) MPI_Send(&value, 1, MPI_DOUBLE, 1, 41, WORLD);
    if (rank == 1) MPI_Probe(0, 42, WORLD, MPI_STATUS_IGNORE);
}

/* By now the ranks of a host meet in shared memory, and send no message. */
static void skipped_collective(void) {
    for (int i = 0; i < 50; i++) MPI_Barrier(WORLD);
    if (rank == 1) exit(finish());
    MPI_Allreduce(&value, &sum, 1, MPI_DOUBLE, MPI_SUM, WORLD);
}

static void different_collectives(void) {
    if (rank == 3) MPI_Bcast(&value, 1, MPI_DOUBLE, 0, WORLD);
    MPI_Barrier(WORLD);
}

static void different_roots(void) { MPI_Bcast(&value, 1, MPI_DOUBLE, NEXT, WORLD); }

static void finalised_receiver(void) {
    if (rank == 1) MPI_Send(new_blank(MIB), MIB, MPI_BYTE, 0, 5, WORLD);
    exit(finish());
}

static void finalised_senders(void) {
    if (rank == 0) MPI_Recv(&value, 1, MPI_DOUBLE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE);
    exit(finish());
}

/* The communicator numbers its ranks backwards, and the report must not. */
static void requests(void) {
    MPI_Comm backwards;
    MPI_Request requests[2];
    int index;
    MPI_Comm_split(WORLD, 0, -rank, &backwards);
    MPI_Comm_set_name(backwards, "backwards");
    if (rank < 2) {
        MPI_Irecv(&value, 1, MPI_DOUBLE, 0, 11, backwards, &requests[0]);
        MPI_Recv_init(&sum, 1, MPI_DOUBLE, 1, 12, backwards, &requests[1]);
        MPI_Start(&requests[1]);
    }
    if (rank == 0) MPI_Waitany(2, requests, &index, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
    MPI_Ibarrier(WORLD, &requests[0]);
    MPI_Waitall(1, requests, MPI_STATUSES_IGNORE);
}

static void window_locks(void) {
    MPI_Win window;
    double *base;
    MPI_Win_allocate(sizeof *base, sizeof *base, MPI_INFO_NULL, WORLD, &base, &window);
    if (rank < 2) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank + 2, 0, window);
    MPI_Barrier(WORLD);
    if (rank < 2) MPI_Win_lock(rank ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, 3 - rank, 0, window);
}

static void leaders_with_different_tags(void) {
    MPI_Comm half, between;
    MPI_Comm_split(WORLD, rank % 2, 0, &half);
    MPI_Intercomm_create(half, 0, WORLD, 1 - rank % 2, rank % 2, &between);
}

static void exposure_with_no_access(void) {
    MPI_Win window;
    MPI_Group everyone;
    MPI_Win_create(&value, sizeof value, 1, MPI_INFO_NULL, WORLD, &window);
    MPI_Comm_group(WORLD, &everyone);
    MPI_Win_post(everyone, 0, window);
    MPI_Win_wait(window);
}

static void partition_never_ready(void) {
    static double values[2];
    MPI_Request request;
    if (rank > 1) return;
    if (rank == 0) MPI_Psend_init(values, 2, 1, MPI_DOUBLE, 1, 15, WORLD, MPI_INFO_NULL, &request);
    if (rank == 1) MPI_Precv_init(values, 2, 1, MPI_DOUBLE, 0, 15, WORLD, MPI_INFO_NULL, &request);
    MPI_Start(&request);
    if (rank == 0) MPI_Pready(0, request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* By the last call the communicator is busy enough to use shared memory. */
static void skipped_ibarrier(void) {
    MPI_Request request;
    for (int call = 0; call < 12 - (rank == 2); call++) MPI_Ibarrier(WORLD, &request), MPI_Wait(&request, MPI_STATUS_IGNORE);
}

RUN_CASES(CASE(send_ring), CASE(synchronous_pair), CASE(receive_ring), CASE(receive_beside_allreduce),
          CASE(wrong_tag), CASE(skipped_collective), CASE(different_collectives), CASE(different_roots),
          CASE(finalised_receiver), CASE(finalised_senders), CASE(requests), CASE(window_locks),
          CASE(leaders_with_different_tags), CASE(exposure_with_no_access), CASE(partition_never_ready),
          CASE(skipped_ibarrier))
