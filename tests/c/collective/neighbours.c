/* The five neighbourhood collectives, in every form, on each kind of topology. */
#include "check.h"

#include "forms.h"

/* A block of the receive buffer comes from `rank`, where it was block `block` of the send buffer. */
struct source {
    int rank, block;
};

enum { ALLGATHER, ALLGATHERV, ALLTOALL, ALLTOALLV, ALLTOALLW, CALLS };
enum { ITEMS = 2, MOST_BLOCKS = 8 };

static void try_call(MPI_Comm comm, int call, const struct source *sources, int degree) {
    int out[MOST_BLOCKS][ITEMS], in[MOST_BLOCKS][ITEMS];
    struct numbers counts, forward, backward;
    MPI_Aint forward_bytes[MOST_BLOCKS], backward_bytes[MOST_BLOCKS];
    MPI_Datatype types[MOST_BLOCKS];
    for (int i = 0; i < MOST_BLOCKS; i++) {
        out[i][0] = rank, out[i][1] = i, in[i][0] = in[i][1] = -1, types[i] = MPI_INT;
        set_number(&counts, i, ITEMS);
        set_number(&forward, i, i * ITEMS), set_number(&backward, i, (MOST_BLOCKS - 1 - i) * ITEMS);
        forward_bytes[i] = forward.wide[i] * sizeof(int), backward_bytes[i] = backward.wide[i] * sizeof(int);
    }
    void *each = NUMBERS(counts), *up = NUMBERS(forward), *down = NUMBERS(backward);
    if (call == ALLGATHER) RUN(Neighbor_allgather, Ineighbor_allgather, out, ITEMS, MPI_INT, in, ITEMS, MPI_INT, comm);
    if (call == ALLGATHERV) RUN(Neighbor_allgatherv, Ineighbor_allgatherv, out, ITEMS, MPI_INT, in, each, down, MPI_INT, comm);
    if (call == ALLTOALL) RUN(Neighbor_alltoall, Ineighbor_alltoall, out, ITEMS, MPI_INT, in, ITEMS, MPI_INT, comm);
    if (call == ALLTOALLV) RUN(Neighbor_alltoallv, Ineighbor_alltoallv, out, each, up, MPI_INT, in, each, down, MPI_INT, comm);
    if (call == ALLTOALLW)
        RUN(Neighbor_alltoallw, Ineighbor_alltoallw, out, each, forward_bytes, types, in, each, backward_bytes, types, comm);
    for (int i = 0; i < MOST_BLOCKS; i++) {
        int *got = in[call == ALLGATHER || call == ALLTOALL ? i : MOST_BLOCKS - 1 - i];
        int arrives = i < degree && sources[i].rank != MPI_PROC_NULL;
        CHECK_EQ(got[0], arrives ? sources[i].rank : -1);
        CHECK_EQ(got[1], !arrives ? -1 : call >= ALLTOALL ? sources[i].block : 0);
    }
}

static void try_all(MPI_Comm comm, const struct source *sources, int degree) {
    for (int i = 0; i < CALLS * 6; i++) {
        form = i % 3, large_counts = i / 3 % 2;
        CONTEXT("call %d, form %d, large %d", i / 6, form, large_counts);
        try_call(comm, i / 6, sources, degree);
    }
    MPI_Comm_free(&comm);
}

/* In a periodic dimension of one or two ranks, both neighbours are the same rank, and direction decides. */
static void cartesian(void) {
    int across = ranks % 2 ? 1 : 2;
    MPI_Comm grid;
    struct source sources[6];
    MPI_Cart_create(WORLD, 3, (int[]){ranks / across, across, 1}, (int[]){0, 1, 1}, 0, &grid);
    for (int i = 0; i < 6; i += 2) {
        MPI_Cart_shift(grid, i / 2, 1, &sources[i].rank, &sources[i + 1].rank);
        sources[i].block = i + 1, sources[i + 1].block = i;
    }
    try_all(grid, sources, 6);
}

/* A ring of three ranks or more. */
static void graph(void) {
    int ends[MOST_RANKS], edges[MOST_RANKS][2];
    MPI_Comm ring;
    for (int i = 0; i < ranks; i++) ends[i] = 2 * i + 2, edges[i][0] = (i + 1) % ranks, edges[i][1] = (i + ranks - 1) % ranks;
    MPI_Graph_create(WORLD, ranks, ends, edges[0], 0, &ring);
    try_all(ring, (struct source[]){{edges[rank][0], 1}, {edges[rank][1], 0}}, 2);
}

/* A line of double edges, so the ends have no sources or no destinations. */
static void distributed_graph(void) {
    int in = rank > 0 ? 2 : 0, out = rank < ranks - 1 ? 2 : 0;
    MPI_Comm line;
    MPI_Dist_graph_create_adjacent(WORLD, in, (int[]){rank - 1, rank - 1}, (int[]){1, 1}, out,
                                   (int[]){rank + 1, rank + 1}, (int[]){1, 1}, MPI_INFO_NULL, 0, &line);
    try_all(line, (struct source[]){{rank - 1, 0}, {rank - 1, 1}}, in);
}

RUN_CASES(CASE(cartesian), CASE(graph), CASE(distributed_graph))
