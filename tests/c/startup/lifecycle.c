/* lifecycle LEVEL: what a program may ask before MPI_Init, while it runs and after MPI_Finalize.
 * LEVEL is 0 to 3 for MPI_Init_thread, or "plain" for MPI_Init. */
#include "check.h"

static void check_state(int initialized, int finalized) {
    int flag = -1, version = 0, subversion = -1, length = -1;
    MPI_Initialized(&flag);
    CHECK_EQ(flag, initialized);
    MPI_Finalized(&flag);
    CHECK_EQ(flag, finalized);
    MPI_Get_version(&version, &subversion);
    CHECK(version == MPI_VERSION && subversion == MPI_SUBVERSION);
    char library[MPI_MAX_LIBRARY_VERSION_STRING];
    MPI_Get_library_version(library, &length);
    CHECK(length > 0);
    CHECK_EQ(length, strlen(library));
}

static void initialize(int argc, char **argv) {
    const int levels[] = {MPI_THREAD_SINGLE, MPI_THREAD_FUNNELED, MPI_THREAD_SERIALIZED, MPI_THREAD_MULTIPLE};
    int plain = !strcmp(argv[1], "plain"), wanted = levels[atoi(argv[1])], provided = -1, queried = -1,
        is_main = 0;
    if (plain) MPI_Init(&argc, &argv);
    else MPI_Init_thread(&argc, &argv, wanted, &provided);
    CHECK_EQ(argc, 2);
    MPI_Query_thread(&queried);
    MPI_Is_thread_main(&is_main);
    CHECK(is_main && queried >= wanted && (plain || queried == provided));
}

static void check_environment(void) {
    int self_rank = -1, self_size = -1, length = -1;
    MPI_Comm_rank(MPI_COMM_SELF, &self_rank);
    MPI_Comm_size(MPI_COMM_SELF, &self_size);
    CHECK(self_rank == 0 && self_size == 1);

    char name[MPI_MAX_PROCESSOR_NAME], host[256];
    MPI_Get_processor_name(name, &length);
    gethostname(host, sizeof host);
    CHECK_TEXT(name, host);
    CHECK_EQ(length, strlen(name));

    double began = MPI_Wtime();
    usleep(20000);
    double passed = MPI_Wtime() - began;
    CHECK(passed >= 0.019 && passed < 19);
    CHECK(MPI_Wtick() > 0 && MPI_Wtick() <= 0.01);

    void *memory = NULL;
    MPI_Alloc_mem(1000, MPI_INFO_NULL, &memory);
    fill_pattern(memory, 1000, rank);
    MPI_Bcast(memory, 1000, MPI_BYTE, 0, WORLD);
    CHECK_PATTERN(memory, 1000, 0);
    MPI_Free_mem(memory);
}

int main(int argc, char **argv) {
    CHECK_EQ(argc, 2);
    check_state(0, 0);
    initialize(argc, argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    check_state(1, 0);
    check_environment();
    finish();
    check_state(1, 1);
}
