/* Mistakes in messages and requests, on two ranks. */
#include "twins.h"

#define EXPECTED (wrong ? MPI_FLOAT : MPI_INT)

static int out[64], in[64];
static MPI_Request requests[2];

/* A prefix is legal. */
static void basic_types(void) {
    if (rank == 0) MPI_Send(out, 2, MPI_INT, 1, 0, WORLD);  // basic_types
    else MPI_Recv(in, 4, EXPECTED, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, IGNORE);  // basic_types
}

static void derived_types(void) {
    MPI_Datatype pair = wrong && rank == 1 ? new_pair(MPI_INT, MPI_DOUBLE) : new_pair(MPI_DOUBLE, MPI_INT);
    if (rank == 0) MPI_Ssend(out, 3, MPI_DOUBLE_INT, 1, 0, WORLD);  // derived_types
    else MPI_Recv(in, 4, pair, 0, 0, WORLD, IGNORE);  // derived_types
    MPI_Type_free(&pair);
}

static void packed(void) {
    int position = 0;
    MPI_Pack(in, 2, MPI_INT, out, sizeof out, &position, WORLD);
    if (rank == 0) MPI_Send(out, position, wrong ? MPI_BYTE : MPI_PACKED, 1, 0, WORLD);  // packed
    else MPI_Recv(in, 2, MPI_INT, 0, 0, WORLD, IGNORE);  // packed
}

static void self(void) {
    if (rank == 0) MPI_Sendrecv(out, 1, MPI_INT, 0, 0, in, 1, EXPECTED, 0, 0, MPI_COMM_SELF, IGNORE);  // self
}

static void replacing(void) {
    MPI_Sendrecv_replace(in, 1, rank ? EXPECTED : MPI_INT, !rank, 0, !rank, 0, WORLD, IGNORE);  // replacing
}

static void buffered(void) {
    static char space[1024];
    void *unused;
    int size, index, flag = 0;
    MPI_Buffer_attach(space, sizeof space);
    if (rank == 0) MPI_Bsend(out, 1, MPI_INT, 1, 0, WORLD);  // buffered
    else MPI_Irecv(in, 1, EXPECTED, 0, 0, WORLD, requests);  // buffered
    while (rank == 1 && !flag) MPI_Testany(1, requests, &index, &flag, IGNORE);
    MPI_Buffer_detach(&unused, &size);
}

static void matched(void) {
    MPI_Message message;
    if (rank == 0) MPI_Send(out, 1, MPI_INT, 1, 0, WORLD);  // matched
    if (rank == 1) MPI_Mprobe(0, 0, WORLD, &message, IGNORE);
    if (rank == 1) MPI_Mrecv(in, 1, EXPECTED, &message, IGNORE);  // matched
}

static void persistent(void) {
    if (rank == 0) MPI_Send_init(out, 1, MPI_INT, 1, 0, WORLD, requests);  // persistent
    else MPI_Recv_init(in, 1, EXPECTED, 0, 0, WORLD, requests);  // persistent
    for (out[0] = 0; out[0] < 3; out[0]++) MPI_Startall(1, requests), MPI_Waitall(1, requests, MPI_STATUSES_IGNORE);
    MPI_Request_free(requests);
}

static void partitioned(void) {
    if (rank == 0) MPI_Psend_init(out, 2, 2, MPI_INT, 1, 0, WORLD, MPI_INFO_NULL, requests);  // partitioned
    else MPI_Precv_init(in, 1, 4, EXPECTED, 0, 0, WORLD, MPI_INFO_NULL, requests);  // partitioned
    MPI_Start(requests);
    if (rank == 0) out[0]++, MPI_Pready_range(0, 1, requests[0]);
    MPI_Wait(requests, IGNORE);
    MPI_Request_free(requests);
}

/* The gaps of a datatype are not the operation's. */
static void changed(void) {
    MPI_Datatype blocks = new_blocks(3);
    if (rank == 0) {
        MPI_Isend(out, 1, blocks, 1, 0, WORLD, requests);  // changed
        out[wrong ? 3 : 2]++;
        MPI_Wait(requests, IGNORE);  // changed
    } else {
        MPI_Recv(in, 4, MPI_INT, 0, 0, WORLD, IGNORE);
    }
    MPI_Type_free(&blocks);
}

static void changed_after_status(void) {
    int flag = wrong;
    MPI_Isend(out, 1, MPI_INT, !rank, 0, WORLD, requests);  // changed_after_status
    MPI_Recv(in, 1, MPI_INT, !rank, 0, WORLD, IGNORE);
    while (!flag) MPI_Request_get_status(requests[0], &flag, IGNORE);
    out[0]++;
    for (flag = 0; !flag;) MPI_Test(requests, &flag, IGNORE);  // changed_after_status
}

