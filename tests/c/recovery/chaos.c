/* Kills ranks with SIGKILL at random instants, amid every kind of call. Survivors check each result that is called a
 * success, shrink, and go on.
 *
 *   chaos SEED [KIND...]      the kinds are those of the table at the end; all by default
 *
 * The first victim's timer runs from the start. Each later one's does too, or from the first error that it sees, so that
 * it dies amid the recovery. Even seeds never revoke: every call must then end by itself. */
#include "check.h"
#include <mpi-ext.h>
#include <signal.h>
#include <time.h>

enum { MOST_RANKS = 16, STEPS = 24, LONGEST = 40000, CLEAN_ROUNDS = 2 };

static MPI_Comm comm;
static int me, size, failed, revokes;
static long seed, round_number, late_delay = -1;
static int64_t out[LONGEST], in[MOST_RANKS * LONGEST];

static long chosen(long what, long bound) { return pattern_word(what, seed) % bound; }

/* An emulated machine gets longer, so that as much has happened by then. */
static void die_in(long microseconds) {
    timer_t timer;
    microseconds *= getenv("SUITE_SLOWDOWN") ? 10 * atol(getenv("SUITE_SLOWDOWN")) : 1;
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    CHECK(!timer_create(CLOCK_MONOTONIC, &event, &timer));
    CHECK(!timer_settime(timer, 0, &(struct itimerspec){.it_value = {microseconds / 1000000, microseconds % 1000000 * 1000 + 1}}, NULL));
}

/* Whether a call succeeded. Only a failure's error is allowed. */
#define OK(call) succeeded(call, __LINE__)
static int succeeded(int code, int line) {
    if (!code) return 1;
    int class = class_of(code);
    if (class != MPIX_ERR_PROC_FAILED && class != MPIX_ERR_PROC_FAILED_PENDING && class != MPIX_ERR_REVOKED) {
        char text[MPI_MAX_ERROR_STRING];
        MPI_Error_string(code, text, &class);
        FAIL("line %d: %s", line, text);
    }
    if (late_delay >= 0) die_in(late_delay);
    late_delay = -1;
    if (revokes) MPIX_Comm_revoke(comm);
    failed = 1;
    return 0;
}

static int goes_on(int step) { return step < STEPS && !(failed && revokes); }

static int length(int step) {
    static const int lengths[] = {1, 3, 9, 130, 2100, 9000, LONGEST};
    return lengths[chosen(round_number * STEPS + step + 1000, LENGTH(lengths))];
}

static int64_t word(int from, int step, int at) { return (round_number * STEPS + step) * 1000003 + from * 4099L + at; }

static void fill(int step, int count) {
    for (int at = 0; at < count; at++) out[at] = word(me, step, at);
}

static void check_from(const int64_t *got, int from, int step, int count) {
    for (int at = 0; at < count; at++) CHECK_EQ(got[at], word(from, step, at));
}

static void check_sum(int ranks, int step, int count) {
    for (int at = 0; at < count; at++) CHECK_EQ(in[at], ranks * word(0, step, at) + 4099L * ranks * (ranks - 1) / 2);
}

static void messages(void) {
    for (int step = 0; goes_on(step); step++) {
        int count = length(step);
        MPI_Request requests[2][MOST_RANKS];
        fill(step, count);
        for (int other = 0; other < size; other++) {
            CHECK(!MPI_Irecv(in + other * count, count, MPI_INT64_T, other, step, comm, &requests[0][other]));
            CHECK(!(step % 5 ? MPI_Isend : MPI_Issend)(out, count, MPI_INT64_T, other, step, comm, &requests[1][other]));
        }
        for (int other = 0; other < size; other++) {
            if (OK(MPI_Wait(&requests[0][other], MPI_STATUS_IGNORE))) check_from(in + other * count, other, step, count);
            OK(MPI_Wait(&requests[1][other], MPI_STATUS_IGNORE));
        }
    }
}

/* A receiver that gives up leaves its senders waiting, so this kind always revokes. */
static void wildcards(void) {
    revokes = 1;
    for (int step = 0; goes_on(step); step++) {
        int count = length(step), root = step % size;
        fill(step, count);
        if (me != root) OK(MPI_Send(out, count, MPI_INT64_T, root, step, comm));
        for (int left = size - 1; me == root && left && !failed; left--) {
            MPI_Status status;
            MPI_Request request;
            MPI_Message message;
            int code;
            if (step % 3 == 0) {
                code = MPI_Recv(in, count, MPI_INT64_T, MPI_ANY_SOURCE, step, comm, &status);
            } else if (step % 3 == 1) {
                code = MPI_Mprobe(MPI_ANY_SOURCE, step, comm, &message, &status);
                if (!code) code = MPI_Mrecv(in, count, MPI_INT64_T, &message, &status);
            } else {
                CHECK(!MPI_Irecv(in, count, MPI_INT64_T, MPI_ANY_SOURCE, step, comm, &request));
                code = MPI_Wait(&request, &status);
                if (class_of(code) == MPIX_ERR_PROC_FAILED_PENDING) MPI_Cancel(&request), MPI_Wait(&request, MPI_STATUS_IGNORE);
                CHECK(request == MPI_REQUEST_NULL);
            }
            if (OK(code)) check_from(in, status.MPI_SOURCE, step, count);
        }
    }
}

