/* Messages to watch, slow down or cut off from outside. */
#include "check.h"
#include <signal.h>
#include <sys/resource.h>

static void pass(unsigned char *buffer, long bytes, long seed) {
    if (rank == 0) fill_pattern(buffer, bytes, seed), MPI_Send(buffer, bytes, MPI_BYTE, 1, 0, WORLD);
    else MPI_Recv(buffer, bytes, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK_PATTERN(buffer, bytes, seed);
}

/* 6 MiB, half of it read and half written. */
static void large(void) {
    unsigned char *buffer = new_blank(MIB);
    for (int i = 0; i < 6; i++) pass(buffer, MIB - i % 2, i);
}

/* The library has its own buffers by now, whatever their size, and can pin nothing more. */
static void lock_limit_used_up(void) {
    unsigned char *buffer = new_blank(256 * KIB);
    pass(buffer, 100 * KIB, 0);
    MPI_Barrier(WORLD);
    CHECK_EQ(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){64 * KIB, 64 * KIB}), 0);
    MPI_Barrier(WORLD);
    for (int i = 1; i < 4; i++) pass(buffer, 256 * KIB, i);
}

/* Rank 1 cannot even poll, so its receive queue runs dry and rank 0's send queue fills. */
static void stopped_receiver(void) {
    enum { COUNT = 600, BYTES = 300 };
    static MPI_Request requests[COUNT];
    unsigned char *buffer = new_pattern(COUNT + BYTES, 1), got[BYTES];
    int process = getpid();
    MPI_Bcast(&process, 1, MPI_INT, 1, WORLD);
    if (rank == 0) {
        kill(process, SIGSTOP);
        for (int i = 0; i < COUNT; i++)
            MPI_Isend(buffer + i, i % 2 ? BYTES : 8, MPI_BYTE, 1, 0, WORLD, &requests[i]);
        sleep(1);
        kill(process, SIGCONT);
        MPI_Waitall(COUNT, requests, MPI_STATUSES_IGNORE);
    }
    for (int i = 0; i < COUNT && rank == 1; i++) {
        MPI_Recv(got, BYTES, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK(!memcmp(got, buffer + i, i % 2 ? BYTES : 8));
    }
}

static void one(void) { pass(new_blank(300 * KIB), 300 * KIB, 1); }

/* Each rank of the lower half sends 256 KiB to its partner in the upper half, in eager messages that must keep their order. */
static void small_in_pairs(void) {
    unsigned char *buffer = new_blank(4 * KIB);
    int partner = (rank + ranks / 2) % ranks;
    for (int i = 0; i < 64; i++) {
        if (rank < partner) fill_pattern(buffer, 4 * KIB, i), MPI_Send(buffer, 4 * KIB, MPI_BYTE, partner, 0, WORLD);
        else MPI_Recv(buffer, 4 * KIB, MPI_BYTE, partner, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK_PATTERN(buffer, 4 * KIB, i);
    }
}

/* Goes on until a file called `stop` appears. */
static void endless(long bytes) {
    unsigned char *buffer = new_blank(bytes);
    for (int i = 0, stop = 0; !stop; i++) {
        pass(buffer, bytes, i);
        MPI_Allreduce(&(int){access("stop", F_OK) == 0}, &stop, 1, MPI_INT, MPI_LOR, WORLD);
        if (rank == 0 && i == 3) puts("flowing"), fflush(stdout);
    }
}

static void endless_large(void) { endless(512 * KIB); }
static void endless_small(void) { endless(8); }

static void reduce_and_gather(void) {
    for (int count = 1; count <= 40000; count *= 200) {
        int *mine = malloc((count + rank) * sizeof(int)), *all = malloc(ranks * (count + ranks) * sizeof(int));
        int counts[ranks], starts[ranks], root = count % 3 % ranks;
        for (int i = 0; i < count + rank; i++) mine[i] = i + 7 * rank;
        for (int r = 0; r < ranks; r++) counts[r] = count + r, starts[r] = (ranks - 1 - r) * (count + ranks);
        MPI_Reduce(mine, all, count, MPI_INT, MPI_SUM, root, WORLD);
        for (int i = 0; i < count && rank == root; i++) CHECK_EQ(all[i], ranks * i + 7 * ranks * (ranks - 1) / 2);
        MPI_Gatherv(mine, count + rank, MPI_INT, all, counts, starts, MPI_INT, root, WORLD);
        for (int r = 0; r < ranks && rank == root; r++)
            for (int i = 0; i < counts[r]; i++) CHECK_EQ(all[starts[r] + i], i + 7 * r);
    }
}

RUN_CASES(CASE(large), CASE(one), CASE(small_in_pairs), CASE(lock_limit_used_up), CASE(stopped_receiver),
          CASE(endless_large), CASE(endless_small), CASE(reduce_and_gather))
