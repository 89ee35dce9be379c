/* Large-count forms, with counts and displacements that no int holds. Run on two ranks. */
#include "tiles.h"

#define TILES (2 * GIB / TILE + 2)
#define COUNT (TILES * TILE)

static unsigned char *out, *in;

/* Rank 0's `out` has the pattern. Rank 1's is zero, and so is `in`. */
static void prepare(void) {
    if (!out) {
        out = map_tiles(TILES), in = map_tiles(TILES);
        FOR_EACH_TILE(tile, rank == 0 ? TILES : 0) fill_pattern(out + tile * TILE, TILE, tile);
    }
    FOR_EACH_TILE(tile, TILES) memset(in + tile * TILE, 0, TILE);
}

static void check_arrived_at(int receiver) {
    FOR_EACH_TILE(tile, rank == receiver ? TILES : 0) CHECK_PATTERN(in + tile * TILE, TILE, tile);
}

static void check_counted(const MPI_Status *status) {
    MPI_Count count = -1, elements = -1;
    MPI_Get_count_c(status, MPI_BYTE, &count);
    MPI_Get_elements_c(status, MPI_BYTE, &elements);
    CHECK(count == COUNT && elements == COUNT);
    CHECK_EQ(count_of(status, MPI_BYTE), MPI_UNDEFINED);
}

static void messages(void) {
    MPI_Request request;
    MPI_Message message;
    MPI_Status status;
    prepare();
    if (rank == 0) {
        MPI_Send_init_c(out, COUNT, MPI_BYTE, 1, 0, WORLD, &request);
        MPI_Start(&request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_Request_free(&request);
        return;
    }
    MPI_Mprobe(0, 0, WORLD, &message, &status);
    check_counted(&status);
    MPI_Mrecv_c(in, COUNT, MPI_BYTE, &message, &status);
    check_counted(&status);
    check_arrived_at(1);
}

static void a_derived_type(void) {
    MPI_Datatype whole;
    MPI_Count position = 0, size = -1;
    prepare();
    if (rank == 1) return;
    MPI_Type_vector_c(COUNT, 1, 1, MPI_BYTE, &whole);
    MPI_Type_commit(&whole);
    MPI_Pack_size_c(1, whole, WORLD, &size);
    MPI_Pack_c(out, 1, whole, in, size, &position, WORLD);
    CHECK(size == COUNT && position == COUNT);
    check_arrived_at(0);
    MPI_Type_free(&whole);
}

static void a_broadcast(void) {
    prepare();
    MPI_Bcast_c(rank == 0 ? out : in, COUNT, MPI_BYTE, 0, WORLD);
    check_arrived_at(1);
}

static void a_reduction(void) {
    prepare();
    MPI_Allreduce_c(out, in, COUNT, MPI_BYTE, MPI_BOR, WORLD);
    check_arrived_at(rank);
}

static void a_block_for_one_rank(void) {
    MPI_Count sent[] = {0, rank == 0 ? COUNT : 0}, received[] = {rank == 1 ? COUNT : 0, 0};
    MPI_Aint starts[] = {0, 0};
    MPI_Request request;
    prepare();
    MPI_Ialltoallv_c(out, sent, starts, MPI_BYTE, in, received, starts, MPI_BYTE, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    check_arrived_at(1);
}

static void far_displacements(void) {
    unsigned char own = 40 + rank;
    prepare();
    MPI_Allgatherv_c(&own, 1, MPI_BYTE, in, (MPI_Count[]){1, 1}, (MPI_Aint[]){COUNT - 1, 2 * GIB}, MPI_BYTE, WORLD);
    CHECK(in[COUNT - 1] == 40 && in[2 * GIB] == 41);
}

static MPI_Count reduced;

static void count_large(void *input, void *inout, MPI_Count *count, MPI_Datatype *type) {
    CHECK(*count > 0 && input == out + reduced && inout == in + reduced);
    reduced += *count;
}

static void count_small(void *input, void *inout, int *count, MPI_Datatype *type) {
    count_large(input, inout, &(MPI_Count){*count}, type);
}

static void user_operations_see_every_item(void) {
    MPI_Op operations[2];
    prepare();
    MPI_Op_create(count_small, 1, &operations[0]);
    MPI_Op_create_c(count_large, 1, &operations[1]);
    for (int i = 0; i < LENGTH(operations); i++) {
        reduced = 0;
        MPI_Reduce_local_c(out, in, COUNT, MPI_BYTE, operations[i]);
        CHECK_EQ(reduced, COUNT);
        MPI_Op_free(&operations[i]);
    }
}

static void a_put(void) {
    MPI_Win win;
    prepare();
    MPI_Win_create_c(in, COUNT, 1, MPI_INFO_NULL, WORLD, &win);
    MPI_Win_fence(0, win);
    if (rank == 0) MPI_Put_c(out, COUNT, MPI_BYTE, 1, 0, COUNT, MPI_BYTE, win);
    MPI_Win_fence(0, win);
    check_arrived_at(1);
    MPI_Win_free(&win);
}

static void an_attached_buffer(void) {
    void *detached;
    MPI_Count size = -1;
    prepare();
    MPI_Buffer_attach_c(in, COUNT);
    MPI_Buffer_detach_c(&detached, &size);
    CHECK(detached == in && size == COUNT);
}

RUN_CASES(CASE(messages), CASE(a_derived_type), CASE(a_broadcast), CASE(a_reduction), CASE(a_block_for_one_rank),
          CASE(far_displacements), CASE(user_operations_see_every_item), CASE(a_put), CASE(an_attached_buffer))
