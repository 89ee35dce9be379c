/* What is particular to each kind of window: its attributes, its hints and its memory. */
#include "window.h"

static void *attribute(int key) {
    void *value = NULL;
    int found = 0;
    MPI_Win_get_attr(win, key, &value, &found);
    CHECK(found);
    return value;
}

static int count_deletion(MPI_Win window, int key, void *value, void *state) {
    (void)window, (void)key, (void)state;
    return *(int *)value += part[0], MPI_SUCCESS;
}

static void attributes(void) {
    const int flavors[] = {MPI_WIN_FLAVOR_CREATE, MPI_WIN_FLAVOR_ALLOCATE, MPI_WIN_FLAVOR_DYNAMIC, MPI_WIN_FLAVOR_SHARED};
    FOR_EACH_KIND {
        int key, deletions = 0;
        open_window(kind, 24 + rank, 0);
        CHECK(attribute(MPI_WIN_BASE) == (kind == DYNAMIC ? MPI_BOTTOM : part));
        CHECK_EQ(*(MPI_Aint *)attribute(MPI_WIN_SIZE), kind == DYNAMIC ? 0 : 24 + rank);
        CHECK_EQ(*(int *)attribute(MPI_WIN_DISP_UNIT), 1);
        CHECK_EQ(*(int *)attribute(MPI_WIN_CREATE_FLAVOR), flavors[kind]);
        CHECK_EQ(*(int *)attribute(MPI_WIN_MODEL), MPI_WIN_UNIFIED);
        MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, count_deletion, &key, NULL);
        MPI_Win_set_attr(win, key, &deletions);
        /* The callback must see even the last access of a rank that comes late. */
        if (rank == 0) usleep(10000);
        MPI_Win_lock(MPI_LOCK_SHARED, RIGHT, 0, win);
        MPI_Put("\1", 1, MPI_BYTE, RIGHT, AT(RIGHT, 0), 1, MPI_BYTE, win);
        MPI_Win_unlock(RIGHT, win);
        close_window();
        CHECK_EQ(deletions, 1);
        MPI_Win_free_keyval(&key);
    }
}

static MPI_Info info_of(const char *key, const char *value) {
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, key, value);
    return info;
}

static const char *hint(const char *key) {
    static char value[64];
    int room = sizeof value, found;
    MPI_Info info;
    MPI_Win_get_info(win, &info);
    MPI_Info_get_string(info, key, &room, value, &found);
    MPI_Info_free(&info);
    return found ? value : "absent";
}

static void hints(void) {
    MPI_Info info = info_of("accumulate_ordering", "rar,waw");
    MPI_Info_set(info, "same_size", "perhaps");
    MPI_Info_set(info, "colour", "red");
    MPI_Info_set(info, "mpi_minimum_memory_alignment", "1048576");
    open_window_with(ALLOCATED, 100, rank, info);
    CHECK_EQ((uintptr_t)part % MIB, 0);
    CHECK_TEXT(hint("accumulate_ordering"), "rar,waw");
    CHECK_TEXT(hint("same_size"), "false");
    CHECK_TEXT(hint("colour"), "absent");
    MPI_Info_set(info, "accumulate_ordering", "none");
    MPI_Win_set_info(win, info);
    CHECK_TEXT(hint("accumulate_ordering"), "none");
    unsigned char seen[100];
    begin(FENCE);
    MPI_Get(seen, 100, MPI_BYTE, RIGHT, 0, 100, MPI_BYTE, win);
    end(FENCE);
    CHECK_EACH_BYTE(seen, 100, RIGHT);
    close_window();
    MPI_Info_free(&info);
}

