/* Ill-conditioned sums with random delays give the same bits on every rank, call after call and in every form.
 * Rank 0 prints a digest of them, for comparison between jobs. */
#include "check.h"

#include "forms.h"

static double term(int from, long item) {
    static const double scales[] = {1e16, 1.1, -1e16, 3.3e-3, 7e15, -7e15, 0.7};
    return scales[(from + item) % LENGTH(scales)] * (1 + pattern_at(item, from) / 999.0);
}

static uint64_t digest_of(const double *sums, long count) {
    uint64_t digest = 0, bits;
    for (long i = 0; i < count; i++) memcpy(&bits, &sums[i], 8), digest = (digest ^ bits) * 0x100000001B3u + i;
    return digest;
}

/* The order must matter, or agreement would show nothing. */
static void require_ill_conditioned(long count) {
    int differing = 0;
    for (long i = 0; i < count; i++) {
        double up = 0, down = 0;
        for (int from = 0; from < ranks; from++) up += term(from, i), down += term(ranks - 1 - from, i);
        differing += up != down;
    }
    CHECK(differing > 0);
}

static void repeat_sums(long count, int repeats) {
    double *terms = malloc(8 * count), *sums = malloc(8 * count);
    uint64_t first = 0, lowest;
    for (long i = 0; i < count; i++) terms[i] = term(rank, i);
    require_ill_conditioned(count);
    for (int repeat = 0; repeat < repeats; repeat++) {
        int root = repeat % ranks;
        form = repeat % 3;
        CONTEXT("count %ld, repeat %d", count, repeat);
        usleep(rand() % 300);
        RUN(Allreduce, Iallreduce, terms, sums, count, MPI_DOUBLE, MPI_SUM, WORLD);
        if (repeat == 0) first = digest_of(sums, count);
        CHECK_EQ(digest_of(sums, count), first);
        memset(sums, 0, 8 * count);
        usleep(rand() % 300);
        RUN(Reduce, Ireduce, terms, sums, count, MPI_DOUBLE, MPI_SUM, root, WORLD);
        if (rank == root) CHECK_EQ(digest_of(sums, count), first);
    }
    MPI_Allreduce(&first, &lowest, 1, MPI_UINT64_T, MPI_MIN, WORLD);
    CHECK_EQ(first, lowest);
    if (rank == 0) printf("digest %ld %016llx\n", count, (unsigned long long)first);
    free(terms), free(sums);
}

static void sums(void) {
    srand(getpid());
    repeat_sums(14, 21);
    repeat_sums(3000, 7);
    repeat_sums(70000, 4);
}

RUN_CASES(CASE(sums))
