/* Bad one-sided calls give the standard's class and a useful message, and touch no memory. */
#include "window.h"

enum { SIZE = 200000 };
static unsigned char data[SIZE + 8];

static void open_lenient_window(enum kind kind) {
    CONTEXT("kind %d", kind);
    open_window(kind, SIZE, BLANK);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
}

static void check_says(int code, const char *format, int number) {
    char message[MPI_MAX_ERROR_STRING], words[80];
    int length;
    MPI_Error_string(code, message, &length);
    snprintf(words, sizeof words, format, number);
    if (!strstr(message, words)) FAIL("\"%s\" lacks \"%s\"", message, words);
}

/* Where only the target can tell, the error comes from the flush. */
static int flushed(int code) { return code ? code : MPI_Win_flush(RIGHT, win); }

static int put_bytes(MPI_Aint at, int count) {
    return flushed(MPI_Put(data, count, MPI_BYTE, RIGHT, at, count, MPI_BYTE, win));
}

static void outside_the_window(void) {
    MPI_Datatype wide, backwards;
    MPI_Type_vector(2, 1, SIZE, MPI_BYTE, &wide), MPI_Type_commit(&wide);
    MPI_Type_vector(2, 1, -1, MPI_BYTE, &backwards), MPI_Type_commit(&backwards);
    FOR_EACH_KIND {
        int64_t word = 1, result = 77;
        MPI_Request request;
        open_lenient_window(kind);
        MPI_Aint start = AT(RIGHT, 0), past = AT(RIGHT, SIZE);
        MPI_Win_lock_all(0, win);
        int code = put_bytes(past - 3, 4);
        CHECK_CLASS(code, MPI_ERR_RMA_RANGE);
        check_says(code, "target rank %d", RIGHT);
        if (kind != DYNAMIC) check_says(code, "offset %d", SIZE - 3), check_says(code, "%d bytes", SIZE);
        const int codes[] = {
            put_bytes(start - 1, 1),
            put_bytes(start + 1, SIZE),
            put_bytes(INT64_MAX, 8),
            put_bytes(INT64_MIN, 8),
            flushed(MPI_Put(data, 2, MPI_BYTE, RIGHT, start, 1, wide, win)),
            flushed(MPI_Put(data, 2, MPI_BYTE, RIGHT, start, 1, backwards, win)),
            flushed(MPI_Get(&result, 1, MPI_INT64_T, RIGHT, past - 7, 1, MPI_INT64_T, win)),
            flushed(MPI_Accumulate(data, SIZE, MPI_BYTE, RIGHT, start + 1, SIZE, MPI_BYTE, MPI_REPLACE, win)),
            flushed(MPI_Fetch_and_op(&word, &result, MPI_INT64_T, RIGHT, past, MPI_SUM, win)),
            flushed(MPI_Compare_and_swap(&word, data, &result, MPI_INT64_T, RIGHT, past, win)),
            MPI_Rget(&result, 8, MPI_BYTE, RIGHT, past, 8, MPI_BYTE, win, &request) ?: MPI_Wait(&request, MPI_STATUS_IGNORE),
        };
        for (int i = 0; i < LENGTH(codes); i++) {
            CONTEXT("kind %d, call %d", kind, i);
            CHECK_CLASS(codes[i], MPI_ERR_RMA_RANGE);
        }
        CHECK_EQ(result, 77);
        CHECK_EQ(put_bytes(past, 0), MPI_SUCCESS);
        CHECK_EQ(put_bytes(past - 1, 1), MPI_SUCCESS);
        end(LOCK_ALL);
        CHECK_BLANK(part, SIZE - 1);
        CHECK_EQ(part[SIZE - 1], 0);
        if (kind == CREATED || kind == DYNAMIC) CHECK_BLANK(part + SIZE, GUARD_BYTES);
        close_window();
    }
    MPI_Type_free(&wide), MPI_Type_free(&backwards);
}

static void detached_memory(void) {
    open_lenient_window(DYNAMIC);
    CHECK_CLASS(MPI_Win_attach(win, part + 5, 1), MPI_ERR_RMA_ATTACH);
    CHECK_CLASS(MPI_Win_detach(win, part + 5), MPI_ERR_BASE);
    MPI_Win_lock_all(0, win);
    CHECK_EQ(put_bytes(AT(RIGHT, 0), 1), MPI_SUCCESS);
    MPI_Barrier(WORLD);
    CHECK_EQ(MPI_Win_detach(win, part), MPI_SUCCESS);
    MPI_Barrier(WORLD);
    MPI_Win_unlock_all(win);
    meet();
    /* An unlock reports the refusal too, and still gives the lock up. */
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, RIGHT, 0, win);
    int put = MPI_Put(data, 1, MPI_BYTE, RIGHT, AT(RIGHT, 1), 1, MPI_BYTE, win), unlock = MPI_Win_unlock(RIGHT, win);
    CHECK_CLASS(put ?: unlock, MPI_ERR_RMA_RANGE);
    meet();
    CHECK_BLANK(part + 1, SIZE - 1);
    close_window();
}

#define OUT_OF_TURN(call) CHECK_CLASS(call, MPI_ERR_RMA_SYNC)
#define PUT(to) MPI_Put(data, 1, MPI_BYTE, to, AT(to, 9), 1, MPI_BYTE, win)

