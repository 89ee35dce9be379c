/* Compiled once for each ABI, with -DPART=a name of its own. */
#include "check.h"
#include "part.h"

static int reductions, errors, deletions, queries, received;

static int is_started(int *flag) { return MPI_Initialized(flag); }

static void start_threaded(void) { start_at_level(MPI_THREAD_MULTIPLE); }

static int size(int *size) { return MPI_Comm_size(WORLD, size); }

static void add(void *in, void *inout, int *count, MPI_Datatype *type) {
    CHECK(*type == MPI_INT && *count == 1);
    *(int *)inout += *(int *)in, reductions++;
}

static void on_error(MPI_Comm *comm, int *code, ...) {
    CHECK(*comm == WORLD);
    CHECK_CLASS(*code, MPI_ERR_ROOT);
    errors++;
}

static int on_delete(MPI_Comm comm, int key, void *value, void *state) {
    CHECK(comm == MPI_COMM_SELF && value == &deletions);
    deletions++;
    return MPI_SUCCESS;
}

static int on_query(void *state, MPI_Status *status) {
    status->MPI_SOURCE = MPI_PROC_NULL, status->MPI_TAG = MPI_ANY_TAG, queries++;
    return MPI_Status_set_elements(status, MPI_DOUBLE, 3);
}

static int on_free(void *state) { return MPI_SUCCESS; }

static int on_cancel(void *state, int complete) { return MPI_SUCCESS; }

static void make(struct handles *made) {
    MPI_Comm halves;
    MPI_Op operation;
    MPI_Errhandler handler;
    MPI_Request request, generalised;
    reductions = errors = deletions = queries = received = 0;
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_split(WORLD, rank % 2, 0, &halves);
    MPI_Op_create(add, 1, &operation);
    MPI_Comm_create_errhandler(on_error, &handler);
    MPI_Comm_set_errhandler(WORLD, handler);
    MPI_Errhandler_free(&handler);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &made->key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, made->key, &deletions);
    MPI_Irecv(&received, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_SELF, &request);
    MPI_Grequest_start(on_query, on_free, on_cancel, NULL, &generalised);
    made->world = MPI_Comm_c2f(WORLD), made->null = MPI_Comm_c2f(MPI_COMM_NULL), made->halves = MPI_Comm_c2f(halves);
    made->integer = MPI_Type_c2f(MPI_INT), made->operation = MPI_Op_c2f(operation);
    made->request = MPI_Request_c2f(request), made->generalised = MPI_Request_c2f(generalised);
}

static void use(const struct handles *given) {
    MPI_Comm halves = MPI_Comm_f2c(given->halves);
    MPI_Op operation = MPI_Op_f2c(given->operation);
    MPI_Request requests[] = {MPI_Request_f2c(given->request), MPI_Request_f2c(given->generalised)};
    MPI_Status statuses[2];
    int sum = 1, one = 1, likeness, level, key = given->key, length;
    char name[MPI_MAX_OBJECT_NAME];

    MPI_Query_thread(&level);
    CHECK_EQ(level, MPI_THREAD_MULTIPLE);
    MPI_Comm_compare(MPI_Comm_f2c(given->world), WORLD, &likeness);
    CHECK_EQ(likeness, MPI_IDENT);
    MPI_Comm_get_name(MPI_Comm_f2c(given->null), name, &length);
    CHECK_TEXT(name, "MPI_COMM_NULL");
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_Type_f2c(given->integer), MPI_SUM, MPI_Comm_f2c(given->world));
    MPI_Allreduce(MPI_IN_PLACE, &one, 1, MPI_INT, MPI_SUM, halves);
    CHECK(sum == 2 && one == 1);
    MPI_Reduce_local(&one, &sum, 1, MPI_INT, operation);
    CHECK_EQ(sum, 3);
    CHECK_CLASS(MPI_Bcast(&sum, 1, MPI_INT, 99, WORLD), MPI_ERR_ROOT);

    MPI_Send(&sum, 1, MPI_INT, 0, 7, MPI_COMM_SELF);
    MPI_Grequest_complete(requests[1]);
    CHECK_EQ(MPI_Waitall(2, requests, statuses), MPI_SUCCESS);
    CHECK(requests[0] == MPI_REQUEST_NULL && requests[1] == MPI_REQUEST_NULL);
    CHECK(statuses[0].MPI_TAG == 7 && count_of(&statuses[0], MPI_INT) == 1);
    CHECK(statuses[1].MPI_SOURCE == MPI_PROC_NULL && statuses[1].MPI_TAG == MPI_ANY_TAG);
    CHECK_EQ(count_of(&statuses[1], MPI_BYTE), 24);

    MPI_Comm_delete_attr(MPI_COMM_SELF, key);
    MPI_Comm_free_keyval(&key);
    MPI_Comm_free(&halves);
    MPI_Op_free(&operation);
    CHECK(key == MPI_KEYVAL_INVALID && halves == MPI_COMM_NULL && operation == MPI_OP_NULL);
}

static void check(void) { CHECK(reductions == 1 && errors == 1 && deletions == 1 && queries == 1 && received == 3); }

static void finalize(void) { finish(); }

const struct part PART = {is_started, start_threaded, size, make, use, check, finalize};
