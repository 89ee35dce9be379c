/* What the library asks of the system, and what it does when that fails. The program stands in for the C library's
 * calls, to count them and to make them fail. Run it on two ranks or more. */
#include "file/file.h"

#include <sys/syscall.h>

static atomic_int reads, writes, syncs, folder_syncs, write_backs;
/* The errno of the next such calls. */
static int read_fault, write_fault, sync_fault, close_fault;
/* Whether calls are interrupted and cut short by turns, and whether they only pretend to move the bytes. */
static int stutters, pretends;
static long pretended;

static ssize_t transfer(long call, int turn, int fault, int descriptor, const void *bytes, size_t count, off_t offset) {
    if (fault || (stutters && turn % 2)) return errno = fault ?: EINTR, -1;
    if (!pretends) return syscall(call, descriptor, bytes, stutters && count > 3 ? 3 : count, offset);
    CHECK_EQ(offset, pretended);
    pretended += count;
    return count;
}

ssize_t pread64(int descriptor, void *bytes, size_t count, off_t offset) {
    return transfer(SYS_pread64, reads++, read_fault, descriptor, bytes, count, offset);
}

ssize_t pwrite64(int descriptor, const void *bytes, size_t count, off_t offset) {
    return transfer(SYS_pwrite64, writes++, write_fault, descriptor, bytes, count, offset);
}

int fdatasync(int descriptor) {
    syncs++;
    return sync_fault ? errno = sync_fault, -1 : 0;
}

int fsync(int descriptor) {
    struct stat facts;
    folder_syncs += fstat(descriptor, &facts) == 0 && S_ISDIR(facts.st_mode);
    return 0;
}

int sync_file_range(int descriptor, off_t offset, off_t count, unsigned flags) {
    (void)descriptor, (void)offset;
    CHECK(count >= MIB && flags == SYNC_FILE_RANGE_WRITE);
    write_backs++;
    return 0;
}

int close(int descriptor) {
    struct stat facts;
    int fails = close_fault && fstat(descriptor, &facts) == 0 && S_ISREG(facts.st_mode);
    int result = syscall(SYS_close, descriptor);
    return fails ? errno = close_fault, -1 : result;
}

enum { COUNT = 1000 };
static int data[2 * COUNT];

static int total(int own) {
    MPI_Allreduce(MPI_IN_PLACE, &own, 1, MPI_INT, MPI_SUM, WORLD);
    return own;
}

static void short_runs_are_batched(void) {
    MPI_Datatype scattered = spaced(1, MPI_INT, 8);
    MPI_File file = fresh(NAME);
    reads = writes = 0;
    MPI_File_write(file, data, COUNT, scattered, MPI_STATUS_IGNORE);
    CHECK_EQ(writes, 1);
    view_in_turns(file, 1);
    writes = 0;
    MPI_File_write_all(file, data, COUNT, scattered, MPI_STATUS_IGNORE);
    CHECK_EQ(total(writes), 1);
    CHECK_EQ(reads, 0);
    MPI_File_read_at(file, 0, data, COUNT, scattered, MPI_STATUS_IGNORE);
    CHECK_EQ(reads, 1);
    MPI_File_close(&file);
    MPI_Type_free(&scattered);
}

static void interrupted_and_partial_calls_go_on(void) {
    MPI_Status status;
    char text[20] = "";
    MPI_File file = fresh(NAME);
    stutters = 1;
    MPI_File_write_all(file, "abcdefghij", 10, MPI_CHAR, &status);
    MPI_File_read_at(file, 0, text, 19, MPI_CHAR, &status);
    stutters = 0;
    CHECK_TEXT(text, "abcdefghij");
    CHECK_EQ(count_of(&status, MPI_CHAR), 10);
    MPI_File_close(&file);
}

/* Rank 1 alone fails, as one aggregator of several rounds or for its own part. */
static void every_rank_hears_of_a_failure(void) {
    const int faults[][2] = {{ENOSPC, MPI_ERR_NO_SPACE}, {EDQUOT, MPI_ERR_QUOTA}, {EIO, MPI_ERR_IO}};
    MPI_File file = returning(open_with(NAME, FRESH, hints("cb_buffer_size", "1024", "romio_cb_read", "enable", NULL)));
    for (enum form form = 0; form < FORMS; form++) {
        CONTEXT("form %d", form);
        int fault = rank == 1 ? faults[form % 3][0] : 0, class = faults[form % 3][1];
        int own_class = fault || form >= AT_ALL ? class : MPI_SUCCESS;
        view_in_turns(file, form % 2 ? 10 : COUNT);
        write_fault = fault;
        CHECK_CLASS(write_by(form, file, 0, data, COUNT, MPI_INT, MPI_STATUS_IGNORE), own_class);
        write_fault = 0;
        CHECK_CLASS(MPI_File_sync(file), class);
        CHECK_CLASS(write_by(form, file, 0, data, COUNT, MPI_INT, MPI_STATUS_IGNORE), MPI_SUCCESS);
        CHECK_CLASS(MPI_File_sync(file), MPI_SUCCESS);
        read_fault = fault;
        CHECK_CLASS(read_by(form, file, 0, data, COUNT, MPI_INT, MPI_STATUS_IGNORE), own_class);
        read_fault = 0;
    }
    CHECK_CLASS(MPI_File_close(&file), MPI_SUCCESS);
}

