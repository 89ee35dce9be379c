/* Loads each library that an argument names, and prints which stand-in for MPI it has got. It links no real MPI. */
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++)
        if (!dlopen(argv[i], RTLD_NOW | RTLD_GLOBAL)) puts("declined");
    const char *origin = dlsym(RTLD_DEFAULT, "origin");
    puts(origin ? origin : "none");
    return 0;
}
