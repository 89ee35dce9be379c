/* Probes, plain and matched. */
#include "pair.h"

static int is_waiting(int tag) {
    int found = -1;
    MPI_Iprobe(SENDER, tag, WORLD, &found, MPI_STATUS_IGNORE);
    return found;
}

static void a_probe_describes_and_leaves_the_message(void) {
    FOR_EACH_SIZE(bytes) {
        if (rank == SENDER) {
            send_pattern(bytes, 5);
            continue;
        }
        MPI_Status status;
        for (int found = 0; !found;) MPI_Iprobe(MPI_ANY_SOURCE, 5, WORLD, &found, &status);
        CHECK_STATUS(status, SENDER, 5, bytes);
        MPI_Probe(SENDER, MPI_ANY_TAG, WORLD, &status);
        CHECK_STATUS(status, SENDER, 5, bytes);
        CHECK(!is_waiting(6));
        receive_pattern(bytes, 5);
    }
    CHECK(!is_waiting(5));
}

static void a_probe_skips_what_a_receive_has_claimed(void) {
    if (rank == SENDER) return send_pattern(4, 1), send_pattern(8, 1);
    char in[4];
    MPI_Request request;
    MPI_Status status;
    MPI_Irecv(in, 4, MPI_BYTE, SENDER, 1, WORLD, &request);
    MPI_Probe(SENDER, 1, WORLD, &status);
    CHECK_STATUS(status, SENDER, 1, 8);
    receive_pattern(8, 1);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_PATTERN(in, 4, 1);
}

/* The first of two like messages is set aside, so a receive gets the second. */
static void set_aside(int bytes, int blocking) {
    MPI_Message message;
    MPI_Status status;
    if (blocking) MPI_Mprobe(MPI_ANY_SOURCE, 2, WORLD, &message, &status);
    for (int found = 0; !blocking && !found;)
        MPI_Improbe(SENDER, MPI_ANY_TAG, WORLD, &found, &message, &status);
    CHECK_STATUS(status, SENDER, 2, bytes);
    receive_pattern(3, 2);
    CHECK(!is_waiting(2));

    unsigned char *in = new_blank(bytes);
    MPI_Request request;
    memset(&status, 0, sizeof status);
    if (blocking) MPI_Mrecv(in, bytes, MPI_BYTE, &message, &status);
    else MPI_Imrecv(in, bytes, MPI_BYTE, &message, &request), MPI_Wait(&request, &status);
    CHECK(message == MPI_MESSAGE_NULL);
    CHECK_STATUS(status, SENDER, 2, bytes);
    CHECK_PATTERN(in, bytes, 2);
    free(in);
}

static void a_matched_probe_takes_the_message(void) {
    FOR_EACH_SIZE(bytes) for (int blocking = 0; blocking < 2; blocking++) {
        if (rank == SENDER) {
            unsigned char *out = new_pattern(bytes, 2);
            MPI_Request request;
            MPI_Isend(out, bytes, MPI_BYTE, RECEIVER, 2, WORLD, &request);
            send_pattern(3, 2);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
            free(out);
        } else {
            set_aside(bytes, blocking);
        }
        round_trip();
    }
}

static void improbe_finds_nothing(void) {
    int found = -1;
    MPI_Message message;
    MPI_Improbe(1 - rank, 77, WORLD, &found, &message, MPI_STATUS_IGNORE);
    CHECK_EQ(found, 0);
}

static void a_matched_receive_may_be_too_short(void) {
    errors_return();
    if (rank == SENDER) return send_pattern(LARGEST, 3);
    unsigned char *in = new_blank(100);
    MPI_Message message;
    MPI_Mprobe(SENDER, 3, WORLD, &message, MPI_STATUS_IGNORE);
    CHECK_CLASS(MPI_Mrecv(in, 100, MPI_BYTE, &message, MPI_STATUS_IGNORE), MPI_ERR_TRUNCATE);
    CHECK_BLANK(in + 100, GUARD_BYTES);
    free(in);
}

static void counts_follow_the_type(void) {
    if (rank == SENDER) return send_pattern(12, 4);
    MPI_Status status;
    MPI_Probe(SENDER, 4, WORLD, &status);
    CHECK_EQ(count_of(&status, MPI_INT32_T), 3);
    CHECK_EQ(count_of(&status, MPI_INT64_T), MPI_UNDEFINED);
    receive_pattern(12, 4);
}

RUN_CASES(CASE(a_probe_describes_and_leaves_the_message), CASE(a_probe_skips_what_a_receive_has_claimed),
          CASE(a_matched_probe_takes_the_message), CASE(improbe_finds_nothing),
          CASE(a_matched_receive_may_be_too_short), CASE(counts_follow_the_type))
