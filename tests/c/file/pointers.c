/* The two pointers, the modes of opening, sizes, hints and atomic mode. */
#include "file/client.h"
#include "file/file.h"

#include <dirent.h>
#include <pthread.h>

static void seeking(void) {
    int space[4];
    MPI_Status status;
    MPI_File file = fresh(NAME);
    view(file, 10, MPI_INT, spaced(2, MPI_INT, 20), "native");
    /* The etypes start at 10, 14, 30, 34, 50 and so on. */
    long ends[][2] = {{0, 0}, {10, 0}, {11, 1}, {14, 1}, {18, 2}, {30, 2}, {31, 3}, {50, 4}};
    for (int i = 0; i < LENGTH(ends); i++) {
        MPI_File_set_size(file, ends[i][0]);
        MPI_File_seek(file, 0, MPI_SEEK_END);
        CHECK_EQ(position_of(file), ends[i][1]);
        MPI_File_seek_shared(file, 1, MPI_SEEK_END);
        CHECK_EQ(shared_position_of(file), ends[i][1] + 1);
    }
    MPI_File_seek(file, -1, MPI_SEEK_CUR);
    MPI_File_seek_shared(file, -3, MPI_SEEK_CUR);
    MPI_File_read_at(file, 0, space, 4, MPI_INT, &status);
    MPI_File_read(file, space, 4, MPI_INT, &status);
    CHECK_EQ(count_of(&status, MPI_INT), 1);
    CHECK_EQ(position_of(file), 7);
    CHECK_EQ(shared_position_of(file), 2);
    view_in_turns(file, 1);
    CHECK_EQ(position_of(file), 0);
    CHECK_EQ(shared_position_of(file), 0);
    MPI_File_close(&file);
}

enum { RECORDS = 20, THREADS = 2 };
static MPI_File log_file;

