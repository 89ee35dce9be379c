/* Windows give their shared memory back, and messages and collectives keep to a bound.
 *
 *   segments windows | segments bound, with L2_BYTES in the environment */
#include "check.h"

#include <sys/stat.h>

/* The bytes that the host's memory file holds, once every rank has come here. */
static long shared_bytes(void) {
    char path[32], target[64];
    struct stat status;
    barrier_outside_mpi();
    for (int fd = 0; fd < 1024; fd++) {
        sprintf(path, "/proc/self/fd/%d", fd);
        if (readlink(path, target, sizeof target) < 12 || memcmp(target, "/memfd:ferry", 12)) continue;
        CHECK(fstat(fd, &status) == 0);
        barrier_outside_mpi();
        return 512 * status.st_blocks;
    }
    FAIL("no memory file is open");
    return 0;
}

static void windows(void) {
    enum { BYTES = 4096 * KIB };
    char *base;
    MPI_Win window;
    long before = shared_bytes();
    MPI_Win_allocate(BYTES, 1, MPI_INFO_NULL, WORLD, &base, &window);
    memset(base, 1, BYTES);
    CHECK(shared_bytes() >= before + ranks * BYTES);
    MPI_Win_free(&window);
    CHECK(shared_bytes() < before + BYTES / 4);
}

/* Every rank floods every other, and more communicators than may have areas run long and short collectives. */
static void bound(void) {
    enum { COMMS = 26, BURST = 300, LONG = 300 * KIB };
    char *out = calloc(ranks, LONG), *in = calloc(ranks + 2, LONG);
    MPI_Request *requests = malloc(2 * BURST * sizeof *requests);
    MPI_Comm comms[COMMS];
    for (int shift = 1; shift < ranks; shift++) {
        for (int i = 0; i < BURST; i++) {
            int bytes = i < BURST - 2 ? i : i % 2 ? LONG : 16 * KIB;
            MPI_Isend(out, bytes, MPI_BYTE, (rank + shift) % ranks, i, WORLD, &requests[i]);
            MPI_Irecv(in + (i < BURST - 2 ? i * KIB : LONG + (BURST - 1 - i) * LONG), bytes, MPI_BYTE, (rank + ranks - shift) % ranks, i, WORLD, &requests[BURST + i]);
        }
        MPI_Waitall(2 * BURST, requests, MPI_STATUSES_IGNORE);
    }
    for (int i = 0; i < COMMS; i++) {
        MPI_Comm_dup(WORLD, &comms[i]);
        for (int call = 0; call < 9; call++) MPI_Barrier(comms[i]);
        MPI_Allreduce(out, in, LONG / sizeof(int), MPI_INT, MPI_SUM, comms[i]);
        for (int call = 0; call < 70; call++) MPI_Bcast(out, call % 8 ? 8 : 64 * KIB, MPI_BYTE, i % ranks, comms[i]);
    }
    MPI_Alltoall(out, 32 * KIB, MPI_BYTE, in, 32 * KIB, MPI_BYTE, comms[0]);
    long each = shared_bytes() / ranks, most = 4 * atol(getenv("L2_BYTES")) + 2 * MIB;
    CONTEXT("%ld KiB a rank", each / KIB);
    CHECK(each <= most);
    if (rank == 0) printf("%ld KiB a rank\n", each / KIB);
    for (int i = 0; i < COMMS; i++) MPI_Comm_free(&comms[i]);
    free(out), free(in), free(requests);
}

RUN_CASES(CASE(windows), CASE(bound))
