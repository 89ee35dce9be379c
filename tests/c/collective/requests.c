/* What only non-blocking and persistent collectives can do, and many communicators at once. */
#include "check.h"

static long total(long each) { return each * ranks + ranks * (ranks - 1L) / 2; }

/* Blocking calls run between them, and they are awaited last first. */
static void many_outstanding(void) {
    enum { CALLS = 60 };
    long values[CALLS], blocking;
    MPI_Request requests[CALLS];
    for (int i = 0; i < CALLS; i++) {
        values[i] = blocking = i + rank;
        if (i % 2) MPI_Iallreduce(MPI_IN_PLACE, &values[i], 1, MPI_LONG, MPI_SUM, WORLD, &requests[i]);
        else MPI_Ibcast(&values[i], 1, MPI_LONG, i % ranks, WORLD, &requests[i]);
        MPI_Allreduce(MPI_IN_PLACE, &blocking, 1, MPI_LONG, MPI_SUM, WORLD);
        CHECK_EQ(blocking, total(i));
    }
    for (int i = CALLS - 1; i >= 0; i--) {
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
        CHECK_EQ(values[i], i % 2 ? total(i) : i + i % ranks);
    }
}

/* Each rank starts them in its own order. The datatype and the operation are freed first. */
static void add_pairs(void *in, void *inout, int *length, MPI_Datatype *type) {
    (void)type;
    for (int i = 0; i < 2 * *length; i++) ((long *)inout)[i] += ((long *)in)[i];
}

static void persistent_in_any_order(void) {
    enum { CALLS = 5 };
    long given[CALLS][2], sums[CALLS][2];
    MPI_Request requests[CALLS];
    MPI_Datatype pair;
    MPI_Op add;
    MPI_Type_contiguous(2, MPI_LONG, &pair);
    MPI_Type_commit(&pair);
    MPI_Op_create(add_pairs, 1, &add);
    for (int i = 0; i < CALLS; i++) MPI_Allreduce_init(given[i], sums[i], 1, pair, add, WORLD, MPI_INFO_NULL, &requests[i]);
    MPI_Type_free(&pair);
    MPI_Op_free(&add);
    for (int round = 0; round < 20; round++) {
        for (int i = 0; i < CALLS; i++) given[i][0] = given[i][1] = 100 * round + i + rank;
        for (int i = 0; i < CALLS; i++) MPI_Start(&requests[(i + rank + round) % CALLS]);
        MPI_Waitall(CALLS, requests, MPI_STATUSES_IGNORE);
        for (int i = 0; i < CALLS; i++) CHECK_EQ(sums[i][1], total(100 * round + i));
    }
    for (int i = 0; i < CALLS; i++) MPI_Request_free(&requests[i]);
}

/* The last rank gets its result while all the others stay outside MPI. */
static void advance_on(MPI_Comm comm) {
    enum { COUNT = 100000 };
    long *values = malloc(COUNT * sizeof *values);
    MPI_Request request;
    for (int i = 0; i < COUNT; i++) values[i] = i + rank;
    MPI_Iallreduce(MPI_IN_PLACE, values, COUNT, MPI_LONG, MPI_SUM, comm, &request);
    if (rank == ranks - 1) MPI_Wait(&request, MPI_STATUS_IGNORE);
    barrier_outside_mpi();
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int i = 0; i < COUNT; i++) CHECK_EQ(values[i], total(i));
    free(values);
}

/* By messages at first, then while the shared area is made, and then in it. */
static void advances_while_computing(void) {
    MPI_Comm copy;
    MPI_Comm_dup(WORLD, &copy);
    for (int call = 0; call < 11; call++) advance_on(copy);
    MPI_Comm_free(&copy);
}

/* The standard wants one order for both forms, but no other library does. */
static void blocking_calls_overtake(void) {
    for (int call = 0; call < 20; call++) {
        long early = call + rank, late = 2 * call + rank;
        MPI_Request request;
        if (rank % 2) MPI_Iallreduce(MPI_IN_PLACE, &early, 1, MPI_LONG, MPI_SUM, WORLD, &request);
        MPI_Allreduce(MPI_IN_PLACE, &late, 1, MPI_LONG, MPI_SUM, WORLD);
        if (rank % 2 == 0) MPI_Iallreduce(MPI_IN_PLACE, &early, 1, MPI_LONG, MPI_SUM, WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(early == total(call) && late == total(2 * call));
    }
}

static void outlives_its_communicator(void) {
    MPI_Comm copy;
    MPI_Request request;
    long value = rank;
    MPI_Comm_dup(WORLD, &copy);
    MPI_Iallreduce(MPI_IN_PLACE, &value, 1, MPI_LONG, MPI_SUM, copy, &request);
    MPI_Comm_free(&copy);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_EQ(value, total(0));
}

/* More busy communicators than may hold shared areas, and then new ones in the memory that they left. */
static void many_busy_communicators(void) {
    enum { COMMS = 40 };
    MPI_Comm copies[COMMS];
    for (int generation = 0; generation < 2; generation++) {
        for (int i = 0; i < COMMS; i++) MPI_Comm_dup(WORLD, &copies[i]);
        for (int call = 0; call < 24 * COMMS; call++) {
            long value = call + generation + rank;
            MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_LONG, MPI_SUM, copies[call % COMMS]);
            CHECK_EQ(value, total(call + generation));
        }
        for (int i = 0; i < COMMS; i++) MPI_Comm_free(&copies[i]);
    }
}

RUN_CASES(CASE(many_outstanding), CASE(persistent_in_any_order), CASE(advances_while_computing),
          CASE(blocking_calls_overtake), CASE(outlives_its_communicator), CASE(many_busy_communicators))
