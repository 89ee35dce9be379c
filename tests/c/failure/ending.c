/* ending HOW: rank 1 ends badly while the others wait for it. */
#include "check.h"
#include <signal.h>
#include <sys/resource.h>

enum { CULPRIT = 1, LINES = 500 };

static int is(const char *how, const char *name) { return !strcmp(how, name); }

int main(int argc, char **argv) {
    CHECK_EQ(argc, 2);
    const char *how = argv[1], *launched_as = getenv("FERRY_RANK");
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    if (is(how, "exit_before_init") && launched_as && atoi(launched_as) == CULPRIT) return 0;
    start();
    /* Nothing is flushed, as in most programs. */
    for (int line = 0; line < LINES && is(how, "abort"); line++) printf("rank %d line %d\n", rank, line);
    MPI_Barrier(WORLD);
    if (rank == CULPRIT % ranks) {
        if (is(how, "abort")) printf("last words"), MPI_Abort(WORLD, 42);
        if (is(how, "abort_self")) MPI_Abort(MPI_COMM_SELF, 43);
        if (is(how, "abort_256")) MPI_Abort(WORLD, 256);
        if (is(how, "segfault")) raise(SIGSEGV);
        if (is(how, "exit_without_finalize")) return 0;
        if (is(how, "exit_5")) return 5;
        if (is(how, "fail_after_finalize")) return MPI_Finalize(), 6;
        FAIL("rank %d outlived %s", rank, how);
    }
    if (is(how, "fail_after_finalize")) return MPI_Finalize();
    MPI_Recv(NULL, 0, MPI_BYTE, CULPRIT, 0, WORLD, MPI_STATUS_IGNORE);
    FAIL("a message came that nobody sent");
}
