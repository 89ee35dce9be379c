/* Striping, on a stand-in for Lustre and GPFS. Run it on four ranks, with SUITE_FILE_SYSTEM set to either.
 *
 * As on Lustre, a file gets its layout when it is first opened for writing, unless that open delays it. Until then it
 * cannot be written, and afterwards its layout cannot be changed. Only rank 0 knows it. */
#include "file/file.h"
#include "file/hosts.h"

#include <sys/xattr.h>

enum { PLAIN = 0x0BD10BD0, COMPOSITE = 0x0BD60BD0, EXTENSION = 0x40, SERVERS = 8, DELAY = O_NOCTTY | O_ASYNC };

struct plain {
    uint32_t magic, pattern, id[4], unit;
    uint16_t count, first;
};

struct composite {
    uint32_t magic, size, generation;
    uint16_t flags, count, unused[8];
    struct {
        uint32_t id, flags;
        uint64_t start, end;
        uint32_t offset, size, unused[4];
    } entries[3];
    struct plain parts[3];
};

static const struct plain one_stripe = {PLAIN, .unit = MIB, .count = 1};
static const void *default_layout = &one_stripe, *layout;
static int layout_fault;

int open64(const char *path, int flags, ...) {
    if (strstr(path, "/mountinfo")) return open_mount_table(path);
    int is_ours = strstr(path, "/striped") != NULL;
    if (is_ours && access(path, F_OK)) layout = NULL;
    if (is_ours && !layout && (flags & DELAY) != DELAY) layout = default_layout;
    return REAL(open64)(path, flags, 0600);
}

int fsetxattr(int descriptor, const char *name, const void *value, size_t size, int flags) {
    static struct plain given;
    CHECK(is_on("lustre") && !strcmp(name, "lustre.lov") && size == sizeof given);
    if (layout) return 0;
    memcpy(&given, value, size);
    CHECK(given.magic == PLAIN && given.first == 0xffff);
    if (layout_fault || given.unit % (64 * KIB)) return errno = layout_fault ?: EINVAL, -1;
    given.unit = given.unit ?: MIB, given.count = given.count > SERVERS ? SERVERS : given.count ?: 1;
    return layout = &given, 0;
}

ssize_t fgetxattr(int descriptor, const char *name, void *value, size_t room) {
    if (!is_on("lustre") || strcmp(name, "lustre.lov") || !layout) return errno = ENODATA, -1;
    size_t size = *(const uint32_t *)layout == COMPOSITE ? sizeof(struct composite) : sizeof(struct plain);
    return room < size ? errno = ERANGE, -1 : (memcpy(value, layout, size), (ssize_t)size);
}

int statx(int from, const char *path, int flags, unsigned mask, struct statx *facts) {
    int result = REAL(statx)(from, path, flags, mask, facts);
    if (result == 0 && is_on("gpfs")) facts->stx_blksize = 3 * MIB;
    return result;
}

static struct { off_t start, end; } written[100];
static int writes;

ssize_t pwrite64(int descriptor, const void *bytes, size_t count, off_t offset) {
    if (is_on("lustre") && rank == 0 && !layout) return errno = EBADF, -1;
    CHECK(writes < LENGTH(written));
    written[writes].start = offset, written[writes++].end = offset + count;
    return REAL(pwrite64)(descriptor, bytes, count, offset);
}

static MPI_File create(const char *factor, const char *unit) {
    return open_with("striped", FRESH, hints("striping_factor", factor, "striping_unit", unit, NULL));
}

#define CHECK_STRIPING(file, factor, unit)                    \
    do {                                                      \
        CHECK_TEXT(hint_of(file, "striping_factor"), factor); \
        CHECK_TEXT(hint_of(file, "striping_unit"), unit);     \
    } while (0)

/* Writes short runs from an odd offset and closes the file. No two ranks may have written in one unit. Gives how many
 * servers of `factor` this rank wrote to. */
