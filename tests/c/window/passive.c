/* Locks and flushes. Needs three ranks or more. */
#include "window.h"

static void tell(int to) { MPI_Send(NULL, 0, MPI_BYTE, to, 0, WORLD); }
static void hear(int from) { MPI_Recv(NULL, 0, MPI_BYTE, from, 0, WORLD, MPI_STATUS_IGNORE); }

/* Writers count in two steps, through an odd number that no one else may see. */
static void exclusion(void) {
    const int TURNS = fewer(100);
    FOR_EACH_KIND {
        open_window(kind, 8, 0);
        for (int turn = 0; turn < 3 * TURNS; turn++) {
            int64_t count;
            if (turn % 3 == 2) MPI_Win_lock_all(0, win);
            else MPI_Win_lock(turn % 3 ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, 0, 0, win);
            if (rank == 0) count = *(int64_t *)part;
            else MPI_Get(&count, 1, MPI_INT64_T, 0, AT(0, 0), 1, MPI_INT64_T, win);
            MPI_Win_flush(0, win);
            CHECK_EQ(count % 2, 0);
            for (int step = 0; step < 2 && turn % 3 == 0; step++) {
                count++;
                MPI_Put(&count, 1, MPI_INT64_T, 0, AT(0, 0), 1, MPI_INT64_T, win);
                if (step == 0) MPI_Win_flush(0, win), usleep(20);
            }
            if (turn % 3 == 2) MPI_Win_unlock_all(win);
            else MPI_Win_unlock(0, win);
        }
        meet();
        if (rank == 0) CHECK_EQ(*(int64_t *)part, 2 * TURNS * ranks);
        close_window();
    }
}

/* The others take the lock over and over, each holding it for a while, until rank 0 has had it once. */
static void no_one_starves(void) {
    const int types[] = {MPI_LOCK_SHARED, MPI_LOCK_EXCLUSIVE};
    for (int pair = 1; pair < 4; pair++) {
        open_window(ALLOCATED, 8, 0);
        if (rank == 0) usleep(20000);
        for (int64_t over = 0; !over;) {
            MPI_Win_lock(types[rank == 0 ? pair / 2 : pair % 2], 1, 0, win);
            over = fetch(MPI_SUM, rank == 0, 1, 0) || rank == 0;
            usleep(2000 + 700 * rank);
            MPI_Win_unlock(1, win);
        }
        meet();
        if (rank == 1) CHECK_EQ(*(int64_t *)part, 1);
        close_window();
    }
}

/* Rank 0 holds a shared lock until rank 2 has had many, though rank 1 asked for the exclusive lock in between. */
static void readers_that_wait_for_each_other(void) {
    open_window(CREATED, 8, 0);
    if (rank == 0) MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win);
    MPI_Barrier(WORLD);
    if (rank == 1) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
        CHECK_EQ(fetch(MPI_NO_OP, 0, 0, 0), 1);
    }
    if (rank == 2) {
        usleep(30000);
        for (int turn = 0; turn < 30; turn++) MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win), MPI_Win_unlock(0, win);
        MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win);
        fetch(MPI_SUM, 1, 0, 0);
        tell(0);
    }
    if (rank == 0) hear(2);
    if (rank < 3) MPI_Win_unlock(0, win);
    close_window();
}

/* Rank 1 makes no MPI call from before the lock until it has seen the data. */
static void target_outside_mpi(void) {
    unsigned char *data = new_pattern(MIB, 1);
    FOR_EACH_KIND {
        CONTEXT("kind %d", kind);
        open_window(kind, MIB + 8, 0);
        barrier_outside_mpi();
        if (rank == 0) {
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win);
            MPI_Put(data, MIB, MPI_BYTE, 1, AT(1, 8), MIB, MPI_BYTE, win);
            MPI_Win_flush(1, win);
            CHECK_EQ(fetch(MPI_SUM, 5, 1, 0), 0);
            MPI_Win_unlock(1, win);
        }
        barrier_outside_mpi();
        if (rank == 1) CHECK_EQ(*(int64_t *)part, 5);
        if (rank == 1) CHECK_PATTERN(part + 8, MIB, 1);
        close_window();
    }
    free(data);
}

/* After a flush, rank 1 hears of the data through rank 2, which also reads it. No byte may be old. */
static void flush_then_notify(void) {
    enum { MOST = 400 * KIB };
    unsigned char *data = new_blank(MOST);
    FOR_EACH_KIND {
        open_window(kind, MOST, 0);
        MPI_Win_lock_all(0, win);
        for (int turn = 0; turn < 12 && rank < 3; turn++) {
            long size = turn % 3 ? 8 : MOST / 2 + turn, offset = turn * 16 * KIB;
            CONTEXT("kind %d, turn %d", kind, turn);
            if (rank == 0) {
                fill_pattern(data, size, turn);
                MPI_Put(data, size, MPI_BYTE, 1, AT(1, offset), size, MPI_BYTE, win);
                if (turn % 2) MPI_Win_flush(1, win);
                else MPI_Win_flush_all(win);
                tell(2), hear(1), hear(2);
                continue;
            }
            hear(rank == 2 ? 0 : 2);
            if (rank == 2) {
                tell(1);
                MPI_Get(data, size, MPI_BYTE, 1, AT(1, offset), size, MPI_BYTE, win);
                MPI_Win_flush(1, win);
            }
            /* No call comes first, which could put the data in place. */
            CHECK_PATTERN(rank == 2 ? data : part + offset, size, turn);
            tell(0);
        }
        MPI_Win_unlock_all(win);
        close_window();
    }
    free(data);
}

/* A token goes round while each rank polls its own memory. */
static void polling(void) {
    FOR_EACH_KIND {
        open_window(kind, 8, 0);
        MPI_Win_lock_all(0, win);
        for (int64_t lap = 1; lap <= 10; lap++) {
            if (rank == 0) fetch(MPI_SUM, 1, RIGHT, 0);
            if (lap % 2) while (*(volatile int64_t *)part < lap) MPI_Win_sync(win);
            else while (fetch(MPI_NO_OP, 0, rank, 0) < lap) continue;
            if (rank > 0) CHECK_EQ(fetch(MPI_REPLACE, lap, RIGHT, 0), lap - 1);
        }
        MPI_Win_unlock_all(win);
        close_window();
    }
}

RUN_CASES(CASE(exclusion), CASE(no_one_starves), CASE(readers_that_wait_for_each_other), CASE(target_outside_mpi),
          CASE(flush_then_notify), CASE(polling))
