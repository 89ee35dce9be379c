/* The first rank sends 8 MiB to the last, and prints how many KiB left by each interface that is named. */
#include "check.h"

static long sent_by(const char *interface) {
    char path[200];
    long bytes = -1;
    snprintf(path, sizeof path, "/sys/class/net/%s/statistics/tx_bytes", interface);
    FILE *file = fopen(path, "r");
    CHECK(file && fscanf(file, "%ld", &bytes) == 1 && fclose(file) == 0);
    return bytes;
}

int main(int argc, char **argv) {
    start();
    long bytes = 8 * MIB;
    unsigned char *buffer = rank == 0 ? new_pattern(bytes, 1) : new_blank(bytes);
    if (rank == 0) MPI_Send(buffer, bytes, MPI_BYTE, ranks - 1, 0, WORLD);
    if (rank == ranks - 1) {
        MPI_Recv(buffer, bytes, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK_PATTERN(buffer, bytes, 1);
    }
    MPI_Barrier(WORLD);
    for (int i = 1; i < argc && rank == 0; i++) printf("%s %ld\n", argv[i], sent_by(argv[i]) / KIB);
    return finish();
}
