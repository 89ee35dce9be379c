/* Good arguments and checks for the test that crates/generator/src/bad_arguments.rs writes. It runs on one rank. */
#include "check.h"

/* There are thousands of calls to compile. */
#pragma GCC optimize("O0")

static MPI_Comm good_Comm = MPI_COMM_SELF;
static MPI_Datatype good_Datatype = MPI_INT, uncommitted;
static MPI_Errhandler good_Errhandler = MPI_ERRORS_RETURN;
static MPI_File good_File = MPI_FILE_NULL;
static MPI_Group good_Group = MPI_GROUP_NULL;
static MPI_Info good_Info;
static MPI_Message good_Message = MPI_MESSAGE_NO_PROC;
static MPI_Op good_Op = MPI_SUM;
static MPI_Request good_Request = MPI_REQUEST_NULL;
static MPI_Session good_Session = MPI_SESSION_NULL;
static MPI_Win good_Win = MPI_WIN_NULL;

static const long nothing[1024];
static long zeros[1024];
#define ZEROS ((void *)zeros)

/* A refused call names itself and the argument, and writes nothing. */
static void refused(int code, int class, const char *call, const char *argument) {
    char text[MPI_MAX_ERROR_STRING];
    int length;
    MPI_Error_string(code, text, &length);
    CONTEXT("%s, %s: %.120s", call, argument, text);
    CHECK_CLASS(code, class);
    CHECK(!strncmp(text, call, strlen(call)) && text[strlen(call)] == ':');
    CHECK(strstr(text + strlen(call), argument));
    CHECK(!memcmp(zeros, nothing, sizeof zeros));
}

static int made(int code) {
    CHECK(code == MPI_SUCCESS || class_of(code) == MPI_ERR_UNSUPPORTED_OPERATION);
    return code == MPI_SUCCESS;
}

static void set_up(void) {
    static int exposed[4];
    start();
    errors_return();
    MPI_Info_create(&good_Info);
    MPI_Type_contiguous(1, MPI_INT, &uncommitted);
    made(MPI_Comm_group(WORLD, &good_Group));
    made(MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &good_Session));
    made(MPI_File_open(WORLD, "scratch", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &good_File));
    if (made(MPI_Win_create(exposed, sizeof exposed, 1, MPI_INFO_NULL, WORLD, &good_Win)))
        MPI_Win_set_errhandler(good_Win, MPI_ERRORS_RETURN);
}
