/* doubts HOW: jobs that look deadlocked. All but "parked" go on, with status 7, once a file named "go" appears. */
#include <pthread.h>
#include <signal.h>
#include <time.h>

#include "check.h"

static const char *how;

static int is(const char *name) { return !strcmp(how, name); }

static void leave_if_told(int unused) {
    if (access("go", F_OK) == 0) _exit(7);
}

static void *park(void *unused) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static pthread_cond_t never = PTHREAD_COND_INITIALIZER;
    pthread_mutex_lock(&mutex);
    for (;;) pthread_cond_wait(&never, &mutex);
    return unused;
}

static void *doze(void *unused) {
    pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_cond_t never = PTHREAD_COND_INITIALIZER;
    pthread_mutex_lock(&mutex);
    for (;; leave_if_told(0)) pthread_cond_timedwait(&never, &mutex, &(struct timespec){time(NULL) + 3, 0});
    return unused;
}

static void work(double seconds) {
    for (clock_t start = clock(); clock() - start < seconds * CLOCKS_PER_SEC;) leave_if_told(0);
}

static void *receive(void *unused) {
    MPI_Recv(NULL, 0, MPI_INT, !rank, 5, WORLD, MPI_STATUS_IGNORE);
    return unused;
}

static void poll_between(double seconds) {
    MPI_Request request;
    int done = 0;
    MPI_Irecv(NULL, 0, MPI_INT, !rank, 5, WORLD, &request);
    for (; !done; leave_if_told(0)) {
        MPI_Test(&request, &done, MPI_STATUS_IGNORE);
        seconds ? work(seconds) : (void)usleep(1000);
    }
}

static void arm_timer(void) {
    timer_t timer;
    CHECK(timer_create(CLOCK_MONOTONIC, NULL, &timer) == 0);
    CHECK(timer_settime(timer, 0, &(struct itimerspec){{3, 0}, {3, 0}}, NULL) == 0);
}

static void rearm(int signal) { leave_if_told(signal), alarm(3); }

int main(int argc, char **argv) {
    int provided;
    pthread_t thread;
    how = argv[1];
    int is_multiple = is("parked") || is("listeners") || is("prober");
    MPI_Init_thread(NULL, NULL, is_multiple ? MPI_THREAD_MULTIPLE : MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(WORLD, &rank);
    if (is("parked")) pthread_create(&thread, NULL, park, NULL);
    if (is_multiple) pthread_create(&thread, NULL, receive, NULL);
    if (is("parked")) pthread_join(thread, NULL);
    if ((is("thread") || is("sends")) && rank == 1) pthread_create(&thread, NULL, doze, NULL);
    if (is("alarm") && rank == 1) signal(SIGALRM, rearm), alarm(3);
    if (is("timer") && rank == 1) signal(SIGALRM, leave_if_told), arm_timer();
    if (is("sends")) MPI_Send(new_blank(1 << 20), 1 << 20, MPI_BYTE, !rank, 0, WORLD), _exit(7);
    if (is("polls")) poll_between(0);
    if (is("polls_at_work")) poll_between(0.002);
    /* This thread often sleeps on the engine's lock, with no time-out. */
    for (int found; is("prober"); leave_if_told(0)) MPI_Iprobe(!rank, 6, WORLD, &found, MPI_STATUS_IGNORE);
    while (is("listeners")) work(1);
    while (rank == 2 || (is("queue") && rank == 1)) leave_if_told(usleep(10000));
    receive(NULL);
    FAIL("a message came that nobody sent");
}