static void unmapped(void) {
    void *page = mmap(NULL, 100, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    MPI_Isend(page, 1, MPI_INT, !rank, 0, WORLD, requests);  // unmapped
    MPI_Recv(in, 1, MPI_INT, !rank, 0, WORLD, IGNORE);
    MPI_Barrier(WORLD);
    if (wrong) munmap(page, 100);
    MPI_Wait(requests, IGNORE);  // unmapped
}

/* Buffers may interleave, and one whose peer is null is not used. */
static void overlapping(void) {
    MPI_Datatype blocks = new_blocks(4);
    MPI_Irecv(in, 1, blocks, !rank, 0, WORLD, requests);  // overlapping
    MPI_Irecv(in + (wrong ? 1 : 2), 1, blocks, !rank, 0, WORLD, requests + 1);  // overlapping
    MPI_Recv(in, 8, MPI_INT, MPI_PROC_NULL, 0, WORLD, IGNORE);
    for (int i = 0; i < 2; i++) MPI_Send(out, 4, MPI_INT, !rank, 0, WORLD);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    MPI_Type_free(&blocks);
}

/* A send's datatype may overlap itself. */
static void self_overlapping(void) {
    MPI_Datatype blocks = new_blocks(rank == 0 || wrong ? 1 : 2);
    if (rank == 0) MPI_Send(out, 1, blocks, 1, 0, WORLD);
    else MPI_Recv(in, 1, blocks, 0, 0, WORLD, IGNORE);  // self_overlapping
    MPI_Type_free(&blocks);
}

static void ready(void) {
    if (wrong == (rank == 1)) MPI_Barrier(WORLD);
    if (rank == 0) MPI_Irsend(out, 1, MPI_INT, 1, 0, WORLD, requests);  // ready
    else MPI_Irecv(in, 1, MPI_INT, 0, 0, WORLD, requests);  // ready
    if (wrong == (rank == 0)) MPI_Barrier(WORLD);
    MPI_Wait(requests, IGNORE);
}

static void ready_probed(void) {
    if (rank == 0) (wrong ? MPI_Rsend : MPI_Send)(out, 1, MPI_INT, 1, 0, WORLD);  // ready_probed
    if (rank == 1) MPI_Probe(0, 0, WORLD, IGNORE);  // ready_probed
    if (rank == 1) MPI_Recv(in, 1, MPI_INT, 0, 0, WORLD, IGNORE);
}

/* A request may be copied before its variable is used again. */
static void overwritten(void) {
    MPI_Irecv(in + 60, 1, MPI_INT, !rank, 0, WORLD, requests);  // overwritten
    requests[1] = wrong ? MPI_REQUEST_NULL : requests[0];
    MPI_Irecv(in + 61, 1, MPI_INT, !rank, 0, WORLD, requests);  // overwritten
    for (int i = 0; i < 2; i++) MPI_Send(out, 1, MPI_INT, !rank, 0, WORLD);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

static void freed(void) {
    MPI_Irecv(in, 1, MPI_INT, !rank, 9, WORLD, requests);  // freed
    if (!wrong) MPI_Cancel(requests);
    MPI_Request_free(requests);  // freed
    MPI_Isend(out, 1, MPI_INT, !rank, 0, WORLD, requests);
    MPI_Request_free(requests);
    MPI_Recv(in, 1, MPI_INT, !rank, 0, WORLD, IGNORE);
}

static void leaked_request(void) {
    MPI_Ibarrier(WORLD, requests);  // leaked_request
    if (!wrong) MPI_Wait(requests, IGNORE);
    MPI_Irecv(in, 1, MPI_INT, !rank, 0, WORLD, requests + 1);  // leaked_request
    MPI_Send(out, 1, MPI_INT, !rank, 0, WORLD);
    if (!wrong) MPI_Wait(requests + 1, IGNORE);
}

static void leaked_objects(void) {
    MPI_Comm comm;
    MPI_Datatype type, real;
    MPI_Group group;
    MPI_Win win;
    MPI_Comm_dup(WORLD, &comm);  // leaked_objects
    MPI_Type_contiguous(2, MPI_INT, &type);  // leaked_objects
    MPI_Comm_group(comm, &group);  // leaked_objects
    MPI_Win_create(in, sizeof in, 1, MPI_INFO_NULL, WORLD, &win);  // leaked_objects
    MPI_Type_create_f90_real(6, 30, &real);
    if (!wrong) MPI_Comm_free(&comm), MPI_Type_free(&type), MPI_Group_free(&group), MPI_Win_free(&win);
}

/* Only a memory checker shows it. The message itself fits. */
static void small_buffer(void) {
    int *space = calloc(4, sizeof *space);
    MPI_Send(space + 4, 4, MPI_INT, MPI_PROC_NULL, 0, WORLD);
    if (rank == 0) MPI_Send(out, 4, MPI_INT, 1, 0, WORLD);
    else MPI_Recv(space, 4 + wrong, MPI_INT, 0, 0, WORLD, IGNORE);  // small_buffer
    free(space);
}

/* Would take minutes if each request were compared with every other. */
static void many_requests(void) {
    enum { MANY = 50000 };
    static int spaces[MANY];
    static MPI_Request all[2 * MANY];
    for (int i = 0; i < MANY; i++) MPI_Irecv(spaces + i, 1, MPI_INT, !rank, 0, WORLD, all + i);
    for (int i = 0; i < MANY; i++) MPI_Isend(out, 1, MPI_INT, !rank, 0, WORLD, all + MANY + i);
    MPI_Waitall(2 * MANY, all, MPI_STATUSES_IGNORE);
}

RUN_CASES(CASE(basic_types), CASE(derived_types), CASE(packed), CASE(self), CASE(replacing), CASE(buffered),
          CASE(matched), CASE(persistent), CASE(partitioned), CASE(changed), CASE(changed_after_status), CASE(unmapped),
          CASE(overlapping), CASE(self_overlapping), CASE(ready), CASE(ready_probed), CASE(overwritten), CASE(freed),
          CASE(leaked_request), CASE(leaked_objects), CASE(small_buffer), CASE(many_requests))
