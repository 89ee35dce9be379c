/* What MPI promises, where each host has a cache of its own. Run it on two hosts or more, with rank 0 alone on its. */
#include "file/client.h"
#include "file/file.h"

#include <linux/magic.h>
#include <sys/vfs.h>

enum { SIZE = 6000, KEPT = MPI_MODE_CREATE | MPI_MODE_RDWR };

static void write_pattern(MPI_File file, MPI_Offset at, int bytes, long seed) {
    unsigned char *data = new_pattern(bytes, seed);
    MPI_File_write_at(file, at, data, bytes, MPI_BYTE, MPI_STATUS_IGNORE);
    free(data);
}

/* The view must hold just these bytes. */
#define CHECK_HOLDS(file, bytes, seed)                                      \
    do {                                                                    \
        MPI_Status status;                                                  \
        unsigned char *space = new_blank(bytes);                            \
        MPI_File_read_at(file, 0, space, (bytes) + 1, MPI_BYTE, &status);   \
        CHECK_EQ(count_of(&status, MPI_BYTE), bytes);                       \
        CHECK_PATTERN(space, bytes, seed);                                  \
        free(space);                                                        \
    } while (0)

static int open_alone(const char *name, int amode, MPI_File *file) {
    int code = MPI_File_open(MPI_COMM_SELF, name, amode, MPI_INFO_NULL, file);
    if (code == MPI_SUCCESS) MPI_File_set_errhandler(*file, MPI_ERRORS_ARE_FATAL);
    return code;
}

/* Rank 0 writes, by turns over the same bytes and beyond them. */
static void follow_rank_0(MPI_File writer, MPI_File reader) {
    for (int turn = 0; turn < 6; turn++) {
        CONTEXT("turn %d", turn);
        if (rank == 0) write_pattern(writer, 0, SIZE * (1 + turn / 2), turn);
        MPI_File_sync(writer), MPI_Barrier(WORLD), MPI_File_sync(reader);
        CHECK_HOLDS(reader, SIZE * (1 + turn / 2), turn);
        MPI_Barrier(WORLD);
    }
}

static void sync_barrier_sync(void) {
    MPI_File file = fresh(NAME);
    follow_rank_0(file, file);
    MPI_File_close(&file);
}

static void sync_reaches_an_open_that_only_reads(void) {
    MPI_File writer = fresh(NAME), reader;
    CHECK_EQ(open_alone(NAME, MPI_MODE_RDONLY, &reader), MPI_SUCCESS);
    follow_rank_0(writer, reader);
    MPI_File_close(&reader), MPI_File_close(&writer);
}

static void atomic_mode_needs_no_sync(void) {
    MPI_File file = fresh(NAME);
    if (rank == 1) write_pattern(file, 0, 100, -1);
    MPI_File_set_atomicity(file, 1);
    CHECK_HOLDS(file, 100, -1);
    for (int turn = 0; turn < 6; turn++) {
        CONTEXT("turn %d", turn);
        MPI_Barrier(WORLD);
        if (rank == turn % ranks) write_pattern(file, 0, SIZE * (1 + turn / 2), turn);
        MPI_Barrier(WORLD);
        if (turn == 2) CHECK_EQ(size_of(file), 2 * SIZE);
        CHECK_HOLDS(file, SIZE * (1 + turn / 2), turn);
    }
    MPI_File_close(&file);
}

/* Each rank has the whole page in its cache before the others write to it. */
static void neighbours_in_one_page_survive(void) {
    MPI_File file = fresh(NAME);
    if (rank == 0) write_pattern(file, 0, 40 * ranks, 1);
    MPI_File_sync(file), MPI_Barrier(WORLD), MPI_File_sync(file);
    CHECK_HOLDS(file, 40 * ranks, 1);
    MPI_Barrier(WORLD);
    unsigned char *wanted = new_pattern(40 * ranks, 2);
    for (int at = 2 * rank; at < 40 * ranks; at += 2 * ranks)
        MPI_File_write_at(file, at, wanted + at, 2, MPI_BYTE, MPI_STATUS_IGNORE);
    MPI_File_sync(file), MPI_Barrier(WORLD), MPI_File_sync(file);
    CHECK_HOLDS(file, 40 * ranks, 2);
    MPI_File_close(&file);
    free(wanted);
}

