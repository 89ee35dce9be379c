/* Peers fill memory that was never initialised, and every byte is then looked at. Valgrind must find it defined. */
#include "check.h"

static const int SIZES[] = {8, 1500, 70001, 600003};

static void *new_undefined(size_t bytes) {
    void *buffer = malloc(bytes);
    CHECK(buffer);
    return buffer;
}

static void check_and_free(void *buffer, size_t bytes, long seed) {
    CHECK_PATTERN(buffer, bytes, seed);
    free(buffer);
}

static void by_messages(void) {
    int left = (rank + ranks - 1) % ranks;
    for (int i = 0; i < LENGTH(SIZES); i++) {
        unsigned char *out = new_pattern(SIZES[i], rank), *in = new_undefined(SIZES[i]);
        MPI_Sendrecv(out, SIZES[i], MPI_BYTE, (rank + 1) % ranks, 0, in, SIZES[i], MPI_BYTE, left, 0, WORLD, MPI_STATUS_IGNORE);
        check_and_free(in, SIZES[i], left);
        free(out);
    }
}

/* The later rounds use the shared area. */
static void by_collectives(void) {
    for (int round = 0; round < 4 * LENGTH(SIZES); round++) {
        int bytes = SIZES[round / 4], root = round % ranks;
        unsigned char *in = rank == root ? new_pattern(bytes, round) : new_undefined(bytes), *most = new_undefined(bytes);
        MPI_Bcast(in, bytes, MPI_BYTE, root, WORLD);
        MPI_Allreduce(in, most, bytes, MPI_UNSIGNED_CHAR, MPI_MAX, WORLD);
        check_and_free(in, bytes, round);
        check_and_free(most, bytes, round);
    }
}

static void put_and_get(MPI_Win win, void *exposed, MPI_Aint start, int bytes) {
    int right = (rank + 1) % ranks;
    unsigned char *out = new_pattern(bytes, right), *in = new_undefined(bytes);
    MPI_Win_fence(0, win);
    MPI_Put(out, bytes, MPI_BYTE, right, start, bytes, MPI_BYTE, win);
    MPI_Win_fence(0, win);
    MPI_Get(in, bytes, MPI_BYTE, right, start, bytes, MPI_BYTE, win);
    MPI_Win_fence(0, win);
    MPI_Win_free(&win);
    check_and_free(exposed, bytes, rank);
    check_and_free(in, bytes, right);
    free(out);
}

static void through_windows(void) {
    for (int i = 0; i < LENGTH(SIZES); i++) {
        MPI_Win win;
        void *exposed = new_undefined(SIZES[i]);
        MPI_Win_create(exposed, SIZES[i], 1, MPI_INFO_NULL, WORLD, &win);
        put_and_get(win, exposed, 0, SIZES[i]);

        MPI_Aint address;
        exposed = new_undefined(SIZES[i]);
        MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
        MPI_Win_attach(win, exposed, SIZES[i]);
        MPI_Get_address(exposed, &address);
        MPI_Sendrecv_replace(&address, 1, MPI_AINT, (rank + ranks - 1) % ranks, 0, (rank + 1) % ranks, 0, WORLD, MPI_STATUS_IGNORE);
        put_and_get(win, exposed, address, SIZES[i]);
    }
}

/* Programs send the padding of their structures. It must not taint the shared memory that it passes through. */
static void after_undefined_bytes_were_sent(void) {
    enum { BYTES = 3000 };
    unsigned char *out = new_undefined(BYTES * ranks), *in = new_undefined(BYTES * ranks);
    for (int round = 0; round < 600; round++) {
        int bytes = 1 + round * 37 % BYTES;
        MPI_Sendrecv(out, bytes, MPI_BYTE, (rank + 1) % ranks, 0, in, bytes, MPI_BYTE, MPI_ANY_SOURCE, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Alltoall(out, bytes, MPI_BYTE, in, bytes, MPI_BYTE, WORLD);
    }
    free(out), free(in);
    by_messages();
    by_collectives();
}

RUN_CASES(CASE(by_messages), CASE(by_collectives), CASE(through_windows), CASE(after_undefined_bytes_were_sent))
