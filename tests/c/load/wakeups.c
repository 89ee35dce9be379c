/* Ranks pause for times that straddle the step from spinning to sleeping. One lost wake-up hangs the job. */
#include "check.h"

enum { ROUNDS = 800, LARGEST = 300 * KIB };

static const int SIZES[] = {0, 8, 8, 8, 3000, 3000, 50 * KIB, LARGEST};

/* From under a microsecond to about a millisecond, each power of two as likely as the next. */
static void compute(int round) {
    int draw = pattern_at(round, 100 + rank);
    double until = MPI_Wtime() + 1e-6 * (1 << draw % 11) * (draw + 256) / 512;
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

RUN_CASES(CASE(a_token_goes_round), CASE(everyone_sends_to_a_slow_rank))
