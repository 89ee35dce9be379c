/* Rank 0 goes straight to MPI_Finalize with messages still on their way. Rank 1 comes late, and gets them
 * all. */
#include "check.h"

static const int SIZES[] = {8, 100 * KIB, 2 * MIB};

static void send_and_forget(void) {
    int room = 0;
    for (int i = 0; i < LENGTH(SIZES); i++) room += SIZES[i] + MPI_BSEND_OVERHEAD;
    MPI_Buffer_attach(new_blank(room), room);
    for (int i = 0; i < LENGTH(SIZES); i++) {
        MPI_Request request;
        MPI_Bsend(new_pattern(SIZES[i], i), SIZES[i], MPI_BYTE, 1, 0, WORLD);
        MPI_Isend(new_pattern(SIZES[i], i), SIZES[i], MPI_BYTE, 1, 0, WORLD, &request);
        MPI_Request_free(&request);
    }
}

static void receive_late(void) {
    usleep(200000);
    for (int i = 0; i < 2 * LENGTH(SIZES); i++) {
        unsigned char *in = new_blank(SIZES[i / 2]);
        MPI_Recv(in, SIZES[i / 2], MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK_PATTERN(in, SIZES[i / 2], i / 2);
    }
}

int main(void) {
    start();
    if (rank == 0) send_and_forget();
    else receive_late();
    return finish();
}
