/* Generalised requests: when each callback runs, and what becomes of its errors. */
#include "pair.h"
#include <pthread.h>

/* The log has q for a query, f for a free, and c or C for a cancel before or after completion. */
struct job {
    char log[8];
    int query_code, free_code;
};

static void note(struct job *job, char event) { job->log[strlen(job->log)] = event; }

static int query(void *state, MPI_Status *status) {
    struct job *job = state;
    note(job, 'q');
    status->MPI_SOURCE = 5, status->MPI_TAG = 6;
    MPI_Status_set_elements(status, MPI_BYTE, 7);
    MPI_Status_set_cancelled(status, strchr(job->log, 'c') != NULL);
    return job->query_code;
}

static int release(void *state) {
    note(state, 'f');
    return ((struct job *)state)->free_code;
}

static int cancel(void *state, int complete) {
    note(state, complete ? 'C' : 'c');
    return MPI_SUCCESS;
}

static MPI_Request begin(struct job *job) {
    MPI_Request request;
    MPI_Grequest_start(query, release, cancel, job, &request);
    return request;
}

static void queried_then_freed(void) {
    struct job job = {0};
    MPI_Request request = begin(&job);
    MPI_Status status;
    int flag = -1;
    MPI_Test(&request, &flag, &status);
    CHECK(!flag && !is_complete(request));
    MPI_Grequest_complete(request);
    CHECK_TEXT(job.log, "");
    CHECK(is_complete(request));
    MPI_Test(&request, &flag, &status);
    CHECK(flag && request == MPI_REQUEST_NULL && !was_cancelled(&status));
    CHECK_STATUS(status, 5, 6, 7);
    CHECK_TEXT(job.log, "qqf");
}

static void freed_before_or_after_completion(void) {
    struct job early = {0}, late = {0};
    MPI_Request request = begin(&early), copy = request;
    MPI_Request_free(&request);
    CHECK_TEXT(early.log, "");
    MPI_Grequest_complete(copy);
    CHECK_TEXT(early.log, "f");

    request = begin(&late);
    MPI_Grequest_complete(request);
    MPI_Request_free(&request);
    CHECK_TEXT(late.log, "f");
}

static void cancelled(void) {
    struct job job = {0};
    MPI_Request request = begin(&job);
    MPI_Status status;
    MPI_Cancel(&request);
    MPI_Grequest_complete(request);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    CHECK(was_cancelled(&status));
    CHECK_TEXT(job.log, "cCqf");
}

static void *complete_soon(void *request) {
    usleep(20000);
    MPI_Grequest_complete(*(MPI_Request *)request);
    return NULL;
}

static void another_thread_ends_the_wait(void) {
    struct job job = {0};
    MPI_Request requests[] = {MPI_REQUEST_NULL, begin(&job)}, copy = requests[1];
    pthread_t thread;
    int index = -1;
    pthread_create(&thread, NULL, complete_soon, &copy);
    MPI_Waitany(2, requests, &index, MPI_STATUS_IGNORE);
    pthread_join(thread, NULL);
    CHECK_EQ(index, 1);
    CHECK_TEXT(job.log, "qf");
}

static void a_callback_s_error_is_the_request_s(void) {
    struct job jobs[] = {{.query_code = MPI_ERR_IO}, {.free_code = MPI_ERR_QUOTA}, {.log = ""}};
    MPI_Request requests[3];
    MPI_Status statuses[3];
    int count = -1, indices[3];
    errors_return();
    for (int i = 0; i < 3; i++) MPI_Grequest_complete(requests[i] = begin(&jobs[i]));
    CHECK_CLASS(MPI_Grequest_complete(requests[0]), MPI_ERR_REQUEST);
    CHECK_EQ(MPI_Waitsome(3, requests, &count, indices, statuses), MPI_ERR_IN_STATUS);
    CHECK(count == 3 && indices[2] == 2);
    CHECK_CLASS(statuses[0].MPI_ERROR, MPI_ERR_IO);
    CHECK_CLASS(statuses[1].MPI_ERROR, MPI_ERR_QUOTA);
    CHECK_EQ(statuses[2].MPI_ERROR, MPI_SUCCESS);
    for (int i = 0; i < 3; i++) CHECK_TEXT(jobs[i].log, "qf");
}

RUN_CASES_AT_LEVEL(MPI_THREAD_MULTIPLE, CASE(queried_then_freed), CASE(freed_before_or_after_completion),
                   CASE(cancelled), CASE(another_thread_ends_the_wait), CASE(a_callback_s_error_is_the_request_s))
