/* The small-message paths, for callgrind. Rank 0 never has to wait within a measured function, so each costs the
 * same every time, unless the helper thread happens to step in. The build sets CALLS. */
#include "check.h"

enum { ROUNDS = 30 };
#define MEASURED(name, ...) __attribute__((noinline)) void measured_##name(void) { for (int i = 0; i < CALLS; i++) { __VA_ARGS__; } }

static int64_t value, before;
static MPI_Request request;
static MPI_Win window;

MEASURED(send, MPI_Send(&value, 1, MPI_INT64_T, 1 - rank, 0, WORLD))
MEASURED(recv, MPI_Recv(&value, 1, MPI_INT64_T, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE))
MEASURED(isend, MPI_Isend(&value, 1, MPI_INT64_T, 1 - rank, 0, WORLD, &request), MPI_Wait(&request, MPI_STATUS_IGNORE))
MEASURED(irecv, MPI_Irecv(&value, 1, MPI_INT64_T, 1 - rank, 0, WORLD, &request), MPI_Wait(&request, MPI_STATUS_IGNORE))
MEASURED(put, MPI_Put(&value, 1, MPI_INT64_T, 1, 0, 1, MPI_INT64_T, window), MPI_Win_flush(1, window))
MEASURED(fetchadd, MPI_Fetch_and_op(&value, &before, MPI_INT64_T, 1, 0, MPI_SUM, window), MPI_Win_flush(1, window))

/* After the helper thread has stood in, a rank takes a slower lock until it has made this many calls. */
static void settle(void) {
    for (int i = 0, found; i < 1100; i++) MPI_Iprobe(rank, 1, WORLD, &found, MPI_STATUS_IGNORE);
}

static void in_turn(int sender, void (*send)(void), void (*receive)(void)) {
    settle();
    barrier_outside_mpi();
    if (rank == sender) send();
    barrier_outside_mpi();
    if (rank != sender) receive();
    barrier_outside_mpi();
}

static void fast_paths(void) {
    void *base;
    value = rank + 1;
    MPI_Win_allocate(sizeof value, 1, MPI_INFO_NULL, WORLD, &base, &window);
    MPI_Win_lock_all(0, window);
    for (int round = 0; round < ROUNDS; round++) {
        for (int sender = 0; sender < 2; sender++) {
            in_turn(sender, measured_send, measured_recv);
            in_turn(sender, measured_isend, measured_irecv);
        }
        if (rank == 0) settle(), measured_put(), measured_fetchadd();
    }
    CHECK_EQ(value, 1);
    CHECK_EQ(before, rank == 0 ? CALLS : 0);
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
}

RUN_CASES(CASE(fast_paths))