/* The ranks are in reverse, each has its own unit, and the first has no memory. */
static void uneven_parts(void) {
    MPI_Comm reversed;
    int me = ranks - 1 - rank, *ints = calloc(me * ranks + 1, sizeof *ints);
    MPI_Comm_split(WORLD, 0, me, &reversed);
    MPI_Win_create(me ? ints : NULL, me * ranks * sizeof *ints, me ? me * sizeof *ints : 1, MPI_INFO_NULL, reversed, &win);
    MPI_Comm_free(&reversed);
    MPI_Group all;
    MPI_Win_get_group(win, &all);
    MPI_Win_post(all, 0, win);
    MPI_Win_start(all, 0, win);
    for (int to = 0; to < ranks; to++) MPI_Put(&rank, to > 0, MPI_INT, to, me, to > 0, MPI_INT, win);
    MPI_Win_complete(win);
    MPI_Win_wait(win);
    for (int i = 0; i < me * ranks; i++) CHECK_EQ(ints[i], i % me ? 0 : ranks - 1 - i / me);
    MPI_Group_free(&all);
    MPI_Win_free(&win);
    free(ints);
}

static void shared_memory(void) {
    MPI_Comm host;
    int me, mates;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_rank(host, &me), MPI_Comm_size(host, &mates);
    for (int gaps = 0; gaps < 2; gaps++) {
        MPI_Info info = info_of("alloc_shared_noncontig", gaps ? "true" : "false");
        unsigned char *base, *next = NULL;
        MPI_Aint size;
        int unit;
        MPI_Win_allocate_shared(3 * me, me + 1, info, host, &part, &win);
        MPI_Win_lock_all(MPI_MODE_NOCHECK, win);
        fill_pattern(part, 3 * me, me);
        MPI_Win_sync(win), MPI_Barrier(host), MPI_Win_sync(win);
        for (int mate = 1; mate < mates; mate++, next = base + size) {
            MPI_Win_shared_query(win, mate, &size, &unit, &base);
            CHECK(size == 3 * mate && unit == mate + 1 && (gaps || !next || base == next));
            CHECK_PATTERN(base, size, mate);
        }
        MPI_Win_shared_query(win, MPI_PROC_NULL, &size, &unit, &base);
        CHECK_EQ(size, mates > 1 ? 3 : 0);
        MPI_Win_unlock_all(win);
        MPI_Win_free(&win);
        MPI_Info_free(&info);
    }
    MPI_Comm_free(&host);
}

