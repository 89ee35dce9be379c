/* One thread frees a communicator and a datatype while another is blocked in a call on them. */
#include "check.h"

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

RUN_CASES_AT_LEVEL(MPI_THREAD_MULTIPLE, CASE(under_a_send), CASE(under_an_exchange))
