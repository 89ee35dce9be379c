/* No constructor returns on any rank before every rank has entered it, and one that fails gives a null handle. */
#include "check.h"

static MPI_Comm side, inter, grid;
static MPI_Group all;

static const char *construct(int which, MPI_Comm *made) {
    int none[8] = {0}, one = 1;
    MPI_Request request;
#define WAY(call) \
    if (which-- == 0) return (call), #call
    WAY(MPI_Comm_dup(WORLD, made));
    WAY(MPI_Comm_dup(inter, made));
    WAY(MPI_Comm_dup_with_info(WORLD, MPI_INFO_NULL, made));
    WAY((MPI_Comm_idup(WORLD, made, &request), MPI_Wait(&request, MPI_STATUS_IGNORE)));
    WAY(MPI_Comm_create(WORLD, all, made));
    WAY(MPI_Comm_create(WORLD, MPI_GROUP_EMPTY, made));
    WAY(MPI_Comm_create_group(WORLD, all, 0, made));
    WAY(MPI_Comm_create_from_group(all, "tag", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, made));
    WAY(MPI_Comm_split(WORLD, rank, 0, made));
    WAY(MPI_Comm_split(inter, 0, 0, made));
    WAY(MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, made));
    WAY(MPI_Intercomm_create(side, 0, WORLD, rank == 0, 0, made));
    WAY(MPI_Intercomm_merge(inter, rank == 0, made));
    WAY(MPI_Cart_create(WORLD, 1, &one, none, 0, made));
    WAY(MPI_Cart_sub(grid, none, made));
    WAY(MPI_Graph_create(WORLD, ranks, none, none, 0, made));
    WAY(MPI_Dist_graph_create_adjacent(WORLD, 0, none, none, 0, none, none, MPI_INFO_NULL, 0, made));
    WAY(MPI_Dist_graph_create(WORLD, 0, none, none, none, none, MPI_INFO_NULL, 0, made));
    return NULL;
}

/* The late rank leaves a file just before it enters, which every rank must find once it has returned. */
static void each_rank_is_late_in_turn(void) {
    MPI_Comm_group(WORLD, &all);
    MPI_Comm_split(WORLD, rank == 0, 0, &side);
    MPI_Intercomm_create(side, 0, WORLD, rank == 0, 0, &inter);
    MPI_Cart_create(WORLD, 1, &ranks, (int[]){0}, 0, &grid);
    for (int turn = 0;; turn++) {
        char mark[32];
        MPI_Comm made;
        snprintf(mark, sizeof mark, "entered-%d", turn);
        if (rank == turn % ranks) usleep(10000), close(creat(mark, 0600));
        const char *call = construct(turn / ranks, &made);
        if (!call) break;
        CONTEXT("%s, with rank %d late", call, turn % ranks);
        CHECK_EQ(access(mark, F_OK), 0);
        if (made != MPI_COMM_NULL) MPI_Comm_free(&made);
    }
    MPI_Comm_free(&grid), MPI_Comm_free(&inter), MPI_Comm_free(&side), MPI_Group_free(&all);
}

static int refuse_copy(MPI_Comm comm, int key, void *state, void *in, void *out, int *keep) {
    (void)comm, (void)key, (void)state, (void)in, (void)out, (void)keep;
    return rank == 0 ? MPI_ERR_OTHER : MPI_SUCCESS;
}

#define CHECK_NULL(handle, before, null, call) \
    do {                                       \
        handle = before;                       \
        CHECK(call != MPI_SUCCESS);            \
        CHECK(handle == null);                 \
    } while (0)

static void failures_give_null(void) {
    MPI_Comm comm, parent;
    MPI_Group group;
    MPI_Datatype type;
    MPI_Win window;
    MPI_Request request = MPI_REQUEST_NULL;
    int key;
    errors_return();
    CHECK_NULL(comm, WORLD, MPI_COMM_NULL, MPI_Comm_split(WORLD, -7, 0, &comm));
    CHECK_NULL(comm, WORLD, MPI_COMM_NULL, MPI_Cart_create(WORLD, 1, (int[]){ranks + 1}, (int[]){0}, 0, &comm));
    CHECK_NULL(comm, WORLD, MPI_COMM_NULL, MPI_Comm_connect("none", MPI_INFO_NULL, 0, WORLD, &comm));
    CHECK_NULL(group, MPI_GROUP_EMPTY, MPI_GROUP_NULL, MPI_Group_incl(MPI_GROUP_EMPTY, 1, &rank, &group));
    CHECK_NULL(type, MPI_INT, MPI_DATATYPE_NULL, MPI_Type_contiguous(-1, MPI_INT, &type));
    CHECK_NULL(window, (MPI_Win)1, MPI_WIN_NULL, MPI_Win_create(NULL, -1, 1, MPI_INFO_NULL, WORLD, &window));

    /* A callback that fails on one rank holds up no other. */
    MPI_Comm_dup(WORLD, &parent);
    MPI_Comm_create_keyval(refuse_copy, MPI_COMM_NULL_DELETE_FN, &key, NULL);
    MPI_Comm_set_attr(parent, key, NULL);
    for (int blocking = 0; blocking < 2; blocking++) {
        comm = WORLD;
        int code = blocking ? MPI_Comm_dup(parent, &comm) : MPI_Comm_idup(parent, &comm, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK_EQ(code != MPI_SUCCESS, rank == 0);
        CHECK_EQ(comm == MPI_COMM_NULL, rank == 0);
        if (rank) MPI_Comm_free(&comm);
    }
    MPI_Comm_free(&parent), MPI_Comm_free_keyval(&key);
}

RUN_CASES(CASE(each_rank_is_late_in_turn), CASE(failures_give_null))
