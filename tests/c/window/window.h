/* A window of each kind, and an epoch of each kind, behind one set of calls. */
#ifndef WINDOW_H
#define WINDOW_H

#include "check.h"

enum kind { CREATED, ALLOCATED, DYNAMIC, SHARED };
enum epoch { FENCE, POST_START, POST_START_UNCHECKED, LOCK_SHARED, LOCK_EXCLUSIVE, LOCK_ALL, EPOCHS };

/* The open window, and this rank's part of it. Displacements count bytes. */
static MPI_Win win;
static unsigned char *part;
static enum kind win_kind;
static MPI_Aint *starts;

#define LEFT ((rank + ranks - 1) % ranks)
#define RIGHT ((rank + 1) % ranks)
#define AT(target, offset) (starts[target] + (MPI_Aint)(offset))

static inline int all_share_memory(void) {
    MPI_Comm host;
    int size;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_size(host, &size);
    MPI_Comm_free(&host);
    return size == ranks;
}

#define FOR_EACH_KIND for (int kind = 0, last_ = all_share_memory() ? SHARED : DYNAMIC; kind <= last_; kind++)

/* Lets this rank's loads and stores of its part follow everyone's accesses, and precede their next ones. */
static inline void meet(void) {
    MPI_Barrier(WORLD);
    MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, win);
    MPI_Win_sync(win);
    MPI_Win_unlock(rank, win);
    MPI_Barrier(WORLD);
}

/* Every part has `bytes` of `fill`. */
static inline void open_window_with(enum kind kind, size_t bytes, int fill, MPI_Info info) {
    MPI_Aint start = 0;
    win_kind = kind;
    if (kind == ALLOCATED) MPI_Win_allocate(bytes, 1, info, WORLD, &part, &win);
    else if (kind == SHARED) MPI_Win_allocate_shared(bytes, 1, info, WORLD, &part, &win);
    else part = new_blank(bytes);
    if (kind == CREATED) MPI_Win_create(part, bytes, 1, info, WORLD, &win);
    if (kind == DYNAMIC) {
        MPI_Win_create_dynamic(info, WORLD, &win);
        MPI_Win_attach(win, part, bytes);
        MPI_Get_address(part, &start);
    }
    starts = malloc(ranks * sizeof *starts);
    MPI_Allgather(&start, 1, MPI_AINT, starts, 1, MPI_AINT, WORLD);
    memset(part, fill, bytes);
    meet();
}

static inline void open_window(enum kind kind, size_t bytes, int fill) {
    open_window_with(kind, bytes, fill, MPI_INFO_NULL);
}

static inline void close_window(void) {
    CHECK_EQ(MPI_Win_free(&win), MPI_SUCCESS);
    CHECK(win == MPI_WIN_NULL);
    if (win_kind == CREATED || win_kind == DYNAMIC) free(part);
    free(starts);
}

static inline MPI_Group group_of(int member) {
    MPI_Group all, one;
    MPI_Win_get_group(win, &all);
    MPI_Group_incl(all, 1, &member, &one);
    MPI_Group_free(&all);
    return one;
}

/* An epoch in which each rank accesses the one on its right. */
static inline void begin(enum epoch epoch) {
    if (epoch == FENCE) {
        MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
    } else if (epoch == POST_START || epoch == POST_START_UNCHECKED) {
        int assertion = epoch == POST_START ? 0 : MPI_MODE_NOCHECK;
        MPI_Group origin = group_of(LEFT), target = group_of(RIGHT);
        MPI_Win_post(origin, assertion, win);
        if (assertion) MPI_Barrier(WORLD);
        MPI_Win_start(target, assertion, win);
        MPI_Group_free(&origin);
        MPI_Group_free(&target);
    } else {
        meet();
        if (epoch == LOCK_ALL) MPI_Win_lock_all(0, win);
        else MPI_Win_lock(epoch == LOCK_SHARED ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, RIGHT, 0, win);
    }
}

/* Afterwards, a rank may load and store its part. The active kinds get no barrier, since they must not need one. */
static inline void end(enum epoch epoch) {
    if (epoch == FENCE) {
        MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    } else if (epoch == POST_START) {
        MPI_Win_complete(win);
        MPI_Win_wait(win);
    } else if (epoch == POST_START_UNCHECKED) {
        MPI_Win_complete(win);
        for (int over = 0; !over;) MPI_Win_test(win, &over);
    } else {
        if (epoch == LOCK_ALL) MPI_Win_unlock_all(win);
        else MPI_Win_unlock(RIGHT, win);
        meet();
    }
}

/* One atomic access to a 64-bit word, complete when it returns. */
static inline int64_t fetch(MPI_Op op, int64_t operand, int target, size_t offset) {
    int64_t before;
    MPI_Fetch_and_op(&operand, &before, MPI_INT64_T, target, AT(target, offset), op, win);
    MPI_Win_flush(target, win);
    return before;
}

#endif
