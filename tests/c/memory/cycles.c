/* cycles COUNT [KIND...]: making and freeing each kind of object COUNT times takes no more memory or descriptors. */
#include "check.h"

#include <dirent.h>
#include <malloc.h>

/* mallinfo2 is newer than the oldest glibc that Ferry runs on. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

static int word, other;

static void ignore_error(MPI_Comm *comm, int *code, ...) {}
static void combine(void *in, void *inout, int *count, MPI_Datatype *type) {}
static int query(void *state, MPI_Status *status) { return MPI_SUCCESS; }
static int release(void *state) { return MPI_SUCCESS; }
static int cancel(void *state, int complete) { return MPI_SUCCESS; }

static void communicator(void) {
    MPI_Comm copy, part, grid;
    MPI_Comm_dup(WORLD, &copy);
    MPI_Comm_set_name(copy, "copy");
    MPI_Comm_split(copy, 0, -rank, &part);
    MPI_Cart_create(part, 1, &ranks, &(int){1}, 0, &grid);
    MPI_Comm_free(&copy), MPI_Comm_free(&part), MPI_Comm_free(&grid);
}

static void group(void) {
    MPI_Group all, first;
    MPI_Comm_group(WORLD, &all);
    MPI_Group_incl(all, 1, &(int){0}, &first);
    MPI_Group_free(&all), MPI_Group_free(&first);
}

static void datatype(void) {
    MPI_Datatype inner, outer;
    MPI_Type_vector(3, 1, 2, MPI_INT, &inner);
    MPI_Type_dup(inner, &outer);
    MPI_Type_free(&inner);
    MPI_Type_commit(&outer);
    MPI_Type_get_contents(outer, 0, 0, 1, NULL, NULL, &inner);
    MPI_Type_free(&inner), MPI_Type_free(&outer);
}

static void operation(void) {
    MPI_Op op;
    MPI_Op_create(combine, 1, &op);
    MPI_Reduce_local(&word, &other, 1, MPI_INT, op);
    MPI_Op_free(&op);
}

static void info(void) {
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "key", "value");
    MPI_Info_free(&info);
}

static void error_handler(void) {
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(ignore_error, &handler);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, handler);
    MPI_Errhandler_free(&handler);
    CHECK_CLASS(MPI_Send(NULL, 0, MPI_INT, 99, 0, MPI_COMM_SELF), MPI_ERR_RANK);
}

static void error_code(void) {
    int class, code;
    MPI_Add_error_class(&class);
    MPI_Add_error_code(class, &code);
    MPI_Add_error_string(code, "text");
    MPI_Remove_error_string(code), MPI_Remove_error_code(code), MPI_Remove_error_class(class);
}

static void attribute(void) {
    int key;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN, &key, NULL);
    MPI_Comm_set_attr(WORLD, key, &word);
    MPI_Comm_delete_attr(WORLD, key);
    MPI_Comm_free_keyval(&key);
}

static void request(void) {
    MPI_Request requests[4];
    MPI_Recv_init(&word, 1, MPI_INT, (rank + ranks - 1) % ranks, 0, WORLD, &requests[0]);
    MPI_Allreduce_init(MPI_IN_PLACE, &other, 1, MPI_INT, MPI_MAX, WORLD, MPI_INFO_NULL, &requests[1]);
    MPI_Startall(2, requests);
    MPI_Issend(&rank, 1, MPI_INT, (rank + 1) % ranks, 0, WORLD, &requests[2]);
    MPI_Request_free(&requests[2]);
    MPI_Grequest_start(query, release, cancel, NULL, &requests[3]);
    MPI_Grequest_complete(requests[3]);
    MPI_Waitall(LENGTH(requests), requests, MPI_STATUSES_IGNORE);
    MPI_Request_free(&requests[0]), MPI_Request_free(&requests[1]);
}

static void message(void) {
    MPI_Message message;
    void *buffer;
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
    MPI_Bsend(&rank, 1, MPI_INT, rank, 1, WORLD);
    MPI_Mprobe(rank, 1, WORLD, &message, MPI_STATUS_IGNORE);
    MPI_Mrecv(&word, 1, MPI_INT, &message, MPI_STATUS_IGNORE);
    MPI_Buffer_detach(&buffer, &other);
}

static void memory(void) {
    void *base;
    MPI_Alloc_mem(100, MPI_INFO_NULL, &base);
    MPI_Free_mem(base);
}

static void window(void) {
    static int turn;
    MPI_Win win;
    void *base;
    if (turn++ % 2) MPI_Win_create(&word, sizeof word, 1, MPI_INFO_NULL, WORLD, &win);
    else MPI_Win_allocate(100, 1, MPI_INFO_NULL, WORLD, &base, &win);
    MPI_Win_free(&win);
}

static void file(void) {
    MPI_File file;
    CHECK_EQ(MPI_File_open(WORLD, "scratch", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file), MPI_SUCCESS);
    MPI_File_close(&file);
}

static void session(void) {
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "cycles", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Group_free(&group), MPI_Comm_free(&comm), MPI_Session_finalize(&session);
}

/* Each pair has a new tag, and every other one never runs. */
static void partitioned(void) {
    static int tag;
    int out = ++tag, in = 0;
    MPI_Request pair[2];
    MPI_Psend_init(&out, 1, 1, MPI_INT, rank, tag, WORLD, MPI_INFO_NULL, &pair[0]);
    MPI_Precv_init(&in, 1, 1, MPI_INT, rank, tag, WORLD, MPI_INFO_NULL, &pair[1]);
    if (tag % 2) {
        MPI_Startall(2, pair), MPI_Pready(0, pair[0]), MPI_Waitall(2, pair, MPI_STATUSES_IGNORE);
        CHECK_EQ(in, tag);
    }
    MPI_Request_free(&pair[0]), MPI_Request_free(&pair[1]);
}

