/* What a rank holds after start-up, a ring, an allreduce and a message to every rank: the most over the ranks.
 * It checks that a ring needs no connection but those to neighbours on other hosts. */
#include "sockets.h"

enum { STAGES = 4 };
static const char *const STAGE_NAMES[STAGES] = {"init", "ring", "allreduce", "everyone"};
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

int main(void) {
    start();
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
        printf("%-10s %4ld connections %6ld KiB private %6ld KiB shared\n", STAGE_NAMES[stage],
               most[stage].connections, most[stage].private_kib, most[stage].shared_kib);
    return finish();
}
