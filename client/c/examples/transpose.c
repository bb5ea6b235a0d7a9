/* Transposes a matrix that is spread over all PEs, as a parallel FFT does between its stages.
 *
 *   weft cc -O2 transpose.c -o transpose && weft run -n 4 ./transpose
 *
 * Each PE owns a band of rows, which is one square block for each PE. It transposes a block into a
 * private buffer and puts it. The owner adds what has arrived to its band of the result.
 */
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { SIDE = 248, TILE = 8, STEPS = 500 };

typedef double Block[SIDE][SIDE];

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

static double element(long row, long column, int pes) { return row * SIDE * pes + column; }

/* In tiles, so that each cache line is used whole. */
static void transpose(Block from, Block to) {
    for (int top = 0; top < SIDE; top += TILE)
        for (int left = 0; left < SIDE; left += TILE)
            for (int row = top; row < top + TILE; row++)
                for (int column = left; column < left + TILE; column++)
                    to[row][column] = from[column][row];
}

static void add(double from[restrict][SIDE], double to[restrict][SIDE]) {
    for (int row = 0; row < SIDE; row++)
        for (int column = 0; column < SIDE; column++) to[row][column] += from[row][column];
}

int main(void) {
    shmem_init();
    int me = shmem_my_pe(), pes = shmem_n_pes();
    Block *matrix = malloc(pes * sizeof *matrix), *result = calloc(pes, sizeof *result);
    Block *buffer = malloc(sizeof *buffer);
    /* Two bands take turns, so that one barrier a step is enough. */
    Block *bands = shmem_calloc(2 * pes, sizeof *bands);
    for (int row = 0; row < SIDE; row++)
        for (int column = 0; column < SIDE * pes; column++)
            matrix[column / SIDE][row][column % SIDE] = element(me * SIDE + row, column, pes);

    shmem_barrier_all();
    double start = now();
    for (int step = 0; step < STEPS; step++) {
        Block *arrived = bands + step % 2 * pes;
        for (int phase = 1; phase <= pes; phase++) {
            int pe = (me + phase) % pes;
            transpose(matrix[pe], *buffer);
            shmem_putmem(arrived[me], buffer, sizeof *buffer, pe);
        }
        shmem_barrier_all();
        for (int pe = 0; pe < pes; pe++) add(arrived[pe], result[pe]);
    }
    double seconds = now() - start;

    for (int row = 0; row < SIDE; row++) {
        for (int column = 0; column < SIDE * pes; column++) {
            double value = result[column / SIDE][row][column % SIDE];
            if (value == STEPS * element(column, me * SIDE + row, pes)) continue;
            fprintf(stderr, "PE %d: row %d, column %d is %g\n", me, row, column, value);
            shmem_global_exit(1);
        }
    }

    shmem_barrier_all();
    if (me == 0) printf("transpose %.2f ms for %d steps, verified\n", 1e3 * seconds, STEPS);
    free(matrix), free(result), free(buffer);
    shmem_free(bands);
    shmem_finalize();
    return 0;
}
