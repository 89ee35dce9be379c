/* Assertions, byte patterns and a main() for the stand-alone test programs. Include it first.
 *
 *   static void ring(void) { ...; CHECK_EQ(got, left); }
 *   RUN_CASES(CASE(ring), CASE(star))
 *
 * Such a program runs the cases that its arguments name, or all of them. Rank 0 prints "passed" at the end. */
#ifndef CHECK_H
#define CHECK_H

#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/futex.h>
#include <mpi.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))
#define KIB 1024L
#define MIB (1024 * KIB)

/* In MPI_COMM_WORLD. */
static int rank = -1, ranks;

/* Assertions. A failure ends the process at once, without trusting MPI_Abort. */

static _Thread_local char check_context[200];

/* Says what a loop is trying now; a failure prints it. */
#define CONTEXT(...) snprintf(check_context, sizeof check_context, __VA_ARGS__)

#define FAIL(format, ...)                                                                        \
    do {                                                                                         \
        fprintf(stderr, "FAILED on rank %d, %s:%d in %s [%s]: " format "\n", rank, __FILE__,     \
                __LINE__, __func__, check_context, ##__VA_ARGS__);                               \
        fflush(NULL);                                                                            \
        _exit(1);                                                                                \
    } while (0)

#define CHECK(condition)                          \
    do {                                          \
        if (!(condition)) FAIL("%s", #condition); \
    } while (0)

/* For integers. Compare handles with CHECK, since they may be pointers. */
#define CHECK_EQ(got, want)                                                    \
    do {                                                                       \
        long long got_ = (got), want_ = (want);                                \
        if (got_ != want_) FAIL("%s is %lld, not %lld", #got, got_, want_);    \
    } while (0)

#define CHECK_TEXT(got, want)                                                               \
    do {                                                                                    \
        const char *got_ = (got), *want_ = (want);                                          \
        if (strcmp(got_, want_)) FAIL("%s is \"%s\", not \"%s\"", #got, got_, want_);       \
    } while (0)

/* Needs MPI_ERRORS_RETURN: see errors_return(). */
#define CHECK_CLASS(call, want) CHECK_EQ(class_of(call), want)

static inline int class_of(int code) {
    int class = -1;
    MPI_Error_class(code, &class);
    return class;
}

static inline void errors_return(void) {
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
}

static inline int count_of(const MPI_Status *status, MPI_Datatype type) {
    int count = -1;
    MPI_Get_count(status, type, &count);
    return count;
}

/* Patterns. Each byte depends on the seed and on its offset, so a shifted or swapped piece shows. */

enum { BLANK = 0xEE, GUARD_BYTES = 64 };

/* They are made and checked a word at a time, which matters on an emulated machine. */
static inline uint64_t pattern_word(size_t index, long seed) {
    uint64_t sum = (index + 1) * 0x9E3779B97F4A7C15u + (seed + 1) * 0xC2B2AE3D27D4EB4Fu;
    return sum ^ sum >> 32;
}

static inline unsigned char pattern_at(size_t offset, long seed) {
    return pattern_word(offset / 8, seed) >> offset % 8 * 8;
}

typedef uint64_t __attribute__((aligned(1), may_alias)) loose_word;

static inline void fill_pattern(void *buffer, size_t bytes, long seed) {
    for (size_t i = 0; i < bytes / 8; i++) ((loose_word *)buffer)[i] = pattern_word(i, seed);
    for (size_t i = bytes / 8 * 8; i < bytes; i++) ((unsigned char *)buffer)[i] = pattern_at(i, seed);
}

/* How many bytes are in the leading words that are right. */
static inline size_t pattern_words(const void *buffer, size_t bytes, long seed) {
    size_t i = 0;
    while (i < bytes / 8 && ((const loose_word *)buffer)[i] == pattern_word(i, seed)) i++;
    return 8 * i;
}

static inline size_t blank_words(const void *buffer, size_t bytes) {
    size_t i = 0;
    while (i < bytes / 8 && ((const loose_word *)buffer)[i] == BLANK * 0x0101010101010101u) i++;
    return 8 * i;
}

/* A buffer of BLANK, with GUARD_BYTES more of it after the end. Free it with free(). */
static inline unsigned char *new_blank(size_t bytes) {
    unsigned char *buffer = malloc(bytes + GUARD_BYTES);
    CHECK(buffer);
    return memset(buffer, BLANK, bytes + GUARD_BYTES);
}

static inline unsigned char *new_pattern(size_t bytes, long seed) {
    unsigned char *buffer = new_blank(bytes);
    fill_pattern(buffer, bytes, seed);
    return buffer;
}

#define CHECK_BYTES_FROM(first, buffer, bytes, want)                                                \
    do {                                                                                            \
        const unsigned char *bytes_ = (const unsigned char *)(buffer);                              \
        for (size_t end_ = (bytes), at_ = (first); at_ < end_; at_++)                               \
            if (bytes_[at_] != (want))                                                              \
                FAIL("byte %zu of %zu is %#x, not %#x", at_, end_, bytes_[at_], (unsigned)(want));  \
    } while (0)
#define CHECK_EACH_BYTE(buffer, bytes, want) CHECK_BYTES_FROM(0, buffer, bytes, want)
#define CHECK_PATTERN(buffer, bytes, seed) \
    CHECK_BYTES_FROM(pattern_words(bytes_, end_, seed), buffer, bytes, pattern_at(at_, seed))
#define CHECK_BLANK(buffer, bytes) CHECK_BYTES_FROM(blank_words(bytes_, end_), buffer, bytes, BLANK)

#define CHECK_COPY(got, want, bytes)                                              \
    do {                                                                          \
        if (memcmp(got, want, bytes)) CHECK_EACH_BYTE(got, bytes, (want)[at_]);   \
    } while (0)

/* A large size, cut down to a little over SUITE_LARGEST for a slow link. It stays odd or even. */
static inline int large_size(int bytes) {
    const char *text = getenv("SUITE_LARGEST");
    return text && bytes > atol(text) ? atol(text) + bytes % KIB : bytes;
}

/* A number of repeats, divided by SUITE_FEWER for a slow link. */
static inline int fewer(int repeats) {
    const char *text = getenv("SUITE_FEWER");
    return text ? (repeats + atoi(text) - 1) / atoi(text) : repeats;
}

/* A barrier that makes no MPI call, through a file in the job's own directory. It shows by order, not by
 * a clock, that one rank finished something while another was outside MPI. */
static inline void barrier_outside_mpi(void) {
    static atomic_int *arrivals;
    if (!arrivals) {
        int file = open("barrier", O_RDWR | O_CREAT, 0600);
        CHECK(file >= 0 && ftruncate(file, sizeof *arrivals) == 0);
        arrivals = mmap(NULL, sizeof *arrivals, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        CHECK(arrivals != MAP_FAILED && close(file) == 0);
    }
    int arrived = atomic_fetch_add(arrivals, 1) + 1, everyone = (arrived + ranks - 1) / ranks * ranks;
    if (arrived == everyone) syscall(SYS_futex, arrivals, FUTEX_WAKE, INT32_MAX);
    while ((arrived = atomic_load(arrivals)) < everyone) syscall(SYS_futex, arrivals, FUTEX_WAIT, arrived, NULL);
}

/* Start and end, for a program with a main() of its own. */

static inline void start_at_level(int thread_level) {
    int provided = -1;
    MPI_Init_thread(NULL, NULL, thread_level, &provided);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    CHECK(provided >= thread_level);
}

static inline void start(void) { start_at_level(MPI_THREAD_SINGLE); }

static inline int finish(void) {
    CHECK_EQ(MPI_Finalize(), MPI_SUCCESS);
    if (rank == 0) puts("passed");
    return 0;
}

/* Cases. */

struct check_case {
    const char *name;
    void (*run)(void);
};

#define CASE(function) {#function, function}
#define RUN_CASES(...) RUN_CASES_AT_LEVEL(MPI_THREAD_SINGLE, __VA_ARGS__)
#define RUN_CASES_AT_LEVEL(thread_level, ...)                       \
    int main(int argc, char **argv) {                               \
        static const struct check_case cases[] = {__VA_ARGS__};     \
        start_at_level(thread_level);                               \
        run_cases(cases, LENGTH(cases), argv + 1, argc - 1);        \
        return finish();                                            \
    }

/* Each case begins with fatal errors, and after every rank has left the one before. */
static inline void run_case(const struct check_case *one) {
    if (rank == 0) printf("case %s\n", one->name), fflush(stdout);
    check_context[0] = 0;
    one->run();
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_ARE_FATAL);
    MPI_Barrier(WORLD);
}

static inline void run_cases(const struct check_case *cases, int count, char **names, int named) {
    for (int i = 0; i < count && !named; i++) run_case(&cases[i]);
    for (int n = 0; n < named; n++) {
        int i = 0;
        while (i < count && strcmp(cases[i].name, names[n])) i++;
        if (i == count) FAIL("no case is named %s", names[n]);
        run_case(&cases[i]);
    }
}

#endif
