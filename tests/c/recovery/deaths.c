/* What the survivors of a death at a known point can count on. It takes one case's name, and four ranks. */
#include "check.h"
#include <mpi-ext.h>
#include <signal.h>

static char *program;
/* The survivors, once a case has shrunk the world. */
static MPI_Comm rest = MPI_COMM_NULL;

static void lose(int victim) {
    MPI_Barrier(WORLD);
    if (rank == victim) raise(SIGKILL);
}

static void check_failed(MPI_Comm comm, int count, const int *wanted) {
    MPI_Group failed, all;
    int size, found;
    CHECK(!MPIX_Comm_get_failed(comm, &failed) && !MPI_Comm_group(comm, &all) && !MPI_Group_size(failed, &size));
    CHECK_EQ(size, count);
    for (int i = 0; i < count; i++) {
        CHECK(!MPI_Group_translate_ranks(all, 1, &wanted[i], failed, &found) && found != MPI_UNDEFINED);
    }
    MPI_Group_free(&failed), MPI_Group_free(&all);
}

static void shrink_to(int wanted) {
    int count = 1;
    CHECK(!MPIX_Comm_shrink(WORLD, &rest) && !MPI_Allreduce(MPI_IN_PLACE, &count, 1, MPI_INT, MPI_SUM, rest));
    CHECK_EQ(count, wanted);
}

static void acknowledgement(void) {
    MPI_Request request;
    MPI_Status status;
    int word = 0, count, flag = ~(1 << rank);
    MPI_Irecv(&word, 1, MPI_INT, MPI_ANY_SOURCE, 1, WORLD, &request);
    lose(0);
    CHECK_CLASS(MPI_Wait(&request, &status), MPIX_ERR_PROC_FAILED_PENDING);
    CHECK_CLASS(MPI_Recv(&count, 1, MPI_INT, MPI_ANY_SOURCE, 2, WORLD, &status), MPIX_ERR_PROC_FAILED);
    CHECK_CLASS(MPI_Probe(MPI_ANY_SOURCE, 2, WORLD, &status), MPIX_ERR_PROC_FAILED);
    CHECK_CLASS(MPI_Sendrecv_replace(&count, 1, MPI_INT, MPI_PROC_NULL, 2, MPI_ANY_SOURCE, 2, WORLD, &status), MPIX_ERR_PROC_FAILED);
    CHECK_CLASS(MPI_Send(&count, 1, MPI_INT, 0, 2, WORLD), MPIX_ERR_PROC_FAILED);
    check_failed(WORLD, 1, (int[]){0});
    if (rank != 3) CHECK(!MPIX_Comm_ack_failed(WORLD, ranks, &count) && count == 1);
    CHECK_CLASS(MPIX_Comm_agree(WORLD, &flag), MPIX_ERR_PROC_FAILED);
    CHECK_EQ(flag, ~14);
    CHECK(!MPIX_Comm_ack_failed(WORLD, ranks, &count) && !MPIX_Comm_agree(WORLD, &flag));
    CHECK(!MPI_Send(&rank, 1, MPI_INT, rank % 3 + 1, 1, WORLD) && !MPI_Wait(&request, &status));
    CHECK_EQ(word, (rank + 1) % 3 + 1);
    CHECK_CLASS(MPI_Barrier(WORLD), MPIX_ERR_PROC_FAILED);
    shrink_to(3);
}

/* A message that had arrived whole can be received, unless an earlier one was lost. */
static void last_words(void) {
    static char large[4 * MIB];
    MPI_Request request;
    int word = 7;
    MPI_Barrier(WORLD);
    if (rank == 1) {
        MPI_Send(&word, 1, MPI_INT, 0, 0, WORLD);
        MPI_Isend(large, sizeof large, MPI_BYTE, 0, 0, WORLD, &request);
        MPI_Send(&word, 1, MPI_INT, 0, 0, WORLD);
    }
    lose(1);
    shrink_to(3);
    word = 0;
    if (rank == 0) CHECK(!MPI_Recv(&word, 1, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE) && word == 7);
    CHECK_CLASS(MPI_Recv(large, sizeof large, MPI_BYTE, 1, 0, WORLD, MPI_STATUS_IGNORE), MPIX_ERR_PROC_FAILED);
}

