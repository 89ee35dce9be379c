/* Views, in every form of access, against a model of the file. */
#include "file/client.h"
#include "file/file.h"

/* The same sequence on every rank. */
static long below(long limit) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (state >> 33) % limit;
}

static MPI_Info random_hints(void) {
    const char *sizes[] = {"61", "256", "1000", "1048576"}, *switches[] = {"automatic", "enable", "enable", "disable"};
    const char *nodes[] = {"1", "2", "99"}, *chunk = sizes[below(4)], *buffer = sizes[below(4)];
    const char *aggregate = switches[below(4)], *sieve = switches[below(4)];
    return hints("cb_buffer_size", chunk, "cb_nodes", nodes[below(3)], "romio_cb_write", aggregate, "romio_cb_read",
                 aggregate, "romio_ds_read", sieve, "ind_rd_buffer_size", buffer, "ind_wr_buffer_size", buffer, NULL);
}

/* Blocks of a tile go to ranks at random, or to no one. Each rank then writes a stretch of its view over an old
 * pattern, and reads it back after the file has been cut short. */
static void random_layouts(void) {
    enum { BLOCKS = 24, LONGEST = 90, TILES = 3, SIZE = TILES * BLOCKS * LONGEST + 50 };
    static unsigned char model[SIZE];
    static long offsets[SIZE];
    MPI_File file = fresh(NAME);
    for (int trial = 0; trial < fewer(6) * FORMS; trial++) {
        CONTEXT("trial %d", trial);
        int owners[BLOCKS], starts[BLOCKS + 1] = {0}, lengths[BLOCKS], own[BLOCKS], blocks = 0;
        int even = below(2) ? 1 + below(LONGEST) : 0, regular = below(3) == 0, disp = below(50), gaps = 1 + below(2);
        for (int b = 0; b < BLOCKS; b++) {
            owners[b] = regular ? b % ranks : below(ranks + 1);
            starts[b + 1] = starts[b] + (even ?: 1 + below(LONGEST));
            if (owners[b] == rank) own[blocks] = starts[b], lengths[blocks++] = starts[b + 1] - starts[b];
        }
        MPI_Datatype runs, tile, memory = spaced(1, MPI_BYTE, gaps);
        MPI_Info info = random_hints();
        MPI_Type_indexed(blocks, lengths, own, MPI_BYTE, &runs);
        MPI_Type_create_resized(runs, 0, starts[BLOCKS], &tile);
        MPI_File_set_info(file, info);
        view(file, disp, MPI_BYTE, tile, "native");
        fill_pattern(model, SIZE, -trial);
        set_contents(NAME, model, SIZE);
        settle(file);

        long first = 0, count = 0;
        for (int turn = 1; turn <= ranks; turn++) {
            int who = turn % ranks;
            long places = 0, seen[SIZE];
            for (int t = 0; t < TILES; t++)
                for (int b = 0; b < BLOCKS; b++)
                    for (int at = starts[b]; owners[b] == who && at < starts[b + 1]; at++)
                        seen[places++] = disp + t * starts[BLOCKS] + at;
            long skip = below(places / 2 + 1), take = below(8) ? places - skip - below(places / 4 + 1) : 0;
            for (long i = 0; i < take; i++) model[seen[skip + i]] = pattern_at(i * gaps, who);
            if (who == rank) first = skip, count = take, memcpy(offsets, seen + skip, take * sizeof *seen);
        }
        MPI_Status status;
        unsigned char *data = new_pattern(count * gaps, rank), *space = new_blank(count * gaps);
        write_by(trial % FORMS, file, first, data, count, memory, &status);
        CHECK_EQ(count_of(&status, MPI_BYTE), count);
        if (trial % 2) CHECK_EQ(position_of(file), first + count);
        settle(file);
        check_contents(NAME, model, SIZE);

        long size = below(2) ? SIZE : below(TILES * starts[BLOCKS]), there = 0;
        while (there < count && offsets[there] < size) there++;
        MPI_File_set_size(file, size);
        read_by(trial % FORMS, file, first, space, count, memory, &status);
        CHECK_EQ(count_of(&status, MPI_BYTE), there);
        CHECK_EACH_BYTE(space, count * gaps + GUARD_BYTES, at_ % gaps || at_ / gaps >= there ? BLANK : data[at_]);
        free(data), free(space);
        MPI_Type_free(&runs), MPI_Type_free(&memory), MPI_Info_free(&info);
    }
    MPI_File_close(&file);
}

