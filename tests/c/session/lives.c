/* lives STORY: one order in which sessions and the world model begin and end. */
#include "session.h"

static void use_a_session(int bytes) {
    MPI_Session session = new_session();
    MPI_Comm comm = world_of(session);
    check_ring(comm, bytes);
    MPI_Comm_free(&comm);
    MPI_Session_finalize(&session);
    CHECK(session == MPI_SESSION_NULL);
}

static void repeated(void) {
    int flag = -1;
    for (int i = 0; i < 12; i++) use_a_session(i % 4 ? 8 : MIB);
    MPI_Initialized(&flag);
    CHECK_EQ(flag, 0);
    MPI_Finalized(&flag);
    CHECK_EQ(flag, 0);
}

static void around_the_world(void) {
    use_a_session(8);
    start();
    use_a_session(8);
    check_ring(WORLD, 8);
    MPI_Finalize();
    use_a_session(MIB);
}

static void outliving_the_world(void) {
    start();
    MPI_Session session = new_session();
    MPI_Comm comm = world_of(session);
    MPI_Finalize();
    check_ring(comm, MIB);
    MPI_Comm_free(&comm);
    MPI_Session_finalize(&session);
}

/* The other ranks exit, while two begin again. */
static void two_go_on(void) {
    start();
    check_ring(WORLD, 8);
    MPI_Finalize();
    if (rank > 1) return;
    MPI_Session session = new_session();
    MPI_Group all, pair;
    MPI_Comm comm;
    MPI_Group_from_session_pset(session, "mpi://WORLD", &all);
    MPI_Group_incl(all, 2, (int[]){1, 0}, &pair);
    MPI_Comm_create_from_group(pair, "pair", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    check_ring(comm, MIB);
    MPI_Session_finalize(&session);
}

/* Rank 1 waits for rank 0 long enough to see the others go, and for deadlock probes to be sent to them.
 * The last rank leaves a send behind, which its end must deliver. */
static void early_leavers(void) {
    MPI_Session session = new_session();
    MPI_Comm comm = world_of(session);
    MPI_Request request;
    unsigned char *data = rank == ranks - 1 ? new_pattern(MIB, 3) : new_blank(MIB);
    if (rank == ranks - 1) {
        MPI_Isend(data, MIB, MPI_BYTE, 1, 0, comm, &request);
        MPI_Request_free(&request);
    } else if (rank == 1) {
        usleep(100000);
        MPI_Recv(data, MIB, MPI_BYTE, ranks - 1, 0, comm, MPI_STATUS_IGNORE);
        CHECK_PATTERN(data, MIB, 3);
        usleep(2500000);
        MPI_Send(NULL, 0, MPI_BYTE, 0, 0, comm);
    } else if (rank == 0) {
        MPI_Recv(NULL, 0, MPI_BYTE, 1, 0, comm, MPI_STATUS_IGNORE);
    }
    MPI_Session_finalize(&session);
    free(data);
}

static void unfinished(void) {
    use_a_session(8);
    new_session();
}

static void deadlock(void) {
    MPI_Comm comm = world_of(new_session());
    MPI_Recv(NULL, 0, MPI_BYTE, (rank + 1) % ranks, 0, comm, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv) {
    const struct check_case stories[] = {CASE(repeated),  CASE(around_the_world), CASE(outliving_the_world),
                                         CASE(two_go_on), CASE(early_leavers),    CASE(unfinished),
                                         CASE(deadlock)};
    CHECK_EQ(argc, 2);
    for (int i = 0; i < LENGTH(stories); i++)
        if (!strcmp(stories[i].name, argv[1])) stories[i].run();
    if (rank == 0) puts("passed");
}
