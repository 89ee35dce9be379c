/* soak SECONDS SEED: random messages, collectives and window accesses, while ranks are stopped and resumed at random.
 * A lost wake-up shows as a round that never ends. */
#include "check.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum { MESSAGES = 24, LARGEST = 2 * MIB, ROUND_SECONDS = 120 };

/* Every rank draws the same plan. Its own pauses come from `whim`. */
static unsigned short plan[3], whim[3];
static MPI_Win window;
static unsigned char *exposed;
static int64_t additions;
static long round_number;

static long below(unsigned short *random, long limit) { return nrand48(random) % limit; }
static long any_size(long most) { return below(plan, (most >> below(plan, 21)) + 1); }

/* Up to a few times as long as a peer waits before it sleeps. */
static void dawdle(void) {
    if (below(whim, 24) == 0) usleep(below(whim, 8000 >> below(whim, 8)));
}

static void messages(void) {
    struct { unsigned char *buffer; long size; int is_receive; } ends[2 * MESSAGES];
    MPI_Request requests[2 * MESSAGES];
    int started = 0, done = 0;
    for (int tag = 0; tag < MESSAGES; tag++) {
        int from = below(plan, ranks), to = below(plan, ranks), synchronous = !below(plan, 4), wild = !below(plan, 4);
        long size = any_size(LARGEST);
        for (int is_receive = 0; is_receive < 2; is_receive++) {
            if (rank != (is_receive ? to : from)) continue;
            dawdle();
            unsigned char *buffer = is_receive ? new_blank(size) : new_pattern(size, round_number + size);
            MPI_Request *request = &requests[started];
            if (is_receive) MPI_Irecv(buffer, size, MPI_BYTE, wild ? MPI_ANY_SOURCE : from, tag, WORLD, request);
            else (synchronous ? MPI_Issend : MPI_Isend)(buffer, size, MPI_BYTE, to, tag, WORLD, request);
            ends[started].buffer = buffer, ends[started].size = size, ends[started++].is_receive = is_receive;
        }
    }
    if (below(whim, 4)) MPI_Waitall(started, requests, MPI_STATUSES_IGNORE);
    while (!done) MPI_Testall(started, requests, &done, MPI_STATUSES_IGNORE);
    for (int i = 0; i < started; i++) {
        CHECK_PATTERN(ends[i].buffer, ends[i].size, round_number + ends[i].size);
        CHECK_BLANK(ends[i].buffer + ends[i].size, GUARD_BYTES);
        free(ends[i].buffer);
    }
    /* Keeps the next round's messages from this round's wildcards. */
    MPI_Barrier(WORLD);
}

static void sum_beside_broadcast(void) {
    long count = any_size(LARGEST) / sizeof(long), size = any_size(LARGEST), *values = malloc((count + 1) * sizeof(long));
    int root = below(plan, ranks);
    unsigned char *buffer = rank == root ? new_pattern(size, round_number) : new_blank(size);
    MPI_Request sum;
    for (long i = 0; i < count; i++) values[i] = round_number + i * rank;
    MPI_Iallreduce(MPI_IN_PLACE, values, count, MPI_LONG, MPI_SUM, WORLD, &sum);
    dawdle();
    MPI_Bcast(buffer, size, MPI_BYTE, root, WORLD);
    MPI_Wait(&sum, MPI_STATUS_IGNORE);
    for (long i = 0; i < count; i++) CHECK_EQ(values[i], ranks * round_number + i * ranks * (ranks - 1) / 2);
    CHECK_PATTERN(buffer, size, round_number);
    free(values), free(buffer);
}

static void all_to_all(void) {
    long size = any_size(LARGEST / ranks);
    unsigned char *out = new_blank(ranks * size), *in = new_blank(ranks * size);
    for (int to = 0; to < ranks; to++) fill_pattern(out + to * size, size, round_number + rank * ranks + to);
    MPI_Alltoall(out, size, MPI_BYTE, in, size, MPI_BYTE, WORLD);
    for (int from = 0; from < ranks; from++) CHECK_PATTERN(in + from * size, size, round_number + from * ranks + rank);
    free(out), free(in);
}

/* A window holds a counter, and then room for one put. */
static void put_and_tell(void) {
    long size = any_size(LARGEST), shift = below(plan, ranks);
    int to = (rank + shift) % ranks, from = (rank + ranks - shift) % ranks;
    unsigned char *out = new_pattern(size, round_number + to);
    MPI_Win_lock_all(0, window);
    MPI_Put(out, size, MPI_BYTE, to, sizeof additions, size, MPI_BYTE, window);
    MPI_Win_flush(to, window);
    MPI_Sendrecv(NULL, 0, MPI_BYTE, to, MESSAGES, NULL, 0, MPI_BYTE, from, MESSAGES, WORLD, MPI_STATUS_IGNORE);
    MPI_Win_sync(window);
    CHECK_PATTERN(exposed + sizeof additions, size, round_number + rank);
    MPI_Win_unlock_all(window);
    MPI_Barrier(WORLD);
    free(out);
}

static void count_under_a_lock(void) {
    int64_t one = 1, before, latest;
    MPI_Win_lock(below(whim, 2) ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED, 0, 0, window);
    dawdle();
    MPI_Fetch_and_op(&one, &before, MPI_INT64_T, 0, 0, MPI_SUM, window);
    MPI_Win_unlock(0, window);
    MPI_Allreduce(&before, &latest, 1, MPI_INT64_T, MPI_MAX, WORLD);
    CHECK_EQ(latest + 1, additions += ranks);
}

/* A child that stops and resumes this process, until the end of a pipe that it gives is closed. */
static int start_stopper(pid_t *stopper) {
    pid_t victim = getpid();
    int ends[2];
    char byte;
    CHECK(pipe2(ends, O_NONBLOCK) == 0 && (*stopper = fork()) >= 0);
    if (*stopper) return close(ends[0]), ends[1];
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (close(ends[1]); read(ends[0], &byte, 1) != 0; kill(victim, SIGCONT)) {
        usleep(below(whim, 300000));
        kill(victim, SIGSTOP);
        usleep(below(whim, 200000 >> below(whim, 12)));
    }
    _exit(0);
}

int main(int argc, char **argv) {
    static void (*const rounds[])(void) = {messages, sum_beside_broadcast, all_to_all, put_and_tell, count_under_a_lock};
    pid_t stopper;
    CHECK_EQ(argc, 3);
    start();
    plan[1] = whim[1] = atoi(argv[2]), whim[2] = rank + 1;
    int line = start_stopper(&stopper), goes_on = 1;
    exposed = calloc(1, sizeof additions + LARGEST);
    MPI_Win_create(exposed, sizeof additions + LARGEST, 1, MPI_INFO_NULL, WORLD, &window);
    for (double end = MPI_Wtime() + atof(argv[1]); goes_on; round_number++) {
        CONTEXT("round %ld", round_number);
        alarm(ROUND_SECONDS);
        dawdle();
        rounds[below(plan, LENGTH(rounds))]();
        if (round_number % 16 < 15) continue;
        goes_on = MPI_Wtime() < end;
        MPI_Bcast(&goes_on, 1, MPI_INT, 0, WORLD);
    }
    MPI_Win_free(&window);
    free(exposed);
    CHECK(close(line) == 0 && waitpid(stopper, NULL, 0) == stopper);
    if (rank == 0) printf("%ld rounds\n", round_number);
    return finish();
}
