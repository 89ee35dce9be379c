/* The world model promises one thread, and a session then allows more. While every main thread waits,
 * a thread that is about to send must keep that from being called a deadlock. */
#include "session.h"
#include <pthread.h>

static void *send_late(void *comm) {
    usleep(2000000);
    MPI_Send(NULL, 0, MPI_BYTE, (rank + 1) % ranks, 0, *(MPI_Comm *)comm);
    return NULL;
}

int main(void) {
    start();
    MPI_Session session = new_session();
    MPI_Comm comm = world_of(session);
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, send_late, &comm), 0);
    MPI_Recv(NULL, 0, MPI_BYTE, MPI_ANY_SOURCE, 0, comm, MPI_STATUS_IGNORE);
    pthread_join(thread, NULL);
    MPI_Session_finalize(&session);
    return finish();
}
