#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
    char library[MPI_MAX_LIBRARY_VERSION_STRING];
    int length, one = 1, ranks;
    MPI_Init(&argc, &argv);
    MPI_Get_library_version(library, &length);
    MPI_Allreduce(&one, &ranks, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("%d ranks on %.5s\n", ranks, library);
    return MPI_Finalize();
}
