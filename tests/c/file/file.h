/* What the file tests share. Each case has a file of its own, which it checks with plain system calls. */
#include "check.h"

#include <errno.h>
#include <stdarg.h>
#include <sys/stat.h>

#define NAME __func__
#define FRESH (MPI_MODE_CREATE | MPI_MODE_EXCL | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE)

/* Keys and values, up to a null pointer. */
static inline MPI_Info hints(const char *key, ...) {
    MPI_Info info;
    va_list rest;
    MPI_Info_create(&info);
    va_start(rest, key);
    for (; key; key = va_arg(rest, const char *)) MPI_Info_set(info, key, va_arg(rest, const char *));
    va_end(rest);
    return info;
}

/* Its errors are fatal. It frees the hints. */
static inline MPI_File open_with(const char *name, int amode, MPI_Info info) {
    MPI_File file;
    CHECK_EQ(MPI_File_open(WORLD, name, amode, info, &file), MPI_SUCCESS);
    MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL);
    if (info != MPI_INFO_NULL) MPI_Info_free(&info);
    return file;
}

static inline MPI_File fresh(const char *name) { return open_with(name, FRESH, MPI_INFO_NULL); }

static inline MPI_File returning(MPI_File file) {
    MPI_File_set_errhandler(file, MPI_ERRORS_RETURN);
    return file;
}

static inline MPI_Datatype committed(MPI_Datatype type) {
    MPI_Type_commit(&type);
    return type;
}

/* It frees the filetype, which the view must outlive. */
static inline void view(MPI_File file, MPI_Offset disp, MPI_Datatype etype, MPI_Datatype filetype, const char *datarep) {
    MPI_Type_commit(&filetype);
    CHECK_EQ(MPI_File_set_view(file, disp, etype, filetype, datarep, MPI_INFO_NULL), MPI_SUCCESS);
    MPI_Type_free(&filetype);
}

/* `length` items at the start of every `period` bytes. */
static inline MPI_Datatype spaced(int length, MPI_Datatype old, MPI_Aint period) {
    MPI_Datatype run, type;
    MPI_Type_contiguous(length, old, &run);
    MPI_Type_create_resized(run, 0, period, &type);
    MPI_Type_free(&run);
    return committed(type);
}

/* The ranks take turns, with `length` ints each. */
static inline void view_in_turns(MPI_File file, int length) {
    view(file, 4L * length * rank, MPI_INT, spaced(length, MPI_INT, 4L * length * ranks), "native");
}

static inline MPI_Offset size_of(MPI_File file) {
    MPI_Offset size = -1;
    MPI_File_get_size(file, &size);
    return size;
}

static inline MPI_Offset position_of(MPI_File file) {
    MPI_Offset position = -1;
    MPI_File_get_position(file, &position);
    return position;
}

/* No rank moves it meanwhile. */
static inline MPI_Offset shared_position_of(MPI_File file) {
    MPI_Offset position = -1;
    MPI_Barrier(WORLD);
    MPI_File_get_position_shared(file, &position);
    MPI_Barrier(WORLD);
    return position;
}

static inline const char *hint_of(MPI_File file, const char *key) {
    static char value[MPI_MAX_INFO_VAL];
    int room = sizeof value, found;
    MPI_Info info;
    MPI_File_get_info(file, &info);
    MPI_Info_get_string(info, key, &room, value, &found);
    MPI_Info_free(&info);
    return found ? value : "absent";
}

/* Call it between accesses through MPI and plain system calls. Only a coherent file system needs no sync. */
static inline void settle(MPI_File file) {
    int is_trusted = !strcmp(hint_of(file, "ferry_coherence"), "trust");
    MPI_Allreduce(MPI_IN_PLACE, &is_trusted, 1, MPI_INT, MPI_LAND, WORLD);
    if (!is_trusted) MPI_File_sync(file);
}

/* The whole file, which must have this size, while no rank writes. Free it with free(). */
static inline void *contents(const char *name, long size) {
    unsigned char *bytes = new_blank(size);
    MPI_Barrier(WORLD);
    int descriptor = open(name, O_RDONLY);
    /* This host may remember an older size or older pages. */
    CHECK(statx(descriptor, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_SIZE, &(struct statx){0}) == 0);
    CHECK(posix_fadvise(descriptor, 0, 0, POSIX_FADV_DONTNEED) == 0);
    CHECK_EQ(read(descriptor, bytes, size + 1), size);
    close(descriptor);
    MPI_Barrier(WORLD);
    return bytes;
}

static inline void check_contents(const char *name, const void *wanted, long size) {
    unsigned char *bytes = contents(name, size);
    CHECK_EACH_BYTE(bytes, size, ((const unsigned char *)wanted)[at_]);
    free(bytes);
}

/* Rank 0 makes the file hold just these bytes. */
static inline void set_contents(const char *name, const void *bytes, long size) {
    MPI_Barrier(WORLD);
    if (rank == 0) {
        int descriptor = open(name, O_WRONLY | O_CREAT, 0600);
        CHECK_EQ(write(descriptor, bytes, size), size);
        CHECK(ftruncate(descriptor, size) == 0 && close(descriptor) == 0);
    }
    MPI_Barrier(WORLD);
}

/* Every way to read or write. */

enum form { AT, OWN, START_AT, START, AT_ALL, ALL, START_AT_ALL, START_ALL, SPLIT_AT, SPLIT, FORMS };

#define TRANSFER(verb)                                                                                        \
    static inline int verb##_by(enum form form, MPI_File file, MPI_Offset at, void *buffer, int count,        \
                                MPI_Datatype type, MPI_Status *status) {                                      \
        MPI_Request request;                                                                                  \
        if (form % 2) MPI_File_seek(file, at, MPI_SEEK_SET);                                                  \
        switch (form) {                                                                                       \
        case AT: return MPI_File_##verb##_at(file, at, buffer, count, type, status);                          \
        case OWN: return MPI_File_##verb(file, buffer, count, type, status);                                  \
        case AT_ALL: return MPI_File_##verb##_at_all(file, at, buffer, count, type, status);                  \
        case ALL: return MPI_File_##verb##_all(file, buffer, count, type, status);                            \
        case START_AT:                                                                                        \
            return MPI_File_i##verb##_at(file, at, buffer, count, type, &request) ?: MPI_Wait(&request, status); \
        case START: return MPI_File_i##verb(file, buffer, count, type, &request) ?: MPI_Wait(&request, status);  \
        case START_AT_ALL:                                                                                    \
            return MPI_File_i##verb##_at_all(file, at, buffer, count, type, &request) ?: MPI_Wait(&request, status); \
        case START_ALL:                                                                                       \
            return MPI_File_i##verb##_all(file, buffer, count, type, &request) ?: MPI_Wait(&request, status); \
        case SPLIT_AT:                                                                                        \
            return MPI_File_##verb##_at_all_begin(file, at, buffer, count, type)                              \
                       ?: MPI_File_##verb##_at_all_end(file, buffer, status);                                 \
        default:                                                                                              \
            return MPI_File_##verb##_all_begin(file, buffer, count, type)                                     \
                       ?: MPI_File_##verb##_all_end(file, buffer, status);                                    \
        }                                                                                                     \
    }
TRANSFER(read)
TRANSFER(write)
