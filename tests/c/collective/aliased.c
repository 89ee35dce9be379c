/* A rank passes its own block of a gather's or scatter's buffer, where the standard asks for MPI_IN_PLACE. */
#include "check.h"

enum { RANKS = 3, ITEMS = 2, ROOT = 1 };
enum form { BLOCKING, IMMEDIATE, PERSISTENT, FORMS };

static int all[RANKS][ITEMS];
static const int counts[] = {ITEMS, ITEMS, ITEMS}, places[] = {0, ITEMS, 2 * ITEMS};

#define CALL(form, blocking, immediate, ...)                                                               \
    do {                                                                                                   \
        MPI_Request request = MPI_REQUEST_NULL;                                                            \
        CONTEXT(#blocking " in form %d", form);                                                            \
        if (form == BLOCKING) blocking(__VA_ARGS__, WORLD);                                                \
        if (form == IMMEDIATE) immediate(__VA_ARGS__, WORLD, &request);                                    \
        if (form == PERSISTENT) blocking##_init(__VA_ARGS__, WORLD, MPI_INFO_NULL, &request), MPI_Start(&request); \
        MPI_Wait(&request, MPI_STATUS_IGNORE);                                                             \
        if (form == PERSISTENT) MPI_Request_free(&request);                                                \
    } while (0)

/* What a block holds on a rank that has every block, or only its own, or none. */
enum holding { NONE, OWN, EVERY };
static int value(enum holding holding, int block, int item) {
    return holding == EVERY || (holding == OWN && block == rank) ? 10 * block + item : -1;
}

static void fill(enum holding holding) {
    for (int i = 0; i < RANKS * ITEMS; i++) all[i / ITEMS][i % ITEMS] = value(holding, i / ITEMS, i % ITEMS);
}

static void check(enum holding holding) {
    for (int i = 0; i < RANKS * ITEMS; i++) CHECK_EQ(all[i / ITEMS][i % ITEMS], value(holding, i / ITEMS, i % ITEMS));
}

static void works_as_in_place(void) {
    enum holding gathered = rank == ROOT ? EVERY : OWN, to_scatter = rank == ROOT ? EVERY : NONE;
    int *own = all[rank];
    for (enum form form = 0; form < FORMS; form++) {
        fill(OWN);
        CALL(form, MPI_Gather, MPI_Igather, own, ITEMS, MPI_INT, all, ITEMS, MPI_INT, ROOT);
        check(gathered), fill(OWN);
        CALL(form, MPI_Gatherv, MPI_Igatherv, own, ITEMS, MPI_INT, all, counts, places, MPI_INT, ROOT);
        check(gathered), fill(OWN);
        CALL(form, MPI_Allgather, MPI_Iallgather, own, ITEMS, MPI_INT, all, ITEMS, MPI_INT);
        check(EVERY), fill(OWN);
        CALL(form, MPI_Allgatherv, MPI_Iallgatherv, own, ITEMS, MPI_INT, all, counts, places, MPI_INT);
        check(EVERY), fill(to_scatter);
        CALL(form, MPI_Scatter, MPI_Iscatter, all, ITEMS, MPI_INT, own, ITEMS, MPI_INT, ROOT);
        check(gathered), fill(to_scatter);
        CALL(form, MPI_Scatterv, MPI_Iscatterv, all, counts, places, MPI_INT, own, ITEMS, MPI_INT, ROOT);
        check(gathered);
    }
}

/* Two datatypes may describe the same bytes. Ones that only start at the same byte would overwrite their input. */
static void columns(void) {
    int matrix[2][RANKS] = {0};
    MPI_Datatype column, narrow;
    MPI_Type_vector(2, 1, RANKS, MPI_INT, &column);
    MPI_Type_create_resized(column, 0, sizeof(int), &narrow);
    MPI_Type_commit(&column), MPI_Type_commit(&narrow);
    matrix[0][rank] = rank + 1, matrix[1][rank] = -rank - 1;
    MPI_Allgather(&matrix[0][rank], 1, column, matrix, 1, narrow, WORLD);
    for (int i = 0; i < RANKS; i++) CHECK(matrix[0][i] == i + 1 && matrix[1][i] == -i - 1);
    errors_return();
    CHECK_CLASS(MPI_Allgather(&matrix[0][rank], 2, MPI_INT, matrix, 1, narrow, WORLD), MPI_ERR_BUFFER);
    MPI_Type_free(&column), MPI_Type_free(&narrow);
}

/* Under --strict. Each rank is the root, so none waits for another. */
static void is_refused(void) {
    int *own = all[rank];
    errors_return();
    CHECK_CLASS(MPI_Gather(own, ITEMS, MPI_INT, all, ITEMS, MPI_INT, rank, WORLD), MPI_ERR_BUFFER);
    CHECK_CLASS(MPI_Scatterv(all, counts, places, MPI_INT, own, ITEMS, MPI_INT, rank, WORLD), MPI_ERR_BUFFER);
    CHECK_CLASS(MPI_Allgather(own, ITEMS, MPI_INT, all, ITEMS, MPI_INT, WORLD), MPI_ERR_BUFFER);
}

RUN_CASES(CASE(works_as_in_place), CASE(columns), CASE(is_refused))
