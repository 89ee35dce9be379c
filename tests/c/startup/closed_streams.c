/* Ferry leaves descriptors 0 and 2 free when the program has closed them, before MPI_Init or after it. */
#include "check.h"

static int saved_error;

static void close_streams(void) {
    saved_error = fcntl(2, F_DUPFD, 10);
    CHECK(close(0) == 0 && close(2) == 0);
}

static void check_still_closed(const char *after) {
    int taken = fcntl(0, F_GETFL) != -1 || fcntl(2, F_GETFL) != -1;
    /* The helper thread may be in the middle of opening a connection. */
    for (int tries = 0; taken && tries < 200; tries++) {
        usleep(10000);
        taken = fcntl(0, F_GETFL) != -1 || fcntl(2, F_GETFL) != -1;
    }
    if (taken) dup2(saved_error, 2);
    CONTEXT("after %s", after);
    CHECK(!taken);
}

int main(int argc, char **argv) {
    int early = argc > 1 && !strcmp(argv[1], "early");
    if (early) close_streams();
    start();
    if (!early) close_streams();
    check_still_closed("MPI_Init");

    int out[ranks], in[ranks];
    memset(out, 0, sizeof out);
    usleep(20000 * rank);
    MPI_Alltoall(out, 1, MPI_INT, in, 1, MPI_INT, WORLD);
    check_still_closed("messages");

    MPI_Win window;
    int *base;
    MPI_Win_allocate(MIB, 1, MPI_INFO_NULL, WORLD, &base, &window);
    check_still_closed("a window");

    MPI_File file;
    CHECK_EQ(MPI_File_open(WORLD, "data", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file), MPI_SUCCESS);
    CHECK_EQ(MPI_File_write_shared(file, out, 1, MPI_INT, MPI_STATUS_IGNORE), MPI_SUCCESS);
    check_still_closed("a file");

    char port[MPI_MAX_PORT_NAME];
    MPI_Comm own, joined;
    MPI_Comm_split(WORLD, rank == 0, 0, &own);
    if (rank == 0) MPI_Open_port(MPI_INFO_NULL, port), MPI_Publish_name("streams", MPI_INFO_NULL, port);
    MPI_Bcast(port, sizeof port, MPI_CHAR, 0, WORLD);
    (rank == 0 ? MPI_Comm_accept : MPI_Comm_connect)(port, MPI_INFO_NULL, 0, own, &joined);
    check_still_closed("a port");

    MPI_Comm_disconnect(&joined);
    MPI_Comm_free(&own);
    MPI_File_close(&file);
    MPI_Win_free(&window);
    return finish();
}
