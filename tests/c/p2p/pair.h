/* For programs in which rank 0 sends and rank 1 receives. None of them relies on buffering. */
#include "check.h"

enum { SENDER = 0, RECEIVER = 1, TOKEN_TAG = 30000 };

/* With the default limits: empty, tiny, eager, segmented and rendezvous. */
#define LARGEST large_size(1200003)
#define SIZES ((int[]){0, 8, 1500, 70001, LARGEST})

#define FOR_EACH_SIZE(bytes) \
    for (int size_ = 0, bytes; size_ < LENGTH(SIZES) && CONTEXT("%d bytes", bytes = SIZES[size_]); size_++)

#define CHECK_STATUS(status, source, tag, bytes)            \
    do {                                                    \
        CHECK_EQ((status).MPI_SOURCE, source);              \
        CHECK_EQ((status).MPI_TAG, tag);                    \
        CHECK_EQ(count_of(&(status), MPI_BYTE), bytes);     \
    } while (0)
#define CHECK_EMPTY_STATUS(status) CHECK_STATUS(status, MPI_ANY_SOURCE, MPI_ANY_TAG, 0)

/* The tag seeds the pattern. */
static inline void send_pattern(int bytes, int tag) {
    unsigned char *out = new_pattern(bytes, tag);
    MPI_Send(out, bytes, MPI_BYTE, RECEIVER, tag, WORLD);
    free(out);
}

static inline void receive_pattern(int bytes, int tag) {
    unsigned char *in = new_blank(bytes);
    MPI_Status status;
    MPI_Recv(in, bytes + GUARD_BYTES, MPI_BYTE, SENDER, tag, WORLD, &status);
    CHECK_STATUS(status, SENDER, tag, bytes);
    CHECK_PATTERN(in, bytes, tag);
    CHECK_BLANK(in + bytes, GUARD_BYTES);
    free(in);
}

static inline int is_complete(MPI_Request request) {
    int flag = -1;
    MPI_Request_get_status(request, &flag, MPI_STATUS_IGNORE);
    return flag;
}

static inline int was_cancelled(const MPI_Status *status) {
    int flag = -1;
    MPI_Test_cancelled(status, &flag);
    return flag;
}

/* A message there and one back, after which the other rank has seen what this one sent before. */
static inline void round_trip(void) {
    if (rank == RECEIVER) MPI_Recv(NULL, 0, MPI_BYTE, SENDER, TOKEN_TAG, WORLD, MPI_STATUS_IGNORE);
    MPI_Send(NULL, 0, MPI_BYTE, 1 - rank, TOKEN_TAG, WORLD);
    if (rank == SENDER) MPI_Recv(NULL, 0, MPI_BYTE, RECEIVER, TOKEN_TAG, WORLD, MPI_STATUS_IGNORE);
}
