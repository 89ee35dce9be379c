/* Heat spreading over a plate whose edges are held at zero.
 *
 *   mpicc -O2 heat.c -o heat -lm && mpiexec -n 4 ./heat heat.bmp
 *
 * Each rank owns a band of rows, and swaps its edge rows with its neighbours at every step. The plate starts
 * with hot and cold spots. Each spreads as a Gaussian, so the exact answer is known: the program compares
 * itself with it, and rank 0 draws the result. */
#include <math.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

/* Lengths are in cells, and the temperature is zero on the ring of cells just outside the plate. */
enum { WIDTH = 720, HEIGHT = 480, STRIDE = WIDTH + 2, STEPS = 1500, SPOTS = 14 };
static const double DIFFUSIVITY = 0.2; /* cells squared a step: stable up to 0.25 */
static const double FIRST_VARIANCE = 100;
static const double TOLERANCE = 1e-3; /* of the peak temperature */

struct band {
    int first, rows; /* the plate's rows count from 1 */
    int below, above; /* the neighbouring ranks */
    double *cells; /* rows + 2 of STRIDE each: the outer two are copies of the neighbours' */
};

static void *allocate(size_t count, size_t size) {
    void *memory = calloc(count + 1, size);
    if (!memory) {
        fprintf(stderr, "heat: out of memory\n");
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    return memory;
}

/* The exact solution */

/* A Gaussian between two cold walls, which act as mirrors that change its sign. */
static double between_walls(double at, double centre, double far_wall, double variance) {
    double images[] = {centre, -centre, 2 * far_wall - centre}, sum = 0;
    for (int i = 0; i < 3; i++) sum += (i ? -1 : 1) * exp(-pow(at - images[i], 2) / (2 * variance));
    return sum / sqrt(variance);
}

/* The spots lie on a sunflower's spiral, hot and cold in turn. */
static double *exact_band(const struct band *band, int step) {
    double *cells = allocate((band->rows + 2) * STRIDE, sizeof *cells), across[STRIDE];
    double variance = FIRST_VARIANCE + 2 * DIFFUSIVITY * step;
    for (int spot = 0; spot < SPOTS; spot++) {
        double radius = 0.42 * sqrt((spot + 0.5) / SPOTS), angle = 2.39996 * spot;
        double x0 = WIDTH * (0.5 + radius * cos(angle)), y0 = HEIGHT * (0.5 + radius * sin(angle));
        double heat = (spot % 2 ? -FIRST_VARIANCE : FIRST_VARIANCE) * (100 - 3 * spot);
        for (int x = 1; x <= WIDTH; x++) across[x] = between_walls(x, x0, WIDTH + 1, variance);
        for (int y = 1; y <= band->rows; y++) {
            double down = heat * between_walls(band->first + y - 1, y0, HEIGHT + 1, variance);
            for (int x = 1; x <= WIDTH; x++) cells[y * STRIDE + x] += down * across[x];
        }
    }
    return cells;
}

/* The simulation */

/* Ranks beyond the number of rows get an empty band and no neighbours. */
static struct band band_of(int rank, int ranks) {
    int workers = ranks < HEIGHT ? ranks : HEIGHT;
    if (rank >= workers) return (struct band){HEIGHT + 1, 0, MPI_PROC_NULL, MPI_PROC_NULL, NULL};
    int before = HEIGHT * rank / workers, through = HEIGHT * (rank + 1) / workers;
    return (struct band){before + 1, through - before, rank > 0 ? rank - 1 : MPI_PROC_NULL,
                         rank + 1 < workers ? rank + 1 : MPI_PROC_NULL, NULL};
}

static void exchange_halos(const struct band *band) {
    double *bottom = band->cells + STRIDE, *top = band->cells + band->rows * STRIDE;
    MPI_Request requests[4];
    MPI_Irecv(bottom - STRIDE, STRIDE, MPI_DOUBLE, band->below, 0, MPI_COMM_WORLD, &requests[0]);
    MPI_Irecv(top + STRIDE, STRIDE, MPI_DOUBLE, band->above, 0, MPI_COMM_WORLD, &requests[1]);
    MPI_Isend(bottom, STRIDE, MPI_DOUBLE, band->below, 0, MPI_COMM_WORLD, &requests[2]);
    MPI_Isend(top, STRIDE, MPI_DOUBLE, band->above, 0, MPI_COMM_WORLD, &requests[3]);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
}

static void diffuse(const double *restrict now, double *restrict next, int rows) {
    for (int y = 1; y <= rows; y++)
        for (int x = 1; x <= WIDTH; x++) {
            int i = y * STRIDE + x;
            double around = now[i - 1] + now[i + 1] + now[i - STRIDE] + now[i + STRIDE];
            next[i] = now[i] + DIFFUSIVITY * (around - 4 * now[i]);
        }
}

static void simulate(struct band *band) {
    double *spare = allocate((band->rows + 2) * STRIDE, sizeof *spare);
    for (int step = 0; step < STEPS; step++) {
        exchange_halos(band);
        double *now = band->cells;
        diffuse(now, spare, band->rows);
        band->cells = spare;
        spare = now;
    }
    free(spare);
}

struct extremes {
    double error, temperature;
};

/* The largest of each over the whole plate, on rank 0. */
static struct extremes compare_with_exact(const struct band *band) {
    double *exact = exact_band(band, STEPS), mine[2] = {0, 0}, all[2] = {0, 0};
    for (int i = STRIDE; i < (band->rows + 1) * STRIDE; i++) {
        double error = fabs(band->cells[i] - exact[i]);
        mine[0] = fmax(mine[0], isnan(error) ? INFINITY : error);
        mine[1] = fmax(mine[1], fabs(exact[i]));
    }
    free(exact);
    MPI_Reduce(mine, all, 2, MPI_DOUBLE, MPI_MAX, 0, MPI_COMM_WORLD);
    return (struct extremes){all[0], all[1]};
}

/* The whole plate, on rank 0. */
static double *gather(const struct band *band, int rank, int ranks) {
    double *plate = allocate(rank == 0 ? HEIGHT * STRIDE : 0, sizeof *plate);
    int *counts = allocate(ranks, sizeof *counts), *offsets = allocate(ranks, sizeof *offsets);
    for (int i = 0; i < ranks; i++) {
        struct band theirs = band_of(i, ranks);
        counts[i] = theirs.rows * STRIDE;
        offsets[i] = (theirs.first - 1) * STRIDE;
    }
    MPI_Gatherv(band->cells + STRIDE, counts[rank], MPI_DOUBLE, plate, counts, offsets, MPI_DOUBLE, 0,
                MPI_COMM_WORLD);
    free(counts);
    free(offsets);
    return plate;
}

/* The picture */

/* Ice through night to fire, for a level from -1 to 1, with a faint line on each isotherm. */
static void put_pixel(FILE *file, double level) {
    static const double RED_GREEN_BLUE[][3] = {{225, 250, 255}, {80, 200, 240}, {35, 115, 205},
                                               {30, 50, 120},   {14, 12, 32},   {115, 25, 90},
                                               {220, 70, 55},   {252, 165, 45}, {255, 250, 200}};
    double eased = copysign(pow(fmin(fabs(level), 1), 0.7), level);
    double position = fmin(4 * (eased + 1), 7.999), blend = position - (int)position;
    double shade = 1 - 0.3 * pow(sin(12 * acos(-1) * eased), 16);
    const double *from = RED_GREEN_BLUE[(int)position], *to = RED_GREEN_BLUE[(int)position + 1];
    for (int channel = 2; channel >= 0; channel--)
        fputc((int)(shade * (from[channel] + blend * (to[channel] - from[channel]))), file);
}

/* A 24-bit BMP, whose rows need no padding because WIDTH is a multiple of 4. */
static int draw(const char *path, const double *plate, double peak) {
    FILE *file = fopen(path, "wb");
    if (!file) return 0;
    const uint32_t bytes = 3 * WIDTH * HEIGHT;
    const uint32_t header[] = {54 + bytes, 0,     54,   40,   WIDTH, HEIGHT, 1 | 24 << 16,
                               0,          bytes, 2835, 2835, 0,     0};
    fputs("BM", file);
    for (size_t i = 0; i < sizeof header; i++) fputc(header[i / 4] >> 8 * (i % 4) & 0xff, file);
    for (int y = 0; y < HEIGHT; y++)
        for (int x = 1; x <= WIDTH; x++) put_pixel(file, plate[y * STRIDE + x] / peak);
    int written = !ferror(file);
    return fclose(file) == 0 && written;
}

static int report(const char *path, const double *plate, struct extremes largest) {
    double error = largest.error / largest.temperature;
    int right = error < TOLERANCE;
    printf("largest error against the exact solution: %.1e of the peak (%s %.0e): %s\n", error,
           right ? "below" : "NOT below", TOLERANCE, right ? "correct" : "WRONG");
    if (!draw(path, plate, largest.temperature)) {
        perror(path);
        return 0;
    }
    printf("picture: %s\n", path);
    return right;
}

int main(int argc, char **argv) {
    int rank, ranks, succeeded = 1;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);

    struct band band = band_of(rank, ranks);
    band.cells = exact_band(&band, 0);
    double began = MPI_Wtime();
    simulate(&band);
    double seconds = MPI_Wtime() - began;
    struct extremes largest = compare_with_exact(&band);
    double *plate = gather(&band, rank, ranks);

    if (rank == 0) {
        printf("heat on a plate of %d x %d cells: %d steps on %d rank%s in %.2f s\n", WIDTH, HEIGHT, STEPS,
               ranks, ranks == 1 ? "" : "s", seconds);
        succeeded = report(argc > 1 ? argv[1] : "heat.bmp", plate, largest);
    }
    free(plate);
    free(band.cells);
    MPI_Finalize();
    return succeeded ? EXIT_SUCCESS : EXIT_FAILURE;
}