static long heap_bytes(void) { return mallinfo().uordblks; }

static long mapped_bytes(void) {
    long pages = 0;
    FILE *file = fopen("/proc/self/statm", "r");
    CHECK(file && fscanf(file, "%ld", &pages) == 1 && fclose(file) == 0);
    return pages * getpagesize();
}

static int descriptors(void) {
    int count = 0;
    DIR *directory = opendir("/proc/self/fd");
    CHECK(directory);
    while (readdir(directory)) count++;
    closedir(directory);
    return count;
}

static void check_growth(const struct check_case *kind, int count) {
    enum { WARM_UP = 300 };
    CONTEXT("%s", kind->name);
    for (int i = 0; i < WARM_UP; i++) kind->run();
    long heap = heap_bytes(), mapped = mapped_bytes(), open = descriptors();
    for (int i = 0; i < count; i++) kind->run();
    heap = heap_bytes() - heap, mapped = mapped_bytes() - mapped;
    if (heap > 32 * KIB || mapped > MIB) FAIL("the heap grew by %ld bytes, and all mappings by %ld", heap, mapped);
    CHECK(descriptors() <= open);
}

int main(int argc, char **argv) {
    static const struct check_case kinds[] = {
        CASE(communicator), CASE(group),     CASE(datatype), CASE(operation), CASE(info),   CASE(error_handler),
        CASE(error_code),   CASE(attribute), CASE(request),  CASE(message),   CASE(memory), CASE(window),
        CASE(file),         CASE(session),   CASE(partitioned),
    };
    /* Otherwise a thread's first allocation maps a new arena. */
    mallopt(M_ARENA_MAX, 1);
    start();
    int checked = 0;
    for (int i = 0; i < LENGTH(kinds); i++) {
        int wanted = argc == 2;
        for (int n = 2; n < argc; n++) wanted |= !strcmp(argv[n], kinds[i].name);
        if (wanted) check_growth(&kinds[i], atoi(argv[1])), checked++;
    }
    CHECK_EQ(checked, argc == 2 ? LENGTH(kinds) : argc - 2);
    return finish();
}
