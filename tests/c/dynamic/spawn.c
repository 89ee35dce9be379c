/* MPI_Comm_spawn and MPI_Comm_spawn_multiple: their arguments, their failures, and many of them. */
#include "family.h"
#include <malloc.h>
#include "../network/sockets.h"
#include <libgen.h>
#include <sys/stat.h>

static char **arguments;

static int attribute(int key) {
    int *value, found;
    MPI_Comm_get_attr(WORLD, key, &value, &found);
    CHECK(found);
    return *value;
}

/* Children. */

static void talker(void) {
    char name[MPI_MAX_OBJECT_NAME];
    int length;
    MPI_Comm parents = parent();
    CHECK(parents == parent());
    MPI_Comm_get_name(parents, name, &length);
    CHECK_TEXT(name, "MPI_COMM_PARENT");
    check_all_pairs(parents, 300 * KIB);
    CHECK_EQ(internet_sockets().off_loopback, 0);
    printf("child %d of %d\n", rank, ranks);
    MPI_Comm_disconnect(&parents);
    CHECK(parents == MPI_COMM_NULL && parent() == MPI_COMM_NULL);
}

static void reporter(void) {
    char report[300], directory[4096], host[64];
    MPI_Comm parents = parent();
    CHECK(getcwd(directory, sizeof directory) && !gethostname(host, sizeof host));
    CHECK(attribute(MPI_UNIVERSE_SIZE) >= ranks);
    const char *last = !arguments[2] ? "" : strcmp(arguments[2], "host") ? arguments[2] : host;
    snprintf(report, sizeof report, "%d %.20s %.64s", attribute(MPI_APPNUM), basename(directory), last);
    MPI_Send(report, sizeof report, MPI_CHAR, 0, 0, parents);
    MPI_Comm_disconnect(&parents);
}

static void leaver(void) {
    MPI_Comm parents = parent();
    MPI_Comm_disconnect(&parents);
}

static void breeder(void) {
    MPI_Comm parents = parent(), children = spawn("leaver", 1, WORLD);
    MPI_Comm_disconnect(&children);
    MPI_Comm_disconnect(&parents);
}

/* It ends without disconnecting, with a send that it never waits for. */
static void forgetful(void) {
    MPI_Request request;
    MPI_Isend(new_pattern(MIB, 5), MIB, MPI_BYTE, 0, 0, parent(), &request);
    MPI_Request_free(&request);
}

/* Parents. */

static void expect_report(MPI_Comm children, int child, const char *want) {
    char report[300];
    if (rank != 0) return;
    MPI_Recv(report, sizeof report, MPI_CHAR, child, 0, children, MPI_STATUS_IGNORE);
    CHECK_TEXT(report, want);
}

/* Only the root's arguments count. */
static void plain(void) {
    MPI_Comm children;
    int codes[4] = {-1, -1, -1, -1}, root = ranks - 1;
    CHECK(parent() == MPI_COMM_NULL);
    MPI_Comm_spawn(rank == root ? own_path() : NULL, (char *[]){"talker", NULL}, rank == root ? 3 : -1,
                   MPI_INFO_NULL, root, WORLD, &children, codes);
    CHECK(!memcmp(codes, (int[]){MPI_SUCCESS, MPI_SUCCESS, MPI_SUCCESS, -1}, sizeof codes));
    CHECK_EQ(peers_in(children), 3);
    check_all_pairs(children, 300 * KIB);
    CHECK_EQ(internet_sockets().off_loopback, 0);
    MPI_Comm_disconnect(&children);
}

static void several_programs(void) {
    if (rank == 0) CHECK(!mkdir("work", 0700) && !mkdir("tools", 0700) && !symlink(own_path(), "tools/tool"));
    MPI_Info infos[] = {info_with("wdir", "work"), info_with("path", "/nowhere:tools")};
    MPI_Info_set(infos[1], "host", "localhost");
    char **argvs[] = {(char *[]){"reporter", "a b;$c", NULL}, (char *[]){"reporter", NULL}};
    MPI_Comm children;
    MPI_Comm_spawn_multiple(2, (char *[]){own_path(), "tool"}, argvs, (int[]){1, 2}, infos, 0, WORLD, &children,
                            MPI_ERRCODES_IGNORE);
    expect_report(children, 0, "0 work a b;$c");
    expect_report(children, 1, "1 job ");
    expect_report(children, 2, "1 job ");
    MPI_Comm_disconnect(&children);
}

static void expect_failure(char *program, MPI_Info info, int count, int class, const char *phrase) {
    MPI_Comm children = MPI_COMM_NULL;
    int codes[2] = {-1, -1};
    int code = MPI_Comm_spawn(program, MPI_ARGV_NULL, count, info, 0, WORLD, &children, codes);
    CONTEXT("%s", phrase);
    CHECK_CLASS(code, rank == 0 ? class : MPI_ERR_SPAWN);
    check_message(code, phrase);
    CHECK(children == MPI_COMM_NULL);
    if (class == MPI_ERR_SPAWN) CHECK(class_of(codes[0]) == class && class_of(codes[1]) == class);
}

