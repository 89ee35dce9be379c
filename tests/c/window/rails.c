/* Ranks 1 and 2 access rank 0, in a lab that has made one rail slow. Any fast route can then overtake the data. */
#include "window.h"

enum { SIZE = 512 * KIB, TURNS = 4 };

static void pass_word(int from, int to) {
    if (rank == from) MPI_Send(NULL, 0, MPI_BYTE, to, 0, WORLD);
    if (rank == to) MPI_Recv(NULL, 0, MPI_BYTE, from, 0, WORLD, MPI_STATUS_IGNORE);
}

/* The origin tells the third rank, which tells the target. Both then look at every byte. */
static void put_flush_notify(void) {
    unsigned char *data = new_blank(SIZE);
    for (int kind = CREATED; kind <= ALLOCATED; kind++) {
        open_window(kind, SIZE, 0);
        begin(LOCK_ALL);
        for (int turn = 0; turn < TURNS; turn++) {
            int origin = 1 + turn % 2, third = 3 - origin;
            CONTEXT("kind %d, turn %d", kind, turn);
            if (rank == origin) {
                MPI_Put(memset(data, turn + 1, SIZE), SIZE, MPI_BYTE, 0, 0, SIZE, MPI_BYTE, win);
                MPI_Win_flush(0, win);
            }
            pass_word(origin, third), pass_word(third, 0);
            if (rank == 0) CHECK_EACH_BYTE(part, SIZE, turn + 1);
            if (rank == third) {
                MPI_Get(data, SIZE, MPI_BYTE, 0, 0, SIZE, MPI_BYTE, win);
                MPI_Win_flush(0, win);
                CHECK_EACH_BYTE(data, SIZE, turn + 1);
            }
            MPI_Barrier(WORLD);
        }
        end(LOCK_ALL);
        close_window();
    }
    free(data);
}

enum { COUNTERS = 4, APART = 64 * KIB, ADDITIONS = 10 };

/* Every rank, the target too, adds to counters that lie in different blocks, and so on different rails. */
static void count(void) {
    begin(LOCK_ALL);
    for (int turn = 0; turn < ADDITIONS * COUNTERS; turn++) fetch(MPI_SUM, 1, 0, (turn + rank) % COUNTERS * APART);
    end(LOCK_ALL);
    for (int i = 0; i < COUNTERS && rank == 0; i++) CHECK_EQ(*(int64_t *)(part + i * APART), ADDITIONS * ranks);
}

static void counters(void) {
    open_window(ALLOCATED, COUNTERS * APART, 0);
    count();
    close_window();
}

/* Only where every rank has adapters with atomics. */
static void adapter_atomics(void) {
    MPI_Info info;
    char taken_up[8];
    int room = sizeof taken_up, found;
    MPI_Info_create(&info);
    MPI_Info_set(info, "ferry_adapter_atomics", "true");
    open_window_with(ALLOCATED, COUNTERS * APART, 0, info);
    MPI_Info_free(&info);
    MPI_Win_get_info(win, &info);
    MPI_Info_get_string(info, "ferry_adapter_atomics", &room, taken_up, &found);
    CHECK_TEXT(taken_up, "true");
    MPI_Info_free(&info);
    count();

    const double halves[] = {0.5, 1.5};
    int64_t zero = 0, mine = rank + 1, winner;
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    begin(LOCK_ALL);
    CHECK_EQ(MPI_Accumulate(halves, 2, MPI_DOUBLE, 0, 8, 2, MPI_DOUBLE, MPI_SUM, win), MPI_SUCCESS);
    CHECK_EQ(MPI_Compare_and_swap(&mine, &zero, &winner, MPI_INT64_T, 0, 24, win), MPI_SUCCESS);
    CHECK_EQ(fetch(MPI_NO_OP, 0, 0, 24), winner ? winner : mine);
    CHECK_CLASS(MPI_Accumulate(&rank, 1, MPI_INT, 0, 32, 1, MPI_INT, MPI_SUM, win), MPI_ERR_TYPE);
    CHECK_CLASS(MPI_Accumulate(&mine, 1, MPI_INT64_T, 0, 36, 1, MPI_INT64_T, MPI_SUM, win), MPI_ERR_TYPE);
    end(LOCK_ALL);
    if (rank == 0) CHECK(((double *)part)[1] == 0.5 * ranks && ((double *)part)[2] == 1.5 * ranks);
    CHECK_EACH_BYTE(part + 32, 16, 0);
    close_window();
}

RUN_CASES(CASE(put_flush_notify), CASE(counters), CASE(adapter_atomics))