/* Several rounds with no hints, from memory that has a halo. */
static void blocks_of_a_cube(void) {
    int sizes[] = {40, 100, 350}, own[] = {40, 100, 350 * (rank + 1) / ranks - 350 * rank / ranks};
    int corner[] = {0, 0, 350 * rank / ranks}, padded[] = {42, 102, own[2] + 2}, inside[] = {1, 1, 1};
    long cells = 40 * 100 * 350, bytes = 4L * padded[0] * padded[1] * padded[2];
    int(*data)[102][padded[2]] = (void *)new_blank(bytes), *space = (int *)new_blank(bytes);
    for (int x = 0; x < own[0]; x++)
        for (int y = 0; y < own[1]; y++)
            for (int z = 0; z < own[2]; z++) data[x + 1][y + 1][z + 1] = (x * 100 + y) * 350 + corner[2] + z;
    MPI_Datatype block, memory;
    MPI_Request request;
    MPI_Type_create_subarray(3, sizes, own, corner, MPI_ORDER_C, MPI_INT, &block);
    MPI_Type_create_subarray(3, padded, own, inside, MPI_ORDER_C, MPI_INT, &memory);
    MPI_File file = fresh(NAME);
    view(file, 0, MPI_INT, block, "native");
    MPI_File_write_all(file, data, 1, committed(memory), MPI_STATUS_IGNORE);
    int *all = contents(NAME, 4 * cells);
    for (long i = 0; i < cells; i++) CHECK_EQ(all[i], i);
    MPI_File_iread_at_all(file, 0, space, 1, memory, &request);
    MPI_Type_free(&memory);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(!memcmp(data, space, bytes));
    MPI_File_close(&file);
    free(data), free(space), free(all);
}

/* The rounds must skip the holes, of which there are 2^30 chunks. */
static void runs_far_apart(void) {
    int data[] = {rank, rank + 100, rank + 200}, space[3];
    MPI_Offset far = 1L << 35, offset;
    MPI_File file = open_with(NAME, FRESH, hints("cb_buffer_size", "64", "romio_cb_read", "enable", NULL));
    view(file, 4 * rank, MPI_INT, spaced(1, MPI_INT, far), "native");
    MPI_File_write_all(file, data, 3, MPI_INT, MPI_STATUS_IGNORE);
    CHECK_EQ(size_of(file), 2 * far + 4 * ranks);
    MPI_File_get_byte_offset(file, 2, &offset);
    CHECK_EQ(offset, 2 * far + 4 * rank);
    MPI_File_read_at_all(file, 0, space, 3, MPI_INT, MPI_STATUS_IGNORE);
    CHECK(!memcmp(data, space, sizeof data));
    MPI_File_close(&file);
}

/* A view that is only read may show a byte more than once. */
static void overlapping_reads(void) {
    int lengths[] = {3, 3, 1}, starts[] = {0, 2, 4};
    MPI_Datatype runs;
    MPI_Status status;
    set_contents(NAME, "abcdefgh", 8);
    MPI_File file = open_with(NAME, MPI_MODE_RDONLY | MPI_MODE_DELETE_ON_CLOSE, hints("romio_cb_read", "enable", NULL));
    if (rank == 0) MPI_Type_indexed(3, lengths, starts, MPI_CHAR, &runs);
    else runs = spaced(rank % 2 ? 3 : 2, MPI_CHAR, 2);
    view(file, 0, MPI_CHAR, runs, "native");
    for (enum form form = 0; form < FORMS; form++) {
        char text[20] = "";
        read_by(form, file, 0, text, 14, MPI_CHAR, &status);
        CHECK_TEXT(text, rank == 0 ? "abccdeefghh" : rank % 2 ? "abccdeefggh" : "abcdefgh");
        CHECK_EQ(count_of(&status, MPI_CHAR), strlen(text));
    }
    MPI_File_close(&file);
}

/* On some processors a long read takes another way, for some distances between the buffer and the offset. */
static void long_reads_at_each_alignment(void) {
    enum { SIZE = 300000, ROOM = SIZE + 200000 };
    unsigned char *data = new_pattern(SIZE, 1), *page = aligned_alloc(4096, MIB);
    MPI_Status status;
    MPI_File file = fresh(NAME);
    set_contents(NAME, data, SIZE);
    settle(file);
    for (int skip = rank; skip < 40; skip += 5) {
        unsigned char *space = memset(page + skip, BLANK, ROOM);
        MPI_File_read_at(file, 3, space, ROOM, MPI_BYTE, &status);
        CHECK_EQ(count_of(&status, MPI_BYTE), SIZE - 3);
        CHECK(!memcmp(space, data + 3, SIZE - 3));
        CHECK_BLANK(space + SIZE - 3, ROOM - SIZE);
    }
    MPI_File_close(&file);
    free(data), free(page);
}

