/* A program with no launcher spawns a job, forks, and is killed. Its child holds its sockets, and waits for the
 * spawned job to be ended. */
#include <signal.h>

#include "check.h"

int main(int argc, char **argv) {
    (void)argc;
    MPI_Comm other;
    int spawned = getpid();
    start();
    MPI_Comm_get_parent(&other);
    if (other != MPI_COMM_NULL) {
        MPI_Send(&spawned, 1, MPI_INT, 0, 0, other);
        for (;;) pause();
    }
    MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, WORLD, &other, MPI_ERRCODES_IGNORE);
    MPI_Recv(&spawned, 1, MPI_INT, 0, 0, other, MPI_STATUS_IGNORE);
    if (fork() != 0) raise(SIGKILL);
    while (kill(spawned, 0) == 0) usleep(10000);
    CHECK(write(1, "passed\n", 7) == 7);
    _exit(0);
}
