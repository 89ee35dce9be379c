/* Communicators come from no fixed pool, and threads may make them at once. */
#include "check.h"

#include <malloc.h>
#include <pthread.h>

static void check_sum(MPI_Comm comm, int value) {
    int sum = 0;
    MPI_Allreduce(&value, &sum, 1, MPI_INT, MPI_SUM, comm);
    CHECK_EQ(sum, value * ranks);
}

static void a_hundred_thousand_live_at_once(void) {
    enum { COUNT = 100000 };
    static MPI_Comm comms[COUNT];
    size_t before = mallinfo2().uordblks;
    for (int i = 0; i < COUNT; i++) MPI_Comm_dup(i ? comms[i / 2] : WORLD, &comms[i]);
    CHECK((mallinfo2().uordblks - before) / COUNT < KIB);
    for (int i = 0; i < COUNT; i += 997) check_sum(comms[i], i);
    for (int i = 0; i < COUNT; i++) MPI_Comm_free(&comms[i]);
}

static void *make_and_free(void *parent) {
    MPI_Group all;
    int thread = *(int *)parent;
    MPI_Comm own, made[2];
    MPI_Comm_group(WORLD, &all);
    MPI_Comm_create_group(WORLD, all, thread, &own);
    for (int round = 0; round < 20; round++) {
        MPI_Comm_dup(own, &made[0]);
        MPI_Comm_split(own, 0, -rank, &made[1]);
        for (int i = 0; i < 2; i++) check_sum(made[i], thread * 100 + round), MPI_Comm_free(&made[i]);
    }
    MPI_Comm_free(&own), MPI_Group_free(&all);
    return NULL;
}

static void threads_create_at_once(void) {
    pthread_t threads[6];
    int numbers[LENGTH(threads)];
    for (int i = 0; i < LENGTH(threads); i++) {
        numbers[i] = i;
        CHECK_EQ(pthread_create(&threads[i], NULL, make_and_free, &numbers[i]), 0);
    }
    for (int i = 0; i < LENGTH(threads); i++) pthread_join(threads[i], NULL);
}

RUN_CASES_AT_LEVEL(MPI_THREAD_MULTIPLE, CASE(a_hundred_thousand_live_at_once), CASE(threads_create_at_once))