static void sync_and_close_report_late_failures(void) {
    MPI_File file = returning(fresh(NAME));
    MPI_File_write(file, data, 1, MPI_INT, MPI_STATUS_IGNORE);
    syncs = 0;
    sync_fault = rank == 1 ? EIO : 0;
    CHECK_CLASS(MPI_File_sync(file), MPI_ERR_IO);
    CHECK_EQ(syncs, 1);
    sync_fault = 0, close_fault = rank == 1 ? EDQUOT : 0;
    CHECK_CLASS(MPI_File_close(&file), MPI_ERR_QUOTA);
    close_fault = 0;
    CHECK_CLASS(MPI_File_write(file, data, 1, MPI_INT, MPI_STATUS_IGNORE), MPI_ERR_FILE);
    CHECK_CLASS(MPI_File_close(&file), MPI_SUCCESS);

    MPI_Request request;
    file = returning(fresh(NAME));
    write_fault = rank == 1 ? ENOSPC : 0;
    MPI_File_iwrite(file, data, 1, MPI_INT, &request);
    MPI_Request_free(&request);
    CHECK_CLASS(MPI_File_close(&file), MPI_ERR_NO_SPACE);
    write_fault = 0;
    MPI_File_close(&file);
}

/* Rank 1 alone writes 2 MiB twice over, in short pieces, and then all close. */
static int write_and_close(MPI_File file) {
    syncs = folder_syncs = write_backs = 0;
    for (int piece = 0; rank == 1 && piece < 1024; piece++)
        MPI_File_write_at(file, piece % 512 * 4 * KIB, data, 4 * KIB, MPI_BYTE, MPI_STATUS_IGNORE);
    int code = MPI_File_close(&file);
    if (code != MPI_SUCCESS) MPI_File_close(&file);
    return code;
}

static void close_syncs_what_was_written(void) {
    const int kept = MPI_MODE_CREATE | MPI_MODE_RDWR;
    CHECK_CLASS(write_and_close(open_with(NAME, kept, MPI_INFO_NULL)), MPI_SUCCESS);
    CHECK_EQ(syncs, rank == 1);
    CHECK_EQ(folder_syncs, rank == 0);
    CHECK_EQ(write_backs, rank == 1 ? 2 : 0);

    sync_fault = ENOSPC;
    CHECK_CLASS(write_and_close(returning(open_with(NAME, kept, MPI_INFO_NULL))), MPI_ERR_NO_SPACE);
    sync_fault = 0;

    for (int way = 0; way < 3; way++) {
        CONTEXT("way %d to skip the sync", way);
        MPI_Info skip = hints("ferry_sync_on_close", "false", NULL);
        MPI_File file = open_with(NAME, way < 2 ? kept : kept | MPI_MODE_DELETE_ON_CLOSE,
                                  way == 0 ? hints("ferry_sync_on_close", "false", NULL) : MPI_INFO_NULL);
        if (way == 1) MPI_File_set_info(file, skip);
        CHECK_CLASS(write_and_close(file), MPI_SUCCESS);
        CHECK_EQ(syncs + folder_syncs + write_backs, 0);
        MPI_Info_free(&skip);
    }
}

/* Another process holds a lock on the whole file throughout. */
static void no_lock_is_needed(void) {
    MPI_File file = fresh(NAME);
    int descriptor = open(NAME, O_RDWR);
    if (rank == 0) CHECK(fcntl(descriptor, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}) == 0);
    view_in_turns(file, 1);
    MPI_File_set_atomicity(file, 1);
    MPI_File_write(file, data, 10, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_read_shared(file, data, 1, MPI_INT, MPI_STATUS_IGNORE);
    CHECK_EQ(shared_position_of(file), ranks);
    MPI_File_close(&file);
    close(descriptor);
}

static void counts_past_32_bits(void) {
    MPI_Count count = (1L << 32) + 5, moved;
    MPI_Status status;
    void *memory = mmap(NULL, count, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(memory != MAP_FAILED);
    MPI_File file = fresh(NAME);
    pretends = 1;
    MPI_File_write_all_c(file, memory, count, MPI_BYTE, &status);
    MPI_Get_count_c(&status, MPI_BYTE, &moved);
    CHECK(moved == count && pretended == count && position_of(file) == count);
    MPI_File_read_c(file, memory, count, MPI_BYTE, &status);
    MPI_Get_count_c(&status, MPI_BYTE, &moved);
    CHECK(moved == count && pretended == 2 * count);
    pretends = 0;
    MPI_File_close(&file);
    munmap(memory, count);
}

RUN_CASES(CASE(short_runs_are_batched), CASE(interrupted_and_partial_calls_go_on), CASE(every_rank_hears_of_a_failure),
          CASE(sync_and_close_report_late_failures), CASE(close_syncs_what_was_written), CASE(no_lock_is_needed),
          CASE(counts_past_32_bits))
