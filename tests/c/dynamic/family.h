/* What the tests of dynamic processes share. A program spawns itself, and its first argument names the child's role. */
#include "check.h"
#include <dirent.h>

static inline char *own_path(void) {
    static char path[4096];
    CHECK(readlink("/proc/self/exe", path, sizeof path - 1) > 0);
    return path;
}

static inline int spawn_with(MPI_Info info, char *role, int count, MPI_Comm parents, MPI_Comm *children) {
    return MPI_Comm_spawn(own_path(), (char *[]){role, NULL}, count, info, 0, parents, children, MPI_ERRCODES_IGNORE);
}

static inline MPI_Comm spawn(char *role, int count, MPI_Comm parents) {
    MPI_Comm children;
    spawn_with(MPI_INFO_NULL, role, count, parents, &children);
    return children;
}

static inline MPI_Comm parent(void) {
    MPI_Comm parents;
    MPI_Comm_get_parent(&parents);
    return parents;
}

static inline MPI_Info info_with(const char *key, const char *value) {
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, key, value);
    return info;
}

static inline int rank_in(MPI_Comm comm) {
    int me;
    MPI_Comm_rank(comm, &me);
    return me;
}

/* Of the remote group, if there is one. */
static inline int peers_in(MPI_Comm comm) {
    int is_inter, count;
    MPI_Comm_test_inter(comm, &is_inter);
    (is_inter ? MPI_Comm_remote_size : MPI_Comm_size)(comm, &count);
    return count;
}

/* Every rank trades so many bytes with every peer. */
static inline void check_all_pairs(MPI_Comm comm, int bytes) {
    int me = rank_in(comm), peers = peers_in(comm);
    unsigned char *out = new_blank(peers * bytes), *in = new_blank(peers * bytes);
    for (int peer = 0; peer < peers; peer++) fill_pattern(out + peer * bytes, bytes, me * 100 + peer);
    MPI_Alltoall(out, bytes, MPI_BYTE, in, bytes, MPI_BYTE, comm);
    for (int peer = 0; peer < peers; peer++) CHECK_PATTERN(in + peer * bytes, bytes, peer * 100 + me);
    free(out), free(in);
}

static inline void check_message(int code, const char *phrase) {
    char text[MPI_MAX_ERROR_STRING];
    int length;
    MPI_Error_string(code, text, &length);
    if (!strstr(text, phrase)) FAIL("\"%s\" lacks \"%s\"", text, phrase);
}

static inline int descriptors_of(int pid) {
    char path[64];
    int count = 0;
    sprintf(path, "/proc/%d/fd", pid);
    DIR *folder = opendir(path);
    CHECK(folder);
    while (readdir(folder)) count++;
    closedir(folder);
    return count;
}

static inline int run_role(const struct check_case *roles, int count, const char *name) {
    int at = 0;
    while (at < count && strcmp(roles[at].name, name)) at++;
    CHECK(at < count);
    roles[at].run();
    return MPI_Finalize();
}
