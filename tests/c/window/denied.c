/* Accesses go on, in order and atomically, when the kernel begins to deny CMA to a window that has used it.
 * The program stands in for the C library's calls, to count them and to deny them. Run it on three ranks, not as root. */
#include "window.h"

#include <errno.h>
#include <sys/prctl.h>
#include <sys/uio.h>

/* How many more calls may succeed, or -1 for all. */
static atomic_int allowed = -1, calls, denials;

static ssize_t cross(long call, pid_t pid, const struct iovec *ours, long count, const struct iovec *theirs, long runs) {
    ssize_t moved = allowed == 0 ? (errno = EPERM, -1) : syscall(call, pid, ours, count, theirs, runs, 0L);
    allowed -= allowed > 0;
    calls++;
    denials += moved < 0 && errno == EPERM;
    return moved;
}

#define STAND_IN(name)                                                                                           \
    ssize_t name(pid_t pid, const struct iovec *ours, unsigned long count, const struct iovec *theirs,           \
                 unsigned long runs, unsigned long flags) {                                                      \
        (void)flags;                                                                                             \
        return cross(SYS_##name, pid, ours, count, theirs, runs);                                                \
    }
STAND_IN(process_vm_readv)
STAND_IN(process_vm_writev)

/* A window on a network makes no such call. */
static void check_denied(void) {
    CHECK(calls == 0 || denials > 0);
    allowed = -1;
    calls = denials = 0;
}

enum { COUNT = 70000, BYTES = 4 * COUNT };
static int ones[COUNT], seen[2 * COUNT];

static void open_ints(enum kind kind, int count) {
    open_window(kind, 4 * count, 0);
    for (int i = 0; i < count; i++) ((int *)part)[i] = i;
    for (int i = 0; i < COUNT; i++) ones[i] = 1;
    calls = denials = 0;
}

/* Each kind of access is in turn the first to be denied. The target is outside MPI or, in odd turns, waits in it. */
static void an_undumpable_target(void) {
    for (int turn = 0; turn < 12; turn++) {
        CONTEXT("turn %d", turn);
        int first = turn / 2 % 3, kept = 0, *ints;
        open_ints(turn < 6 ? CREATED : DYNAMIC, COUNT);
        ints = (int *)part;
        begin(LOCK_ALL);
        if (rank == 0) MPI_Accumulate(ones, COUNT, MPI_INT, 1, AT(1, 0), COUNT, MPI_INT, MPI_SUM, win), MPI_Win_flush(1, win);
        MPI_Barrier(WORLD);
        if (rank == 1) CHECK(prctl(PR_SET_DUMPABLE, 0) == 0);
        /* The origin must now read the target's attachments again. */
        if (win_kind == DYNAMIC && first == 0) MPI_Win_attach(win, &kept, sizeof kept);
        barrier_outside_mpi();
        for (int step = first; rank == 0 && step < first + 3; step++) {
            if (step % 3 == 0) MPI_Put(ones, 1000, MPI_INT, 1, AT(1, 0), 1000, MPI_INT, win);
            if (step % 3 == 1) MPI_Get(seen, 1000, MPI_INT, 1, AT(1, 4000), 1000, MPI_INT, win);
            if (step % 3 == 2) MPI_Accumulate(ones, 1000, MPI_INT, 1, AT(1, 8000), 1000, MPI_INT, MPI_SUM, win);
        }
        if (rank == 0) MPI_Win_flush(1, win), check_denied();
        if (turn % 2) MPI_Barrier(WORLD);
        else barrier_outside_mpi();
        MPI_Win_sync(win);
        for (int i = 0; rank == 0 && i < 1000; i++) CHECK_EQ(seen[i], 1001 + i);
        for (int i = 0; rank == 1 && i < COUNT; i++) CHECK_EQ(ints[i], i < 1000 ? 1 : i + 1 + (i / 1000 == 2));
        end(LOCK_ALL);
        close_window();
        CHECK(prctl(PR_SET_DUMPABLE, 1) == 0);
        MPI_Barrier(WORLD);
    }
}

/* The denial comes at each read and write of an update's first pieces, with the target's elements in a row or apart. */
static void every_element_is_updated_once(void) {
    MPI_Datatype apart;
    MPI_Type_vector(COUNT, 1, 2, MPI_INT, &apart);
    MPI_Type_commit(&apart);
    for (int turn = 0; turn < 24; turn++) {
        CONTEXT("turn %d", turn);
        int step = 1 + turn % 2, fetches = turn / 2 % 2;
        MPI_Datatype type = step == 1 ? MPI_INT : apart;
        int count = step == 1 ? COUNT : 1;
        open_ints(CREATED, 2 * COUNT);
        begin(FENCE);
        if (rank == 0) {
            allowed = turn / 4;
            if (fetches) MPI_Get_accumulate(ones, COUNT, MPI_INT, seen, 1, apart, 1, 0, count, type, MPI_SUM, win);
            else MPI_Accumulate(ones, COUNT, MPI_INT, 1, 0, count, type, MPI_SUM, win);
            check_denied();
        }
        end(FENCE);
        for (int i = 0; rank == 0 && fetches && i < COUNT; i++) CHECK_EQ(seen[2 * i], step * i);
        for (int i = 0; rank == 1 && i < 2 * COUNT; i++) CHECK_EQ(((int *)part)[i], i + (i % step == 0 && i / step < COUNT));
        close_window();
    }
    MPI_Type_free(&apart);
}

/* The read succeeds and the write is denied, with one variable for both operand and result. */
static void an_operand_outlives_a_denied_write(void) {
    int value = 100;
    open_ints(CREATED, 8);
    begin(LOCK_ALL);
    barrier_outside_mpi();
    allowed = rank == 0 ? 1 : -1;
    if (rank == 0) MPI_Fetch_and_op(&value, &value, MPI_INT, 1, 20, MPI_SUM, win), check_denied();
    barrier_outside_mpi();
    end(LOCK_ALL);
    CHECK_EQ(value, rank == 0 ? 5 : 100);
    CHECK_EQ(((int *)part)[5], rank == 1 ? 105 : 5);
    close_window();
}

/* Rank 0 turns to messages midway, while rank 2 keeps to CMA and the target updates its own memory. */
static void routes_stay_atomic_with_each_other(void) {
    enum { TURNS = 1000, INTS = 100 };
    open_ints(CREATED, INTS);
    begin(LOCK_ALL);
    allowed = rank == 0 ? 51 : -1;
    for (int turn = 0; turn < TURNS; turn++) MPI_Accumulate(ones, INTS, MPI_INT, 1, 0, INTS, MPI_INT, MPI_SUM, win);
    if (rank == 0) check_denied();
    end(LOCK_ALL);
    for (int i = 0; rank == 1 && i < INTS; i++) CHECK_EQ(((int *)part)[i], i + ranks * TURNS);
    close_window();
}

RUN_CASES(CASE(an_undumpable_target), CASE(every_element_is_updated_once), CASE(an_operand_outlives_a_denied_write),
          CASE(routes_stay_atomic_with_each_other))