static void *append_records(void *thread) {
    for (int i = 0; i < RECORDS; i++) {
        int record[] = {rank * THREADS + (long)thread, i};
        MPI_Request request = MPI_REQUEST_NULL;
        if (i % 2) MPI_File_write_shared(log_file, record, 2, MPI_INT, MPI_STATUS_IGNORE);
        else MPI_File_iwrite_shared(log_file, record, 2, MPI_INT, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    return NULL;
}

static void shared_records_are_neither_lost_nor_read_twice(void) {
    pthread_t other;
    int total = ranks * THREADS * RECORDS, *next = calloc(ranks * THREADS, sizeof(int));
    log_file = fresh(NAME);
    pthread_create(&other, NULL, append_records, (void *)1);
    append_records(0);
    pthread_join(other, NULL);
    settle(log_file);
    int(*records)[2] = contents(NAME, 8 * total);
    for (int i = 0; i < total; i++) CHECK_EQ(records[i][1], next[records[i][0]]++);

    MPI_File_seek_shared(log_file, 0, MPI_SEEK_SET);
    memset(next, 0, ranks * THREADS * sizeof(int));
    for (int i = 0, record[2];; i++) {
        MPI_Status status;
        MPI_Request request;
        if (i % 2) MPI_File_read_shared(log_file, record, 2, MPI_INT, &status);
        else MPI_File_iread_shared(log_file, record, 2, MPI_INT, &request), MPI_Wait(&request, &status);
        if (count_of(&status, MPI_INT) == 0) break;
        next[record[0]] += 1 << record[1];
    }
    MPI_Allreduce(MPI_IN_PLACE, next, ranks * THREADS, MPI_INT, MPI_SUM, WORLD);
    for (int i = 0; i < ranks * THREADS; i++) CHECK_EQ(next[i], (1 << RECORDS) - 1);
    MPI_File_close(&log_file);
    free(records), free(next);
}

static void the_pointer_moves_while_rank_0_is_outside_mpi(void) {
    MPI_File file = fresh(NAME);
    if (rank > 0) MPI_File_write_shared(file, "x", 1, MPI_CHAR, MPI_STATUS_IGNORE);
    barrier_outside_mpi();
    CHECK_EQ(shared_position_of(file), ranks - 1);
    MPI_File_close(&file);
}

/* Rank r has r ints. */
static void ordered(void) {
    int before = rank * (rank - 1) / 2, total = ranks * (ranks - 1) / 2, data[2][ranks], space[2][ranks];
    MPI_Status status;
    MPI_File file = fresh(NAME);
    view(file, 0, MPI_INT, spaced(1, MPI_INT, 4), "native");
    for (int i = 0; i < rank; i++) data[0][i] = before + i, data[1][i] = total + before + i;
    MPI_File_write_ordered(file, data[0], rank, MPI_INT, &status);
    MPI_File_write_ordered_begin(file, data[1], rank, MPI_INT);
    MPI_File_write_ordered_end(file, data[1], &status);
    CHECK_EQ(count_of(&status, MPI_INT), rank);
    CHECK_EQ(shared_position_of(file), 2 * total);
    int *all = contents(NAME, 8 * total);
    for (int i = 0; i < 2 * total; i++) CHECK_EQ(all[i], i);
    MPI_File_seek_shared(file, 0, MPI_SEEK_SET);
    MPI_File_read_ordered_begin(file, space[0], rank, MPI_INT);
    MPI_File_read_ordered_end(file, space[0], &status);
    MPI_File_read_ordered(file, space[1], rank, MPI_INT, &status);
    CHECK(!memcmp(data[0], space[0], 4 * rank) && !memcmp(data[1], space[1], 4 * rank));
    CHECK_EQ(position_of(file), 0);
    MPI_File_close(&file);
    free(all);
}

static void appending_only_places_the_pointers(void) {
    set_contents(NAME, "abc", 3);
    MPI_File file = open_with(NAME, MPI_MODE_WRONLY | MPI_MODE_APPEND | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL);
    CHECK_EQ(position_of(file), 3);
    CHECK_EQ(shared_position_of(file), 3);
    MPI_File_write_all(file, "d", 1, MPI_CHAR, MPI_STATUS_IGNORE);
    MPI_File_write_at_all(file, 0, "A", 1, MPI_CHAR, MPI_STATUS_IGNORE);
    check_contents(NAME, "Abcd", 4);
    MPI_File_close(&file);
}

static void sequential(void) {
    MPI_Offset offset;
    int amode = MPI_MODE_CREATE | MPI_MODE_WRONLY | MPI_MODE_SEQUENTIAL | MPI_MODE_DELETE_ON_CLOSE;
    MPI_File file = returning(open_with(NAME, amode, MPI_INFO_NULL));
    CHECK_EQ(MPI_File_write_ordered(file, "abc", rank == 0 ? 3 : 0, MPI_CHAR, MPI_STATUS_IGNORE), MPI_SUCCESS);
    CHECK_CLASS(MPI_File_set_view(file, 0, MPI_CHAR, MPI_CHAR, "native", MPI_INFO_NULL), MPI_ERR_ARG);
    view(file, MPI_DISPLACEMENT_CURRENT, MPI_CHAR, spaced(1, MPI_CHAR, 2), "native");
    if (rank == ranks - 1) MPI_File_write_shared(file, "de", 2, MPI_CHAR, MPI_STATUS_IGNORE);
    CHECK_CLASS(MPI_File_write(file, "x", 1, MPI_CHAR, MPI_STATUS_IGNORE), MPI_ERR_UNSUPPORTED_OPERATION);
    CHECK_CLASS(MPI_File_write_at_all(file, 0, "x", 1, MPI_CHAR, MPI_STATUS_IGNORE), MPI_ERR_UNSUPPORTED_OPERATION);
    CHECK_CLASS(MPI_File_seek(file, 0, MPI_SEEK_SET), MPI_ERR_UNSUPPORTED_OPERATION);
    CHECK_CLASS(MPI_File_seek_shared(file, 0, MPI_SEEK_SET), MPI_ERR_UNSUPPORTED_OPERATION);
    CHECK_CLASS(MPI_File_get_position(file, &offset), MPI_ERR_UNSUPPORTED_OPERATION);
    CHECK_CLASS(MPI_File_set_size(file, 0), MPI_ERR_UNSUPPORTED_OPERATION);
    settle(file);
    check_contents(NAME, "abcd\0e", 6);
    MPI_File_close(&file);
}

static int entries_in(const char *folder) {
    int entries = -2;
    DIR *listing = opendir(folder);
    while (readdir(listing)) entries++;
    closedir(listing);
    return entries;
}

/* Neither a change of directory nor freeing the communicator matters. */
static void nothing_is_left_behind(void) {
    MPI_Comm comm;
    MPI_File file;
    CHECK(mkdir("folder", 0700) == 0 || errno == EEXIST);
    MPI_Comm_dup(WORLD, &comm);
    CHECK_EQ(MPI_File_open(comm, "ufs:folder/a: b", FRESH, MPI_INFO_NULL, &file), MPI_SUCCESS);
    MPI_Comm_free(&comm);
    MPI_File_write_shared(file, "x", 1, MPI_CHAR, MPI_STATUS_IGNORE);
    CHECK(chdir("folder") == 0 && access("a: b", F_OK) == 0);
    CHECK_EQ(entries_in("."), 1);
    CHECK_EQ(MPI_File_close(&file), MPI_SUCCESS);
    CHECK_EQ(entries_in("."), 0);
    CHECK(chdir("..") == 0);
}

static void sizes(void) {
    MPI_File file = fresh(NAME);
    MPI_File_write_all(file, "abcd", 4, MPI_CHAR, MPI_STATUS_IGNORE);
    MPI_File_preallocate(file, 0);
    MPI_File_preallocate(file, 2);
    CHECK_EQ(size_of(file), 4);
    MPI_File_preallocate(file, 6);
    check_contents(NAME, "abcd\0\0", 6);
    MPI_File_set_size(file, 1);
    MPI_File_set_size(file, 3);
    MPI_File_sync(file);
    check_contents(NAME, "a\0\0", 3);
    CHECK_EQ(position_of(file), 4);
    MPI_File_close(&file);
}

static void hints_are_taken_or_ignored(void) {
    struct stat facts;
    MPI_File file = open_with(NAME, FRESH,
                              hints("cb_buffer_size", " 10000 ", "striping_unit", "4096", "romio_cb_read", "DISABLE",
                                    "cb_nodes", "1", "cb_config_list", "*:*", "file_perm", "0600", NULL));
    MPI_Info nonsense = hints("cb_buffer_size", "0", "cb_nodes", "-3", "romio_cb_read", "perhaps", NULL);
    MPI_File_set_info(file, nonsense);
    CHECK_TEXT(hint_of(file, "cb_buffer_size"), "8192");
    CHECK_TEXT(hint_of(file, "cb_nodes"), "1");
    CHECK_TEXT(hint_of(file, "romio_cb_read"), "disable");
    CHECK_TEXT(hint_of(file, "cb_config_list"), "absent");
    CHECK_TEXT(hint_of(file, "filename"), NAME);
    CHECK_TEXT(hint_of(file, "ferry_sync_on_close"), "true");
    CHECK(stat(NAME, &facts) == 0);
    CHECK_EQ(facts.st_mode & 0777, 0600);
    MPI_File_close(&file);
    MPI_Info_free(&nonsense);
}

/* Every rank writes the same scattered ints, and no read may see two writes mixed. */
static void atomic_mode(void) {
    enum { COUNT = 200 };
    int data[COUNT], flag;
    MPI_File file = open_with(NAME, FRESH, hints("romio_ds_read", "disable", NULL));
    view(file, 0, MPI_INT, spaced(1, MPI_INT, 8), "native");
    MPI_File_set_atomicity(file, rank + 1);
    MPI_File_get_atomicity(file, &flag);
    CHECK_EQ(flag, 1);
    for (int turn = 0; turn < 2 * FORMS; turn++) {
        for (int i = 0; i < COUNT; i++) data[i] = turn * ranks + rank;
        write_by(turn / 2, file, 0, data, COUNT, MPI_INT, MPI_STATUS_IGNORE);
        read_by(turn % 4, file, 0, data, COUNT, MPI_INT, MPI_STATUS_IGNORE);
        for (int i = 0; i < COUNT; i++) CHECK_EQ(data[i], data[0]);
    }
    MPI_File_close(&file);
}

RUN_CASES_AT_LEVEL(MPI_THREAD_MULTIPLE, CASE(seeking), CASE(shared_records_are_neither_lost_nor_read_twice),
                   CASE(the_pointer_moves_while_rank_0_is_outside_mpi), CASE(ordered),
                   CASE(appending_only_places_the_pointers), CASE(sequential), CASE(nothing_is_left_behind),
                   CASE(sizes), CASE(hints_are_taken_or_ignored), CASE(atomic_mode))
