/* Grids and graphs. Needs 7 ranks. */
#include "check.h"

#include "members.h"

static int kind_of(MPI_Comm comm) {
    int kind = -1;
    MPI_Topo_test(comm, &kind);
    return kind;
}

/* Two rows, which do not wrap, of three, which do. */
static void grid(void) {
    MPI_Comm made, comm, line;
    int dims[2] = {0, 0}, periods[2], at[2], from, to;
    MPI_Dims_create(6, 2, dims);
    CHECK(dims[0] == 3 && dims[1] == 2);
    CHECK_EQ(kind_of(WORLD), MPI_UNDEFINED);
    MPI_Cart_map(WORLD, 2, dims, (int[]){0, 1}, &to);
    CHECK_EQ(to, rank < 6 ? rank : MPI_UNDEFINED);
    MPI_Cart_create(WORLD, 2, (int[]){2, 3}, (int[]){0, 1}, 0, &made);
    CHECK_EQ(made == MPI_COMM_NULL, rank == 6);
    if (rank == 6) return;
    MPI_Comm_dup(made, &comm);
    CHECK_EQ(kind_of(comm), MPI_CART);
    MPI_Cart_get(comm, 2, dims, periods, at);
    CHECK(dims[0] == 2 && dims[1] == 3 && !periods[0] && periods[1] && at[0] == rank / 3 && at[1] == rank % 3);
    MPI_Cart_rank(comm, (int[]){1, -4}, &to);
    CHECK_EQ(to, 5);
    MPI_Cart_shift(comm, 0, 1, &from, &to);
    CHECK(rank < 3 ? from == MPI_PROC_NULL && to == rank + 3 : from == rank - 3 && to == MPI_PROC_NULL);
    MPI_Cart_shift(comm, 1, 4, &from, &to);
    CHECK(from == rank / 3 * 3 + (rank + 2) % 3 && to == rank / 3 * 3 + (rank + 1) % 3);

    MPI_Cart_sub(comm, (int[]){1, 0}, &line);
    CHECK_PEERS(line, rank % 3, rank % 3 + 3);
    MPI_Cart_sub(comm, (int[]){0, 1}, &line);
    CHECK_PEERS(line, rank / 3 * 3, rank / 3 * 3 + 1, rank / 3 * 3 + 2);
    MPI_Cart_get(line, 1, dims, periods, at);
    CHECK(dims[0] == 3 && periods[0] && at[0] == rank % 3);
    MPI_Cart_sub(comm, (int[]){0, 0}, &line);
    CHECK_PEERS(line, rank);
    MPI_Cartdim_get(line, &to);
    CHECK_EQ(to, 0);
}

static void graph(void) {
    MPI_Comm comm;
    int ends[] = {2, 2, 5}, edges[] = {1, 2, 0, 0, 2}, got_ends[3], got[5], nodes, count;
    MPI_Graph_create(WORLD, 3, ends, edges, 1, &comm);
    CHECK_EQ(comm == MPI_COMM_NULL, rank >= 3);
    if (rank >= 3) return;
    CHECK_EQ(kind_of(comm), MPI_GRAPH);
    MPI_Graphdims_get(comm, &nodes, &count);
    MPI_Graph_get(comm, 3, 5, got_ends, got);
    CHECK(nodes == 3 && count == 5 && !memcmp(got_ends, ends, sizeof ends) && !memcmp(got, edges, sizeof edges));
    MPI_Graph_neighbors_count(comm, 2, &count);
    MPI_Graph_neighbors(comm, 2, 3, got);
    CHECK(count == 3 && got[0] == 0 && got[1] == 0 && got[2] == 2);
}

/* A ring, in which each edge is given by a rank at neither end. */
static void distributed_graph(void) {
    MPI_Comm comm;
    int from = (rank + 2) % ranks, to = (rank + 3) % ranks, weight = 10 + from, in, out, weighted, in_weight;
    MPI_Dist_graph_create(WORLD, 1, &from, (int[]){1}, &to, &weight, MPI_INFO_NULL, 0, &comm);
    CHECK_EQ(kind_of(comm), MPI_DIST_GRAPH);
    MPI_Dist_graph_neighbors_count(comm, &in, &out, &weighted);
    CHECK(in == 1 && out == 1 && weighted);
    MPI_Dist_graph_neighbors(comm, 1, &from, &in_weight, 1, &to, &weight);
    CHECK(from == (rank + ranks - 1) % ranks && to == (rank + 1) % ranks && in_weight == 10 + from && weight == 10 + rank);
}

static void bad_input(void) {
    MPI_Comm comm;
    int dims[] = {2, 0}, got;
    errors_return();
    CHECK_CLASS(MPI_Dims_create(7, 2, dims), MPI_ERR_DIMS);
    CHECK_CLASS(MPI_Cart_create(WORLD, 2, (int[]){65536, 65536}, (int[]){0, 0}, 0, &comm), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Cartdim_get(WORLD, &got), MPI_ERR_TOPOLOGY);
    CHECK_CLASS(MPI_Neighbor_allgather(dims, 1, MPI_INT, &got, 1, MPI_INT, WORLD), MPI_ERR_TOPOLOGY);
    CHECK_CLASS(MPI_Graph_create(WORLD, 1, (int[]){1}, (int[]){1}, 0, &comm), MPI_ERR_RANK);
    MPI_Cart_create(WORLD, 1, &ranks, (int[]){0}, 0, &comm);
    CHECK_CLASS(MPI_Cart_rank(comm, &ranks, &got), MPI_ERR_ARG);
}

RUN_CASES(CASE(grid), CASE(graph), CASE(distributed_graph), CASE(bad_input))
