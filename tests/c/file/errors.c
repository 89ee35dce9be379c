/* Error classes and handlers. Run it as an ordinary user, on two ranks or more. */
#include "file/file.h"

static int opening(const char *name, int amode) {
    MPI_File file;
    return MPI_File_open(WORLD, name, amode, MPI_INFO_NULL, &file) ?: MPI_File_close(&file);
}

static void refused_opens(void) {
    char too_long[5000] = "";
    memset(too_long, 'x', sizeof too_long - 1);
    set_contents("there", "x", 1);
    CHECK_CLASS(opening("absent", MPI_MODE_RDONLY), MPI_ERR_NO_SUCH_FILE);
    CHECK_CLASS(opening("absent/file", FRESH), MPI_ERR_NO_SUCH_FILE);
    CHECK_CLASS(opening(rank == ranks - 1 ? "absent" : "there", MPI_MODE_RDWR), MPI_ERR_NO_SUCH_FILE);
    CHECK_CLASS(opening("there", FRESH), MPI_ERR_FILE_EXISTS);
    const char *bad_names[] = {"", ".", "there/file", too_long};
    for (int i = 0; i < LENGTH(bad_names); i++) CHECK_CLASS(opening(bad_names[i], MPI_MODE_RDONLY), MPI_ERR_BAD_FILE);
    int bad_modes[] = {0, MPI_MODE_RDONLY | MPI_MODE_RDWR, MPI_MODE_RDONLY | MPI_MODE_CREATE,
                       MPI_MODE_RDONLY | MPI_MODE_EXCL, MPI_MODE_RDWR | MPI_MODE_SEQUENTIAL};
    for (int i = 0; i < LENGTH(bad_modes); i++) CHECK_CLASS(opening("there", bad_modes[i]), MPI_ERR_AMODE);
    CHECK_CLASS(opening("there", rank ? MPI_MODE_RDONLY : MPI_MODE_RDWR), MPI_ERR_NOT_SAME);
    CHECK(chmod("there", 0400) == 0);
    CHECK_CLASS(opening("there", MPI_MODE_WRONLY), MPI_ERR_ACCESS);
    CHECK_CLASS(opening("there", MPI_MODE_RDONLY), MPI_SUCCESS);
    check_contents("there", "x", 1);
    if (rank == 0) CHECK_CLASS(MPI_File_delete("there", MPI_INFO_NULL), MPI_SUCCESS);
    MPI_Barrier(WORLD);
    CHECK_CLASS(MPI_File_delete("there", MPI_INFO_NULL), MPI_ERR_NO_SUCH_FILE);
}

static void the_mode_limits_access(void) {
    char byte = 'y';
    set_contents(NAME, "x", 1);
    MPI_File reader = returning(open_with(NAME, MPI_MODE_RDONLY, MPI_INFO_NULL));
    MPI_File writer = returning(open_with(NAME, MPI_MODE_WRONLY, MPI_INFO_NULL));
    for (enum form form = 0; form < FORMS; form++) {
        CHECK_CLASS(write_by(form, reader, 0, &byte, 1, MPI_CHAR, MPI_STATUS_IGNORE), MPI_ERR_READ_ONLY);
        CHECK_CLASS(read_by(form, writer, 0, &byte, 1, MPI_CHAR, MPI_STATUS_IGNORE), MPI_ERR_ACCESS);
    }
    CHECK_CLASS(MPI_File_write_ordered(reader, &byte, 1, MPI_CHAR, MPI_STATUS_IGNORE), MPI_ERR_READ_ONLY);
    CHECK_CLASS(MPI_File_set_size(reader, 0), MPI_ERR_READ_ONLY);
    CHECK_EQ(position_of(reader) + shared_position_of(reader), 0);
    CHECK_EQ(MPI_File_close(&reader) | MPI_File_close(&writer), MPI_SUCCESS);
    check_contents(NAME, "x", 1);
}

