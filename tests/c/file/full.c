/* Run it where the folder "small" is a file system of less than a MiB. */
#include "file/file.h"

static void a_full_disk(void) {
    static int data[MIB / 4];
    MPI_File file = returning(fresh("small/file"));
    CHECK_CLASS(MPI_File_preallocate(file, MIB), MPI_ERR_NO_SPACE);
    view_in_turns(file, 16);
    CHECK_CLASS(MPI_File_write_all(file, data, LENGTH(data), MPI_INT, MPI_STATUS_IGNORE), MPI_ERR_NO_SPACE);
    CHECK_CLASS(MPI_File_close(&file), MPI_ERR_NO_SPACE);
    CHECK(access("small/file", F_OK) != 0);
}

RUN_CASES(CASE(a_full_disk))
