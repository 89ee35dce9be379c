/* Traffic between all pairs, for ranks that have too few descriptors or queue pairs to keep a connection to each. */
#include <signal.h>

#include "check.h"

#define ROUNDS fewer(3)
enum { MESSAGES = 4, WINDOW = 3, LARGEST = 700 * KIB, FILES = 4 };

static long seed_of(int from, int to, int index) { return ((long)index * ranks + from) * ranks + to; }

/* About eight of a rank's peers get a large message in each round. */
static int size_of(int from, int to, int index) {
    uint64_t draw = pattern_word(0, seed_of(from, to, index)) >> 8;
    if (draw % (MESSAGES * ranks) < 8) return large_size(LARGEST - (draw >> 16) % (400 * KIB));
    return (draw >> 16) % (draw >> 12 & 3 ? 200 : 20 * KIB);
}

static void the_program_can_open_files(void) {
    int files[FILES];
    for (int i = 0; i < FILES; i++) CHECK((files[i] = open("/dev/null", O_RDONLY)) >= 0);
    for (int i = 0; i < FILES; i++) close(files[i]);
}

/* Each rank sends to all the others at once, and takes whatever comes. A rank that `computes` does so in between. */
static void exchange(MPI_Comm comm, int round, int computes) {
    int total = MESSAGES * ranks, first = round * MESSAGES, next[ranks];
    MPI_Request sends[total], receives[WINDOW];
    unsigned char *out[total], *in[WINDOW];
    for (int i = 0; i < total; i++) {
        int to = round % 2 ? i % ranks : (rank + i) % ranks, index = first + i / ranks, size = size_of(rank, to, index);
        out[i] = new_pattern(size, seed_of(rank, to, index));
        (size % 7 ? MPI_Isend : MPI_Issend)(out[i], size, MPI_BYTE, to, round, comm, &sends[i]);
        next[to] = first;
    }
    if (computes) usleep(300000);
    for (int slot = 0; slot < WINDOW; slot++) in[slot] = malloc(LARGEST);
    for (int i = 0; i < total + WINDOW; i++) {
        int slot = i % WINDOW;
        if (i >= WINDOW) {
            MPI_Status status;
            MPI_Wait(&receives[slot], &status);
            int from = status.MPI_SOURCE, index = next[from]++, size = size_of(from, rank, index);
            CONTEXT("message %d from rank %d", index, from);
            CHECK_EQ(count_of(&status, MPI_BYTE), size);
            CHECK_PATTERN(in[slot], size, seed_of(from, rank, index));
            if (i % 16 == 0) the_program_can_open_files();
        }
        if (i < total) MPI_Irecv(in[slot], LARGEST, MPI_BYTE, MPI_ANY_SOURCE, round, comm, &receives[slot]);
    }
    MPI_Waitall(total, sends, MPI_STATUSES_IGNORE);
    for (int from = 0; from < ranks; from++) CHECK_EQ(next[from], first + MESSAGES);
    for (int i = 0; i < total; i++) free(out[i]);
    for (int slot = 0; slot < WINDOW; slot++) free(in[slot]);
}

static void messages(void) {
    for (int round = 0; round < ROUNDS; round++) exchange(WORLD, round, round == 1 && rank % 5 == 0);
}

/* The first message opens every rail to a rank of the other half. The second is under way when they have to close. */
static void beside_a_long_message(void) {
    int size = large_size(4 * MIB), to = (rank + ranks / 2) % ranks, from = (rank + ranks - ranks / 2) % ranks;
    for (int round = 0; round < 2; round++) {
        unsigned char *out = new_pattern(size, seed_of(rank, to, round)), *in = new_blank(size);
        MPI_Request request;
        MPI_Isendrecv(out, size, MPI_BYTE, to, 99, in, size, MPI_BYTE, from, 99, WORLD, &request);
        if (round == 1) exchange(WORLD, round, 0);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK_PATTERN(in, size, seed_of(from, rank, round));
        free(out), free(in);
    }
}

