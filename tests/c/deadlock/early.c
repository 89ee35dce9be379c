/* early HOW MESSAGES BYTES: every rank but 0 sends that many messages to rank 0, and joins a barrier. HOW says what
 * rank 0 does before it receives them:
 *   waits, polls, polls_rarely   it joins the barrier in that way
 *   chats                        it polls, and meanwhile keeps receiving other messages, from itself
 *   computes                     it stays outside MPI for a while, and receives before the barrier
 *   dawdles                      it receives before the barrier, at first slowly, and polls in between
 *   too                          it also sends them, to rank 1, and waits */
#include "check.h"

static const double LONGER_THAN_A_STALL = 2.5;

static int is(const char *how, const char *name) { return strcmp(how, name) == 0; }

static void poll_until_done(MPI_Request *request, const char *how) {
    for (int done = 0; !done; usleep(is(how, "polls_rarely") ? 700000 : 1000)) {
        MPI_Test(request, &done, MPI_STATUS_IGNORE);
        if (!is(how, "chats")) continue;
        MPI_Sendrecv(NULL, 0, MPI_INT, 0, 1, NULL, 0, MPI_INT, 0, 1, WORLD, MPI_STATUS_IGNORE);
    }
}

static void receive_all(long messages, long bytes, int dawdles) {
    long *in = (long *)new_blank(bytes);
    double began = MPI_Wtime();
    for (int from = rank == 0; from < (rank == 0 ? ranks : 1); from++)
        for (long i = 0; i < messages; i++) {
            MPI_Recv(in, bytes, MPI_BYTE, from, 0, WORLD, MPI_STATUS_IGNORE);
            CHECK_EQ(*in, i);
            for (int n = 0, found; dawdles && n < 5 && MPI_Wtime() - began < LONGER_THAN_A_STALL; n++)
                usleep(1000), MPI_Iprobe(MPI_ANY_SOURCE, 1, WORLD, &found, MPI_STATUS_IGNORE);
        }
}

int main(int argc, char **argv) {
    start();
    CHECK_EQ(argc, 4);
    const char *how = argv[1];
    long messages = atol(argv[2]), bytes = atol(argv[3]), *out = (long *)new_blank(bytes);
    int receives = rank == 0 || (rank == 1 && is(how, "too")), is_late = !is(how, "computes") && !is(how, "dawdles");
    for (*out = 0; (rank > 0 || is(how, "too")) && *out < messages; ++*out)
        MPI_Send(out, bytes, MPI_BYTE, rank == 0, 0, WORLD);
    if (receives && is(how, "computes")) usleep(LONGER_THAN_A_STALL * 1e6);
    if (receives && !is_late) receive_all(messages, bytes, is(how, "dawdles"));
    MPI_Request barrier;
    MPI_Ibarrier(WORLD, &barrier);
    if (rank == 0 && (strstr(how, "polls") || is(how, "chats"))) poll_until_done(&barrier, how);
    MPI_Wait(&barrier, MPI_STATUS_IGNORE);
    if (receives && is_late) receive_all(messages, bytes, 0);
    return finish();
}
