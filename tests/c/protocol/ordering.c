/* Every rank sends every other a stream of mixed sizes, modes and tags. Each stream must arrive in order. */
#include "boundaries.h"

#define MESSAGES fewer(120)
enum { WINDOW = 4 };

static struct sizes sizes;

/* Both ends work out the same message from its place in the stream. */
static int draw(int from, int to, int index, int salt) {
    return pattern_at(index * 131 + salt, from * ranks + to);
}
static long size_of(int from, int to, int index) {
    return sizes.each[draw(from, to, index, 0) % sizes.count];
}
static int tag_of(int from, int to, int index) { return draw(from, to, index, 1) % 3; }
static int slice_of(int from, int index) { return (from * 17 + index) % SLICES; }

static void send_streams(unsigned char *slices, MPI_Request *requests) {
    for (int index = 0; index < MESSAGES; index++)
        for (int to = 0; to < ranks; to++)
            (draw(rank, to, index, 2) % 8 ? MPI_Isend : MPI_Issend)(
                slices + slice_of(rank, index), size_of(rank, to, index), MPI_BYTE, to,
                tag_of(rank, to, index), WORLD, requests++);
}

/* Several receives are posted at once, so that a short message may finish before a long one that matched
 * first. */
static void receive_streams(const unsigned char *slices) {
    int next[ranks], total = MESSAGES * ranks;
    unsigned char *in[WINDOW];
    MPI_Request requests[WINDOW];
    memset(next, 0, sizeof next);
    for (int slot = 0; slot < WINDOW; slot++) in[slot] = new_blank(sizes.largest);
    for (int i = 0; i < total + WINDOW; i++) {
        int slot = i % WINDOW;
        if (i >= WINDOW) {
            MPI_Status status;
            MPI_Wait(&requests[slot], &status);
            int from = status.MPI_SOURCE, index = next[from]++;
            CONTEXT("message %d from rank %d", index, from);
            CHECK_EQ(status.MPI_TAG, tag_of(from, rank, index));
            CHECK_EQ(count_of(&status, MPI_BYTE), size_of(from, rank, index));
            CHECK_COPY(in[slot], slices + slice_of(from, index), size_of(from, rank, index));
        }
        if (i < total)
            MPI_Irecv(in[slot], sizes.largest, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &requests[slot]);
    }
    for (int from = 0; from < ranks; from++) CHECK_EQ(next[from], MESSAGES);
}

int main(int argc, char **argv) {
    start();
    sizes = boundaries(argc, argv);
    unsigned char *slices = new_slices(&sizes);
    MPI_Request requests[MESSAGES * ranks];
    send_streams(slices, requests);
    receive_streams(slices);
    MPI_Waitall(MESSAGES * ranks, requests, MPI_STATUSES_IGNORE);
    return finish();
}
