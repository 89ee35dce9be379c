/* Good arguments and checks for the test that crates/generator/src/bad_arguments.rs writes. It runs on one rank. */
#include "check.h"

#include <sys/wait.h>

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
#define OUTPUT(handle_type) (&(handle_type){0})

/* A refused call names itself and the argument, and writes nothing but null handles. */
static void refused(int code, int class, const char *call, const char *argument) {
    char text[MPI_MAX_ERROR_STRING];
    int length;
    MPI_Error_string(code, text, &length);
    CONTEXT("%s, %s: %.120s", call, argument, text);
    CHECK_CLASS(code, class);
#ifndef OPEN_MPI /* Its codes are bare classes. */
    CHECK(!strncmp(text, call, strlen(call)) && text[strlen(call)] == ':');
    CHECK(strstr(text + strlen(call), argument));
#endif
    CHECK(!memcmp(zeros, nothing, sizeof zeros));
}

/* Makes the call with `number` at each extreme of that many bits. Any code will do, but the process must live on. */
#define STRAIN(bits, call)                                                                         \
    for (int extreme_ = 0; extreme_ < 4; extreme_++) {                                             \
        long number = (long[]){INT##bits##_MIN, -1, INT##bits##_MAX / 2 + 1, INT##bits##_MAX}[extreme_]; \
        printf("%s with %ld\n", #call, number), fflush(stdout);                                    \
        memset(zeros, 0, sizeof zeros);                                                            \
        CHECK(class_of(call) >= 0);                                                                \
    }

static void set_up(void) {
    static int exposed[4];
    start();
    errors_return();
    MPI_Info_create(&good_Info);
    MPI_Type_contiguous(1, MPI_INT, &uncommitted);
    CHECK_EQ(MPI_Comm_group(WORLD, &good_Group), MPI_SUCCESS);
    CHECK_EQ(MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &good_Session), MPI_SUCCESS);
    CHECK_EQ(MPI_File_open(WORLD, "scratch", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &good_File), MPI_SUCCESS);
    CHECK_EQ(MPI_Win_create(exposed, sizeof exposed, 1, MPI_INFO_NULL, WORLD, &good_Win), MPI_SUCCESS);
    MPI_Win_set_errhandler(good_Win, MPI_ERRORS_RETURN);
}

struct function {
    const char *name;
    void (*check_mistakes)(void);
    void (*strain)(void);
    int (*call)(void);
    /* It works on a communicator, a window or a file. */
    int needs_mpi;
};

/* Each call is made in a process of its own, since an error at such a time is fatal. None may crash or hang. */
static void call_each_in_a_child(const struct function *functions, int count) {
    for (int i = 0; i < count; i++) {
        CONTEXT("%s", functions[i].name);
        int status = -1;
        pid_t child = fork();
        CHECK(child >= 0);
        if (child == 0) {
            alarm(30);
            dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
            _exit(functions[i].call() != MPI_SUCCESS);
        }
        CHECK_EQ(waitpid(child, &status, 0), child);
        CHECK(WIFEXITED(status));
        CHECK(WEXITSTATUS(status) != 0 || !functions[i].needs_mpi);
    }
}

static int call_at_wrong_times(const struct function *functions, int count) {
    call_each_in_a_child(functions, count);
    set_up();
    MPI_Comm_dup(WORLD, &good_Comm);
    MPI_Session_finalize(&good_Session);
    MPI_Finalize();
    call_each_in_a_child(functions, count);
    return puts("passed") < 0;
}

static int strain_each(const struct function *functions, int count) {
    set_up();
    MPI_T_init_thread(MPI_THREAD_SINGLE, ZEROS);
    MPI_Win_lock_all(0, good_Win);
    good_Datatype = MPI_DOUBLE;
    for (int i = 0; i < count; i++) functions[i].strain();
    MPI_Session_finalize(&good_Session);
    return finish();
}

#define CHECK_FUNCTIONS(functions)                                                   \
    int main(int argc, char **argv) {                                                \
        if (argc > 1 && !strcmp(argv[1], "extremes")) return strain_each(functions, LENGTH(functions)); \
        if (argc > 1) return call_at_wrong_times(functions, LENGTH(functions));      \
        set_up();                                                                    \
        for (int i = 0; i < LENGTH(functions); i++) functions[i].check_mistakes();   \
        MPI_Session_finalize(&good_Session);                                         \
        return finish();                                                             \
    }
