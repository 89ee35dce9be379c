/* fork and system, while short and long messages are on their way in both directions. */
#include "check.h"
#include <sys/wait.h>

#define SIZES ((long[]){100, 100 * KIB, 2 * large_size(2 * MIB)})
enum { COUNT = 3 };

/* The child has its own copy of the buffers, and its exit() runs the library's exit handlers. */
static void fork_a_vandal(unsigned char **out, unsigned char **in) {
    int status = -1;
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        for (int i = 0; i < COUNT; i++) {
            CHECK_PATTERN(out[i], SIZES[i], rank);
            memset(out[i], 0, SIZES[i]);
            memset(in[i], 0, SIZES[i]);
        }
        exit(7);
    }
    CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == 7);
}

static void in_mid_transfer(void) {
    unsigned char *out[COUNT], *in[COUNT];
    for (int i = 0; i < COUNT; i++) out[i] = new_pattern(SIZES[i], rank), in[i] = new_blank(SIZES[i]);
    for (int round = 0; round < 4; round++) {
        MPI_Request requests[2 * COUNT];
        for (int i = 0; i < COUNT; i++) {
            memset(in[i], BLANK, SIZES[i]);
            MPI_Irecv(in[i], SIZES[i], MPI_BYTE, 1 - rank, i, WORLD, &requests[2 * i]);
            MPI_Isend(out[i], SIZES[i], MPI_BYTE, 1 - rank, i, WORLD, &requests[2 * i + 1]);
        }
        if (round % 2 == rank) fork_a_vandal(out, in);
        else CHECK_EQ(WEXITSTATUS(system("exit 3")), 3);
        MPI_Waitall(2 * COUNT, requests, MPI_STATUSES_IGNORE);
        for (int i = 0; i < COUNT; i++) CHECK_PATTERN(in[i], SIZES[i], 1 - rank);
    }
}

RUN_CASES(CASE(in_mid_transfer))
