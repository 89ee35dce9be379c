/* Calls whose counts, sizes and waits are known, for crates/suite/tests/profile.rs. A comment in capitals marks a line
 * that it looks for. */
#include <pthread.h>
#include <signal.h>

#include "check.h"

static void sum(int times) {
    double in[3] = {1, 2, 3}, out[3];
    for (int i = 0; i < times; i++) MPI_Allreduce(in, out, 3, MPI_DOUBLE, MPI_SUM, WORLD); /* SUM */
}

static void counts(void) {
    int in[2 * ranks], out[2 * ranks], twos[ranks];
    memset(in, 0, sizeof in);
    for (int i = 0; i < ranks; i++) twos[i] = 2;
    sum(2000);
    MPI_Reduce(in, out, 2, MPI_INT, MPI_SUM, 0, WORLD);            /* REDUCE */
    MPI_Reduce_scatter(in, out, twos, MPI_INT, MPI_SUM, WORLD);    /* SCATTER */
    MPI_Bcast(in, 1, MPI_INT, 0, WORLD);                           /* FIRST */
    MPI_Bcast(in, 2, MPI_INT, 0, WORLD);                           /* SECOND */
    for (int i = 0; i < 300000; i++) MPI_Comm_rank(WORLD, &in[0]); /* OFTEN */
}

static void one_sum(void) {
    int count = atoi(getenv("BYTES"));
    unsigned char *data = new_blank(count);
    MPI_Allreduce(MPI_IN_PLACE, data, count, MPI_BYTE, MPI_BOR, WORLD);
    free(data);
}

static void work(void) { usleep(rank == 2 ? 60000 : 5000); }

static void slow_rank(void) {
    for (int step = 0; step < 10; step++) {
        work();
        MPI_Barrier(WORLD); /* STEP */
    }
}

static void slow_rank_polled(void) {
    MPI_Request request;
    for (int step = 0; step < 10; step++) {
        work();
        MPI_Ibarrier(WORLD, &request);
        for (int done = 0; !done;) MPI_Test(&request, &done, MPI_STATUS_IGNORE); /* POLL */
    }
}

/* Rank 1 waits for a late message of nothing, and then takes a long one that is already there. */
static void late_then_long(void) {
    enum { BYTES = 64 * MIB };
    unsigned char *data = new_blank(BYTES);
    MPI_Barrier(WORLD);
    if (rank == 0) {
        usleep(300 * 1000);
        MPI_Send(NULL, 0, MPI_BYTE, 1, 0, WORLD);
        MPI_Send(data, BYTES, MPI_BYTE, 1, 1, WORLD);
    } else {
        MPI_Recv(NULL, 0, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE); /* LATE */
        MPI_Probe(0, 1, WORLD, MPI_STATUS_IGNORE);
        MPI_Recv(data, BYTES, MPI_BYTE, 0, 1, WORLD, MPI_STATUS_IGNORE); /* LONG */
    }
    free(data);
}

/* After 100 sums, rank 1 does as $END says while the others wait for it. */
static void bad_end(void) {
    const char *end = getenv("END");
    sum(100);
    if (rank != 1) MPI_Recv(NULL, 0, MPI_BYTE, 1, 0, WORLD, MPI_STATUS_IGNORE); /* STUCK */
    usleep(300 * 1000);
    puts("ending"), fflush(stdout);
    if (!strcmp(end, "abort")) MPI_Abort(WORLD, 3);
    if (!strcmp(end, "kill")) raise(SIGKILL);
    sleep(1000);
}

/* Under fault tolerance, rank 0 dies and the others finish. */
static void survivors(void) {
    errors_return();
    sum(100);
    if (rank == 0) raise(SIGKILL);
    CHECK(MPI_Recv(NULL, 0, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE) != MPI_SUCCESS); /* LOST */
    exit(MPI_Finalize());
}

/* Rank 0 sends rank 1 so many bytes, with that tag. */
static void pass(int bytes, int source) {
    static char data[MIB];
    if (rank == 0) MPI_Send(data, bytes, MPI_BYTE, 1, bytes % 1000, WORLD); /* PASS */
    if (rank == 1) MPI_Recv(data, MIB, MPI_BYTE, source, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE);
}

/* Rank 1 stops before the second message, and rank 0 after it. Both record the last. */
static void paused(void) {
    pass(8, 0);
    if (rank == 1) MPI_Pcontrol(0);
    pass(8, 0);
    MPI_Pcontrol(0), MPI_Pcontrol(2);
    pass(MIB, 0), sum(50);
    MPI_Pcontrol(1);
    pass(8, 0), sum(7);
}

static void *send_from_thread(void *unused) {
    MPI_Send(NULL, 0, MPI_BYTE, 1, 5, WORLD);
    return unused;
}

/* Six messages, each by another way. */
static void messages(void) {
    MPI_Request request;
    MPI_Message message;
    pthread_t thread;
    pass(8, 0), pass(20001, MPI_ANY_SOURCE), pass(MIB, 0);
    if (rank == 0) {
        MPI_Ssend(NULL, 0, MPI_BYTE, 1, 3, WORLD);
        MPI_Send(NULL, 0, MPI_BYTE, 1, 4, WORLD);
        CHECK(!pthread_create(&thread, NULL, send_from_thread, NULL) && !pthread_join(thread, NULL));
        barrier_outside_mpi();
    } else {
        /* This one can arrive only in the background. */
        MPI_Irecv(NULL, 0, MPI_BYTE, 0, 3, WORLD, &request);
        barrier_outside_mpi();
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_Mprobe(0, 4, WORLD, &message, MPI_STATUS_IGNORE);
        MPI_Mrecv(NULL, 0, MPI_BYTE, &message, MPI_STATUS_IGNORE);
        MPI_Recv(NULL, 0, MPI_BYTE, 0, 5, WORLD, MPI_STATUS_IGNORE);
    }
}

static void many_messages(void) {
    for (int i = 0; i < 1000; i++) pass(8, 0);
}

RUN_CASES_AT_LEVEL(MPI_THREAD_SERIALIZED, CASE(counts), CASE(one_sum), CASE(slow_rank), CASE(slow_rank_polled),
                   CASE(late_then_long), CASE(bad_end), CASE(survivors), CASE(paused), CASE(messages),
                   CASE(many_messages))
