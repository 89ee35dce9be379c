/* Every way of making a communicator. Needs 5 ranks. */
#include "check.h"

#include "members.h"

static int compared(MPI_Comm one, MPI_Comm other) {
    int result = -1;
    MPI_Comm_compare(one, other, &result);
    return result;
}

static void splits(void) {
    MPI_Comm comm;
    MPI_Comm_get_parent(&comm);
    CHECK(comm == MPI_COMM_NULL);
    MPI_Comm_split(WORLD, rank == 2 ? MPI_UNDEFINED : rank % 2, rank % 2 ? 7 : -rank, &comm);
    if (rank == 2) CHECK(comm == MPI_COMM_NULL);
    else if (rank % 2) CHECK_PEERS(comm, 1, 3);
    else CHECK_PEERS(comm, 4, 0);
    MPI_Comm_split(WORLD, INT32_MAX, -rank, &comm);
    CHECK_EQ(compared(comm, WORLD), MPI_SIMILAR);
    errors_return();
    CHECK_CLASS(MPI_Comm_split(WORLD, -5, 0, &comm), MPI_ERR_ARG);
}

static void splits_by_type(void) {
    MPI_Comm shared, guided, smaller;
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpi_hw_resource_type", "mpi_shared_memory");
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &shared);
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_HW_GUIDED, 0, info, &guided);
    CHECK_EQ(compared(shared, guided), MPI_CONGRUENT);
    if (!getenv("FERRY_TRANSPORTS")) CHECK_EQ(compared(shared, WORLD), MPI_CONGRUENT);

    MPI_Info_set(info, "mpi_hw_resource_type", "no such thing");
    MPI_Comm_split_type(WORLD, rank ? MPI_COMM_TYPE_HW_GUIDED : MPI_UNDEFINED, 0, info, &guided);
    CHECK(guided == MPI_COMM_NULL);
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_HW_UNGUIDED, 0, info, &smaller);
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_HW_GUIDED, 0, info, &guided);
    if (smaller == MPI_COMM_NULL) return;
    CHECK_EQ(compared(smaller, WORLD), MPI_UNEQUAL);
    CHECK_EQ(compared(smaller, guided), MPI_CONGRUENT);
}

