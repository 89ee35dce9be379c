/* Heat spreading over a plate, in a job that outlives the death of any rank at any instant, and replaces it.
 *
 *   mpicc -O2 recover.c -o recover -lm && mpiexec -n 4 --with-ft ulfm ./recover [STEPS [RANK STEP]]
 *
 * RANK is killed at STEP, or kill any rank from outside. Each rank keeps a checkpoint of its own band of rows and of a
 * neighbour's. After a death the survivors spawn a replacement, share the checkpoint's rows out again, and repeat the
 * steps since then. */
#include <math.h>
#include <mpi.h>
#include <mpi-ext.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The plate's rows count from 1, and the temperature is zero on the ring of cells just outside it. */
enum { WIDTH = 96, HEIGHT = 120, STRIDE = WIDTH + 2, INTERVAL = 100 /* steps between checkpoints */ };
static const double DIFFUSIVITY = 0.2; /* cells squared a step */
static const double TOLERANCE = 1e-9; /* of the peak temperature: one step too many or too few is far more */
/* The plate starts as a sum of waves, each with so many half periods across and down. */
static const int WAVES[3][2] = {{1, 1}, {3, 2}, {2, 5}};

/* The rows from `first` up to `end`. For simplicity every band has room for the whole plate. */
struct band {
    int first, end;
    double cells[HEIGHT + 2][STRIDE];
};

struct checkpoint {
    int step;
    struct band copies[2]; /* this rank's, and that of the rank before it in a ring */
};

static MPI_Comm comm;
static int rank, ranks, steps = 2000, fatal_step = -1;

/* Passes on the first error. */
#define TRY(call)                 \
    do {                          \
        int code_ = (call);       \
        if (code_) return code_;  \
    } while (0)

/* The simulation */

static int first_row(int of_rank) { return 1 + HEIGHT * of_rank / ranks; }

/* Each wave keeps its shape, and shrinks by its own factor at every step. */
static double exact(int x, int y, int step) {
    double sum = 0;
    for (int i = 0; i < 3; i++) {
        double a = WAVES[i][0] * acos(-1) / (WIDTH + 1), b = WAVES[i][1] * acos(-1) / (HEIGHT + 1);
        sum += pow(1 - DIFFUSIVITY * (4 - 2 * cos(a) - 2 * cos(b)), step) * sin(a * x) * sin(b * y);
    }
    return sum;
}

static int advance(struct band *band) {
    double (*cells)[STRIDE] = band->cells, previous[STRIDE], now[STRIDE];
    int below = rank > 0 ? rank - 1 : MPI_PROC_NULL, above = rank + 1 < ranks ? rank + 1 : MPI_PROC_NULL;
    TRY(MPI_Sendrecv(cells[band->first], STRIDE, MPI_DOUBLE, below, 0, cells[band->end], STRIDE, MPI_DOUBLE, above, 0,
                     comm, MPI_STATUS_IGNORE));
    TRY(MPI_Sendrecv(cells[band->end - 1], STRIDE, MPI_DOUBLE, above, 0, cells[band->first - 1], STRIDE, MPI_DOUBLE,
                     below, 0, comm, MPI_STATUS_IGNORE));
    memcpy(previous, cells[band->first - 1], sizeof previous);
    for (int y = band->first; y < band->end; y++) {
        memcpy(now, cells[y], sizeof now);
        for (int x = 1; x <= WIDTH; x++)
            cells[y][x] += DIFFUSIVITY * (now[x - 1] + now[x + 1] + previous[x] + cells[y + 1][x] - 4 * now[x]);
        memcpy(previous, now, sizeof previous);
    }
    return MPI_SUCCESS;
}

