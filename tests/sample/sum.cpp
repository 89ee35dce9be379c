#include <iostream>
#include <mpi.h>
#include <string>

int main(int argc, char **argv) {
    std::string library(MPI_MAX_LIBRARY_VERSION_STRING, ' ');
    int length, one = 1, ranks;
    MPI_Init(&argc, &argv);
    MPI_Get_library_version(&library[0], &length);
    MPI_Allreduce(&one, &ranks, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    std::cout << ranks << " ranks on " << library.substr(0, 5) << std::endl;
    return MPI_Finalize();
}
