/* Heat diffusion on a torus: a five-point stencil with a halo exchange.
 *
 *   weft cc -O2 stencil.c -o stencil -lm && weft run -n 4 ./stencil
 *
 * Each PE owns a band of rows. In each step it puts its first and last rows into its neighbours'
 * halos. Two grids take turns, so that one barrier a step is enough.
 */
#include <math.h>
#include <shmem.h>
#include <stdio.h>
#include <time.h>

enum { ROWS = 32, COLUMNS = 128, STEPS = 5000 }; /* for each PE */

/* Rows 0 and ROWS + 1 are the halos. */
typedef double Grid[ROWS + 2][COLUMNS];

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

static void exchange_halos(Grid grid, int me, int pes) {
    shmem_double_put(grid[ROWS + 1], grid[1], COLUMNS, (me + pes - 1) % pes);
    shmem_double_put(grid[0], grid[ROWS], COLUMNS, (me + 1) % pes);
    shmem_barrier_all();
}

static double relaxed(Grid grid, int row, int left, int column, int right) {
    double around = grid[row - 1][column] + grid[row + 1][column];
    return 0.5 * grid[row][column] + 0.125 * (around + grid[row][left] + grid[row][right]);
}

static void diffuse(Grid from, Grid to) {
    for (int row = 1; row <= ROWS; row++) {
        to[row][0] = relaxed(from, row, COLUMNS - 1, 0, 1);
        for (int column = 1; column < COLUMNS - 1; column++)
            to[row][column] = relaxed(from, row, column - 1, column, column + 1);
        to[row][COLUMNS - 1] = relaxed(from, row, COLUMNS - 2, COLUMNS - 1, 0);
    }
}

/* One wave around the torus keeps its shape and fades at a known rate. */
static double exact(int step, int row, int column, int me, int pes) {
    double down = 2 * M_PI / (pes * ROWS), across = 2 * M_PI / COLUMNS;
    double fading = 0.5 + 0.25 * (cos(down) + cos(across));
    return pow(fading, step) * cos(down * (me * ROWS + row)) * cos(across * column);
}

int main(void) {
    shmem_init();
    int me = shmem_my_pe(), pes = shmem_n_pes();
    Grid *grids = shmem_malloc(2 * sizeof *grids);
    for (int row = 1; row <= ROWS; row++)
        for (int column = 0; column < COLUMNS; column++)
            grids[0][row][column] = exact(0, row, column, me, pes);
    shmem_barrier_all();

    double start = now();
    for (int step = 0; step < STEPS; step++) {
        exchange_halos(grids[step % 2], me, pes);
        diffuse(grids[step % 2], grids[(step + 1) % 2]);
    }
    double seconds = now() - start;

    for (int row = 1; row <= ROWS; row++) {
        for (int column = 0; column < COLUMNS; column++) {
            double error = grids[STEPS % 2][row][column] - exact(STEPS, row, column, me, pes);
            if (fabs(error) < 1e-12) continue;
            fprintf(stderr, "PE %d: row %d, column %d is off by %g\n", me, row, column, error);
            shmem_global_exit(1);
        }
    }

    shmem_barrier_all();
    if (me == 0) printf("stencil %.2f ms for %d steps, verified\n", 1e3 * seconds, STEPS);
    shmem_free(grids);
    shmem_finalize();
    return 0;
}
