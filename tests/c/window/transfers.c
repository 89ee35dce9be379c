/* Put and get, in every kind of window and epoch. */
#include "window.h"

/* Around the longest order, and past the sizes at which data is staged or cut. */
static const long SIZES[] = {0, 1, 8, 33, 8143, 8144, 70001, 300007};
enum { ROOM = 300007 + 64 };

static void every_epoch(void) {
    unsigned char *out = new_blank(ROOM), *in = new_blank(ROOM);
    FOR_EACH_KIND {
        open_window(kind, ROOM, BLANK);
        for (int epoch = 0; epoch < EPOCHS; epoch++)
            for (int i = 0; i < LENGTH(SIZES); i++) {
                long size = SIZES[i], seed = ranks * (i + 10 * epoch);
                CONTEXT("kind %d, epoch %d, %ld bytes", kind, epoch, size);
                memset(part, BLANK, size + 64);
                memset(in, BLANK, size + 64);
                fill_pattern(out, size, seed + rank);
                begin(epoch);
                MPI_Put(out, size, MPI_BYTE, RIGHT, AT(RIGHT, 3), size, MPI_BYTE, win);
                end(epoch);
                CHECK_BLANK(part, 3);
                CHECK_PATTERN(part + 3, size, seed + LEFT);
                CHECK_BLANK(part + 3 + size, 61);
                begin(epoch);
                MPI_Get_c(in, size, MPI_BYTE, RIGHT, AT(RIGHT, 3), size, MPI_BYTE, win);
                end(epoch);
                CHECK_PATTERN(in, size, seed + rank);
                CHECK_BLANK(in + size, 64);
            }
        close_window();
    }
    free(out), free(in);
}

/* A request or a local flush frees the buffer, so spoiling it afterwards must not show. */
static void local_completion(void) {
    unsigned char *buffer = new_blank(ROOM);
    FOR_EACH_KIND {
        open_window(kind, ROOM, BLANK);
        MPI_Win_lock_all(MPI_MODE_NOCHECK, win);
        for (int turn = 0; turn < 3 * LENGTH(SIZES); turn++) {
            long size = SIZES[turn / 3], way = turn % 3;
            MPI_Request request = MPI_REQUEST_NULL;
            CONTEXT("kind %d, way %ld, %ld bytes", kind, way, size);
            fill_pattern(buffer, size, turn);
            if (way == 0) MPI_Rput(buffer, size, MPI_BYTE, RIGHT, AT(RIGHT, 0), size, MPI_BYTE, win, &request);
            else MPI_Put(buffer, size, MPI_BYTE, RIGHT, AT(RIGHT, 0), size, MPI_BYTE, win);
            if (way == 0) MPI_Wait(&request, MPI_STATUS_IGNORE);
            if (way == 1) MPI_Win_flush_local(RIGHT, win);
            if (way == 2) MPI_Win_flush_local_all(win);
            memset(buffer, 0, size);
            MPI_Win_flush_all(win);

            MPI_Rget(buffer, size, MPI_BYTE, RIGHT, AT(RIGHT, 0), size, MPI_BYTE, win, &request);
            if (way == 0) MPI_Wait(&request, MPI_STATUS_IGNORE);
            if (way == 1) MPI_Win_flush_local(RIGHT, win);
            if (way == 2) MPI_Win_flush(RIGHT, win);
            CHECK_PATTERN(buffer, size, turn);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        }
        MPI_Win_unlock_all(win);
        close_window();
    }
    free(buffer);
}

/* Pauses let the helper thread, which then may be the one that ends the request, take over. */
static void requests_end_before_a_flush_does(void) {
    open_window(CREATED, 8, BLANK);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, win);
    for (int turn = 0, value, is_over; turn < fewer(60); turn++) {
        MPI_Request request;
        MPI_Rget(&value, 1, MPI_INT, RIGHT, 0, 1, MPI_INT, win, &request);
        usleep(turn * 5);
        (turn % 2 ? MPI_Win_flush : MPI_Win_flush_local)(RIGHT, win);
        MPI_Test(&request, &is_over, MPI_STATUS_IGNORE);
        CHECK(is_over);
    }
    MPI_Win_unlock_all(win);
    close_window();
}

enum { ITEMS = 20000, SPAN = 4 * ITEMS, LAYOUTS = 4 };

/* Where a layout has its `i`th int. */
static int slot(int layout, int i) {
    return layout == 0 ? i + 2 : layout == 1 ? 3 * i : layout == 2 ? 4 * i + i * 7 % 11 % 4 : 2 * (ITEMS - i);
}

