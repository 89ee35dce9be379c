/* Mistakes in one-sided calls, on three ranks. Rank 0 is the target. */
#include "twins.h"

static int memory[16], out[8], in[8];
static MPI_Win win;

static void create(void) { MPI_Win_create(memory, sizeof memory, sizeof(int), MPI_INFO_NULL, WORLD, &win); }

static void create_and_fence(void) { create(), MPI_Win_fence(0, win); }

static void fence_and_free(void) { MPI_Win_fence(0, win), MPI_Win_free(&win); }

static MPI_Group new_group(int member) {
    MPI_Group all, one;
    MPI_Comm_group(WORLD, &all);
    MPI_Group_incl(all, 1, &member, &one);
    MPI_Group_free(&all);
    return one;
}

static void types(void) {
    MPI_Datatype blocks = new_blocks(3);
    create_and_fence();
    if (rank == 1) MPI_Put(out, 4, wrong ? MPI_FLOAT : MPI_INT, 0, 0, 1, blocks, win);  // types
    fence_and_free();
    MPI_Type_free(&blocks);
}

static void self_overlapping(void) {
    MPI_Datatype blocks = new_blocks(wrong ? 1 : 2);
    create_and_fence();
    if (rank == 1) MPI_Put(out, 4, MPI_INT, 0, 0, 1, blocks, win);  // self_overlapping
    fence_and_free();
    MPI_Type_free(&blocks);
}

static void two_puts(void) {
    MPI_Datatype blocks = new_blocks(4);
    create_and_fence();
    if (rank == 1) MPI_Put(out, 4, MPI_INT, 0, 0, 1, blocks, win);  // two_puts
    if (rank == 2) MPI_Put(out, 2, MPI_INT, 0, wrong ? 3 : 2, 2, MPI_INT, win);  // two_puts
    fence_and_free();
    MPI_Type_free(&blocks);
}

static void put_and_get(void) {
    create_and_fence();
    if (rank == 1) MPI_Put(out, 1, MPI_INT, 0, 0, 1, MPI_INT, win);  // put_and_get
    if (!wrong) MPI_Win_fence(0, win);
    if (rank != 1) MPI_Get(in, 1, MPI_INT, 0, 0, 1, MPI_INT, win);  // put_and_get
    fence_and_free();
}

static void updates(void) {
    MPI_Datatype type = wrong ? MPI_FLOAT : MPI_INT;
    create_and_fence();
    if (rank == 1) MPI_Accumulate(out, 2, MPI_INT, 0, 0, 2, MPI_INT, MPI_SUM, win);  // updates
    if (rank == 2) MPI_Fetch_and_op(out, in, type, 0, 1, MPI_SUM, win);  // updates
    fence_and_free();
}

static void posted(void) {
    MPI_Group target = new_group(0), all, origins;
    MPI_Comm_group(WORLD, &all);
    MPI_Group_difference(all, target, &origins);
    create();
    for (int round = 0; round < 3; round++) {
        if (rank == 0) MPI_Win_post(origins, 0, win), MPI_Win_wait(win);
        if (rank > 0) MPI_Win_start(target, 0, win);
        if (rank == 1) MPI_Put(out, 1, MPI_INT, 0, round, 1, MPI_INT, win);  // posted
        if (rank == 2) MPI_Get(in, 1, MPI_INT, 0, round + !wrong, 1, MPI_INT, win);  // posted
        if (rank > 0) MPI_Win_complete(win);
    }
    MPI_Win_free(&win);
    MPI_Group_free(&target), MPI_Group_free(&all), MPI_Group_free(&origins);
}

/* A local flush completes a get, but not a put. */
static void unflushed(void) {
    create();
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
    MPI_Get(in, 1, MPI_INT, 0, 0, 1, MPI_INT, win);
    MPI_Win_flush_local(0, win);
    MPI_Put(in, 1, MPI_INT, 0, 0, 1, MPI_INT, win);  // unflushed
    MPI_Win_flush_local_all(win);
    if (!wrong) MPI_Win_flush(0, win);
    MPI_Get(in, 1, MPI_INT, 0, 0, 1, MPI_INT, win);  // unflushed
    MPI_Win_unlock(0, win);
    MPI_Win_free(&win);
}

static void shared_locks(void) {
    create();
    MPI_Win_lock_all(0, win);
    if (rank == 1) MPI_Put(out, 1, MPI_INT, 0, 0, 1, MPI_INT, win);  // shared_locks
    if (!wrong) MPI_Win_flush_all(win);
    MPI_Barrier(WORLD);
    if (rank == 2) MPI_Put(out, 1, MPI_INT, 0, 0, 1, MPI_INT, win);  // shared_locks
    MPI_Barrier(WORLD);
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
}

static void changed(void) {
    create_and_fence();
    MPI_Put(out, 1, MPI_INT, 0, rank, 1, MPI_INT, win);  // changed
    out[!wrong]++;
    MPI_Win_fence(0, win);  // changed
    out[0]++;
    MPI_Win_free(&win);
}

/* Either a wait or a flush gives the buffer back. */
static void changed_before_wait(void) {
    MPI_Request request;
    create();
    MPI_Win_lock_all(0, win);
    MPI_Rput(out, 1, MPI_INT, 0, rank, 1, MPI_INT, win, &request);  // changed_before_wait
    if (!wrong) MPI_Win_flush(0, win);
    out[0]++;
    MPI_Wait(&request, IGNORE);  // changed_before_wait
    MPI_Rget(out, 1, MPI_INT, 0, 4 + rank, 1, MPI_INT, win, &request), MPI_Wait(&request, IGNORE);
    MPI_Rput(out, 1, MPI_INT, 0, 4 + rank, 1, MPI_INT, win, &request), MPI_Wait(&request, IGNORE);
    out[0]++;
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
}