static void the_view_is_given_back(void) {
    MPI_Datatype etype, filetype;
    MPI_Offset disp;
    MPI_Aint lower, extent;
    char datarep[MPI_MAX_DATAREP_STRING];
    MPI_File file = fresh(NAME);
    MPI_File_get_view(file, &disp, &etype, &filetype, datarep);
    CHECK(disp == 0 && etype == MPI_BYTE && filetype == MPI_BYTE);
    CHECK_TEXT(datarep, "native");
    view(file, 5, MPI_INT, spaced(2, MPI_INT, 40), "internal");
    MPI_File_get_view(file, &disp, &etype, &filetype, datarep);
    MPI_File_close(&file);
    MPI_Type_get_extent(filetype, &lower, &extent);
    CHECK(disp == 5 && etype == MPI_INT && extent == 40 && file == MPI_FILE_NULL);
    CHECK_TEXT(datarep, "internal");
    MPI_Type_free(&filetype);
}

/* Several at once, ended in another order on each rank. Rank 0 starts all of its own before the others begin. */
static void overlapping_requests(void) {
    enum { CALLS = 4, COUNT = 600 };
    static int data[CALLS][COUNT];
    MPI_Request requests[CALLS];
    MPI_File file = open_with(NAME, FRESH, hints("cb_buffer_size", "1024", NULL));
    view_in_turns(file, 1);
    if (rank > 0) MPI_Barrier(WORLD);
    for (int call = 0; call < CALLS; call++) {
        for (int i = 0; i < COUNT; i++) data[call][i] = (call * COUNT + i) * ranks + rank;
        MPI_File_iwrite_all(file, data[call], COUNT, MPI_INT, &requests[call]);
    }
    if (rank == 0) MPI_Barrier(WORLD);
    for (int call = 0; call < CALLS; call++) MPI_Wait(&requests[(call + rank) % CALLS], MPI_STATUS_IGNORE);
    int *all = contents(NAME, sizeof data * ranks);
    for (int i = 0; i < CALLS * COUNT * ranks; i++) CHECK_EQ(all[i], i);
    MPI_File_close(&file);
    free(all);
}

/* The ranks write between each other's bytes, with nothing to order them. */
static void independent_writes_keep_their_neighbours(void) {
    enum { COUNT = 3000 };
    static int data[COUNT];
    MPI_File file = open_with(NAME, FRESH, hints("romio_ds_write", "enable", NULL));
    view_in_turns(file, 1);
    for (int i = 0; i < COUNT; i++) data[i] = i * ranks + rank;
    MPI_File_write(file, data, COUNT, MPI_INT, MPI_STATUS_IGNORE);
    settle(file);
    int *all = contents(NAME, sizeof data * ranks);
    for (int i = 0; i < COUNT * ranks; i++) CHECK_EQ(all[i], i);
    MPI_File_close(&file);
    free(all);
}

static void a_write_goes_on_outside_mpi_and_after_its_request_is_freed(void) {
    unsigned char *data = new_pattern(MIB, 3);
    MPI_Request request;
    struct stat facts;
    MPI_File file = open_with(NAME, MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL);
    if (rank == 0) {
        MPI_File_iwrite(file, data, MIB / 2, MPI_BYTE, &request);
        while (stat(NAME, &facts) == 0 && facts.st_size < MIB / 2) usleep(1000);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_File_iwrite(file, data + MIB / 2, MIB / 2, MPI_BYTE, &request);
        MPI_Request_free(&request);
    }
    MPI_File_close(&file);
    check_contents(NAME, data, MIB);
    free(data);
}

RUN_CASES(CASE(random_layouts), CASE(blocks_of_a_cube), CASE(runs_far_apart), CASE(overlapping_reads),
          CASE(long_reads_at_each_alignment), CASE(the_view_is_given_back), CASE(overlapping_requests),
          CASE(independent_writes_keep_their_neighbours),
          CASE(a_write_goes_on_outside_mpi_and_after_its_request_is_freed))
