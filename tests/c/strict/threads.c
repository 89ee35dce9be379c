/* A call from a second thread, on one rank. The legal twin has the next thread level. */
#include "twins.h"

#include <pthread.h>

static int is_concurrent;

static void *second(void *unused) {
    int value;
    MPI_Is_thread_main(&value);
    MPI_Comm_rank(WORLD, &value);  // funneled serialized
    return NULL;
}

static void run_second(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, second, NULL);
    pthread_join(thread, NULL);
}

/* Runs within a call, and may make calls itself. */
static void combine(void *in, void *inout, int *count, MPI_Datatype *type) {
    MPI_Comm_size(WORLD, &ranks);
    if (is_concurrent) run_second();
}

int main(int argc, char **argv) {
    int provided, numbers[2] = {0};
    MPI_Op op;
    is_concurrent = !strcmp(argv[1], "serialized");
    int levels[] = {MPI_THREAD_FUNNELED, MPI_THREAD_SERIALIZED, MPI_THREAD_MULTIPLE};
    MPI_Init_thread(NULL, NULL, levels[is_concurrent + !wrong], &provided);  // funneled serialized
    MPI_Comm_rank(WORLD, &rank);
    MPI_Op_create(combine, 1, &op);
    MPI_Reduce_local(numbers, numbers + 1, 1, MPI_INT, op);  // serialized
    MPI_Op_free(&op);
    run_second();
    return finish();
}