static void outside_an_epoch(void) {
    FOR_EACH_KIND {
        int flag;
        open_lenient_window(kind);
        OUT_OF_TURN(PUT(RIGHT));
        check_says(PUT(RIGHT), "target rank %d", RIGHT);
        OUT_OF_TURN(MPI_Win_unlock(RIGHT, win));
        OUT_OF_TURN(MPI_Win_unlock_all(win));
        OUT_OF_TURN(MPI_Win_flush(RIGHT, win));
        OUT_OF_TURN(MPI_Win_flush_local_all(win));
        OUT_OF_TURN(MPI_Win_complete(win));
        OUT_OF_TURN(MPI_Win_wait(win));
        OUT_OF_TURN(MPI_Win_test(win, &flag));
        for (int epoch = 0; epoch < EPOCHS; epoch++) {
            CONTEXT("kind %d, epoch %d", kind, epoch);
            begin(epoch);
            CHECK_EQ(MPI_Get(&flag, 1, MPI_INT, RIGHT, AT(RIGHT, 0), 1, MPI_INT, win), MPI_SUCCESS);
            if (epoch != FENCE && epoch != LOCK_ALL) OUT_OF_TURN(PUT(rank));
            if (epoch != FENCE) OUT_OF_TURN(MPI_Win_fence(0, win));
            if (epoch < LOCK_SHARED) OUT_OF_TURN(MPI_Win_flush(RIGHT, win));
            if (epoch < LOCK_SHARED || epoch == LOCK_ALL) OUT_OF_TURN(MPI_Win_unlock(RIGHT, win));
            OUT_OF_TURN(MPI_Win_lock(MPI_LOCK_SHARED, RIGHT, 0, win));
            OUT_OF_TURN(MPI_Win_lock_all(0, win));
            OUT_OF_TURN(MPI_Win_start(MPI_GROUP_EMPTY, 0, win));
            OUT_OF_TURN(MPI_Win_free(&win));
            end(epoch);
            OUT_OF_TURN(PUT(RIGHT));
        }
        meet();
        CHECK_BLANK(part, SIZE);
        close_window();
    }
}

static void ignore(void *in, void *inout, int *count, MPI_Datatype *type) { (void)in, (void)inout, (void)count, (void)type; }

static void bad_arguments(void) {
    double real[3] = {0};
    MPI_Op own;
    MPI_Op_create(ignore, 1, &own);
    open_lenient_window(ALLOCATED);
    CHECK_CLASS(MPI_Win_lock(-7, RIGHT, 0, win), MPI_ERR_LOCKTYPE);
    CHECK_CLASS(MPI_Win_lock_all(MPI_MODE_NOPUT, win), MPI_ERR_ASSERT);
    CHECK_CLASS(MPI_Win_fence(1, win), MPI_ERR_ASSERT);
    CHECK_CLASS(MPI_Win_attach(win, data, 8), MPI_ERR_RMA_FLAVOR);
    begin(LOCK_ALL);
    CHECK_CLASS(MPI_Put(data, 1, MPI_BYTE, ranks, 0, 1, MPI_BYTE, win), MPI_ERR_RANK);
    CHECK_CLASS(MPI_Put(data, 2, MPI_BYTE, RIGHT, 0, 1, MPI_BYTE, win), MPI_ERR_TRUNCATE);
    CHECK_CLASS(MPI_Get(data, 1, MPI_BYTE, RIGHT, 0, 2, MPI_BYTE, win), MPI_ERR_TRUNCATE);
    CHECK_CLASS(MPI_Get_accumulate(real, 1, MPI_DOUBLE, real + 1, 0, MPI_DOUBLE, RIGHT, 0, 1, MPI_DOUBLE, MPI_SUM, win), MPI_ERR_TRUNCATE);
    CHECK_CLASS(MPI_Accumulate(real, 1, MPI_DOUBLE, RIGHT, 0, 1, MPI_INT64_T, MPI_SUM, win), MPI_ERR_TYPE);
    CHECK_CLASS(MPI_Compare_and_swap(real, real + 1, real + 2, MPI_DOUBLE, RIGHT, 0, win), MPI_ERR_TYPE);
    CHECK_CLASS(MPI_Fetch_and_op(real, NULL, MPI_DOUBLE, RIGHT, 0, MPI_SUM, win), MPI_ERR_BUFFER);
    const MPI_Op unsuited[] = {MPI_BXOR, MPI_NO_OP, own};
    for (int i = 0; i < LENGTH(unsuited); i++)
        CHECK_CLASS(MPI_Accumulate(real, 1, MPI_DOUBLE, RIGHT, 0, 1, MPI_DOUBLE, unsuited[i], win), MPI_ERR_OP);
    end(LOCK_ALL);
    CHECK_BLANK(part, SIZE);
    close_window();
    MPI_Op_free(&own);
}

/* One rank's trouble is every rank's error, and the next window is unharmed. */
static void windows_that_cannot_be_had(void) {
    errors_return();
    CHECK_CLASS(MPI_Win_allocate(rank == 1 ? INT64_MAX : 8, 1, MPI_INFO_NULL, WORLD, &part, &win), MPI_ERR_NO_MEM);
    CHECK_CLASS(MPI_Win_create(NULL, 8, 1, MPI_INFO_NULL, WORLD, &win), MPI_ERR_BUFFER);
    CHECK_CLASS(rank ? MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win) : MPI_Win_create(data, 8, 1, MPI_INFO_NULL, WORLD, &win),
                MPI_ERR_RMA_FLAVOR);
    if (!all_share_memory()) CHECK_CLASS(MPI_Win_allocate_shared(8, 1, MPI_INFO_NULL, WORLD, &part, &win), MPI_ERR_RMA_SHARED);
    open_window(ALLOCATED, 8, 0);
    close_window();
}

RUN_CASES(CASE(outside_the_window), CASE(detached_memory), CASE(outside_an_epoch), CASE(bad_arguments),
          CASE(windows_that_cannot_be_had))