/* The irregular one takes more than an order to describe. The last goes backwards. */
static MPI_Datatype type_of(int layout) {
    static int slots[ITEMS];
    MPI_Datatype type;
    for (int i = 0; i < ITEMS; i++) slots[i] = slot(layout, i);
    if (layout == 1) MPI_Type_vector(ITEMS, 1, 3, MPI_INT, &type);
    else MPI_Type_create_indexed_block(ITEMS, 1, slots, MPI_INT, &type);
    MPI_Type_commit(&type);
    return type;
}

static int *spread(int *ints, int layout, int factor, int seed) {
    memset(ints, 0, SPAN * sizeof *ints);
    for (int i = 0; i < ITEMS; i++) ints[slot(layout, i)] = factor * (i + 1 + seed);
    return ints;
}

static void derived_types(void) {
    static int out[SPAN], in[SPAN], want[SPAN];
    FOR_EACH_KIND {
        open_window(kind, sizeof out, 0);
        for (int pair = 0; pair < LAYOUTS * LAYOUTS; pair++) {
            int near = pair / LAYOUTS, far = pair % LAYOUTS;
            MPI_Datatype ours = type_of(near), theirs = type_of(far);
            CONTEXT("kind %d, layouts %d and %d", kind, near, far);
            memset(part, 0, sizeof out), memset(in, 0, sizeof in);
            begin(FENCE);
            MPI_Put(spread(out, near, 1, rank), 1, ours, RIGHT, AT(RIGHT, 0), 1, theirs, win);
            MPI_Win_fence(0, win);
            MPI_Get_accumulate(out, 1, ours, in, 1, ours, RIGHT, AT(RIGHT, 0), 1, theirs, MPI_SUM, win);
            MPI_Win_fence(0, win);
            CHECK(!memcmp(in, out, sizeof in));
            CHECK(!memcmp(part, spread(want, far, 2, LEFT), sizeof want));
            MPI_Get(in, 1, ours, RIGHT, AT(RIGHT, 0), 1, theirs, win);
            MPI_Type_free(&ours), MPI_Type_free(&theirs);
            end(FENCE);
            CHECK(!memcmp(in, spread(want, near, 2, rank), sizeof in));
        }
        close_window();
    }
}

/* More accesses than an origin keeps track of at once, from every rank to every rank, itself included. */
static void flood(void) {
    const int COUNT = fewer(3000);
    int values[COUNT];
    int *fetched = malloc(ranks * sizeof values);
    for (int i = 0; i < COUNT; i++) values[i] = i * ranks + rank;
    FOR_EACH_KIND {
        open_window(kind, ranks * sizeof values, BLANK);
        MPI_Win_fence(0, win);
        for (int i = 0; i < COUNT; i++)
            for (int to = 0; to < ranks; to++) MPI_Put(&values[i], 1, MPI_INT, to, AT(to, 4 * values[i]), 1, MPI_INT, win);
        MPI_Win_fence(0, win);
        for (int i = 0; i < ranks * COUNT; i++) MPI_Get(&fetched[i], 1, MPI_INT, LEFT, AT(LEFT, 4 * i), 1, MPI_INT, win);
        MPI_Win_fence(0, win);
        for (int i = 0; i < ranks * COUNT; i++) CHECK(((int *)part)[i] == i && fetched[i] == i);
        close_window();
    }
    free(fetched);
}

static void no_target(void) {
    int value = 5, result = 6;
    MPI_Request requests[2];
    open_window(CREATED, 8, BLANK);
    MPI_Win_lock_all(0, win);
    MPI_Put(&value, 1, MPI_INT, MPI_PROC_NULL, 0, 1, MPI_INT, win);
    MPI_Get(&result, 1, MPI_INT, MPI_PROC_NULL, 0, 1, MPI_INT, win);
    MPI_Fetch_and_op(&value, &result, MPI_INT, MPI_PROC_NULL, 0, MPI_SUM, win);
    MPI_Compare_and_swap(&value, &value, &result, MPI_INT, MPI_PROC_NULL, 0, win);
    MPI_Rget(&result, 1, MPI_INT, MPI_PROC_NULL, 0, 1, MPI_INT, win, &requests[0]);
    MPI_Raccumulate(&value, 1, MPI_INT, MPI_PROC_NULL, 0, 1, MPI_INT, MPI_SUM, win, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    MPI_Win_unlock_all(win);
    MPI_Win_lock(MPI_LOCK_SHARED, MPI_PROC_NULL, 0, win);
    MPI_Win_flush_all(win);
    MPI_Win_unlock(MPI_PROC_NULL, win);
    meet();
    CHECK_EQ(result, 6);
    CHECK_BLANK(part, 8);
    close_window();
}

RUN_CASES(CASE(every_epoch), CASE(local_completion), CASE(requests_end_before_a_flush_does),
          CASE(derived_types), CASE(flood), CASE(no_target))