/* Each rank opens the file by itself, and all write to one page at the same moment. */
static void separate_opens_share_a_page(void) {
    enum { TURNS = 10 };
    MPI_File file = fresh(NAME), own;
    CHECK_EQ(open_alone(NAME, MPI_MODE_RDWR, &own), MPI_SUCCESS);
    unsigned char *wanted = new_pattern(2 * TURNS * ranks, 3);
    is_far = 1;
    for (int at = 2 * rank; at < 2 * TURNS * ranks; at += 2 * ranks) {
        MPI_Barrier(WORLD);
        MPI_File_write_at(own, at, wanted + at, 2, MPI_BYTE, MPI_STATUS_IGNORE);
    }
    is_far = 0;
    MPI_File_close(&own), MPI_Barrier(WORLD), MPI_File_sync(file);
    CHECK_HOLDS(file, 2 * TURNS * ranks, 3);
    MPI_File_close(&file);
    free(wanted);
}

static void the_programs_own_lock_holds_up_no_write(void) {
    MPI_File file = fresh(NAME);
    int descriptor = rank == 0 ? open(NAME, O_RDWR) : -1;
    if (rank == 0) CHECK(lockf(descriptor, F_LOCK, 0) == 0);
    MPI_Barrier(WORLD);
    if (rank == 1) write_pattern(file, 0, SIZE, 1);
    MPI_Barrier(WORLD);
    if (rank == 0) close(descriptor);
    MPI_File_sync(file), MPI_Barrier(WORLD), MPI_File_sync(file);
    CHECK_HOLDS(file, SIZE, 1);
    MPI_File_close(&file);
}

static void shared_records_survive(void) {
    int sum = 0, record;
    MPI_Status status;
    MPI_File file = fresh(NAME);
    for (int i = 0; i < 10; i++) {
        MPI_File_write_shared(file, &(int){1 + rank}, 1, MPI_INT, MPI_STATUS_IGNORE);
        MPI_Barrier(WORLD);
    }
    MPI_File_seek_shared(file, -40 * ranks, MPI_SEEK_END);
    CHECK_EQ(shared_position_of(file), 0);
    while (MPI_File_read_shared(file, &record, 1, MPI_INT, &status), count_of(&status, MPI_INT)) sum += record;
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, WORLD);
    CHECK_EQ(sum, 10 * ranks * (ranks + 1) / 2);
    MPI_File_close(&file);
}

/* A rank's own accesses keep their order with no sync, although rank 0 carries out the collective ones. */
static void own_bytes_pass_through_an_aggregator(void) {
    enum { OWN = 400 };
    MPI_File file = open_with(NAME, FRESH, hints("cb_nodes", "1", "romio_cb_read", "enable", "romio_cb_write", "enable", NULL));
    view(file, 4 * rank, MPI_BYTE, spaced(4, MPI_BYTE, 4 * ranks), "native");
    for (enum form form = AT_ALL; form < FORMS; form++) {
        CONTEXT("form %d", form);
        unsigned char *data = new_pattern(OWN, 100 * rank + form), *space = new_blank(OWN);
        write_pattern(file, 0, OWN, -1);
        write_by(form, file, 0, data, OWN, MPI_BYTE, MPI_STATUS_IGNORE);
        CHECK_HOLDS(file, OWN, 100 * rank + form);
        if (rank > 0) write_pattern(file, 0, OWN, 1000 + form);
        read_by(form, file, 0, space, OWN, MPI_BYTE, MPI_STATUS_IGNORE);
        CHECK_PATTERN(space, OWN, rank > 0 ? 1000 + form : form);
        free(data), free(space);
    }
    MPI_File_close(&file);
}

static void a_collective_write_is_seen_when_it_ends(void) {
    MPI_File file = open_with(NAME, FRESH, hints("collective_buffering", "false", NULL));
    for (int turn = 0; turn < 4; turn++) {
        unsigned char *data = new_pattern(SIZE, turn);
        MPI_File_write_at_all(file, 0, data, rank == 1 ? SIZE : 0, MPI_BYTE, MPI_STATUS_IGNORE);
        CHECK_HOLDS(file, SIZE, turn);
        MPI_Barrier(WORLD);
        free(data);
    }
    MPI_File_close(&file);
}

