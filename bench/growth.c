/* growth CASE COUNT: nanoseconds and bytes for each of COUNT things, to see whether either grows with COUNT.
 * The bytes are rank 0's growth in private memory. Run one case a job, since a peak never falls. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD

static int rank, ranks, count, *values;
static MPI_Request *requests;
static long peak;

static long private_bytes(void) {
    char line[256];
    long kibibytes = 0;
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status)) sscanf(line, "RssAnon: %ld", &kibibytes);
    fclose(status);
    return 1024 * kibibytes;
}

static void at_the_peak(void) {
    MPI_Barrier(WORLD);
    peak = private_bytes();
}

static void require_in_order(void) {
    for (int i = 0; rank == 0 && i < count; i++)
        if (values[i] != i) MPI_Abort(WORLD, 3);
}

/* The messages come in the opposite order to their receives. */
static void posted(void) {
    for (int tag = 0; rank == 0 && tag < count; tag++) MPI_Irecv(&values[tag], 1, MPI_INT, 1, tag, WORLD, &requests[tag]);
    at_the_peak();
    for (int tag = count - 1; rank == 1 && tag >= 0; tag--) MPI_Send(&tag, 1, MPI_INT, 0, tag, WORLD);
    if (rank == 0) MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
    require_in_order();
}

static void unexpected_from(int source) {
    for (int tag = 0; rank == 1 && tag < count; tag++) {
        values[tag] = tag;
        MPI_Isend(&values[tag], 1, MPI_INT, 0, tag, WORLD, &requests[tag]);
    }
    if (rank == 1) MPI_Send(NULL, 0, MPI_INT, 0, count, WORLD);
    if (rank == 0) MPI_Recv(NULL, 0, MPI_INT, 1, count, WORLD, MPI_STATUS_IGNORE);
    at_the_peak();
    for (int tag = count - 1; rank == 0 && tag >= 0; tag--)
        MPI_Recv(&values[tag], 1, MPI_INT, source, tag, WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
    require_in_order();
}

static void unexpected(void) { unexpected_from(1); }
static void wildcard(void) { unexpected_from(MPI_ANY_SOURCE); }

static void communicators(void) {
    MPI_Comm *all = (MPI_Comm *)requests;
    for (int i = 0; i < count; i++) MPI_Comm_dup(WORLD, &all[i]);
    at_the_peak();
    for (int i = 0; i < count; i++) MPI_Comm_free(&all[i]);
}

/* One message of COUNT integers. */
static void message(void) {
    if (rank == 1) MPI_Send(values, count, MPI_INT, 0, 0, WORLD);
    if (rank == 0) MPI_Recv(values, count, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE);
    at_the_peak();
}

/* An allreduce, with the number of ranks as COUNT. */
static void job(void) {
    enum { TIMES = 100 };
    for (int i = 0; i < TIMES; i++) MPI_Allreduce(&rank, values, 1, MPI_INT, MPI_MAX, WORLD);
    if (values[0] != count - 1) MPI_Abort(WORLD, 3);
    at_the_peak();
}

int main(int argc, char **argv) {
    static const struct { const char *name; void (*run)(void); } cases[] = {
        {"posted", posted}, {"unexpected", unexpected}, {"wildcard", wildcard},
        {"communicators", communicators}, {"message", message}, {"ranks", job}};
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    for (size_t i = 0; argc == 3 && i < sizeof cases / sizeof *cases; i++) {
        if (strcmp(cases[i].name, argv[1])) continue;
        count = atoi(argv[2]);
        size_t handles = cases[i].run == message ? 1 : count;
        values = memset(malloc(count * sizeof *values), 1, count * sizeof *values);
        requests = memset(malloc(handles * sizeof *requests), 1, handles * sizeof *requests);
        at_the_peak();
        long before = peak;
        double start = MPI_Wtime();
        cases[i].run();
        double nanoseconds = 1e9 * (MPI_Wtime() - start);
        if (rank == 0) printf("%-14s %10d %12.1f ns %10.1f B\n", argv[1], count, nanoseconds / count, (double)(peak - before) / count);
        return MPI_Finalize();
    }
    fputs("usage: growth posted|unexpected|wildcard|communicators|message|ranks COUNT\n", stderr);
    return MPI_Abort(WORLD, 2);
}
