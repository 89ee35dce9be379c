/* One thread frees communicators, datatypes, groups and operations while another is blocked in a call on them. */
#include "check.h"

#include <glob.h>
#include <pthread.h>

static MPI_Comm comm;
static MPI_Datatype every_other;
static int numbers[] = {1, -1, 2};

static void *exchange(void *unused) {
    MPI_Sendrecv_replace(numbers, 1, every_other, 1, 0, 1, 0, comm, MPI_STATUS_IGNORE);
    return NULL;
}

static void *send_synchronously(void *unused) {
    MPI_Ssend(numbers, 1, every_other, 1, 0, comm);
    return NULL;
}

/* Rank 1 sees the message, which shows that the call has begun, and lets it end only after the handles are freed. */
static void free_under(void *(*call)(void *)) {
    int theirs[2] = {0};
    MPI_Comm_dup(WORLD, &comm);
    if (rank == 1) {
        MPI_Probe(0, 0, comm, MPI_STATUS_IGNORE);
        MPI_Barrier(WORLD);
        MPI_Barrier(WORLD);
        MPI_Recv(theirs, 2, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE);
        CHECK(theirs[0] == 1 && theirs[1] == 2);
        if (call == exchange) MPI_Send((int[]){3, 4}, 2, MPI_INT, 0, 0, comm);
        MPI_Comm_free(&comm);
        return;
    }
    pthread_t thread;
    MPI_Type_vector(2, 1, 2, MPI_INT, &every_other);
    MPI_Type_commit(&every_other);
    CHECK_EQ(pthread_create(&thread, NULL, call, NULL), 0);
    MPI_Barrier(WORLD);
    MPI_Type_free(&every_other);
    MPI_Comm_free(&comm);
    MPI_Barrier(WORLD);
    CHECK_EQ(pthread_join(thread, NULL), 0);
}

static void under_a_send(void) { free_under(send_synchronously); }

static void under_an_exchange(void) {
    free_under(exchange);
    CHECK(rank == 1 || (numbers[0] == 3 && numbers[1] == -1 && numbers[2] == 4));
}

static MPI_Group reversed;
static MPI_Op sum;
static atomic_int has_entered;

static void add(void *in, void *inout, int *count, MPI_Datatype *type) {
    for (int i = 0; i < 3; i += 2) ((int *)inout)[i] += ((int *)in)[i];
}

static void *reduce(void *unused) {
    int pair[] = {1, -1, 2};
    has_entered = 1;
    MPI_Allreduce(MPI_IN_PLACE, pair, 1, every_other, sum, comm);
    CHECK(pair[0] == 2 && pair[1] == -1 && pair[2] == 4);
    return NULL;
}

static void *create(void *unused) {
    MPI_Comm made;
    int place;
    has_entered = 1;
    MPI_Comm_create_group(comm, reversed, 0, &made);
    MPI_Comm_rank(made, &place);
    CHECK_EQ(place, 1 - rank);
    MPI_Comm_free(&made);
    return NULL;
}

/* How many threads with the name "blocked" are asleep. */
static int sleepers(void) {
    glob_t found;
    int count = 0;
    CHECK_EQ(glob("/proc/self/task/*/stat", 0, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        char state = 0;
        FILE *file = fopen(found.gl_pathv[i], "r");
        if (file) count += fscanf(file, "%*d (blocked) %c", &state) == 1 && state == 'S', fclose(file);
    }
    globfree(&found);
    return count;
}

/* No message shows that a collective call has begun, so this waits until its thread has long been asleep. */
static void free_under_collective(void *(*call)(void *)) {
    MPI_Group all;
    pthread_t thread;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_group(WORLD, &all);
    MPI_Group_incl(all, 2, (int[]){1, 0}, &reversed);
    MPI_Type_vector(2, 1, 2, MPI_INT, &every_other);
    MPI_Type_commit(&every_other);
    MPI_Op_create(add, 1, &sum);
    has_entered = 0;
    if (rank == 0) {
        CHECK_EQ(pthread_create(&thread, NULL, call, NULL), 0);
        pthread_setname_np(thread, "blocked");
        for (int seen = 0; seen < 20; usleep(5000)) seen += has_entered && sleepers();
    } else {
        barrier_outside_mpi();
        call(NULL);
    }
    MPI_Comm_free(&comm), MPI_Type_free(&every_other), MPI_Op_free(&sum);
    MPI_Group_free(&reversed), MPI_Group_free(&all);
    if (rank == 0) {
        barrier_outside_mpi();
        CHECK_EQ(pthread_join(thread, NULL), 0);
    }
}

static void under_a_reduction(void) { free_under_collective(reduce); }

static void under_a_constructor(void) { free_under_collective(create); }

static int free_original(MPI_Comm old, int key, void *state, void *value, void *copy, int *keep) {
    *keep = 0;
    return MPI_Comm_free(&comm);
}

static void by_its_own_callback(void) {
    MPI_Comm copy;
    int key;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_create_keyval(free_original, MPI_COMM_NULL_DELETE_FN, &key, NULL);
    MPI_Comm_set_attr(comm, key, NULL);
    MPI_Comm_dup(comm, &copy);
    CHECK(comm == MPI_COMM_NULL);
    MPI_Barrier(copy);
    MPI_Comm_free(&copy), MPI_Comm_free_keyval(&key);
}

RUN_CASES_AT_LEVEL(MPI_THREAD_MULTIPLE, CASE(under_a_send), CASE(under_an_exchange), CASE(under_a_reduction),
                   CASE(under_a_constructor), CASE(by_its_own_callback))