static void resizing_follows_earlier_writes(void) {
    MPI_File file = fresh(NAME);
    if (rank == 1) write_pattern(file, 0, SIZE, 1);
    MPI_File_set_size(file, 100);
    CHECK_HOLDS(file, 100, 1);
    MPI_Barrier(WORLD);
    if (rank == 1) write_pattern(file, 0, 3 * SIZE, 1);
    MPI_File_preallocate(file, 2 * SIZE);
    CHECK_HOLDS(file, 3 * SIZE, 1);
    MPI_File_close(&file);
}

static void a_later_open_sees_every_write(void) {
    for (int turn = 0; turn < 4; turn++) {
        CONTEXT("turn %d", turn);
        MPI_File file = open_with(NAME, KEPT, hints("ferry_sync_on_close", "false", NULL));
        if (rank == 0) write_pattern(file, 0, SIZE * (1 + turn / 2), turn);
        MPI_File_close(&file);
        file = open_with(NAME, MPI_MODE_RDONLY, MPI_INFO_NULL);
        CHECK_HOLDS(file, SIZE * (1 + turn / 2), turn);
        MPI_File_close(&file);
    }
}

static void look_in_vain(const char *name) {
    MPI_File file;
    CHECK_CLASS(open_alone(name, MPI_MODE_RDONLY, &file), MPI_ERR_NO_SUCH_FILE);
    MPI_Barrier(WORLD);
}

static void a_new_file_is_found_after_a_failed_lookup(void) {
    for (int turn = 0; turn < 2; turn++) {
        look_in_vain(NAME);
        within_one_tick = turn;
        MPI_File file = fresh(NAME);
        within_one_tick = 0;
        MPI_File_close(&file);
    }
}

/* As when the name leads to a disk of the host's own. */
static void a_host_that_lacks_the_file_makes_none(void) {
    MPI_File file;
    for (has_rival = 0; has_rival < 2; has_rival++) {
        CHECK_CLASS(MPI_File_open(WORLD, rank > 0 ? "elsewhere" : NAME, KEPT, MPI_INFO_NULL, &file), MPI_ERR_NO_SUCH_FILE);
        CHECK(access("elsewhere", F_OK) != 0);
        MPI_Barrier(WORLD);
    }
    has_rival = 0;
}

/* FUSE cannot be made to forget a look-up. */
static void another_ranks_file_is_found_after_a_failed_lookup(void) {
    MPI_File file;
    struct statfs facts;
    if (is_on("fuse") || (statfs(".", &facts) == 0 && facts.f_type == FUSE_SUPER_MAGIC)) return;
    look_in_vain("to open");
    set_contents("to open", "", 0);
    CHECK_CLASS(open_alone("to open", MPI_MODE_RDONLY, &file), MPI_SUCCESS);
    MPI_File_close(&file);
    look_in_vain("to delete");
    set_contents("to delete", "", 0);
    if (rank == 1) CHECK_CLASS(MPI_File_delete("to delete", MPI_INFO_NULL), MPI_SUCCESS);
}

static void a_renamed_file_is_left_alone(void) {
    for (int turn = 0; turn < 2; turn++) {
        MPI_File file = open_with(NAME, KEPT, MPI_INFO_NULL);
        if (rank == 1) write_pattern(file, 0, SIZE, turn);
        MPI_File_close(&file);
        if (rank == 0 && turn == 0) CHECK(rename(NAME, "older") == 0);
    }
    for (int turn = 0; turn < 2; turn++) {
        MPI_File file = open_with(turn ? NAME : "older", MPI_MODE_RDONLY, MPI_INFO_NULL);
        CHECK_HOLDS(file, SIZE, turn);
        MPI_File_close(&file);
    }
}

RUN_CASES(CASE(sync_barrier_sync), CASE(sync_reaches_an_open_that_only_reads), CASE(atomic_mode_needs_no_sync),
          CASE(neighbours_in_one_page_survive), CASE(shared_records_survive), CASE(own_bytes_pass_through_an_aggregator),
          CASE(a_collective_write_is_seen_when_it_ends), CASE(resizing_follows_earlier_writes),
          CASE(a_later_open_sees_every_write), CASE(a_new_file_is_found_after_a_failed_lookup),
          CASE(a_host_that_lacks_the_file_makes_none), CASE(separate_opens_share_a_page),
          CASE(the_programs_own_lock_holds_up_no_write),
          CASE(another_ranks_file_is_found_after_a_failed_lookup), CASE(a_renamed_file_is_left_alone))