static void overlapping(void) {
    create_and_fence();
    MPI_Get(in, 2, MPI_INT, 0, 0, 2, MPI_INT, win);  // overlapping
    MPI_Get(in + (wrong ? 1 : 2), 2, MPI_INT, 1, 0, 2, MPI_INT, win);  // overlapping
    fence_and_free();
}

static void no_put(void) {
    create();
    MPI_Win_fence(rank == !wrong ? MPI_MODE_NOPUT : 0, win);  // no_put
    if (rank == 2) MPI_Put(out, 1, MPI_INT, 0, 0, 1, MPI_INT, win);  // no_put
    if (rank == 2) MPI_Get(in, 1, MPI_INT, 1, 0, 1, MPI_INT, win);
    fence_and_free();
}

/* Another rank's put is no store. */
static void no_store(void) {
    create();
    MPI_Win_fence(0, win);  // no_store
    if (wrong) memory[rank]++;
    else out[0]++, MPI_Put(out, 1, MPI_INT, 0, rank, 1, MPI_INT, win);
    MPI_Win_fence(MPI_MODE_NOSTORE, win);  // no_store
    MPI_Win_free(&win);
}

static void no_precede(void) {
    create_and_fence();
    if (rank == 1) MPI_Get(in, 1, MPI_INT, 0, 0, 1, MPI_INT, win);  // no_precede
    if (!wrong) MPI_Win_fence(0, win);
    MPI_Win_fence(MPI_MODE_NOPRECEDE, win);  // no_precede
    MPI_Win_free(&win);
}

static void no_succeed(void) {
    create();
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);  // no_succeed
    if (!wrong) MPI_Win_lock_all(0, win);
    MPI_Get(in, 1, MPI_INT, 0, 0, 1, MPI_INT, win);  // no_succeed
    if (!wrong) MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
}

static void not_all(void) {
    create();
    if (rank < 2) MPI_Win_fence(MPI_MODE_NOPRECEDE, win);  // not_all
    else MPI_Win_fence(wrong ? 0 : MPI_MODE_NOPRECEDE | MPI_MODE_NOPUT, win);  // not_all
    MPI_Win_free(&win);
}

static void unchecked_lock(void) {
    create();
    if (rank == 1) MPI_Win_lock(wrong ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED, 0, 0, win);  // unchecked_lock
    if (rank == 2) MPI_Win_lock(MPI_LOCK_SHARED, 0, MPI_MODE_NOCHECK, win);  // unchecked_lock
    MPI_Barrier(WORLD);
    if (rank > 0) MPI_Win_unlock(0, win);
    MPI_Win_free(&win);
}

static void unchecked_start(void) {
    MPI_Group other = new_group(!rank);
    create();
    if (rank == 0 && !wrong) MPI_Win_post(other, MPI_MODE_NOCHECK, win);
    MPI_Barrier(WORLD);
    if (rank == 1) MPI_Win_start(other, MPI_MODE_NOCHECK, win);  // unchecked_start
    if (rank == 1) MPI_Win_complete(win);
    if (rank == 0 && !wrong) MPI_Win_wait(win);
    MPI_Win_free(&win);
    MPI_Group_free(&other);
}

static void unchecked_post(void) {
    MPI_Group other = new_group(!rank);
    create();
    if (rank == 0) MPI_Win_post(other, MPI_MODE_NOCHECK, win);  // unchecked_post
    MPI_Barrier(WORLD);
    if (rank == 1) MPI_Win_start(other, wrong ? 0 : MPI_MODE_NOCHECK, win);  // unchecked_post
    if (rank == 1) MPI_Win_complete(win);
    if (rank == 0) MPI_Win_wait(win);
    MPI_Win_free(&win);
    MPI_Group_free(&other);
}

/* A page that cannot be read may be in a window. */
static void unmapped(void) {
    long page = sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, 3 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (wrong) munmap(pages + page, page);
    MPI_Win_create(pages, 3 * page, 1, MPI_INFO_NULL, WORLD, &win);  // unmapped
    fence_and_free();
}

/* Would take minutes if each access were compared with every other. */
static void many_accesses(void) {
    enum { MANY = 20000 };
    int *base;
    MPI_Win_allocate(2 * MANY * sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, &base, &win);
    MPI_Win_fence(0, win);
    for (int i = 0; i < MANY && rank == 0; i++) {
        MPI_Put(out, 1, MPI_INT, 0, 2 * i + 1, 1, MPI_INT, win);
        MPI_Accumulate(out, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_SUM, win);
    }
    fence_and_free();
}

RUN_CASES(CASE(types), CASE(self_overlapping), CASE(two_puts), CASE(put_and_get), CASE(updates), CASE(posted),
          CASE(unflushed), CASE(shared_locks), CASE(changed), CASE(changed_before_wait), CASE(overlapping), CASE(no_put),
          CASE(no_store), CASE(no_precede), CASE(no_succeed), CASE(not_all), CASE(unchecked_lock), CASE(unchecked_start),
          CASE(unchecked_post), CASE(unmapped), CASE(many_accesses))