static int compare_with_exact(const struct band *band, int *is_right) {
    double largest[2] = {0, 0}; /* error and temperature */
    for (int y = band->first; y < band->end; y++)
        for (int x = 1; x <= WIDTH; x++) {
            largest[0] = fmax(largest[0], fmin(fabs(band->cells[y][x] - exact(x, y, steps)), INFINITY));
            largest[1] = fmax(largest[1], fabs(exact(x, y, steps)));
        }
    TRY(MPI_Allreduce(MPI_IN_PLACE, largest, 2, MPI_DOUBLE, MPI_MAX, comm));
    *is_right = largest[0] <= TOLERANCE * largest[1];
    if (rank == 0)
        printf("largest error after %d steps: %.1e of the peak: %s\n", steps, largest[0] / largest[1],
               *is_right ? "correct" : "WRONG");
    return MPI_SUCCESS;
}

/* Checkpoints */

static int save(const struct band *band, int step, struct checkpoint *saved) {
    int next = (rank + 1) % ranks, before = (rank + ranks - 1) % ranks;
    struct band *theirs = &saved->copies[1];
    saved->step = step;
    saved->copies[0] = *band;
    theirs->first = first_row(before), theirs->end = first_row(before + 1);
    return MPI_Sendrecv(band->cells[band->first], (band->end - band->first) * STRIDE, MPI_DOUBLE, next, 1,
                        theirs->cells[theirs->first], (theirs->end - theirs->first) * STRIDE, MPI_DOUBLE, before, 1, comm,
                        MPI_STATUS_IGNORE);
}

/* Gives this rank its band, at the checkpoint's step, or at the start if some row has lost both of its copies. */
static int restore(const struct checkpoint *saved, struct band *band, int *step) {
    /* For each row, which copy to take: twice the rank that has it, plus its place there. Row 0 carries the step. */
    int holders[HEIGHT + 1];
    for (int y = 0; y <= HEIGHT; y++) holders[y] = y ? -1 : saved->step;
    for (int i = 0; i < 2; i++)
        for (int y = saved->copies[i].first; y < saved->copies[i].end; y++) holders[y] = 2 * rank + i;
    TRY(MPI_Allreduce(MPI_IN_PLACE, holders, HEIGHT + 1, MPI_INT, MPI_MAX, comm));
    *step = holders[0];
    for (int y = 1; y <= HEIGHT; y++)
        if (holders[y] < 0) *step = 0;
    if (rank == 0) printf("%d ranks go on from step %d\n", ranks, *step);

    *band = (struct band){first_row(rank), first_row(rank + 1), {{0}}};
    for (int y = 1, owner = 0; y <= HEIGHT; y++) {
        owner += y == first_row(owner + 1);
        if (*step == 0) {
            for (int x = 1; x <= WIDTH && owner == rank; x++) band->cells[y][x] = exact(x, y, 0);
            continue;
        }
        int holder = holders[y] / 2;
        TRY(MPI_Sendrecv(saved->copies[holders[y] % 2].cells[y], STRIDE, MPI_DOUBLE, holder == rank ? owner : MPI_PROC_NULL,
                         2, band->cells[y], STRIDE, MPI_DOUBLE, owner == rank ? holder : MPI_PROC_NULL, 2, comm,
                         MPI_STATUS_IGNORE));
    }
    return MPI_SUCCESS;
}

/* Recovery */

/* Whether every rank's work succeeded. All survivors get the same answer. */
static int all_succeeded(int code) {
    int class, flag = code == MPI_SUCCESS;
    MPI_Error_class(code, &class);
    if (code && class != MPIX_ERR_PROC_FAILED && class != MPIX_ERR_REVOKED) {
        char text[MPI_MAX_ERROR_STRING];
        MPI_Error_string(code, text, &(int){0});
        fprintf(stderr, "recover: %s\n", text);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    if (code) MPIX_Comm_revoke(comm); /* Others may be waiting for this rank, and know of no death. */
    return MPIX_Comm_agree(comm, &flag) == MPI_SUCCESS && flag;
}

static void move_to(MPI_Comm next) {
    if (comm != MPI_COMM_NULL) MPI_Comm_free(&comm);
    comm = next;
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &ranks);
}

