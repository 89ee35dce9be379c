/* Prints the file that MPI was loaded from. */
#include "check.h"
#include <dlfcn.h>

int main(void) {
    start();
    Dl_info library;
    CHECK(dladdr(dlsym(RTLD_DEFAULT, "MPI_Init"), &library));
    if (rank == 0) printf("library %s\n", realpath(library.dli_fname, NULL));
    return finish();
}
