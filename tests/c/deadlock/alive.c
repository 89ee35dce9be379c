/* Correct programs in which every rank but one waits for longer than a deadlock takes to be found. */
#include <pthread.h>
#include <signal.h>
#include <time.h>

#include "check.h"

enum { SECONDS = 4 };

#define LAST (ranks - 1)

static int token;

static void wait_for_last(void) { MPI_Bcast(&token, 1, MPI_INT, LAST, WORLD); }

static int is_early(time_t start) { return time(NULL) <= start + SECONDS; }

static void computing(void) {
    for (time_t start = time(NULL); rank == LAST && is_early(start);) continue;
    wait_for_last();
}

static void sleeping(void) {
    if (rank == LAST) sleep(SECONDS);
    wait_for_last();
}

static void sleeping_while_the_others_finalise(void) {
    if (rank == LAST) sleep(SECONDS);
    exit(finish());
}

/* Its message can come only after it has given up polling for it. */
static void poll_for_the_answer(int by_probe) {
    MPI_Request request;
    int arrived = 0;
    if (rank == LAST) MPI_Irecv(&token, 1, MPI_INT, 0, 1, WORLD, &request);
    for (time_t start = time(NULL); rank == LAST && is_early(start); usleep(200)) {
        by_probe ? MPI_Iprobe(0, 2, WORLD, &arrived, MPI_STATUS_IGNORE) : MPI_Test(&request, &arrived, MPI_STATUS_IGNORE);
        CHECK(!arrived);
    }
    wait_for_last();
    if (rank == 0) MPI_Send(&token, 1, MPI_INT, LAST, 1, WORLD);
    if (rank == LAST) MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void testing(void) { poll_for_the_answer(0); }
static void probing(void) { poll_for_the_answer(1); }

static void reading_input(void) {
    if (rank == LAST) CHECK_EQ(getchar(), '\n');
    wait_for_last();
}

/* It is stopped inside a receive. So all ranks are in a wait, and only the message in flight can end one. */
static void stopped_with_a_message_in_flight(void) {
    int pid = getpid();
    MPI_Bcast(&pid, 1, MPI_INT, LAST, WORLD);
    if (rank == LAST) MPI_Recv(&token, 1, MPI_INT, 0, 1, WORLD, MPI_STATUS_IGNORE);
    if (rank == 0) {
        char command[100];
        usleep(500000);
        CHECK(kill(pid, SIGSTOP) == 0);
        snprintf(command, sizeof command, "(sleep %d; kill -CONT %d) &", SECONDS, pid);
        CHECK(system(command) == 0);
        MPI_Send(&token, 1, MPI_INT, LAST, 1, WORLD);
    }
    wait_for_last();
}

static void *send_late(void *unused) {
    sleep(SECONDS);
    MPI_Send(&rank, 1, MPI_INT, 0, 1, MPI_COMM_SELF);
    return unused;
}

static void another_thread(void) {
    pthread_t thread;
    if (rank == LAST) {
        CHECK(pthread_create(&thread, NULL, send_late, NULL) == 0);
        MPI_Recv(&token, 1, MPI_INT, 0, 1, MPI_COMM_SELF, MPI_STATUS_IGNORE);
        pthread_join(thread, NULL);
    }
    wait_for_last();
}

static void add_slowly(void *in, void *inout, int *count, MPI_Datatype *type) {
    static int calls;
    if (calls++ == 0) sleep(SECONDS);
    *(int *)inout += *(int *)in;
}

static void slow_operation(void) {
    MPI_Op op;
    MPI_Request request;
    int one = 1;
    MPI_Op_create(add_slowly, 1, &op);
    MPI_Iallreduce(&one, &token, 1, MPI_INT, op, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_EQ(token, ranks);
}

/* A reader is queued behind a writer, which waits for a reader that waits for the first. Only the clock ends that,
 * and it takes twice as long each time. */
static void reader_behind_a_writer(void) {
    MPI_Win window;
    int *base;
    MPI_Win_allocate(sizeof *base, sizeof *base, MPI_INFO_NULL, WORLD, &base, &window);
    if (rank == 0) MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
    MPI_Barrier(WORLD);
    if (rank == 0) MPI_Recv(NULL, 0, MPI_INT, 2, 1, WORLD, MPI_STATUS_IGNORE), MPI_Win_unlock(0, window);
    if (rank == 1) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window), MPI_Win_unlock(0, window);
    if (rank == 2) {
        usleep(200000);
        for (int i = 0; i < 6; i++) MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window), MPI_Win_unlock(0, window);
        MPI_Send(NULL, 0, MPI_INT, 0, 1, WORLD);
    }
    MPI_Win_free(&window);
}

/* With every thread in a wait, this one is a deadlock after all. */
static void *receive_for_ever(void *unused) {
    MPI_Recv(NULL, 0, MPI_INT, 0, 21, WORLD, MPI_STATUS_IGNORE);
    return unused;
}

static void all_threads_stuck(void) {
    pthread_t thread;
    if (rank == LAST) CHECK(pthread_create(&thread, NULL, receive_for_ever, NULL) == 0);
    MPI_Recv(NULL, 0, MPI_INT, LAST, 20, WORLD, MPI_STATUS_IGNORE);
}

RUN_CASES_AT_LEVEL(MPI_THREAD_MULTIPLE, CASE(computing), CASE(sleeping), CASE(sleeping_while_the_others_finalise),
                   CASE(testing), CASE(probing), CASE(reading_input), CASE(stopped_with_a_message_in_flight),
                   CASE(another_thread), CASE(slow_operation), CASE(reader_behind_a_writer), CASE(all_threads_stuck))