static void collective(void) {
    enum { BLOCK = 3000 };
    unsigned char *out = new_blank(BLOCK * ranks), *in = new_blank(BLOCK * ranks);
    for (int to = 0; to < ranks; to++) fill_pattern(out + to * BLOCK, BLOCK, seed_of(rank, to, 0));
    MPI_Alltoall(out, BLOCK, MPI_BYTE, in, BLOCK, MPI_BYTE, WORLD);
    for (int from = 0; from < ranks; from++) CHECK_PATTERN(in + from * BLOCK, BLOCK, seed_of(from, rank, 0));
    free(out), free(in);
}

/* Each rank has a block in every window. It writes that, reads it back, and counts its visits in the last word. */
static void windows(void) {
    enum { BLOCK = 9000 };
    long one = 1, bytes = BLOCK * ranks;
    unsigned char *own = calloc(bytes + sizeof one, 1), *out = new_blank(bytes), *in = new_blank(bytes);
    MPI_Win window;
    MPI_Win_create(own, bytes + sizeof one, 1, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
    for (int round = 0; round < fewer(2); round++) {
        for (int to = 0; to < ranks; to++) {
            fill_pattern(out + to * BLOCK, BLOCK, seed_of(rank, to, round));
            MPI_Put(out + to * BLOCK, BLOCK, MPI_BYTE, to, rank * BLOCK, BLOCK, MPI_BYTE, window);
            MPI_Accumulate(&one, 1, MPI_LONG, to, bytes, 1, MPI_LONG, MPI_SUM, window);
        }
        MPI_Win_flush_all(window);
        for (int to = 0; to < ranks; to++) MPI_Get(in + to * BLOCK, BLOCK, MPI_BYTE, to, rank * BLOCK, BLOCK, MPI_BYTE, window);
        MPI_Win_flush_all(window);
        CHECK_COPY(in, out, bytes);
        MPI_Barrier(WORLD);
        MPI_Win_sync(window);
        for (int from = 0; from < ranks; from++) CHECK_PATTERN(own + from * BLOCK, BLOCK, seed_of(from, rank, round));
        CHECK_EQ(*(long *)(own + bytes), (round + 1) * ranks);
        MPI_Barrier(WORLD);
    }
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    free(own), free(out), free(in);
}

/* Rank 0's idlest connection leads to a rank that cannot answer its wish to close. */
static void a_stopped_peer(void) {
    int stopped = getpid();
    if (rank == 1) MPI_Ssend(&stopped, 1, MPI_INT, 0, 0, WORLD), raise(SIGSTOP);
    if (rank == 0) MPI_Recv(&stopped, 1, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE), usleep(100000);
    for (int round = 0; round < 2; round++) {
        for (int to = 2; to < ranks && rank == 0; to++) MPI_Ssend(NULL, 0, MPI_BYTE, to, 0, WORLD);
        if (rank > 1) MPI_Recv(NULL, 0, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
    }
    for (int done = 0; rank == 0 && !done; usleep(1000)) kill(stopped, SIGCONT), MPI_Iprobe(1, 1, WORLD, &done, MPI_STATUS_IGNORE);
    if (rank == 0) MPI_Recv(NULL, 0, MPI_BYTE, 1, 1, WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Send(NULL, 0, MPI_BYTE, 0, 1, WORLD);
}

/* No fence covers the end of such a job, so ranks exit while others still close and dial. */
static int in_a_session(void) {
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "all pairs", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Comm_rank(comm, &rank), MPI_Comm_size(comm, &ranks);
    exchange(comm, 0, 0);
    MPI_Group_free(&group), MPI_Comm_free(&comm), MPI_Session_finalize(&session);
    if (rank == 0) puts("passed");
    return 0;
}

int main(int argc, char **argv) {
    static const struct check_case cases[] = {CASE(beside_a_long_message), CASE(messages), CASE(collective), CASE(windows),
                                              CASE(a_stopped_peer)};
    if (argc > 1 && !strcmp(argv[1], "in_a_session")) return in_a_session();
    start();
    run_cases(cases, LENGTH(cases), argv + 1, argc - 1);
    return finish();
}