/* One rank's mistake in a collective call leaves no other waiting. */
static void bad_arguments(void) {
    int data[2] = {0}, odd = rank == ranks - 1;
    MPI_Datatype backwards;
    MPI_File file = returning(fresh(NAME));
    MPI_Type_create_hindexed_block(1, 1, (MPI_Aint[]){-4}, MPI_INT, &backwards);
#define SET_VIEW(disp, etype, filetype, datarep) MPI_File_set_view(file, disp, etype, filetype, datarep, MPI_INFO_NULL)
    CHECK_CLASS(SET_VIEW(odd ? -5 : 0, MPI_INT, MPI_INT, "native"), MPI_ERR_ARG);
    CHECK_CLASS(SET_VIEW(MPI_DISPLACEMENT_CURRENT, MPI_INT, MPI_INT, "native"), MPI_ERR_ARG);
    CHECK_CLASS(SET_VIEW(0, MPI_INT, odd ? MPI_SHORT : MPI_INT, "native"), MPI_ERR_TYPE);
    CHECK_CLASS(SET_VIEW(0, MPI_INT, committed(backwards), "native"), MPI_ERR_TYPE);
    CHECK_CLASS(SET_VIEW(0, MPI_INT, MPI_INT, "roman"), MPI_ERR_UNSUPPORTED_DATAREP);
    CHECK_CLASS(SET_VIEW(0, MPI_INT, MPI_INT, odd ? "external32" : "native"), MPI_ERR_NOT_SAME);
    CHECK_CLASS(MPI_File_set_size(file, -1), MPI_ERR_ARG);
    CHECK_CLASS(MPI_File_set_size(file, rank), MPI_ERR_NOT_SAME);
    CHECK_CLASS(MPI_File_set_atomicity(file, odd), MPI_ERR_NOT_SAME);
    CHECK_CLASS(MPI_File_seek_shared(file, rank, MPI_SEEK_SET), MPI_ERR_NOT_SAME);
    CHECK_CLASS(MPI_File_seek_shared(file, -1, MPI_SEEK_CUR), MPI_ERR_ARG);
    CHECK_CLASS(MPI_File_seek(file, -1, MPI_SEEK_END), MPI_ERR_ARG);
    CHECK_CLASS(MPI_File_seek(file, 0, 77), MPI_ERR_ARG);
    view_in_turns(file, 1);
    for (enum form form = AT_ALL; form < FORMS; form += 2) {
        CHECK_CLASS(write_by(form, file, odd ? -1 : 0, data, 2, MPI_INT, MPI_STATUS_IGNORE), MPI_ERR_ARG);
        CHECK_CLASS(read_by(form, file, 0, data, odd ? 3 : 4, MPI_BYTE, MPI_STATUS_IGNORE), MPI_ERR_TYPE);
    }
    CHECK_CLASS(MPI_File_write_at(file, INT64_MAX / 8, data, 2, MPI_INT, MPI_STATUS_IGNORE), MPI_ERR_ARG);

    CHECK_CLASS(MPI_File_read_all_end(file, data, MPI_STATUS_IGNORE), MPI_ERR_IO);
    CHECK_CLASS(MPI_File_write_all_begin(file, NULL, 0, MPI_INT), MPI_SUCCESS);
    CHECK_CLASS(MPI_File_write_all_begin(file, NULL, 0, MPI_INT), MPI_ERR_IO);
    CHECK_CLASS(MPI_File_read_all_end(file, NULL, MPI_STATUS_IGNORE), MPI_ERR_IO);
    CHECK_CLASS(MPI_File_write_all_end(file, NULL, MPI_STATUS_IGNORE), MPI_SUCCESS);

    MPI_File stale = file;
    CHECK_CLASS(MPI_File_close(&file), MPI_SUCCESS);
    CHECK_CLASS(MPI_File_sync(stale), MPI_ERR_FILE);
    CHECK_CLASS(MPI_File_close(&file), MPI_ERR_FILE);
    MPI_Type_free(&backwards);
}

static MPI_File blamed;
static int last_class;

static void note(MPI_File *file, int *code, ...) { blamed = *file, last_class = class_of(*code); }

static void files_inherit_the_handler_of_the_null_file(void) {
    MPI_Errhandler handler;
    MPI_File file;
    MPI_File_create_errhandler(note, &handler);
    MPI_File_set_errhandler(MPI_FILE_NULL, handler);
    MPI_Errhandler_free(&handler);
    opening("absent", MPI_MODE_RDONLY);
    CHECK(blamed == MPI_FILE_NULL && last_class == MPI_ERR_NO_SUCH_FILE);
    MPI_File_open(WORLD, NAME, FRESH, MPI_INFO_NULL, &file);
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_RETURN);
    /* On all ranks but the first, it is the request that fails. */
    write_by(START_AT_ALL, file, rank - 1, NULL, 0, MPI_INT, MPI_STATUS_IGNORE);
    CHECK(blamed == file && last_class == MPI_ERR_ARG);
    MPI_File_close(&file);
}

RUN_CASES(CASE(refused_opens), CASE(the_mode_limits_access), CASE(bad_arguments),
          CASE(files_inherit_the_handler_of_the_null_file))
