/* Opens each plug-in made from sentinels.F90 as Python does, and checks that C gets each of its sentinels.
 * With no arguments, it calls the use_sentinels that it was linked with. */
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

void use_sentinels(void) __attribute__((weak));

static const char *plugin = "the program";
static int calls;

#define EXPECT(condition)                                                                                             \
    if (!(condition)) fprintf(stderr, "%s: not %s\n", plugin, #condition), exit(1)

static int counted(void) { return calls++, MPI_SUCCESS; }

int MPI_Recv(void *buffer, int count, MPI_Datatype type, int source, int tag, MPI_Comm comm, MPI_Status *status) {
    EXPECT(buffer == MPI_BOTTOM && status == MPI_STATUS_IGNORE);
    return counted();
}

int MPI_Waitall(int count, MPI_Request requests[], MPI_Status *statuses) {
    EXPECT(statuses == MPI_STATUSES_IGNORE);
    return counted();
}

int MPI_Buffer_attach(void *buffer, int size) {
    EXPECT(buffer == MPI_BUFFER_AUTOMATIC);
    return MPI_SUCCESS;
}

int MPI_Dist_graph_create_adjacent(MPI_Comm comm, int in, const int sources[], const int in_weights[], int out,
                                   const int targets[], const int out_weights[], MPI_Info info, int reorder,
                                   MPI_Comm *graph) {
    EXPECT(in_weights == MPI_UNWEIGHTED && out_weights == MPI_WEIGHTS_EMPTY);
    return counted();
}

int MPI_Comm_spawn(const char *command, char *arguments[], int count, MPI_Info info, int root, MPI_Comm comm,
                   MPI_Comm *children, int codes[]) {
    EXPECT(arguments == MPI_ARGV_NULL && codes == MPI_ERRCODES_IGNORE);
    return counted();
}

int MPI_Comm_spawn_multiple(int count, char *commands[], char **arguments[], const int counts[], const MPI_Info infos[],
                            int root, MPI_Comm comm, MPI_Comm *children, int codes[]) {
    EXPECT(arguments == MPI_ARGVS_NULL && codes == MPI_ERRCODES_IGNORE);
    return counted();
}

static void check(void (*use)(void)) {
    EXPECT(use);
    calls = 0;
    use();
    EXPECT(calls == 5);
}

int main(int count, char **arguments) {
    MPI_Init(&count, &arguments);
    if (count == 1) check(use_sentinels);
    char *home = getcwd(NULL, 0);
    /* In the first round each plug-in is closed at once, so that the next may get its addresses. */
    for (int round = 0; round < 2; round++) {
        for (int at = 1; at < count; at++) {
            EXPECT(!chdir(home));
            void *library = dlopen(plugin = arguments[at], RTLD_NOW | RTLD_LOCAL);
            if (!library) return fprintf(stderr, "%s\n", dlerror()), 1;
            /* The loader's name for the plug-in no longer finds its file. */
            EXPECT(!chdir("/"));
            check((void (*)(void))dlsym(library, "use_sentinels"));
            if (round == 0) dlclose(library);
        }
    }
    MPI_Finalize();
    puts("passed");
}
