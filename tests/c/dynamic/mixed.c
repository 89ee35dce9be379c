/* A job spawns two others, one after the other, and all three become one communicator. The two spawned jobs never
 * connect to each other directly. Everything must then work as it does within one job. */
#include "family.h"

static int job;

static void check_collectives(MPI_Comm comm) {
    int me = rank_in(comm), size = peers_in(comm);
    check_all_pairs(comm, 200 * KIB);
    /* Enough calls for each job's ranks to take to shared memory. */
    for (int round = 0; round < 20; round++) {
        int sum = -1, word = me;
        MPI_Allreduce(&me, &sum, 1, MPI_INT, MPI_SUM, comm);
        CHECK_EQ(sum, size * (size - 1) / 2);
        MPI_Bcast(&word, 1, MPI_INT, round % size, comm);
        CHECK_EQ(word, round % size);
    }
}

static void check_and_free(MPI_Comm comm) {
    if (comm == MPI_COMM_NULL) return;
    check_all_pairs(comm, 8);
    MPI_Comm_free(&comm);
}

static void check_constructors(MPI_Comm all) {
    int me = rank_in(all), size = peers_in(all), least, most;
    MPI_Comm made, half, across;
    MPI_Group everyone, ends;
    MPI_Comm_group(all, &everyone);
    MPI_Group_incl(everyone, 3, (int[]){size - 1, 0, size / 2}, &ends);
    MPI_Comm_create(all, ends, &made), check_and_free(made);
    MPI_Comm_create_group(all, ends, 7, &made), check_and_free(made);
    MPI_Comm_create_from_group(everyone, "all", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &made), check_and_free(made);

    MPI_Comm_split(all, me % 2, -me, &half);
    int last_of_other = (size - 1) % 2 == me % 2 ? size - 2 : size - 1;
    MPI_Intercomm_create(half, 0, all, last_of_other, 3, &across);
    MPI_Comm_split(across, 0, me, &made), check_and_free(made);
    MPI_Intercomm_merge(across, 0, &made), check_and_free(made);
    check_and_free(across), check_and_free(half);

    MPI_Comm_split_type(all, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &made);
    MPI_Allreduce(&job, &least, 1, MPI_INT, MPI_MIN, made);
    MPI_Allreduce(&job, &most, 1, MPI_INT, MPI_MAX, made);
    CHECK_EQ(least, most);
    MPI_Comm_free(&made);
}

static void check_window(MPI_Comm all) {
    int me = rank_in(all), size = peers_in(all), *cells;
    MPI_Win window;
    MPI_Win_allocate(2 * sizeof *cells, sizeof *cells, MPI_INFO_NULL, all, &cells, &window);
    cells[0] = cells[1] = 0;
    MPI_Win_fence(0, window);
    MPI_Put(&me, 1, MPI_INT, size - 1 - me, 0, 1, MPI_INT, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    CHECK_EQ(cells[0], size - 1 - me);
    for (int target = 0; target < size; target++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, window);
        MPI_Accumulate(&me, 1, MPI_INT, target, 1, 1, MPI_INT, MPI_SUM, window);
        MPI_Win_unlock(target, window);
    }
    MPI_Barrier(all);
    MPI_Win_lock(MPI_LOCK_SHARED, me, 0, window);
    CHECK_EQ(cells[1], size * (size - 1) / 2);
    MPI_Win_unlock(me, window);
    MPI_Win_free(&window);
}

static void check_file(MPI_Comm all) {
    int me = rank_in(all), size = peers_in(all), got[64];
    MPI_File file;
    int mode = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE;
    CHECK_EQ(MPI_File_open(all, "ranks", mode, MPI_INFO_NULL, &file), MPI_SUCCESS);
    MPI_File_write_ordered(file, &me, 1, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_sync(file), MPI_Barrier(all), MPI_File_sync(file);
    memset(got, -1, sizeof got);
    MPI_File_read_at_all(file, 0, got, size, MPI_INT, MPI_STATUS_IGNORE);
    for (int at = 0; at < size; at++) CHECK_EQ(got[at], at);
    MPI_File_close(&file);
}

int main(int argc, char **argv) {
    start();
    job = argc > 1 ? atoi(argv[1]) : 0;
    MPI_Comm first = job ? parent() : spawn("1", 2, WORLD), second = job ? first : spawn("2", 2, WORLD);
    /* The second job joins the merger of the other two, with rank 0 of the parents as the bridge. */
    MPI_Comm merged = WORLD, across, all;
    if (job < 2) MPI_Intercomm_merge(first, job, &merged);
    MPI_Intercomm_create(merged, 0, second, 0, 1, &across);
    check_all_pairs(across, 8);
    MPI_Intercomm_merge(across, job == 2, &all);
    CHECK_EQ(rank_in(all), job ? peers_in(all) - 6 + 2 * job + rank : rank);

    check_collectives(all);
    check_constructors(all);
    check_window(all);
    check_file(all);
    MPI_Comm_disconnect(&all);
    return job ? MPI_Finalize() : finish();
}
