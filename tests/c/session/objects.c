/* A session's process sets, info, error handler and buffer. */
#include "session.h"

static void check_info(MPI_Info info, const char *key, const char *want) {
    char value[64] = "";
    int length = sizeof value, found;
    MPI_Info_get_string(info, key, &length, value, &found);
    CHECK_TEXT(value, want);
    MPI_Info_free(&info);
}

static void process_sets(void) {
    MPI_Session session = new_session();
    MPI_Info info;
    char name[32] = "untouched", size[16];
    int count = 0, length = 0, likeness;
    MPI_Session_get_num_psets(session, MPI_INFO_NULL, &count);
    CHECK_EQ(count, 2);
    MPI_Session_get_nth_pset(session, MPI_INFO_NULL, 0, &length, name);
    CHECK_EQ(length, sizeof "mpi://WORLD");
    CHECK_TEXT(name, "untouched");
    MPI_Session_get_nth_pset(session, MPI_INFO_NULL, 0, &length, name);
    CHECK_TEXT(name, "mpi://WORLD");
    MPI_Session_get_pset_info(session, name, &info);
    sprintf(size, "%d", ranks);
    check_info(info, "mpi_size", size);

    MPI_Comm world = comm_of(session, name), self = comm_of(session, "mpi://SELF");
    MPI_Comm_compare(world, WORLD, &likeness);
    CHECK_EQ(likeness, MPI_CONGRUENT);
    MPI_Comm_compare(self, MPI_COMM_SELF, &likeness);
    CHECK_EQ(likeness, MPI_CONGRUENT);
    MPI_Session_finalize(&session);
}

static void thread_levels(void) {
    MPI_Session session;
    MPI_Info info, used;
    MPI_Info_create(&info);
    MPI_Info_set(info, "thread_level", "MPI_THREAD_FUNNELED");
    MPI_Session_init(info, MPI_ERRORS_RETURN, &session);
    MPI_Session_get_info(session, &used);
    check_info(used, "thread_level", "MPI_THREAD_FUNNELED");
    MPI_Session_finalize(&session);
    MPI_Info_set(info, "thread_level", "plenty");
    CHECK_CLASS(MPI_Session_init(info, MPI_ERRORS_RETURN, &session), MPI_ERR_INFO_VALUE);
}

static MPI_Session blamed;
static int last_class;

static void note_error(MPI_Session *session, int *code, ...) { blamed = *session, last_class = class_of(*code); }

static void error_handlers(void) {
    MPI_Errhandler handler;
    MPI_Session session;
    MPI_Group group;
    MPI_Session_create_errhandler(note_error, &handler);
    MPI_Session_init(MPI_INFO_NULL, handler, &session);
    MPI_Errhandler_free(&handler);
    CHECK_CLASS(MPI_Group_from_session_pset(session, "mpi://MOON", &group), MPI_ERR_ARG);
    CHECK(blamed == session && last_class == MPI_ERR_ARG);
    MPI_Session_call_errhandler(session, MPI_ERR_OTHER);
    CHECK_EQ(last_class, MPI_ERR_OTHER);
    MPI_Session stale = session;
    MPI_Session_finalize(&session);
    errors_return();
    CHECK_CLASS(MPI_Session_finalize(&stale), MPI_ERR_SESSION);
}

/* The buffer serves whatever derives from its session, and nothing else. */
static void buffers(void) {
    MPI_Session session = new_session(), other = new_session();
    MPI_Comm world = world_of(session), stranger = world_of(other), split, derived;
    MPI_Group group, reordered;
    MPI_Comm_split(world, 0, rank, &split);
    MPI_Win window;
    MPI_File file;
    MPI_Win_create_dynamic(MPI_INFO_NULL, split, &window);
    MPI_Win_get_group(window, &group), MPI_Win_free(&window);
    MPI_Comm_create_from_group(group, "window", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &derived);
    MPI_File_open(derived, "file", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
    MPI_File_get_group(file, &group), MPI_File_close(&file);
    MPI_Comm_create_from_group(group, "file", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &derived);
    MPI_Comm_group(derived, &group);
    MPI_Group_union(MPI_GROUP_EMPTY, group, &reordered);
    MPI_Comm_create_from_group(reordered, "derived", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &derived);

    int room = MIB + MPI_BSEND_OVERHEAD, right = (rank + 1) % ranks, left = (rank + ranks - 1) % ranks, size;
    void *buffer = malloc(room), *returned, *out = new_pattern(MIB, rank), *in = new_blank(MIB);
    MPI_Session_attach_buffer(session, buffer, room);
    errors_return();
    MPI_Comm_set_errhandler(stranger, MPI_ERRORS_RETURN);
    CHECK_CLASS(MPI_Bsend(out, 1, MPI_BYTE, right, 0, WORLD), MPI_ERR_BUFFER);
    CHECK_CLASS(MPI_Bsend(out, 1, MPI_BYTE, right, 0, stranger), MPI_ERR_BUFFER);
    MPI_Bsend(out, MIB, MPI_BYTE, right, 0, derived);
    memset(out, 0, MIB);
    MPI_Request flushed;
    MPI_Session_iflush_buffer(session, &flushed);
    MPI_Recv(in, MIB, MPI_BYTE, left, 0, derived, MPI_STATUS_IGNORE);
    CHECK_PATTERN(in, MIB, left);
    MPI_Wait(&flushed, MPI_STATUS_IGNORE);
    MPI_Session_flush_buffer(session);
    MPI_Session_detach_buffer(session, &returned, &size);
    CHECK(returned == buffer && size == room);
    free(buffer), free(out), free(in);
    MPI_Session_finalize(&session);
    MPI_Session_finalize(&other);
}

RUN_CASES(CASE(process_sets), CASE(thread_levels), CASE(error_handlers), CASE(buffers))
