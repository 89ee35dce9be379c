/* Mistakes in collectives, on three ranks. Rank 2 is the one that differs. */
#include "twins.h"

#define IS_ODD (wrong && rank == 2)
#define OWN (IS_ODD ? MPI_FLOAT : MPI_INT)

static int out[64], in[64];
static const int ONES[] = {1, 1, 1, 1}, PLACES[] = {0, 2, 4, 6};
static MPI_Request request;

static void broadcast(void) {
    MPI_Datatype blocks = new_blocks(3);
    if (rank == 0) MPI_Bcast(out, 1, blocks, 0, WORLD);  // broadcast
    if (rank == 1) MPI_Bcast(in, 4 * sizeof(int), MPI_PACKED, 0, WORLD);
    if (rank == 2) MPI_Bcast(in, 4, OWN, 0, WORLD);  // broadcast
    MPI_Type_free(&blocks);
}

static void reduction(void) {
    if (rank < 2) MPI_Allreduce(out, in, 2, MPI_INT, MPI_SUM, WORLD);  // reduction
    else MPI_Allreduce(out, in, 2, OWN, MPI_SUM, WORLD);  // reduction
}

static void in_place(void) {
    MPI_Iallgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, in, 1, OWN, WORLD, &request);  // in_place
    MPI_Wait(&request, IGNORE);
}

static void counts(void) {
    if (rank == 0) MPI_Gatherv(MPI_IN_PLACE, 0, MPI_INT, in, (int[]){2, 0, 2}, PLACES, MPI_INT, 0, WORLD);  // counts
    else MPI_Gatherv(out, rank == 1 ? 0 : 2 - wrong, MPI_INT, NULL, NULL, NULL, MPI_INT, 0, WORLD);  // counts
}

static void shares(void) {
    const int *lengths = IS_ODD ? (int[]){2, 1, 3} : (int[]){1, 2, 3};
    MPI_Reduce_scatter(out, in, lengths, MPI_INT, MPI_SUM, WORLD);  // shares
}

static void typed_blocks(void) {
    const int bytes[] = {0, 8, 16};
    MPI_Datatype sent[] = {MPI_INT, MPI_FLOAT, MPI_DOUBLE}, own = sent[rank];
    MPI_Datatype received[] = {own, IS_ODD ? MPI_LONG : own, own};
    MPI_Alltoallw_init(out, ONES, bytes, sent, in, ONES, bytes, received, WORLD, MPI_INFO_NULL, &request);  // typed_blocks
    for (int i = 0; i < 2; i++) out[0]++, MPI_Start(&request), MPI_Wait(&request, IGNORE);
    MPI_Request_free(&request);
}

/* On the second axis, each rank is both of its own neighbours. */
static void neighbours(void) {
    MPI_Comm grid;
    MPI_Cart_create(WORLD, 2, (int[]){3, 1}, (int[]){0, 1}, 0, &grid);
    const MPI_Aint bytes[] = {0, 8, 16, 24};
    MPI_Datatype sent[] = {MPI_INT, MPI_FLOAT, MPI_SHORT, MPI_CHAR};
    MPI_Datatype received[] = {IS_ODD ? MPI_INT : MPI_FLOAT, MPI_INT, MPI_CHAR, MPI_SHORT};
    MPI_Neighbor_alltoallw(out, ONES, bytes, sent, in, ONES, bytes, received, grid);  // neighbours
    MPI_Comm_free(&grid);
}

/* Ranks 0 and 1 against rank 2. */
static MPI_Comm new_intercommunicator(void) {
    MPI_Comm half, both;
    MPI_Comm_split(WORLD, rank == 2, 0, &half);
    MPI_Intercomm_create(half, 0, WORLD, rank == 2 ? 0 : 2, 0, &both);
    MPI_Comm_free(&half);
    return both;
}

static void two_groups(void) {
    MPI_Comm both = new_intercommunicator();
    if (rank < 2) MPI_Allgather(out, 1, MPI_INT, in, 3, MPI_DOUBLE, both);  // two_groups
    else MPI_Allgather(out, 3, MPI_DOUBLE, in, 1, OWN, both);  // two_groups
    MPI_Comm_free(&both);
}

static void two_groups_root(void) {
    MPI_Comm both = new_intercommunicator();
    if (rank < 2) MPI_Reduce(NULL, in, 1, MPI_INT, MPI_SUM, rank ? MPI_ROOT : MPI_PROC_NULL, both);  // two_groups_root
    else MPI_Reduce(out, NULL, 1, MPI_INT, MPI_SUM, !wrong, both);  // two_groups_root
    MPI_Comm_free(&both);
}

static void changed(void) {
    MPI_Ireduce(out, in, 2, MPI_INT, MPI_SUM, 0, WORLD, &request);  // changed
    out[IS_ODD ? 1 : 2]++;
    MPI_Wait(&request, IGNORE);  // changed
}

static void overlapping(void) {
    MPI_Ibcast(in, 2, MPI_INT, 0, WORLD, &request);  // overlapping
    MPI_Scan(out, in + (IS_ODD ? 1 : 2), 1, MPI_INT, MPI_SUM, WORLD);  // overlapping
    MPI_Wait(&request, IGNORE);
}

static void self_overlapping(void) {
    MPI_Allgatherv(out, 1, MPI_INT, in, ONES, (int[]){2, 1, IS_ODD ? 2 : 0}, MPI_INT, WORLD);  // self_overlapping
}

static void file_buffer(void) {
    MPI_File file;
    MPI_File_open(WORLD, "data", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
    MPI_File_iwrite_at_all(file, 8 * rank, out, 2, MPI_INT, &request);  // file_buffer
    out[IS_ODD ? 1 : 2]++;
    MPI_Wait(&request, IGNORE);  // file_buffer
    MPI_File_close(&file);
}

RUN_CASES(CASE(broadcast), CASE(reduction), CASE(in_place), CASE(counts), CASE(shares), CASE(typed_blocks),
          CASE(neighbours), CASE(two_groups), CASE(two_groups_root), CASE(changed), CASE(overlapping),
          CASE(self_overlapping), CASE(file_buffer))
