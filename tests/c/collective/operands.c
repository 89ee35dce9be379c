/* Reductions on elements that are not plain numbers. */
#include "check.h"

#include <complex.h>
#include <stddef.h>

/* Enough calls for the later ones to work in shared memory. */
enum { REPEATS = 12 };

/* Twelve packed bytes, which divide no piece evenly. Ties go to the lowest index. */
static void padded_pairs(void) {
    enum { COUNT = 7001 };
    static struct { double value; int index; } given[COUNT], best[COUNT];
    for (int i = 0; i < COUNT; i++) given[i].value = rank >= i % ranks, given[i].index = rank;
    for (int repeat = 0; repeat < REPEATS; repeat++) {
        memset(best, 0, sizeof best);
        MPI_Allreduce(given, best, COUNT, MPI_DOUBLE_INT, MPI_MAXLOC, WORLD);
        for (int i = 0; i < COUNT; i++) CHECK(best[i].value == 1 && best[i].index == i % ranks);
    }
}

static void wide_numbers(void) {
    long double complex value = rank + 0.5L * I;
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_C_LONG_DOUBLE_COMPLEX, MPI_SUM, WORLD);
    CHECK(value == ranks * (ranks - 1) / 2 + 0.5L * ranks * I);
}

enum { HUGE_ITEMS = 20000 };

static void add_huge(void *in, void *inout, int *length, MPI_Datatype *type) {
    (void)type;
    for (long i = 0; i < (long)*length * HUGE_ITEMS; i++) ((int *)inout)[i] += ((int *)in)[i];
}

/* One element is larger than a slot of the shared area, and cannot be cut. */
static void huge_elements(void) {
    static int values[2 * HUGE_ITEMS];
    MPI_Datatype huge;
    MPI_Op add;
    MPI_Type_contiguous(HUGE_ITEMS, MPI_INT, &huge);
    MPI_Type_commit(&huge);
    MPI_Op_create(add_huge, 1, &add);
    for (int repeat = 0; repeat < REPEATS; repeat++) {
        for (int i = 0; i < LENGTH(values); i++) values[i] = i;
        MPI_Allreduce(MPI_IN_PLACE, values, 2, huge, add, WORLD);
        for (int i = 0; i < LENGTH(values); i++) CHECK_EQ(values[i], i * ranks);
    }
    MPI_Op_free(&add);
    MPI_Type_free(&huge);
}

struct record {
    int skipped, first;
    char also_skipped[8];
    double last;
};

static void keep_ends(void *in, void *inout, int *length, MPI_Datatype *type) {
    (void)type;
    for (int i = 0; i < *length; i++) ((struct record *)inout)[i].first = ((struct record *)in)[i].first;
}

/* The function sees items where the datatype puts them, and what lies between is left alone. */
static void records_with_holes(void) {
    MPI_Aint places[] = {offsetof(struct record, first), offsetof(struct record, last)};
    MPI_Datatype members, type;
    MPI_Op ends;
    MPI_Type_create_struct(2, (int[]){1, 1}, places, (MPI_Datatype[]){MPI_INT, MPI_DOUBLE}, &members);
    MPI_Type_create_resized(members, 0, sizeof(struct record), &type);
    MPI_Type_commit(&type);
    MPI_Op_create(keep_ends, 0, &ends);
    struct record given[3], result[3];
    for (int i = 0; i < 3; i++) given[i] = (struct record){-1, rank + i, "", rank + i}, result[i].skipped = 7;
    MPI_Allreduce(given, result, 3, type, ends, WORLD);
    for (int i = 0; i < 3; i++) CHECK(result[i].skipped == 7 && result[i].first == i && result[i].last == ranks - 1 + i);
    MPI_Reduce_local(given, result, 2, type, ends);
    CHECK(result[1].first == rank + 1 && result[1].last == ranks && result[2].first == 2);
    MPI_Op_free(&ends);
    MPI_Type_free(&type);
    MPI_Type_free(&members);
}

struct roomy {
    char before[4 * KIB];
    int value;
    char after[512 * KIB];
};

static void keep_greater(void *in, void *inout, int *length, MPI_Datatype *type) {
    struct roomy *from = in, *to = inout;
    (void)type;
    for (int i = 0; i < *length; i++)
        if (from[i].value > to[i].value) to[i] = from[i];
}

/* The function copies the members that the datatype leaves out too, so its operands need room for them. */
static void records_assigned_whole(void) {
    static struct roomy given[2], result[2];
    MPI_Datatype member, type;
    MPI_Op greater;
    MPI_Type_create_hindexed_block(1, 1, (MPI_Aint[]){offsetof(struct roomy, value)}, MPI_INT, &member);
    MPI_Type_create_resized(member, 0, sizeof(struct roomy), &type);
    MPI_Type_commit(&type);
    MPI_Op_create(keep_greater, 1, &greater);
    for (int repeat = 0; repeat < REPEATS; repeat++) {
        for (int i = 0; i < 2; i++) given[i].value = repeat + i - rank;
        MPI_Allreduce(given, result, 2, type, greater, WORLD);
        for (int i = 0; i < 2; i++) CHECK_EQ(result[i].value, repeat + i);
    }
    MPI_Op_free(&greater);
    MPI_Type_free(&type);
    MPI_Type_free(&member);
}

static void local(void) {
    int given[] = {1, 5, 3}, result[] = {4, 2, 9};
    MPI_Reduce_local(given, result, 2, MPI_INT, MPI_MAX);
    MPI_Reduce_local_c(given, result, 3, MPI_INT, MPI_SUM);
    CHECK(result[0] == 5 && result[1] == 10 && result[2] == 12);
}

RUN_CASES(CASE(padded_pairs), CASE(wide_numbers), CASE(huge_elements), CASE(records_with_holes),
          CASE(records_assigned_whole), CASE(local))