static void held_lock(void) {
    void *base;
    MPI_Win win;
    MPI_Win_allocate(8, 1, MPI_INFO_NULL, WORLD, &base, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    if (rank == 2) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win);
    lose(2);
    CHECK_CLASS(MPI_Win_lock(rank % 2 ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, 1, 0, win), MPIX_ERR_PROC_FAILED);
    /* Freeing it needs no other rank's call. */
    if (rank == 0) CHECK(!MPI_Win_free(&win));
    shrink_to(3);
    if (rank != 0) CHECK(!MPI_Win_free(&win));
}

/* Those between the revoker and the rank that waits have freed the communicator. */
static void revocation(void) {
    MPI_Comm copy;
    MPI_Comm_dup(WORLD, &copy);
    if (rank == 1 || rank == 2) MPI_Comm_free(&copy);
    MPI_Barrier(WORLD);
    if (rank == 0) CHECK(!MPIX_Comm_revoke(copy));
    if (rank == 3) CHECK_CLASS(MPI_Recv(NULL, 0, MPI_INT, 0, 0, copy, MPI_STATUS_IGNORE), MPIX_ERR_REVOKED);
    shrink_to(4);
}

/* The replacement is lost in its turn, and so is the rank that spawned it. */
static void replacement(void) {
    MPI_Comm between, merged;
    int count = 1, place;
    MPI_Comm_get_parent(&between);
    int is_new = between != MPI_COMM_NULL;
    if (!is_new) {
        lose(0);
        shrink_to(3);
        CHECK(!MPI_Comm_spawn(program, (char *[]){"replacement", NULL}, 2, MPI_INFO_NULL, 0, rest, &between, MPI_ERRCODES_IGNORE));
    }
    MPI_Comm_set_errhandler(between, MPI_ERRORS_RETURN);
    CHECK(!MPI_Intercomm_merge(between, is_new, &merged) && !MPI_Allreduce(MPI_IN_PLACE, &count, 1, MPI_INT, MPI_SUM, merged));
    CHECK(!MPI_Comm_rank(merged, &place) && count == 5);
    if (place == 0 || place == 3) raise(SIGKILL);
    CHECK(!MPIX_Comm_shrink(merged, &rest) && !MPI_Comm_size(rest, &count) && count == 3);
    check_failed(merged, 2, (int[]){0, 3});
    CHECK(!MPI_Barrier(rest));
}

static void deadlock(void) {
    lose(0);
    shrink_to(3);
    MPI_Recv(NULL, 0, MPI_INT, rank % 3 + 1, 9, WORLD, MPI_STATUS_IGNORE);
    FAIL("the receive ended");
}

static void everyone(void) { lose(rank); }

/* Rank 1 dies while the others are already in MPI_Finalize. */
static void late(void) {
    shrink_to(4);
    if (rank == 1) usleep(100000), raise(SIGKILL);
}

/* Ranks 2 and 3 are on a host that the test takes away, once it has seen "ready". They never stop sending. */
static void host(void) {
    static char large[MIB], space[MIB];
    MPI_Barrier(WORLD);
    if (rank == 0) puts("ready"), fflush(stdout), close(creat("ready", 0600));
    while (!MPI_Sendrecv(large, MIB, MPI_BYTE, rank ^ 2, 0, space, MIB, MPI_BYTE, rank ^ 2, 0, WORLD, MPI_STATUS_IGNORE)) {}
    shrink_to(2);
    check_failed(WORLD, 2, (int[]){2, 3});
    /* The test may now bring it back. */
    memset(space, BLANK, MIB);
    close(creat("outlived", 0600));
    for (int turn = 0; turn < 30; turn++) CHECK(!usleep(100000) && !MPI_Barrier(rest));
    CHECK_BLANK(space, MIB);
}

int main(int argc, char **argv) {
    static const struct check_case cases[] = {CASE(acknowledgement), CASE(last_words), CASE(held_lock), CASE(revocation),
        CASE(replacement), CASE(deadlock), CASE(everyone), CASE(late), CASE(host)};
    program = argv[0];
    start();
    errors_return();
    for (int i = 0; i < LENGTH(cases); i++)
        if (argc > 1 && !strcmp(argv[1], cases[i].name)) cases[i].run();
    CHECK(!MPI_Comm_rank(rest, &rank) && !MPI_Finalize());
    if (rank == 0) puts("passed");
    return 0;
}