static void partitions(void) {
    int count = length(0), left = (me + size - 1) % size;
    MPI_Request send, receive;
    CHECK(!MPI_Psend_init(out, 1, count, MPI_INT64_T, (me + 1) % size, 0, comm, MPI_INFO_NULL, &send));
    CHECK(!MPI_Precv_init(in, 1, count, MPI_INT64_T, left, 0, comm, MPI_INFO_NULL, &receive));
    for (int step = 0; goes_on(step); step++) {
        fill(step, count);
        CHECK(!MPI_Start(&receive) && !MPI_Start(&send) && !MPI_Pready(0, send));
        if (OK(MPI_Wait(&receive, MPI_STATUS_IGNORE))) check_from(in, left, step, count);
        OK(MPI_Wait(&send, MPI_STATUS_IGNORE));
    }
    CHECK(!MPI_Request_free(&send) && !MPI_Request_free(&receive));
}

static void collectives(void) {
    MPI_Request request, persistent;
    CHECK(!MPI_Allreduce_init(out, in, 1, MPI_INT64_T, MPI_SUM, comm, MPI_INFO_NULL, &persistent));
    for (int step = 0; goes_on(step); step++) {
        int count = length(step), root = step % size, part = count / size;
        fill(step, count);
        switch (chosen(round_number * STEPS + step + 2000, 9)) {
        case 0:
            OK(MPI_Barrier(comm));
            break;
        case 1:
            if (OK(MPI_Allreduce(out, in, count, MPI_INT64_T, MPI_SUM, comm))) check_sum(size, step, count);
            break;
        case 2:
            if (OK(MPI_Bcast(out, count, MPI_INT64_T, root, comm))) check_from(out, root, step, count);
            break;
        case 3:
            if (OK(MPI_Reduce(out, in, count, MPI_INT64_T, MPI_SUM, root, comm)) && me == root) check_sum(size, step, count);
            break;
        case 4:
            if (!OK(MPI_Allgather(out, count, MPI_INT64_T, in, count, MPI_INT64_T, comm))) break;
            for (int other = 0; other < size; other++) check_from(in + other * count, other, step, count);
            break;
        case 5:
            if (!OK(MPI_Alltoall(out, part, MPI_INT64_T, in, part, MPI_INT64_T, comm))) break;
            for (int at = 0; at < size * part; at++) CHECK_EQ(in[at], word(at / part, step, me * part + at % part));
            break;
        case 6:
            if (OK(MPI_Scan(out, in, count, MPI_INT64_T, MPI_SUM, comm))) check_sum(me + 1, step, count);
            break;
        case 7:
            CHECK(!MPI_Iallreduce(out, in, count, MPI_INT64_T, MPI_SUM, comm, &request));
            if (OK(MPI_Wait(&request, MPI_STATUS_IGNORE))) check_sum(size, step, count);
            break;
        default:
            CHECK(!MPI_Start(&persistent));
            if (OK(MPI_Wait(&persistent, MPI_STATUS_IGNORE))) check_sum(size, step, 1);
        }
    }
    CHECK(!MPI_Request_free(&persistent));
}

/* Only some ranks may get a new communicator, so they agree on that before they use it. */
static int all_have(int code) {
    int flag = OK(code);
    return OK(MPIX_Comm_agree(comm, &flag)) && flag;
}

static void constructors(void) {
    MPI_Comm half = MPI_COMM_NULL, both = MPI_COMM_NULL, merged = MPI_COMM_NULL;
    if (size > 1 && all_have(MPI_Comm_split(comm, me % 2, me, &half)) &&
        all_have(MPI_Intercomm_create(half, 0, comm, 1 - me % 2, 7, &both)) && all_have(MPI_Intercomm_merge(both, 0, &merged))) {
        int flag = me % 2 ? 6 : 5, count = 1;
        if (OK(MPIX_Comm_agree(both, &flag))) CHECK_EQ(flag, me % 2 ? 5 : 6);
        if (OK(MPI_Allreduce(MPI_IN_PLACE, &count, 1, MPI_INT, MPI_SUM, merged))) CHECK_EQ(count, size);
    }
    MPI_Comm *made[] = {&half, &both, &merged};
    for (int i = 0; i < LENGTH(made); i++) CHECK(*made[i] == MPI_COMM_NULL || !MPI_Comm_free(made[i]));
}

