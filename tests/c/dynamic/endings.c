/* endings HOW: the ways in which a spawned job, or its parent, ends badly. */
#include "family.h"
#include <signal.h>

int main(int argc, char **argv) {
    CHECK_EQ(argc, 2);
    start();
    int is_child = parent() != MPI_COMM_NULL;
    MPI_Comm other = is_child ? parent() : spawn(argv[1], 2, WORLD);
    const char *how = argv[1];

    if (!strcmp(how, "late_status") || !strcmp(how, "deadlock")) {
        check_all_pairs(other, 8);
        MPI_Comm_disconnect(&other);
        if (!is_child && !strcmp(how, "deadlock")) MPI_Recv(NULL, 0, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Finalize();
        if (is_child) usleep(200000);
        return is_child && !strcmp(how, "late_status") ? 7 : 0;
    }
    if (is_child && rank == 1 && !strcmp(how, "abort")) MPI_Abort(other, 5);
    if (is_child && rank == 1 && !strcmp(how, "crash")) raise(SIGKILL);
    if (is_child && rank == 1) puts("waiting");
    MPI_Recv(NULL, 0, MPI_BYTE, !is_child, 0, other, MPI_STATUS_IGNORE);
    FAIL("a message came");
}