/* Memory comes and goes during an epoch, and one datatype spans two attachments and the gap between them. */
static void attachments(void) {
    enum { TURNS = 20 };
    static int cells[TURNS][4];
    MPI_Aint own, theirs;
    MPI_Datatype ends;
    MPI_Type_vector(2, 1, 3, MPI_INT, &ends);
    MPI_Type_commit(&ends);
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
    MPI_Win_lock_all(0, win);
    for (int turn = 0; turn < TURNS; turn++) {
        int *cell = cells[turn * 7 % TURNS], values[] = {turn, rank};
        MPI_Win_attach(win, cell, sizeof(int)), MPI_Win_attach(win, cell + 3, sizeof(int));
        MPI_Get_address(cell, &own);
        MPI_Sendrecv(&own, 1, MPI_AINT, LEFT, 0, &theirs, 1, MPI_AINT, RIGHT, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Put(values, 2, MPI_INT, RIGHT, theirs, 1, ends, win);
        MPI_Win_flush(RIGHT, win), MPI_Barrier(WORLD), MPI_Win_sync(win);
        CHECK(cell[0] == turn && cell[1] == 0 && cell[2] == 0 && cell[3] == LEFT);
        if (turn % 2) MPI_Win_detach(win, cell), MPI_Win_detach(win, cell + 3);
    }
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    MPI_Type_free(&ends);
}

/* An origin follows many attachments and detachments, both a few at a time and after a long lapse. */
static void churning_attachments(void) {
    enum { CELLS = 300 };
    static int cells[CELLS][2];
    MPI_Aint own, theirs;
    MPI_Get_address(cells, &own);
    MPI_Sendrecv(&own, 1, MPI_AINT, LEFT, 0, &theirs, 1, MPI_AINT, RIGHT, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    MPI_Win_lock_all(0, win);
    for (int turn = 0; turn < 6 * CELLS; turn++) {
        int cell = turn * 7 % CELLS, attaches = turn / CELLS % 2 == 0;
        CHECK_EQ(attaches ? MPI_Win_attach(win, cells[cell], sizeof(int)) : MPI_Win_detach(win, cells[cell]), MPI_SUCCESS);
        if (turn % (turn < 2 * CELLS ? 37 : 389)) continue;
        CONTEXT("turn %d", turn);
        MPI_Barrier(WORLD);
        int code = MPI_Put(&turn, 1, MPI_INT, RIGHT, theirs + cell * sizeof *cells, 1, MPI_INT, win);
        CHECK_CLASS(code ?: MPI_Win_flush(RIGHT, win), attaches ? MPI_SUCCESS : MPI_ERR_RMA_RANGE);
        MPI_Barrier(WORLD), MPI_Win_sync(win);
        CHECK_EQ(cells[cell][0] == turn, attaches);
    }
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
}

/* The large-count form of each call that no other case makes. */
static void large_count_forms(void) {
    int64_t *words, *seen, own = rank + 1, got[3];
    MPI_Aint size, unit;
    MPI_Request requests[4];
    MPI_Win_allocate_c(4 * sizeof own, sizeof own, MPI_INFO_NULL, WORLD, &words, &win);
    for (int i = 0; i < 4; i++) words[i] = 10 * i;
    meet();
    MPI_Win_lock_all(0, win);
    MPI_Rput_c(&own, 1, MPI_INT64_T, RIGHT, 1, 1, MPI_INT64_T, win, &requests[0]);
    MPI_Rget_c(&got[0], 1, MPI_INT64_T, RIGHT, 2, 1, MPI_INT64_T, win, &requests[1]);
    MPI_Accumulate_c(&own, 1, MPI_INT64_T, RIGHT, 3, 1, MPI_INT64_T, MPI_SUM, win);
    MPI_Raccumulate_c(&own, 1, MPI_INT64_T, RIGHT, 3, 1, MPI_INT64_T, MPI_SUM, win, &requests[2]);
    MPI_Get_accumulate_c(&own, 1, MPI_INT64_T, &got[1], 1, MPI_INT64_T, RIGHT, 3, 1, MPI_INT64_T, MPI_SUM, win);
    MPI_Rget_accumulate_c(&own, 1, MPI_INT64_T, &got[2], 1, MPI_INT64_T, RIGHT, 3, 1, MPI_INT64_T, MPI_SUM, win, &requests[3]);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
    end(LOCK_ALL);
    CHECK(got[0] == 20 && got[1] == 30 + 2 * own && got[2] == 30 + 3 * own);
    CHECK(words[0] == 0 && words[1] == LEFT + 1 && words[2] == 20 && words[3] == 30 + 4 * (LEFT + 1));
    MPI_Win_free(&win);

    MPI_Win_allocate_shared_c(16, 8, MPI_INFO_NULL, MPI_COMM_SELF, &words, &win);
    MPI_Win_shared_query_c(win, 0, &size, &unit, &seen);
    CHECK(size == 16 && unit == 8 && seen == words);
    MPI_Win_free(&win);
}

static void many_windows(void) {
    enum { COUNT = 100 };
    MPI_Win windows[COUNT];
    int *cells[COUNT];
    for (int i = 0; i < COUNT; i++) {
        MPI_Win_allocate(sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, &cells[i], &windows[i]);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, RIGHT, 0, windows[i]);
    }
    for (int i = 0; i < COUNT; i++) {
        MPI_Put(&i, 1, MPI_INT, RIGHT, 0, 1, MPI_INT, windows[i]);
        MPI_Win_unlock(RIGHT, windows[i]);
    }
    MPI_Barrier(WORLD);
    for (int i = 0; i < COUNT; i++) {
        CHECK_EQ(*cells[i], i);
        MPI_Win_free(&windows[i]);
    }
}

RUN_CASES(CASE(attributes), CASE(hints), CASE(uneven_parts), CASE(shared_memory), CASE(attachments),
          CASE(churning_attachments), CASE(large_count_forms), CASE(many_windows))