/* Under a lock, and by accumulates, all words of a half stay equal. A rank that dies halfway must not let that be seen. */
static void windows(void) {
    int count = length(0), is_allocated = chosen(round_number + 3000, 2);
    size_t bytes = 16 * count;
    int64_t *base = is_allocated ? NULL : malloc(bytes), before;
    MPI_Win win;
    if (OK(is_allocated ? MPI_Win_allocate(bytes, 8, MPI_INFO_NULL, comm, &base, &win)
                        : MPI_Win_create(base, bytes, 8, MPI_INFO_NULL, comm, &win))) {
        MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
        memset(base, 0, bytes);
        int is_sound = OK(MPI_Win_fence(MPI_MODE_NOSUCCEED, win));
        for (int step = 0; is_sound && step < STEPS; step++) {
            int target = step / 2 % size, exclusive = step % 2;
            is_sound = OK(MPI_Win_lock(exclusive ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED, target, 0, win));
            is_sound &= OK(MPI_Get(in, count, MPI_INT64_T, target, 0, count, MPI_INT64_T, win));
            is_sound &= OK(MPI_Win_flush(target, win));
            for (int at = 0; is_sound && at < count; at++) CHECK_EQ(in[at], in[0]);
            for (int at = 0; at < count; at++) out[at] = exclusive ? word(me, step, 0) : 1;
            if (exclusive && is_sound) {
                OK(MPI_Put(out, 1, MPI_INT64_T, target, 0, 1, MPI_INT64_T, win));
                OK(MPI_Put(out, count - 1, MPI_INT64_T, target, 1, count - 1, MPI_INT64_T, win));
            } else {
                OK(MPI_Accumulate(out, count, MPI_INT64_T, target, count, count, MPI_INT64_T, MPI_SUM, win));
                OK(MPI_Fetch_and_op(&(int64_t){0}, &before, MPI_INT64_T, target, count, MPI_NO_OP, win));
            }
            is_sound &= OK(MPI_Win_unlock(target, win));
            CHECK(!is_sound || exclusive || before > 0);
        }
        int additions = 0;
        for (int step = 0; step < STEPS; step += 2) additions += size * (step / 2 % size == me);
        if (is_sound && OK(MPI_Win_fence(MPI_MODE_NOSUCCEED, win)))
            for (int at = 0; at < count; at++) CHECK_EQ(base[count + at], additions);
        CHECK(!MPI_Win_free(&win));
    }
    if (is_allocated) return;
    /* The memory is the program's again. */
    memset(base, BLANK, bytes);
    if (failed) usleep(2000);
    CHECK_BLANK(base, bytes);
    free(base);
}

static void files(void) {
    MPI_File file;
    if (!OK(MPI_File_open(comm, "chaos.data", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file))) return;
    for (int step = 0, is_sound = 1; is_sound && step < 3; step++) {
        int count = length(step) % 3000, next = (me + 1) % size;
        fill(step, count);
        is_sound = OK(MPI_File_write_at_all(file, 8L * me * count, out, count, MPI_INT64_T, MPI_STATUS_IGNORE)) &&
                   OK(MPI_File_set_atomicity(file, step % 2)) &&
                   OK(MPI_File_read_at_all(file, 8L * next * count, in, count, MPI_INT64_T, MPI_STATUS_IGNORE)) &&
                   OK(MPI_File_seek_shared(file, 0, MPI_SEEK_SET));
        if (is_sound) check_from(in, next, step, count);
    }
    OK(MPI_File_close(&file));
}

static const struct check_case kinds[] = {CASE(messages),     CASE(wildcards), CASE(partitions), CASE(collectives),
                                          CASE(constructors), CASE(windows),   CASE(files)};

static void run_kind(char **names, int named) {
    long pick = chosen(round_number / 4 + 4000, named ? named : LENGTH(kinds));
    for (int i = 0; i < LENGTH(kinds); i++) {
        if (named ? strcmp(kinds[i].name, names[pick]) : i != pick) continue;
        CONTEXT("seed %ld, round %ld, %s", seed, round_number, kinds[i].name);
        return kinds[i].run();
    }
    FAIL("no kind is called %s", names[pick]);
}

int main(int argc, char **argv) {
    start();
    errors_return();
    seed = atol(argv[1]);
    CHECK(ranks > 1 && ranks <= MOST_RANKS);
    int deaths = 1 + chosen(1, ranks > 3 ? 3 : ranks - 1), nth = (rank + chosen(2, ranks)) % ranks;
    if (nth < deaths && (nth == 0 || chosen(10 + nth, 3) == 0)) die_in(chosen(20 + nth, 40000));
    else if (nth < deaths) late_delay = chosen(20 + nth, 1500);

    comm = WORLD;
    for (int clean = 0; clean < CLEAN_ROUNDS; round_number++) {
        MPI_Comm_rank(comm, &me), MPI_Comm_size(comm, &size);
        failed = 0, revokes = seed % 2;
        run_kind(argv + 2, argc - 2);
        int flag = !failed;
        if (OK(MPIX_Comm_agree(comm, &flag)) && flag) {
            clean += size == ranks - deaths;
            continue;
        }
        CHECK(size > ranks - deaths);
        MPI_Comm smaller;
        CHECK(!MPIX_Comm_shrink(comm, &smaller));
        CHECK(comm == WORLD || !MPI_Comm_free(&comm));
        comm = smaller;
    }
    if (me == 0) puts("passed");
    return MPI_Finalize();
}