static int write_in_units(MPI_File file, long unit, int units, int factor) {
    long first = 1000, count = (units * unit - first) / 400 / ranks * 100, end = first + 4 * count * ranks, servers = 0;
    int *data = malloc(4 * count);
    for (long i = 0; i < count; i++) data[i] = (i / 100 * ranks + rank) * 100 + i % 100;
    view(file, first + 400 * rank, MPI_INT, spaced(100, MPI_INT, 400 * ranks), "native");
    writes = 0;
    MPI_File_write_all(file, data, count, MPI_INT, MPI_STATUS_IGNORE);
    for (int i = 0; i < writes; i++) {
        CHECK(written[i].start == first || written[i].start % unit == 0);
        CHECK(written[i].end == end || written[i].end % unit == 0);
        for (long at = written[i].start / unit; at * unit < written[i].end; at++) servers |= 1 << at % factor;
    }
    int *all = contents("striped", end);
    for (long i = 0; i < count * ranks; i++) CHECK_EQ(all[first / 4 + i], i);
    MPI_File_close(&file);
    free(data), free(all);
    return __builtin_popcount(servers);
}

static void hints_stripe_a_new_file(void) {
    const char *cases[][4] = {{"4", "131072", "4", "131072"}, {"-1", "0", "8", "1048576"},   {"100000", "x", "8", "1048576"},
                              {" 2 ", "1000", "2", "1048576"}, {"many", "65536", "1", "65536"}, {"", "", "1", "1048576"}};
    for (int i = 0; i < LENGTH(cases); i++) {
        CONTEXT("factor %s, unit %s", cases[i][0], cases[i][1]);
        MPI_File file = create(cases[i][0], cases[i][1]);
        CHECK_STRIPING(file, cases[i][2], cases[i][3]);
        MPI_File_close(&file);
    }
}

static void a_refused_striping_leaves_the_default(void) {
    layout_fault = EPERM;
    MPI_File file = create("4", "65536");
    layout_fault = 0;
    CHECK_STRIPING(file, "1", "1048576");
    write_in_units(file, MIB, 1, 1);
}

static void an_old_file_keeps_its_striping(void) {
    MPI_File file = open_with("striped", MPI_MODE_CREATE | MPI_MODE_RDWR, hints("striping_unit", "196608", NULL));
    MPI_File_close(&file);
    file = open_with("striped", FRESH & ~MPI_MODE_EXCL, hints("striping_unit", "65536", "cb_buffer_size", "500000", NULL));
    CHECK_STRIPING(file, "1", "196608");
    write_in_units(file, 196608, 9, 1);
}

/* The factor, then the servers of each of the four ranks. */
static void each_aggregator_keeps_to_its_servers(void) {
    const int cases[][5] = {{2, 1, 1, 1, 1}, {3, 1, 1, 1, 0}, {4, 1, 1, 1, 1}, {6, 2, 2, 2, 0}, {8, 2, 2, 2, 2}};
    for (int i = 0; i < LENGTH(cases); i++) {
        CONTEXT("factor %d", cases[i][0]);
        MPI_File file = create((char[]){'0' + cases[i][0], 0}, "65536");
        CHECK_EQ(write_in_units(file, 65536, 24, cases[i][0]), cases[i][1 + rank]);
    }
}

static void a_progressive_layout_counts_by_its_last_data(void) {
    struct composite progressive = {COMPOSITE, .count = 3, .entries[2].flags = EXTENSION,
                                    .parts = {one_stripe, {PLAIN, .unit = 131072, .count = 4}, {PLAIN, .unit = 65536}}};
    for (int i = 0; i < 3; i++) progressive.entries[i].offset = (char *)&progressive.parts[i] - (char *)&progressive;
    default_layout = &progressive;
    MPI_File file = fresh("striped");
    CHECK_STRIPING(file, "4", "131072");
    CHECK_EQ(write_in_units(file, 131072, 8, 4), 1);
    default_layout = &one_stripe;
}

static void aggregators_keep_to_whole_blocks(void) {
    MPI_File file = create("4", "65536");
    CHECK_STRIPING(file, "absent", "3145728");
    write_in_units(file, 3 * MIB, 3, 1);
}

RUN_CASES(CASE(hints_stripe_a_new_file), CASE(a_refused_striping_leaves_the_default), CASE(an_old_file_keeps_its_striping),
          CASE(each_aggregator_keeps_to_its_servers), CASE(a_progressive_layout_counts_by_its_last_data),
          CASE(aggregators_keep_to_whole_blocks))
