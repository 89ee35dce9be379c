/* mismatch CALL WARM_UP: rank 0's count is so much larger than the others' that it may choose another algorithm. */
#include "check.h"

int main(int argc, char **argv) {
    enum { LARGE = 1 << 18 };
    static int out[4 * LARGE], in[4 * LARGE];
    start();
    CHECK(argc == 3 && ranks <= 4);
    int count = rank == 0 ? LARGE : 1;
    for (int i = atoi(argv[2]); i > 0; i--) MPI_Barrier(WORLD);
    if (!strcmp(argv[1], "bcast")) MPI_Bcast(in, count, MPI_INT, 0, WORLD);
    if (!strcmp(argv[1], "reduce")) MPI_Reduce(out, in, count, MPI_INT, MPI_SUM, 0, WORLD);
    if (!strcmp(argv[1], "allreduce")) MPI_Allreduce(out, in, count, MPI_INT, MPI_SUM, WORLD);
    if (!strcmp(argv[1], "allgather")) MPI_Allgather(out, count, MPI_INT, in, count, MPI_INT, WORLD);
    if (!strcmp(argv[1], "alltoall")) MPI_Alltoall(out, count, MPI_INT, in, count, MPI_INT, WORLD);
    return finish();
}
