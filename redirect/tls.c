/* Undoes what an auditor does to thread-local storage.
 *
 * With one, the loader sizes each thread's static block before it has seen the program's libraries. Those that need
 * much of it, such as jemalloc and ThreadSanitizer's, then fail to load. So this counts their need as they are mapped,
 * and if it is too great starts the program again with a larger block. None of the program's code has run by then. */
#include "parts.h"

#define TUNABLES "GLIBC_TUNABLES="
#define SPARE_TUNABLE "glibc.rtld.optional_static_tls="

enum { DEFAULT_SPARE = 512 };

static char **arguments, **environment;
static size_t needed;
static bool has_started, program_uses_libraries_tls;

__attribute__((constructor)) static void remember(int count, char **given_arguments, char **given_environment) {
    (void)count;
    arguments = given_arguments;
    environment = given_environment;
}

static size_t spare(void) {
    const char *digits = after_last(variable(environment, TUNABLES), SPARE_TUNABLE);
    if (!digits) return DEFAULT_SPARE;
    size_t bytes = 0;
    for (; *digits >= '0' && *digits <= '9'; digits++) bytes = 10 * bytes + *digits - '0';
    return bytes;
}

static char *append_number(char *to, const char *end, size_t number) {
    if (number >= 10) to = append_number(to, end, number / 10);
    return append(to, end, (char[]){'0' + number % 10, 0});
}

/* A new program would escape valgrind, and under `ld.so PROGRAM` the arguments have lost their start. */
static bool can_restart(char **environment_end) {
    if (after_last(variable(environment, "LD_PRELOAD="), "/vgpreload_")) return false;
    for (const Elf64_auxv_t *entry = (void *)(environment_end + 1); entry->a_type; entry++)
        if (entry->a_type == AT_BASE) return entry->a_un.a_val;
    return false;
}

/* Returns if it cannot. The libraries may still fit, and the loader says so if they do not. */
static void restart_with_spare(size_t bytes) {
    size_t count = 0;
    while (environment[count]) count++;
    char program[PATH_SIZE], tunables[PATH_SIZE], *end = tunables + sizeof tunables, *changed[count + 2];
    long length = system_call(SYS_readlinkat, AT_FDCWD, (long)"/proc/self/exe", (long)program, sizeof program - 1);
    if (length < 0 || !can_restart(environment + count)) return;
    program[length] = 0;

    const char *old = variable(environment, TUNABLES);
    char *at = append(append(append(tunables, end, TUNABLES), end, old), end, *old ? ":" : "");
    if (append_number(append(at, end, SPARE_TUNABLE), end, bytes) + 1 == end) return;

    char **next = changed;
    for (size_t i = 0; i < count; i++)
        if (!after(environment[i], TUNABLES)) *next++ = environment[i];
    *next++ = tunables;
    *next = NULL;
    system_call(SYS_execve, (long)program, (long)arguments, (long)changed, 0);
}

EXPORTED unsigned la_objopen(struct link_map *object, Lmid_t space, uintptr_t *cookie) {
    (void)cookie;
    if (has_started || space != LM_ID_BASE) return 0;
    if (!*object->l_name) program_uses_libraries_tls |= uses_static_tls(object);
    else if (program_uses_libraries_tls || uses_static_tls(object)) needed += read_tls_size(object->l_name);
    /* On top of the old spare, which is there for what the program loads later. */
    if (needed > spare()) restart_with_spare(needed + spare());
    return 0;
}

/* The first consistent state comes before any constructor. */
EXPORTED void la_activity(uintptr_t *cookie, unsigned flag) {
    /* Other auditors' namespaces become consistent earlier. Only the program, which heads its own, has no name. */
    if (flag == LA_ACT_CONSISTENT && !*((struct link_map *)*cookie)->l_name) has_started = true;
}