static void duplicates_keep_their_messages_apart(void) {
    MPI_Comm comms[2];
    MPI_Request request;
    int got;
    MPI_Comm_idup(WORLD, &comms[0], &request);
    MPI_Comm_dup_with_info(WORLD, MPI_INFO_NULL, &comms[1]);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_EQ(compared(comms[0], comms[1]), MPI_CONGRUENT);
    CHECK_EQ(compared(comms[0], comms[0]), MPI_IDENT);
    MPI_Isend(&(int){1}, 1, MPI_INT, rank, 0, comms[0], &request);
    MPI_Sendrecv(&(int){2}, 1, MPI_INT, rank, 0, &got, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, comms[1], MPI_STATUS_IGNORE);
    CHECK_EQ(got, 2);
    MPI_Recv(&got, 1, MPI_INT, rank, 0, comms[0], MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void from_groups(void) {
    MPI_Comm comm, again;
    MPI_Group group = rank == 2 ? MPI_GROUP_EMPTY : rank % 2 ? SUBGROUP(WORLD, 3, 1) : SUBGROUP(WORLD, 0, 4);
    for (int way = 0; way < 3; way++) {
        for (MPI_Comm *made = &comm; made; made = made == &comm ? &again : NULL) {
            if (way == 0) MPI_Comm_create(WORLD, group, made);
            if (way == 1) MPI_Comm_create_group(WORLD, group, 9, made);
            if (way == 2) MPI_Comm_create_from_group(group, "twice", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, made);
            if (rank == 2) CHECK(*made == MPI_COMM_NULL);
            else if (rank % 2) CHECK_PEERS(*made, 3, 1);
            else CHECK_PEERS(*made, 0, 4);
        }
        if (rank != 2) CHECK_EQ(compared(comm, again), MPI_CONGRUENT);
    }
    errors_return();
    CHECK_CLASS(MPI_Comm_create(MPI_COMM_SELF, SUBGROUP(WORLD, 0, 1), &comm), MPI_ERR_GROUP);
}

/* Ranks 0, 2, 4 face ranks 1, 3. */
static MPI_Comm evens_and_odds(void) {
    MPI_Comm side, inter;
    MPI_Comm_split(WORLD, rank % 2, 0, &side);
    MPI_Intercomm_create(side, 1, rank / 2 == 1 ? WORLD : MPI_COMM_NULL, rank % 2 ? 2 : 3, 5, &inter);
    MPI_Comm_free(&side);
    return inter;
}

static void intercommunicators(void) {
    MPI_Comm inters[3] = {evens_and_odds()}, part;
    MPI_Group evens = SUBGROUP(WORLD, 0, 2, 4), odds = SUBGROUP(WORLD, 1, 3);
    MPI_Comm_dup(inters[0], &inters[1]);
    MPI_Intercomm_create_from_groups(rank % 2 ? odds : evens, 0, rank % 2 ? evens : odds, 0, "sides", MPI_INFO_NULL,
                                     MPI_ERRORS_ARE_FATAL, &inters[2]);
    for (int i = 0; i < 3; i++) {
        if (rank % 2) CHECK_PEERS(inters[i], 0, 2, 4);
        else CHECK_PEERS(inters[i], 1, 3);
    }
    MPI_Comm_split(inters[0], rank / 2, 0, &part);
    if (rank == 4) CHECK(part == MPI_COMM_NULL);
    else CHECK_PEERS(part, rank ^ 1);
    MPI_Comm_create(inters[0], rank % 2 ? SUBGROUP(WORLD, 3) : SUBGROUP(WORLD, 4, 0), &part);
    if (rank == 3) CHECK_PEERS(part, 4, 0);
    else if (rank % 4 == 0) CHECK_PEERS(part, 3);
    else CHECK(part == MPI_COMM_NULL);
}

static void merges(void) {
    MPI_Comm inter = evens_and_odds(), merged;
    int order[5];
    MPI_Intercomm_merge(inter, rank % 2 == 0, &merged);
    CHECK_PEERS(merged, 1, 3, 0, 2, 4);
    MPI_Intercomm_merge(inter, 0, &merged);
    MPI_Allgather(&rank, 1, MPI_INT, order, 1, MPI_INT, merged);
    if (order[0] == 0) CHECK_PEERS(merged, 0, 2, 4, 1, 3);
    else CHECK_PEERS(merged, 1, 3, 0, 2, 4);
    errors_return();
    CHECK_CLASS(MPI_Intercomm_merge(WORLD, 0, &merged), MPI_ERR_COMM);
}

static void lone_ranks_face_each_other(void) {
    MPI_Comm inters[2];
    for (int i = 0; i < 2 && rank < 4; i++) {
        MPI_Intercomm_create(MPI_COMM_SELF, 0, WORLD, rank ^ 1, 0, &inters[i]);
        CHECK_PEERS(inters[i], rank ^ 1);
    }
}

/* The last of them call first. */
static void many_leaders_use_one_tag_with_one_leader(void) {
    MPI_Comm inter;
    usleep(rank ? 10000 * (ranks - rank) : 0);
    for (int other = 1; other < ranks; other++) {
        if (rank != 0 && rank != other) continue;
        MPI_Intercomm_create(MPI_COMM_SELF, 0, WORLD, rank ? 0 : other, 0, &inter);
        CHECK_PEERS(inter, rank ? 0 : other);
    }
}

RUN_CASES(CASE(splits), CASE(splits_by_type), CASE(duplicates_keep_their_messages_apart), CASE(from_groups),
          CASE(intercommunicators), CASE(merges), CASE(lone_ranks_face_each_other),
          CASE(many_leaders_use_one_tag_with_one_leader))
