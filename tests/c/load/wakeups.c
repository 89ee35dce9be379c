/* Ranks pause for times that straddle the step from spinning to sleeping. With FERRY_NAP_TIMER=off, one lost
 * wake-up hangs the job. */
#include "check.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

enum { ROUNDS = 800, SLEEPY_ROUNDS = 60, LARGEST = 300 * KIB };

static const int SIZES[] = {0, 8, 8, 8, 3000, 3000, 50 * KIB, LARGEST};

/* From under a microsecond to a few milliseconds, each power of two as likely as the next. */
static void compute(int round) {
    int draw = pattern_at(round, 100 + rank);
    double until = MPI_Wtime() + 1e-6 * (1 << draw % 13) * (draw + 256) / 512;
    while (MPI_Wtime() < until) {}
}

static void a_token_goes_round(void) {
    int left = (rank + ranks - 1) % ranks, right = (rank + 1) % ranks;
    unsigned char *token = new_pattern(LARGEST, 0), *in = new_blank(LARGEST);
    for (int round = 0; round < ROUNDS; round++) {
        int draw = pattern_at(round, 0), bytes = SIZES[draw % LENGTH(SIZES)];
        for (int sends = rank == 0, step = 0; step < 2; step++, sends = !sends) {
            compute(2 * round + step);
            if (sends) (draw & 64 ? MPI_Ssend : MPI_Send)(token, bytes, MPI_BYTE, right, round, WORLD);
            else MPI_Recv(in, bytes, MPI_BYTE, left, round, WORLD, MPI_STATUS_IGNORE);
        }
        CHECK(!memcmp(in, token, bytes));
        memset(in, BLANK, bytes);
    }
}

/* The senders fill the link and sleep on it, so it is the receiver's making room that must wake them. */
static void everyone_sends_to_a_slow_rank(void) {
    int next[ranks];
    unsigned char *buffer = new_pattern(LARGEST, 0);
    memset(next, 0, sizeof next);
    for (int i = 0; i < ROUNDS && rank > 0; i++)
        MPI_Send(buffer, SIZES[i % (LENGTH(SIZES) - 1)], MPI_BYTE, 0, i, WORLD);
    for (int i = 0; i < ROUNDS * (ranks - 1) && rank == 0; i++) {
        MPI_Status status;
        if (i % 16 == 0) compute(i);
        MPI_Recv(buffer, LARGEST, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
        CHECK_EQ(status.MPI_TAG, next[status.MPI_SOURCE]++);
        CHECK_PATTERN(buffer, count_of(&status, MPI_BYTE), 0);
    }
}

/* One rank is late for each call, by about the 2 ms after which the others sleep. */
static void collectives_wait_for_a_late_rank(void) {
    for (int round = 0; round < SLEEPY_ROUNDS; round++) {
        int sum, word = round;
        if (rank == round % ranks) usleep(1800 + 4 * pattern_at(round, 1));
        MPI_Allreduce(&round, &sum, 1, MPI_INT, MPI_SUM, WORLD);
        CHECK_EQ(sum, round * ranks);
        /* The root runs out of slots, and sleeps until the late reader frees one. */
        if (rank == 1 && round % 10 == 0) usleep(10000);
        for (int i = 0; i < 40 && round % 10 == 0; i++) MPI_Bcast(&word, 1, MPI_INT, 0, WORLD);
    }
}

/* While rank 0 is stopped, not even its helper thread reads. The others fill its rings, and sleep. */
static void writers_wait_for_a_stopped_reader(void) {
    enum { BURST = 600 };
    pid_t reader = getpid();
    MPI_Barrier(WORLD);
    pid_t stopper = rank == 0 ? fork() : 1;
    if (stopper == 0) {
        kill(reader, SIGSTOP);
        usleep(400000);
        _exit(kill(reader, SIGCONT));
    }
    if (rank == 0) CHECK(stopper > 0 && waitpid(stopper, NULL, 0) == stopper);
    else usleep(100000);
    for (int i = 0; i < BURST && rank > 0; i++) MPI_Send(&i, 1, MPI_INT, 0, 0, WORLD);
    for (int i = 0, got; i < BURST * (ranks - 1) && rank == 0; i++) {
        MPI_Recv(&got, 1, MPI_INT, 1 + i / BURST, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK_EQ(got, i % BURST);
    }
    /* A writer that went on would wake the others with its next message. */
    for (int peer = 1; peer < ranks && rank == 0; peer++) MPI_Send(NULL, 0, MPI_INT, peer, 1, WORLD);
    if (rank > 0) MPI_Recv(NULL, 0, MPI_INT, 0, 1, WORLD, MPI_STATUS_IGNORE);
}

RUN_CASES(CASE(a_token_goes_round), CASE(everyone_sends_to_a_slow_rank), CASE(collectives_wait_for_a_late_rank),
          CASE(writers_wait_for_a_stopped_reader))
