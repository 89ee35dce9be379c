/* Times a collective write and read of a block-distributed cube of doubles, from the open to the close.
 * A write includes MPI_File_sync, since only some libraries sync at the close.
 *
 *   cube write|read EDGE slow|fast FILE...
 *
 * The grid of MPI_Dims_create has its longest side along the slowest axis, or along the fastest, which makes each
 * rank's runs short. It prints the best time over the files, and fails if a cell that it reads is wrong. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int edge, own[3], corner[3];

/* Gives each cell its index in the cube, or counts those that lack it. */
static long visit(double *cell, int checks) {
    long wrong = 0;
    for (long x = corner[0]; x < corner[0] + own[0]; x++)
        for (long y = corner[1]; y < corner[1] + own[1]; y++)
            for (long z = corner[2]; z < corner[2] + own[2]; z++, cell++) {
                double index = (x * edge + y) * edge + z;
                if (checks) wrong += *cell != index;
                else *cell = index;
            }
    return wrong;
}

static double access_file(const char *name, int writes, MPI_Datatype block, double *cells, int count) {
    MPI_File file;
    MPI_Barrier(MPI_COMM_WORLD);
    double time = -MPI_Wtime();
    MPI_File_open(MPI_COMM_WORLD, name, writes ? MPI_MODE_CREATE | MPI_MODE_WRONLY : MPI_MODE_RDONLY, MPI_INFO_NULL, &file);
    MPI_File_set_view(file, 0, MPI_DOUBLE, block, "native", MPI_INFO_NULL);
    if (writes) MPI_File_write_all(file, cells, count, MPI_DOUBLE, MPI_STATUS_IGNORE);
    else MPI_File_read_all(file, cells, count, MPI_DOUBLE, MPI_STATUS_IGNORE);
    if (writes) MPI_File_sync(file);
    MPI_File_close(&file);
    time += MPI_Wtime();
    MPI_Allreduce(MPI_IN_PLACE, &time, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return time;
}

int main(int argc, char **argv) {
    if (argc < 5 || (edge = atoi(argv[2])) < 8 || edge > 1024) {
        fputs("usage: cube write|read EDGE slow|fast FILE..., with EDGE from 8 to 1024\n", stderr);
        return 2;
    }
    int writes = !strcmp(argv[1], "write"), fast = !strcmp(argv[3], "fast"), rank, ranks, grid[3] = {0};
    MPI_Init(&argc, &argv);
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Dims_create(ranks, 3, grid);
    for (int axis = 2, rest = rank; axis >= 0; axis--) {
        int parts = grid[fast ? 2 - axis : axis], part = rest % parts;
        corner[axis] = edge * part / parts;
        own[axis] = edge * (part + 1) / parts - corner[axis];
        rest /= parts;
    }
    MPI_Datatype block;
    MPI_Type_create_subarray(3, (int[]){edge, edge, edge}, own, corner, MPI_ORDER_C, MPI_DOUBLE, &block);
    MPI_Type_commit(&block);
    int count = own[0] * own[1] * own[2];
    double *cells = malloc(count * sizeof *cells), best = 1e9;
    visit(cells, 0);

    for (int i = 4; i < argc; i++) {
        if (writes && rank == 0) remove(argv[i]);
        if (!writes) memset(cells, 0xFF, count * sizeof *cells);
        double time = access_file(argv[i], writes, block, cells, count);
        best = time < best ? time : best;
        if (!writes && visit(cells, 1)) {
            fprintf(stderr, "rank %d read wrong cells from %s\n", rank, argv[i]);
            MPI_Abort(MPI_COMM_WORLD, 1);
        }
    }
    if (rank == 0) printf("%.3f ms\n", 1e3 * best);
    MPI_Type_free(&block);
    free(cells);
    MPI_Finalize();
    return 0;
}
