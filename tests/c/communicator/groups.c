/* Group operations. Needs 5 ranks. */
#include "check.h"

static MPI_Group world_group(void) {
    MPI_Group group;
    MPI_Comm_group(WORLD, &group);
    return group;
}

static MPI_Group of(int count, const int *members) {
    MPI_Group world = world_group(), group;
    MPI_Group_incl(world, count, members, &group);
    MPI_Group_free(&world);
    return group;
}
#define OF(...) of(LENGTH(((int[]){__VA_ARGS__})), (int[]){__VA_ARGS__})

/* Frees both. */
static int compared(MPI_Group one, MPI_Group other) {
    int result = -1;
    MPI_Group_compare(one, other, &result);
    MPI_Group_free(&one), MPI_Group_free(&other);
    CHECK(one == MPI_GROUP_NULL);
    return result;
}

static void comparisons(void) {
    CHECK_EQ(compared(OF(0, 1, 2, 3, 4), world_group()), MPI_IDENT);
    CHECK_EQ(compared(OF(4, 3, 2, 1, 0), world_group()), MPI_SIMILAR);
    CHECK_EQ(compared(OF(0, 1), OF(0, 2)), MPI_UNEQUAL);
    CHECK(of(0, NULL) == MPI_GROUP_EMPTY);
}

static void set_operations(void) {
    MPI_Group one = OF(3, 0, 4), other = OF(4, 1, 3), result;
    MPI_Group_union(one, other, &result);
    CHECK_EQ(compared(result, OF(3, 0, 4, 1)), MPI_IDENT);
    MPI_Group_intersection(one, other, &result);
    CHECK_EQ(compared(result, OF(3, 4)), MPI_IDENT);
    MPI_Group_difference(one, other, &result);
    CHECK_EQ(compared(result, OF(0)), MPI_IDENT);
    MPI_Group_difference(one, one, &result);
    CHECK(result == MPI_GROUP_EMPTY);
    MPI_Group_excl(one, 1, (int[]){1}, &result);
    CHECK_EQ(compared(result, OF(3, 4)), MPI_IDENT);

    int mine, translated[4];
    MPI_Group_rank(one, &mine);
    CHECK_EQ(mine, rank == 3 ? 0 : rank == 0 ? 1 : rank == 4 ? 2 : MPI_UNDEFINED);
    MPI_Group_translate_ranks(one, 4, (int[]){0, 1, MPI_PROC_NULL, 2}, other, translated);
    CHECK(!memcmp(translated, (int[]){2, MPI_UNDEFINED, MPI_PROC_NULL, 0}, sizeof translated));
    MPI_Group_free(&one), MPI_Group_free(&other);
}

static void ranges(void) {
    MPI_Group world = world_group(), result;
    MPI_Group_range_incl(world, 2, (int[][3]){{4, 0, -3}, {0, 3, 2}}, &result);
    CHECK_EQ(compared(result, OF(4, 1, 0, 2)), MPI_IDENT);
    MPI_Group_range_excl(world, 1, (int[][3]){{1, 4, 2}}, &result);
    CHECK_EQ(compared(result, OF(0, 2, 4)), MPI_IDENT);
    MPI_Group_free(&world);
}

static void bad_input(void) {
    MPI_Group world = world_group(), result;
    errors_return();
    CHECK_CLASS(MPI_Group_incl(world, 2, (int[]){1, 1}, &result), MPI_ERR_RANK);
    CHECK_CLASS(MPI_Group_excl(world, 1, (int[]){5}, &result), MPI_ERR_RANK);
    CHECK_CLASS(MPI_Group_range_incl(world, 1, (int[][3]){{0, 3, 0}}, &result), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Group_range_incl(world, 1, (int[][3]){{0, INT32_MAX, 1}}, &result), MPI_ERR_RANK);
    MPI_Group_free(&world);
}

RUN_CASES(CASE(comparisons), CASE(set_operations), CASE(ranges), CASE(bad_input))
