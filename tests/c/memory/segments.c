/* Windows and collective areas give their shared memory back. */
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

static void areas(void) {
    static int numbers[16 * KIB];
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    for (int i = 0; i < 40; i++) MPI_Allreduce(MPI_IN_PLACE, numbers, LENGTH(numbers), MPI_INT, MPI_SUM, comm);
    long busy = shared_bytes();
    MPI_Comm_free(&comm);
    CHECK(shared_bytes() < busy - 1024 * KIB);
}

RUN_CASES(CASE(windows), CASE(areas))
