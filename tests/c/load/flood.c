/* flood BYTES TAGS BUDGET: rank 0 sends until it is held back. Rank 1 must by then have grown by no more than
 * its budget, and must get every message. */
#include "check.h"

enum { COUNT_TAG = 0, MOST = 3000000 };

/* For what is not messages: pages of the link and of the library that are touched for the first time. */
static const long SLACK = 4 * MIB;
static const double HELD_BACK_SECONDS = 0.3;

static long bytes, tags;

static long resident_bytes(void) {
    long pages = -1;
    FILE *file = fopen("/proc/self/statm", "r");
    CHECK(file && fscanf(file, "%*d %ld", &pages) == 1);
    fclose(file);
    return pages * sysconf(_SC_PAGESIZE);
}

static int finishes_soon(MPI_Request *request) {
    int done = 0;
    for (double began = MPI_Wtime(); !done && MPI_Wtime() - began < HELD_BACK_SECONDS;)
        MPI_Test(request, &done, MPI_STATUS_IGNORE);
    return done;
}

static void flood(const unsigned char *out) {
    MPI_Request request = MPI_REQUEST_NULL;
    int sent = 0;
    do MPI_Isend(out, bytes, MPI_BYTE, 1, 1 + sent++ % tags, WORLD, &request);
    while (finishes_soon(&request) && sent < MOST);
    MPI_Send(&sent, 1, MPI_INT, 1, COUNT_TAG, WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void drain(unsigned char *in, long before, long budget) {
    int sent = 0;
    MPI_Recv(&sent, 1, MPI_INT, 0, COUNT_TAG, WORLD, MPI_STATUS_IGNORE);
    long growth = resident_bytes() - before;
    printf("%d messages took %ld bytes\n", sent, growth);
    CHECK(growth <= budget + SLACK);
    for (int i = 0; i < sent; i++) {
        MPI_Status status;
        memset(in, BLANK, bytes);
        MPI_Recv(in, bytes, MPI_BYTE, 0, MPI_ANY_TAG, WORLD, &status);
        CHECK_EQ(status.MPI_TAG, 1 + i % tags);
        CHECK_PATTERN(in, bytes, 0);
    }
}

int main(int argc, char **argv) {
    start();
    CHECK_EQ(argc, 4);
    bytes = atol(argv[1]), tags = atol(argv[2]);
    unsigned char *buffer = new_pattern(bytes, 0);
    long before = resident_bytes();
    MPI_Barrier(WORLD);
    if (rank == 0) flood(buffer);
    else drain(buffer, before, atol(argv[3]));
    return finish();
}
