/* A target's memory does not grow with how hard its origins press. */
#include "window.h"

static long peak_kib(void) {
    char line[200];
    long kib = -1;
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status)) sscanf(line, "VmHWM: %ld", &kib);
    fclose(status);
    return kib;
}

/* Every other rank floods rank 0, whose budget must be 16 MiB. Each long access holds up the short ones behind it. */
static void flood(void) {
    enum { LONG = 4 * MIB, MEDIUM = 20000, SHORT = 8000 };
    unsigned char *data = new_pattern(LONG, 1), *fetched = new_blank(LONG);
    open_window(CREATED, LONG, 0);
    begin(LOCK_ALL);
    if (rank > 0) MPI_Put(data, SHORT, MPI_BYTE, 0, 0, SHORT, MPI_BYTE, win), MPI_Win_flush(0, win);
    MPI_Barrier(WORLD);
    long before = peak_kib();
    MPI_Barrier(WORLD);
    for (int turn = 0; rank > 0 && turn < 1000; turn++) {
        if (turn == 0) MPI_Get_accumulate(data, LONG, MPI_BYTE, fetched, LONG, MPI_BYTE, 0, 0, LONG, MPI_BYTE, MPI_BOR, win);
        int bytes = turn % 500 == 0 ? LONG : turn % 10 == 0 ? MEDIUM : SHORT;
        MPI_Accumulate(data, bytes, MPI_BYTE, 0, 0, bytes, MPI_BYTE, MPI_BOR, win);
        MPI_Put(data, SHORT, MPI_BYTE, 0, 0, SHORT, MPI_BYTE, win);
    }
    end(LOCK_ALL);
    CONTEXT("grew by %ld KiB", peak_kib() - before);
    if (rank == 0) {
        CHECK_PATTERN(part, LONG, 1);
        CHECK(peak_kib() - before < 16 * KIB);
    }
    close_window();
    free(data), free(fetched);
}

RUN_CASES(CASE(flood))
