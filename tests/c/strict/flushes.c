/* Legal: threads put to slots of their own at one target, and each flushes between its puts. */
#include "check.h"

#include <pthread.h>

enum { THREADS = 3, ROUNDS = 200 };

static MPI_Win win;

static void *put_often(void *slot) {
    for (int round = 1; round <= ROUNDS; round++) {
        MPI_Put(&round, 1, MPI_INT, 1, *(int *)slot, 1, MPI_INT, win);
        MPI_Win_flush(1, win);
    }
    return NULL;
}

int main(void) {
    int provided, slots[THREADS], memory[THREADS] = {0};
    pthread_t threads[THREADS];
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Win_create(memory, sizeof memory, sizeof(int), MPI_INFO_NULL, WORLD, &win);
    if (rank == 0) {
        MPI_Win_lock_all(0, win);
        for (int at = 0; at < THREADS; at++) {
            slots[at] = at;
            pthread_create(&threads[at], NULL, put_often, &slots[at]);
        }
        for (int at = 0; at < THREADS; at++) pthread_join(threads[at], NULL);
        MPI_Win_unlock_all(win);
    }
    MPI_Win_free(&win);
    for (int at = 0; at < THREADS; at++) CHECK(memory[at] == (rank == 1 ? ROUNDS : 0));
    return finish();
}