/* Leaves the dead behind, and tries to get back to `wanted` ranks. If that fails, the survivors go on alone. */
static void repair(char *program, int wanted) {
    MPI_Comm survivors, children = MPI_COMM_NULL, merged = MPI_COMM_NULL;
    MPIX_Comm_shrink(comm, &survivors);
    move_to(survivors);
    if (ranks == wanted) return;

    char count[16], *arguments[] = {count, NULL};
    snprintf(count, sizeof count, "%d", steps);
    int flag = !MPI_Comm_spawn(program, arguments, wanted - ranks, MPI_INFO_NULL, 0, comm, &children, MPI_ERRCODES_IGNORE) &&
               !MPI_Intercomm_merge(children, 0, &merged);
    if (!flag && children != MPI_COMM_NULL) MPIX_Comm_revoke(children);
    if (MPIX_Comm_agree(comm, &flag) == MPI_SUCCESS && flag) {
        move_to(merged);
        MPI_Barrier(comm); /* It admits the newcomers. If it fails, so will the next call. */
    } else if (merged != MPI_COMM_NULL) {
        MPIX_Comm_revoke(merged);
        MPI_Comm_free(&merged);
    }
    if (children != MPI_COMM_NULL) MPI_Comm_free(&children);
}

/* A newcomer that cannot be sure of its admission dies, which the others can cope with either way. */
static MPI_Comm join(MPI_Comm parents) {
    MPI_Comm merged;
    MPI_Comm_set_errhandler(parents, MPI_ERRORS_RETURN);
    if (MPI_Intercomm_merge(parents, 1, &merged) || MPI_Barrier(merged)) MPI_Abort(MPI_COMM_SELF, 1);
    MPI_Comm_free(&parents);
    return merged;
}

/* Goes from one checkpoint to the next. A step of -1 means that the band must be restored first. */
static int attempt(const struct checkpoint *old, struct checkpoint *new, struct band *band, int *step, int *is_right) {
    if (*step < 0) TRY(restore(old, band, step));
    for (int end = *step + INTERVAL; *step < end && *step < steps; ++*step) {
        if (*step == fatal_step) raise(SIGKILL);
        TRY(advance(band));
    }
    if (*step >= steps) TRY(compare_with_exact(band, is_right));
    return save(band, *step, new);
}

int main(int argc, char **argv) {
    static struct checkpoint old, new;
    static struct band band;
    MPI_Comm first;
    setvbuf(stdout, NULL, _IOLBF, 0);
    MPI_Init(&argc, &argv);
    MPI_Comm_get_parent(&first);
    comm = MPI_COMM_NULL;
    /* Shrinking makes a copy, as MPI_Comm_dup does, but no death can fail it. */
    if (first == MPI_COMM_NULL) MPIX_Comm_shrink(MPI_COMM_WORLD, &first);
    else first = join(first);
    move_to(first);

    if (argc > 1) steps = atoi(argv[1]);
    if (argc > 3 && atoi(argv[2]) == rank) fatal_step = atoi(argv[3]);
    if (argc == 3 || argc > 4 || steps <= 0 || ranks > HEIGHT) {
        fprintf(stderr, "usage: recover [STEPS [RANK STEP]], on at most %d ranks\n", HEIGHT);
        MPI_Abort(MPI_COMM_WORLD, 2);
    }

    int wanted = ranks, step = -1, is_right = 0;
    while (old.step < steps) {
        /* All keep the new checkpoint, or all keep the old one. */
        if (all_succeeded(attempt(&old, &new, &band, &step, &is_right))) {
            old = new;
        } else {
            repair(argv[0], wanted);
            step = -1;
        }
    }
    MPI_Comm_free(&comm);
    MPI_Finalize();
    return is_right ? EXIT_SUCCESS : EXIT_FAILURE;
}
