/* An auditor for glibc's loader (rtld-audit(7)) that answers a request for an MPI library with Ferry's.
 *
 * It defines no hook on symbols or calls, so the loader binds them directly. The loader holds its lock around each hook. */
#include "parts.h"

#define OWN_NAME "libferry_redirect.so"
#define COUNT(array) (sizeof(array) / sizeof *(array))

/* A name also stands for its longer versions, such as libmpi.so.12.6.2. The first that matches counts. */
static const struct {
    char asked[32], given[32];
} SERVED[] = {
    {"libmpi_abi.so.1", "libmpi_abi.so.1"},
    {"libferry_engine.so.1", "libferry_engine.so.1"},
    {"libferry_fortran.so.1", "libferry_fortran.so.1"},
    {"libmpi.so.12", "libmpi.so.12"},
    {"libmpifort.so.12", "libmpifort.so.12"},
    {"libmpi.so.40", "libmpi.so.40"},
    {"libmpi_cxx.so.40", "libmpi_cxx.so.40"},
    {"libmpi_mpifh.so.40", "libmpi_mpifh.so.40"},
    {"libmpi_usempi_ignore_tkr.so.40", "libmpi_mpifh.so.40"},
    {"libmpi_usempif08.so.40", "libmpi_mpifh.so.40"},
    /* Debian's MPICH */
    {"libmpich.so.12", "libmpi.so.12"},
    {"libmpichfort.so.12", "libmpifort.so.12"},
    /* MVAPICH 4, and MPICH's unnumbered builds */
    {"libmpi.so.0", "libmpi.so.12"},
    {"libmpifort.so.0", "libmpifort.so.12"},
};

/* Parts of Open MPI that its compiler wrappers, and build systems, put on the lists of programs that never call them.
 * Each has the start of its name, and of its symbols' names. */
static const struct {
    char name[20], symbols[12];
} INTERNAL[] = {{"libopen-pal.so.", "opal_"}, {"libopen-rte.so.", "orte_"}, {"libmpi_java.so.", "Java_mpi_"}};

/* Starts of the names of MPI libraries with another ABI. Open MPI's bindings come first in its programs. */
static const char FOREIGN[][20] = {
    "libmpi.so.", "libmpich.so.", "libmpi_abi.so.", "libmpi_mpifh.so.", "libmpi_usempi", "libmpi_cxx.so.", "libmpi_ibm",
    "libmpi_cray", "libmpi_gnu", "libmpi_intel",
};

/* Ferry's lib folder, up to `folder_end`, and then the latest answer. */
static char answer[PATH_SIZE], *folder_end = answer;

/* Now, because a program may clear its environment before it loads MPI. */
__attribute__((constructor)) static void find_folder(int count, char **arguments, char **environment) {
    (void)count, (void)arguments;
    const char *auditors = variable(environment, "LD_AUDIT=");
    for (; *auditors && !after(auditors, OWN_NAME); auditors++) {
        if (*auditors == ':') folder_end = answer;
        else if (folder_end < answer + PATH_SIZE - NAME_SIZE) *folder_end++ = *auditors;
    }
}

static const char *served_by(const char *name) {
    for (size_t i = 0; i < COUNT(SERVED); i++) {
        const char *rest = after(name, SERVED[i].asked);
        if (rest && (!*rest || *rest == '.')) return SERVED[i].given;
    }
    return NULL;
}

static bool is_foreign(const char *name) {
    for (size_t i = 0; i < COUNT(FOREIGN); i++)
        if (after(name, FOREIGN[i])) return true;
    return false;
}

/* One write, so that it is one line. */
static void complain(const char *name, const char *problem, const char *detail, const char *fix) {
    char line[1024], *end = line;
    const char *parts[] = {"ferry: this program asks for ", name, problem, detail, fix};
    for (size_t i = 0; i < COUNT(parts); i++) end = append(end, line + sizeof line, parts[i]);
    system_call(SYS_write, STDERR_FILENO, (long)line, end - line, 0);
}

static void explain_foreign(const char *name) {
    bool is_open_mpi = after_last(name, ".so.20");
    complain(name, is_open_mpi ? ", so it was built for Open MPI 2" : ", so it was built for an MPI library",
             ", whose ABI Ferry lacks. ",
             "Rebuild it with Ferry's mpicc, or install a build for MPICH or for Open MPI 4 or 5. "
             "If it makes no MPI call, use --no-redirect\n");
}

/* A program that could catch the failure might go on as a job of one. */
static void stop(void) { system_call(SYS_exit_group, 1, 0, 0, 0); }

static char *ferrys(const char *library, const char *asked) {
    append(folder_end, answer + PATH_SIZE, library);
    if (system_call(SYS_faccessat, AT_FDCWD, (long)answer, R_OK, 0) == 0) return answer;
    complain(asked, ", but this install lacks ", answer, ". Build Ferry with ABIS=\"standard mpich open_mpi\"\n");
    stop();
    return NULL;
}

/* Any library will do for a caller that uses nothing in the one that it asks for. */
static char *in_place_of_internal(const char *name, const char *symbols, const struct link_map *caller) {
    const char *used = find_import(caller, symbols);
    if (!used) return ferrys("libmpi.so.40", name);
    char detail[PATH_SIZE], *end = detail + sizeof detail;
    append(append(append(detail, end, *caller->l_name ? caller->l_name : "it"), end, " uses "), end, used);
    complain(name, ", and ", detail,
             ", which is internal to Open MPI. Run it with Open MPI, or rebuild it without that part\n");
    stop();
    return NULL;
}

EXPORTED unsigned la_version(unsigned version) { return version; }

/* Called with the name that was asked for, and then with each path that the loader tries. */
EXPORTED char *la_objsearch(const char *path, uintptr_t *cookie, unsigned flag) {
    (void)flag;
    const char *slashed = after_last(path, "/"), *name = slashed ? slashed : path;
    for (size_t i = 0; i < COUNT(INTERNAL); i++)
        if (!slashed && after(name, INTERNAL[i].name))
            return in_place_of_internal(name, INTERNAL[i].symbols, (struct link_map *)*cookie);
    if (!after(name, "libmpi") && !served_by(name)) return (char *)path;

    /* A name such as libmpi.so does not tell the ABI, but the file does. */
    char soname[NAME_SIZE];
    bool is_numbered = after_last(name, ".so.");
    if (!is_numbered) {
        if (!slashed || !read_soname(path, soname)) return (char *)path;
        name = soname;
    }
    if (served_by(name)) return ferrys(served_by(name), name);
    if (!is_foreign(name)) return (char *)path;
    explain_foreign(name);
    if (is_numbered) stop();
    /* It asked for whichever MPI there is, as mpi4py does, and may have more names to try. */
    return NULL;
}
