/* The accumulating calls: what they compute, their order, and that none loses another's update. */
#include "window.h"

#include <pthread.h>

/* Stores a small valid value of its type. */
typedef void setter(void *element, int value);
#define SETTER(name, type) \
    static void name(void *element, int value) { memcpy(element, &(type){value}, sizeof(type)); }
#define PAIR_SETTER(name, type)                                                                 \
    static void name(void *element, int value) {                                                \
        memcpy(element, &(type){value % 3}, sizeof(type));                                      \
        memcpy((char *)element + (sizeof(type) < 4 ? 4 : sizeof(type)), &value, sizeof value);  \
    }
SETTER(set_char, signed char)
SETTER(set_short, unsigned short)
SETTER(set_int, int)
SETTER(set_long, long)
SETTER(set_float, float)
SETTER(set_double, double)
SETTER(set_complex, double _Complex)
PAIR_SETTER(set_int_pair, int)
PAIR_SETTER(set_short_pair, short)
PAIR_SETTER(set_double_pair, double)

enum { INTEGER = 1, REAL = 2, COMPLEX = 4, PAIR = 8, ANY = 15 };

static void every_operation(void) {
    const struct { MPI_Datatype type; setter *set; int class; } types[] = {
        {MPI_SIGNED_CHAR, set_char, INTEGER}, {MPI_UNSIGNED_SHORT, set_short, INTEGER}, {MPI_INT, set_int, INTEGER},
        {MPI_LONG, set_long, INTEGER},        {MPI_FLOAT, set_float, REAL},             {MPI_DOUBLE, set_double, REAL},
        {MPI_C_DOUBLE_COMPLEX, set_complex, COMPLEX}, {MPI_2INT, set_int_pair, PAIR},
        {MPI_SHORT_INT, set_short_pair, PAIR},        {MPI_DOUBLE_INT, set_double_pair, PAIR}};
    const struct { MPI_Op op; int classes; } ops[] = {
        {MPI_SUM, ANY - PAIR}, {MPI_PROD, ANY - PAIR}, {MPI_MIN, INTEGER | REAL}, {MPI_MAX, INTEGER | REAL},
        {MPI_BAND, INTEGER},   {MPI_BOR, INTEGER},     {MPI_BXOR, INTEGER},       {MPI_LAND, INTEGER},
        {MPI_LOR, INTEGER},    {MPI_LXOR, INTEGER},    {MPI_MINLOC, PAIR},        {MPI_MAXLOC, PAIR},
        {MPI_REPLACE, ANY},    {MPI_NO_OP, ANY}};
    enum { COUNT = 12, BYTES = 16 * COUNT };
    _Alignas(16) unsigned char operand[BYTES], before[BYTES], want[BYTES], result[BYTES];
    FOR_EACH_KIND {
        open_window(kind, BYTES + 16, 0);
        for (int trial = 0; trial < LENGTH(types) * LENGTH(ops) * 2; trial++) {
            int shift = trial % 2, t = trial / 2 % LENGTH(types), o = trial / 2 / LENGTH(types);
            if (!(types[t].class & ops[o].classes)) continue;
            CONTEXT("kind %d, type %d, op %d, shift %d", kind, t, o, shift);
            MPI_Datatype type = types[t].type;
            MPI_Op op = ops[o].op;
            MPI_Aint lower, extent;
            MPI_Request request;
            MPI_Type_get_extent(type, &lower, &extent);
            memset(operand, 0, BYTES), memset(before, 0, BYTES), memset(result, 0, BYTES);
            for (int i = 0; i < COUNT; i++) types[t].set(operand + i * extent, (5 * i + 3) % 7 - 1);
            for (int i = 0; i < COUNT; i++) types[t].set(before + i * extent, (3 * i + 5) % 8 - 2);
            memcpy(want, op == MPI_REPLACE ? operand : before, BYTES);
            if (op != MPI_REPLACE && op != MPI_NO_OP) MPI_Reduce_local(operand, want, COUNT, type, op);
            memcpy(part + shift, before, BYTES);

            /* Two single elements, then two that may share a word, then the rest. */
            begin(FENCE);
            MPI_Fetch_and_op(op == MPI_NO_OP ? NULL : operand, result, type, RIGHT, AT(RIGHT, shift), op, win);
            for (int i = 1, count = 1; i < COUNT; i += count, count = count == 1 ? 2 : COUNT - i)
                MPI_Get_accumulate(operand + i * extent, count, type, result + i * extent, count, type, RIGHT,
                                   AT(RIGHT, shift + i * extent), count, type, op, win);
            end(FENCE);
            CHECK(!memcmp(result, before, BYTES));
            CHECK(!memcmp(part + shift, want, BYTES));
            if (op == MPI_NO_OP || shift) continue;

            memcpy(part, before, BYTES);
            begin(LOCK_SHARED);
            MPI_Raccumulate(operand, COUNT, type, RIGHT, AT(RIGHT, 0), COUNT, type, op, win, &request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
            MPI_Rget_accumulate(NULL, 0, MPI_DATATYPE_NULL, result, COUNT, type, RIGHT, AT(RIGHT, 0), COUNT, type,
                                MPI_NO_OP, win, &request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
            CHECK(!memcmp(result, want, BYTES));
            end(LOCK_SHARED);
        }
        close_window();
    }
}

static void compare_and_swap(void) {
    const MPI_Datatype types[] = {MPI_BYTE, MPI_SHORT, MPI_INT, MPI_UINT64_T};
    FOR_EACH_KIND {
        open_window(kind, 16, 1);
        for (int trial = 0; trial < 2 * LENGTH(types); trial++) {
            int shift = trial % 2, size = 1 << trial / 2;
            unsigned char new[8], seen[8], wrong[8];
            CONTEXT("kind %d, %d bytes, shift %d", kind, size, shift);
            memset(part, 1, 16), memset(new, 2, 8), memset(seen, 1, 8), memset(wrong, 3, 8);
            seen[size - 1] = 9;
            begin(LOCK_EXCLUSIVE);
            /* As in a retry loop, each result is the next comparand. */
            for (int attempt = 0; attempt < 3; attempt++) {
                unsigned char expected[8];
                memcpy(expected, seen, 8);
                MPI_Compare_and_swap(attempt == 1 ? new : wrong, expected, seen, types[trial / 2], RIGHT, AT(RIGHT, shift), win);
                MPI_Win_flush(RIGHT, win);
                CHECK_EACH_BYTE(seen, size, attempt < 2 ? 1 : 2);
            }
            end(LOCK_EXCLUSIVE);
            CHECK_EACH_BYTE(part, 16, at_ - shift < (size_t)size ? 2 : 1);
        }
        close_window();
    }
}

/* The standard forbids it, but programs do it. */
static void one_variable_for_operand_and_result(void) {
    FOR_EACH_KIND {
        open_window(kind, 2, 5);
        unsigned char added = 2, swapped = 9, five = 5;
        begin(FENCE);
        MPI_Fetch_and_op(&added, &added, MPI_UINT8_T, RIGHT, AT(RIGHT, 0), MPI_SUM, win);
        MPI_Compare_and_swap(&swapped, &five, &swapped, MPI_UINT8_T, RIGHT, AT(RIGHT, 1), win);
        end(FENCE);
        CHECK(added == 5 && swapped == 5 && part[0] == 7 && part[1] == 9);
        close_window();
    }
}

/* With no flush between them, long and short updates of one place still take effect in order. */
static void ordering(void) {
    enum { COUNT = 40000, LAST = 8 * (COUNT - 1) };
    static int64_t values[COUNT], fetched[2 * COUNT];
    MPI_Datatype gapped;
    MPI_Type_vector(COUNT, 1, 2, MPI_INT64_T, &gapped);
    MPI_Type_commit(&gapped);
    for (int i = 0; i < COUNT; i++) values[i] = i;
    FOR_EACH_KIND {
        int64_t seven = 7, last;
        open_window(kind, sizeof values, 1);
        begin(LOCK_ALL);
        MPI_Accumulate(values, COUNT, MPI_INT64_T, RIGHT, AT(RIGHT, 0), COUNT, MPI_INT64_T, MPI_REPLACE, win);
        MPI_Fetch_and_op(&seven, &last, MPI_INT64_T, RIGHT, AT(RIGHT, LAST), MPI_PROD, win);
        MPI_Get_accumulate(values, COUNT, MPI_INT64_T, fetched, 1, gapped, RIGHT, AT(RIGHT, 0), COUNT, MPI_INT64_T, MPI_SUM, win);
        MPI_Win_flush(RIGHT, win);
        MPI_Accumulate(fetched, 1, gapped, RIGHT, AT(RIGHT, 0), COUNT, MPI_INT64_T, MPI_SUM, win);
        MPI_Accumulate(&seven, 1, MPI_INT64_T, RIGHT, AT(RIGHT, 0), 1, MPI_INT64_T, MPI_REPLACE, win);
        end(LOCK_ALL);
        CHECK_EQ(last, COUNT - 1);
        for (int i = 0; i < COUNT; i++) CHECK_EQ(fetched[2 * i], i < COUNT - 1 ? i : 7 * i);
        for (int i = 0; i < COUNT; i++) CHECK_EQ(((int64_t *)part)[i], i == 0 ? 7 : i < COUNT - 1 ? 3 * i : 15 * i);
        close_window();
    }
    MPI_Type_free(&gapped);
}

#define TURNS (40 * fewer(30))
enum { WORDS = 64, THREADS = 3 };

/* Adds one to rank 0's first word on each turn. Arrays come seldom enough for single words to go without a lock. */
static void *count_up(void *unused) {
    int64_t ones[WORDS], latest = -1;
    for (int i = 0; i < WORDS; i++) ones[i] = 1;
    for (int turn = 0, turns = TURNS; turn < turns; turn++) {
        if (turn % 400 < 10) {
            MPI_Accumulate(ones, WORDS, MPI_INT64_T, 0, AT(0, 0), WORDS, MPI_INT64_T, MPI_SUM, win);
        } else if (turn % 50 == 1) {
            for (int64_t expected = -1, found = latest; found != expected; MPI_Win_flush(0, win)) {
                int64_t next = (expected = found) + 1;
                MPI_Compare_and_swap(&next, &expected, &found, MPI_INT64_T, 0, AT(0, 0), win);
            }
        } else {
            int64_t before = fetch(MPI_SUM, 1, 0, 0);
            CHECK(before > latest);
            latest = before;
        }
    }
    MPI_Win_flush_local(0, win);
    return unused;
}

static void count_on(int threads) {
    FOR_EACH_KIND {
        pthread_t others[THREADS];
        CONTEXT("kind %d", kind);
        open_window(kind, 8 * WORDS, 0);
        begin(LOCK_ALL);
        for (int i = 1; i < threads; i++) CHECK(!pthread_create(&others[i], NULL, count_up, NULL));
        count_up(NULL);
        for (int i = 1; i < threads; i++) pthread_join(others[i], NULL);
        end(LOCK_ALL);
        for (int i = 0; rank == 0 && i < WORDS; i++)
            CHECK_EQ(((int64_t *)part)[i], ranks * threads * (i ? (TURNS + 399) / 400 * 10 : TURNS));
        close_window();
    }
}

static void counter(void) { count_on(1); }
static void counter_with_threads(void) { count_on(THREADS); }

RUN_CASES_AT_LEVEL(MPI_THREAD_MULTIPLE, CASE(every_operation), CASE(compare_and_swap), CASE(ordering), CASE(counter),
                   CASE(counter_with_threads), CASE(one_variable_for_operand_and_result))
