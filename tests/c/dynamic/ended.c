/* ended WHO WAIT: one side finalizes, and the other then waits for it in some way, which must end the job.
 *
 * WHO is "children", "parents", or "session" for rank 0 of a job that uses only sessions. With "lingering" before it,
 * that side does not exit. The WAIT "none" has long waits that are right, and must pass. */
#include "../session/session.h"
#include "family.h"

static MPI_Comm comm;
static MPI_Win window;
static int word;
/* The rank in `comm` that is waited for. */
static int gone;

static void receive(void) { MPI_Recv(&word, 1, MPI_INT, gone, 0, comm, MPI_STATUS_IGNORE); }
static void any_source(void) { MPI_Recv(&word, 1, MPI_INT, MPI_ANY_SOURCE, 0, comm, MPI_STATUS_IGNORE); }
static void probe(void) { MPI_Probe(gone, 0, comm, MPI_STATUS_IGNORE); }
static void send(void) { MPI_Ssend(&word, 1, MPI_INT, gone, 0, comm); }
static void barrier(void) { MPI_Barrier(comm); }
static void duplicate(void) { MPI_Comm_dup(comm, &comm); }
static void fence(void) { MPI_Win_fence(0, window); }

/* By now the communicator is busy enough to use shared memory, where it can. */
static void busy_allreduce(void) { MPI_Allreduce(&rank, &word, 1, MPI_INT, MPI_SUM, comm); }

static void ibarrier(void) {
    MPI_Request request;
    MPI_Ibarrier(comm, &request), MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void busy_ibarrier(void) { ibarrier(); }

static void waitany(void) {
    MPI_Request requests[2];
    for (int tag = 0; tag < 2; tag++) MPI_Irecv(NULL, 0, MPI_INT, gone, tag, comm, &requests[tag]);
    MPI_Waitany(2, requests, &word, MPI_STATUS_IGNORE);
}

static void partitioned(void) {
    MPI_Request request;
    MPI_Precv_init(&word, 1, 1, MPI_INT, gone, 0, comm, MPI_INFO_NULL, &request);
    MPI_Start(&request), MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void disconnect(void) {
    MPI_Request request;
    MPI_Irecv(NULL, 0, MPI_INT, gone, 0, comm, &request), MPI_Request_free(&request);
    MPI_Comm_disconnect(&comm);
}

static void new_communicator(void) { world_of(new_session()); }

/* The first child finalizes at once. A receive from it stays pending, while a wildcard waits for the second. */
static void spawned_none(int is_child) {
    MPI_Request never;
    if (is_child && rank == 1) usleep(2000000), MPI_Send(&word, 1, MPI_INT, 0, 0, comm);
    if (is_child) return;
    MPI_Irecv(NULL, 0, MPI_INT, 0, 1, comm, &never);
    any_source();
    MPI_Cancel(&never), MPI_Wait(&never, MPI_STATUS_IGNORE);
}

/* Rank 0 rests between its sessions, while the others already wait in their next one, and then in the world. */
static int sessions_none(void) {
    for (int turn = 0; turn < 2; turn++) {
        MPI_Session session = new_session();
        comm = world_of(session);
        MPI_Comm_free(&comm), MPI_Session_finalize(&session);
        if (rank == 0) usleep(1600000);
    }
    start();
    MPI_Barrier(WORLD);
    return finish();
}

int main(int argc, char **argv) {
    const struct check_case waits[] = {
        CASE(receive),  CASE(any_source), CASE(probe),       CASE(send),       CASE(barrier),        CASE(duplicate),
        CASE(ibarrier), CASE(waitany),    CASE(partitioned), CASE(disconnect), CASE(busy_allreduce), CASE(fence),
        CASE(new_communicator), CASE(busy_ibarrier)};
    CHECK_EQ(argc, 3);
    const char *who = argv[1], *wait = argv[2];
    MPI_Session session = MPI_SESSION_NULL;
    int ends;
    if (strstr(who, "session")) {
        if (!strcmp(wait, "none")) return sessions_none();
        comm = world_of(session = new_session());
        ends = rank == 0;
    } else {
        start();
        int is_child = (comm = parent()) != MPI_COMM_NULL;
        if (!is_child) MPI_Comm_spawn(own_path(), argv + 1, 2, MPI_INFO_NULL, 0, WORLD, &comm, MPI_ERRCODES_IGNORE);
        if (!strcmp(wait, "none")) return spawned_none(is_child), is_child ? MPI_Finalize() : finish();
        ends = is_child == !!strstr(who, "children");
        /* It has no connection yet to this one. */
        gone = peers_in(comm) - 1;
    }
    for (int i = 0; i < 20 && !strcmp(wait, "busy_allreduce"); i++) busy_allreduce();
    for (int i = 0; i < 20 && !strcmp(wait, "busy_ibarrier"); i++) ibarrier();
    if (!strcmp(wait, "fence")) MPI_Win_create(&word, sizeof word, 1, MPI_INFO_NULL, comm, &window);
    if (!ends) return run_role(waits, LENGTH(waits), wait), 99;
    session == MPI_SESSION_NULL ? MPI_Finalize() : MPI_Session_finalize(&session);
    if (strstr(who, "lingering")) pause();
}
