/* What a rank holds after start-up, a ring, an allreduce and a message to every rank: the most over the ranks.
 * Then what a communicator, a window and a file each add. With an argument, it only runs the ring.
 * It checks that a ring needs no connection but those to neighbours on other hosts. */
#include "sockets.h"

#include <malloc.h>

enum { STAGES = 4, COPIES = 8 };
static const char *const STAGE_NAMES[STAGES] = {"`MPI_Init`", "a ring", "an allreduce as well", "a message to every rank"};
static struct { long connections, private_kib, shared_kib; } figures[STAGES], most[STAGES];

static long status_field(const char *format) {
    char line[200];
    long value = -1;
    FILE *file = fopen("/proc/self/status", "r");
    CHECK(file);
    while (fgets(line, sizeof line, file) && sscanf(line, format, &value) != 1) {}
    fclose(file);
    return value;
}

static void measure(int stage) {
    barrier_outside_mpi();
    /* Spare connections, where two ranks called each other at once, close in the background. */
    usleep(stage ? 200 * 1000 : 0);
    figures[stage].connections = internet_sockets().connected;
    figures[stage].private_kib = status_field("RssAnon: %ld");
    figures[stage].shared_kib = status_field("RssShmem: %ld");
    barrier_outside_mpi();
}

/* The ranks in reverse, so that it has a placement of its own. */
static void make_communicator(void) {
    MPI_Comm comm;
    MPI_Comm_split(WORLD, 0, ranks - rank, &comm);
    MPI_Barrier(comm);
}

static MPI_Win windows[1 + COPIES];
static MPI_File files[1 + COPIES];
static int copy;

static void make_window(void) {
    void *base;
    MPI_Win_allocate(64, 8, MPI_INFO_NULL, WORLD, &base, &windows[copy]);
}

static void make_file(void) {
    CHECK_EQ(MPI_File_open(WORLD, "barrier", MPI_MODE_RDONLY, MPI_INFO_NULL, &files[copy]), MPI_SUCCESS);
}

/* Prints the median over the ranks of the heap that one more takes. The first pays for what they all share. */
static void weigh(const char *name, void (*make)(void)) {
    long before = 0, all[ranks];
    for (copy = 0; copy <= COPIES; copy++) {
        make();
        barrier_outside_mpi();
        if (copy == 0) before = mallinfo2().uordblks;
    }
    long each = ((long)mallinfo2().uordblks - before) / COPIES;
    MPI_Allgather(&each, 1, MPI_LONG, all, 1, MPI_LONG, WORLD);
    int place = 0;
    for (int other = 0; other < ranks; other++) place += all[other] < each || (all[other] == each && other < rank);
    MPI_Allreduce(&(long){place == ranks / 2 ? each : 0}, &each, 1, MPI_LONG, MPI_SUM, WORLD);
    if (rank == 0) printf("heap for each %s, bytes: %ld\n", name, each);
}

int main(int count, char **arguments) {
    start();
    if (count > 1) return pass_round_the_ring(), finish();
    measure(0);
    CHECK_EQ(figures[0].connections, 0);
    pass_round_the_ring();
    measure(1);
    CHECK(figures[1].connections <= 4);

    int one = 1, sum = 0, *out = calloc(ranks, sizeof *out), *in = calloc(ranks, sizeof *in);
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, WORLD);
    CHECK_EQ(sum, ranks);
    measure(2);

    MPI_Request *requests = calloc(2 * ranks, sizeof *requests);
    for (int peer = 0; peer < ranks; peer++) {
        out[peer] = rank * ranks + peer;
        MPI_Irecv(&in[peer], 1, MPI_INT, peer, 1, WORLD, &requests[2 * peer]);
        MPI_Isend(&out[peer], 1, MPI_INT, peer, 1, WORLD, &requests[2 * peer + 1]);
    }
    MPI_Waitall(2 * ranks, requests, MPI_STATUSES_IGNORE);
    for (int peer = 0; peer < ranks; peer++) CHECK_EQ(in[peer], peer * ranks + rank);
    measure(3);

    MPI_Reduce(figures, most, 3 * STAGES, MPI_LONG, MPI_MAX, 0, WORLD);
    for (int stage = 0; stage < STAGES && rank == 0; stage++)
        printf("connections after %s: %ld\n", STAGE_NAMES[stage], most[stage].connections);
    for (int stage = 0; stage < STAGES && rank == 0; stage++)
        printf("private memory after %s, KiB: %ld\n", STAGE_NAMES[stage], most[stage].private_kib);
    if (rank == 0) printf("shared memory touched after `MPI_Init`, KiB: %ld\n", most[0].shared_kib);

    weigh("communicator", make_communicator), weigh("window", make_window), weigh("file", make_file);
    for (copy = 0; copy <= COPIES; copy++) MPI_Win_free(&windows[copy]), MPI_File_close(&files[copy]);
    return finish();
}