static void failures(void) {
    errors_return();
    expect_failure("no-such-program", MPI_INFO_NULL, 2, MPI_ERR_SPAWN, "not found");
    expect_failure("true", MPI_INFO_NULL, 2, MPI_ERR_SPAWN, "before MPI_Init");
    expect_failure("false", MPI_INFO_NULL, 2, MPI_ERR_SPAWN, "status 1");
    expect_failure(own_path(), info_with("wdir", "/nowhere"), 2, MPI_ERR_SPAWN, "/nowhere");
    expect_failure(own_path(), info_with("host", "-oProxy"), 2, MPI_ERR_SPAWN, "not a host name");
    expect_failure(own_path(), MPI_INFO_NULL, 0, MPI_ERR_ARG, "maxprocs");
    expect_failure(own_path(), MPI_INFO_NULL, 2000000000, MPI_ERR_ARG, "maxprocs");
}

/* Every rank spawns at once, and so do the children. */
static void generations(void) {
    MPI_Comm children = spawn("breeder", 1, MPI_COMM_SELF);
    MPI_Comm_disconnect(&children);
}

static void never_disconnected(void) {
    MPI_Comm children = spawn("forgetful", 1, WORLD);
    if (rank != 0) return;
    unsigned char *in = new_blank(MIB);
    usleep(100000);
    MPI_Recv(in, MIB, MPI_BYTE, 0, 0, children, MPI_STATUS_IGNORE);
    CHECK_PATTERN(in, MIB, 5);
    free(in);
}

/* The agent between them is two processes. */
static int front_end_of(int pid) {
    for (int up = 0; up < 3; up++) {
        char path[64];
        sprintf(path, "/proc/%d/stat", pid);
        FILE *file = fopen(path, "r");
        CHECK(file && fscanf(file, "%*d (%*[^)]) %*c %d", &pid) == 1);
        fclose(file);
    }
    return pid;
}

/* Descriptors go a moment after the children do, so it waits for that; a leak runs out of time. */
static void cycles(void) {
    int launcher = front_end_of(getpid()), own = 0, launchers = 0;
    for (int cycle = 0; cycle < 200; cycle++) {
        MPI_Comm children = spawn("leaver", 1, WORLD);
        MPI_Comm_disconnect(&children);
        if (cycle == 0) own = descriptors_of(getpid()), launchers = descriptors_of(launcher);
    }
    while (descriptors_of(getpid()) > own || descriptors_of(launcher) > launchers) usleep(10000);
}

static void spawn_pairs(int count, int pause) {
    for (int i = 0; i < count; i++) {
        usleep(pause);
        MPI_Comm children = spawn("leaver", 2, WORLD);
        MPI_Comm_disconnect(&children);
    }
}

/* What was kept for a job is freed by the spawns that follow its end. Most of these ranks never talk to each other.
 * A leak shows in every round, and a spare buffer that TCP takes on only in one. */
static void ended_jobs_are_forgotten(void) {
    enum { SPAWNS = 40, SETTLING = 250000, ROUNDS = 4, TRIES = 8 };
    spawn_pairs(SPAWNS, 0), spawn_pairs(4, SETTLING);
    long before = 0;
    for (int tries = 0, growth = INT32_MAX; growth > SPAWNS * 400; tries++) {
        if (tries == ROUNDS * TRIES) FAIL("the heap has grown by %d bytes", growth);
        if (tries % TRIES == 0) before = mallinfo2().uordblks, spawn_pairs(SPAWNS, 0);
        spawn_pairs(1, SETTLING);
        growth = mallinfo2().uordblks - before;
        MPI_Allreduce(MPI_IN_PLACE, &growth, 1, MPI_INT, MPI_MAX, WORLD);
    }
}

/* For two hosts of two slots, with this job on the first. */
static void named_hosts(void) {
    MPI_Info infos[] = {MPI_INFO_NULL, info_with("host", "node1")};
    char *argv[] = {"reporter", "host", NULL};
    MPI_Comm children;
    MPI_Comm_spawn_multiple(2, (char *[]){own_path(), own_path()}, (char **[]){argv, argv}, (int[]){1, 1}, infos, 0,
                            WORLD, &children, MPI_ERRCODES_IGNORE);
    expect_report(children, 0, "0 job node2");
    expect_report(children, 1, "1 job node1");
    MPI_Comm_disconnect(&children);
}

/* For a launcher or a setting that rules spawning out. */
static void refused(void) {
    errors_return();
    expect_failure(own_path(), MPI_INFO_NULL, 2, MPI_ERR_SPAWN, getenv("REASON"));
}

int main(int argc, char **argv) {
    const struct check_case roles[] = {CASE(talker), CASE(reporter), CASE(leaver), CASE(breeder), CASE(forgetful)};
    const struct check_case cases[] = {CASE(plain),  CASE(several_programs),   CASE(failures),    CASE(generations),
                                       CASE(cycles), CASE(ended_jobs_are_forgotten), CASE(never_disconnected), CASE(named_hosts), CASE(refused)};
    arguments = argv;
    start();
    if (parent() != MPI_COMM_NULL) return run_role(roles, LENGTH(roles), argv[1]);
    run_cases(cases, LENGTH(cases), argv + 1, argc - 1);
    return finish();
}
