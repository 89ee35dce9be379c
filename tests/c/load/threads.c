/* MPI_THREAD_MULTIPLE: 16 threads in each of two ranks. */
#include <pthread.h>

#include "check.h"

enum { THREADS = 16, ROUNDS = 40, LARGEST = 300001 };

static const int SIZES[] = {4, 1500, 8, 40001, 64, LARGEST};

static void *run_body(void *body) {
    static atomic_int started;
    ((void (*)(int))body)(atomic_fetch_add(&started, 1) % THREADS);
    return NULL;
}

static void in_threads(void (*body)(int thread)) {
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) CHECK(pthread_create(&threads[i], NULL, run_body, body) == 0);
    for (int i = 0; i < THREADS; i++) CHECK(pthread_join(threads[i], NULL) == 0);
}

static void converse(int thread) {
    int is_main = -1;
    MPI_Is_thread_main(&is_main);
    CHECK_EQ(is_main, 0);
    unsigned char *out = new_blank(LARGEST), *in = new_blank(LARGEST);
    for (int round = 0; round < ROUNDS; round++) {
        int bytes = SIZES[(round + thread) % LENGTH(SIZES)], seed = 2 * (round * THREADS + thread);
        fill_pattern(out, bytes, seed + rank);
        MPI_Request request;
        MPI_Irecv(in, bytes, MPI_BYTE, 1 - rank, thread, WORLD, &request);
        (round % 3 ? MPI_Send : MPI_Ssend)(out, bytes, MPI_BYTE, 1 - rank, thread, WORLD);
        for (int done = thread % 4; !done;) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK_PATTERN(in, bytes, seed + 1 - rank);
    }
    free(out);
    free(in);
}

static void a_tag_each(void) { in_threads(converse); }

static atomic_int deliveries[THREADS * ROUNDS];

static void share_a_queue(int thread) {
    for (int round = 0; round < ROUNDS; round++) {
        int id = thread * ROUNDS + round;
        if (rank == 0) {
            MPI_Send(&id, 1, MPI_INT, 1, id, WORLD);
            continue;
        }
        MPI_Message message;
        MPI_Status status;
        MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &message, &status);
        MPI_Mrecv(&id, 1, MPI_INT, &message, MPI_STATUS_IGNORE);
        CHECK_EQ(id, status.MPI_TAG);
        deliveries[id]++;
    }
}

static void matched_probes_deliver_each_message_once(void) {
    in_threads(share_a_queue);
    for (int id = 0; id < THREADS * ROUNDS && rank == 1; id++) CHECK_EQ(deliveries[id], 1);
}

/* Each thread is asleep in a receive when its neighbour sends, and nothing comes from another rank to wake
 * it. */
static void relay(int thread) {
    int hops = 0;
    if (thread == 0) usleep(50000), MPI_Ssend(&hops, 1, MPI_INT, 0, 1, MPI_COMM_SELF);
    MPI_Recv(&hops, 1, MPI_INT, 0, thread, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    CHECK_EQ(++hops, thread ? thread : THREADS);
    if (thread) MPI_Ssend(&hops, 1, MPI_INT, 0, (thread + 1) % THREADS, MPI_COMM_SELF);
}

static void threads_wake_each_other(void) { in_threads(relay); }

static MPI_Comm comms[THREADS];

static void make_and_use_objects(int thread) {
    for (int round = 0; round < 5; round++) {
        MPI_Comm comm;
        MPI_Datatype pair;
        int values[2] = {rank ? -1 : thread, rank ? -1 : round}, sum = -1;
        MPI_Comm_dup(comms[thread], &comm);
        MPI_Type_contiguous(2, MPI_INT, &pair);
        MPI_Type_commit(&pair);
        MPI_Bcast(values, 1, pair, 0, comm);
        MPI_Allreduce(&thread, &sum, 1, MPI_INT, MPI_SUM, comm);
        CHECK(values[0] == thread && values[1] == round && sum == 2 * thread);
        MPI_Type_free(&pair);
        MPI_Comm_free(&comm);
    }
}

static void a_communicator_each(void) {
    for (int i = 0; i < THREADS; i++) MPI_Comm_dup(WORLD, &comms[i]);
    in_threads(make_and_use_objects);
    for (int i = 0; i < THREADS; i++) MPI_Comm_free(&comms[i]);
}

static MPI_Request hopeless;

static void cancel_under_a_waiter(int thread) {
    MPI_Request request = hopeless;
    MPI_Status status;
    int cancelled = 0;
    if (thread == 0) usleep(50000), MPI_Cancel(&request);
    if (thread != 1) return;
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(cancelled);
}

static void a_cancel_wakes_the_waiter(void) {
    MPI_Irecv(NULL, 0, MPI_BYTE, 1 - rank, 0, WORLD, &hopeless);
    in_threads(cancel_under_a_waiter);
}

RUN_CASES_AT_LEVEL(MPI_THREAD_MULTIPLE, CASE(a_tag_each), CASE(matched_probes_deliver_each_message_once),
                   CASE(threads_wake_each_other), CASE(a_communicator_each), CASE(a_cancel_wakes_the_waiter))
