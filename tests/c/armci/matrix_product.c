/* A blocked matrix product on Global Arrays, balanced by a shared counter and checked against a
 * serial one. Usage: matrix_product [ORDER [BLOCK]]
 *
 * The elements are small integers, so the sums are exact in any order. */
#include <ga.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static int order = 150, block = 32;

static double left(int i, int j) { return (i * 7 + j * 3) % 11 - 5; }
static double right(int i, int j) { return (i * 5 + j * 13) % 17 - 8; }

static int matrix(char *name, double (*element)(int, int)) {
    int dims[] = {order, order}, lo[2], hi[2], width;
    int array = NGA_Create(C_DBL, 2, dims, name, NULL);
    double *own;
    NGA_Distribution(array, GA_Nodeid(), lo, hi);
    NGA_Access(array, lo, hi, &own, &width);
    for (int i = lo[0]; i <= hi[0]; i++)
        for (int j = lo[1]; j <= hi[1]; j++)
            own[(i - lo[0]) * width + j - lo[1]] = element ? element(i, j) : 0;
    NGA_Release_update(array, lo, hi);
    return array;
}

typedef struct {
    int lo[2], hi[2];
} Tile;

static int last_of(int tile) {
    return (tile + 1) * block < order ? (tile + 1) * block - 1 : order - 1;
}

static Tile tile(int row, int column) {
    return (Tile){{row * block, column * block}, {last_of(row), last_of(column)}};
}

/* Square matrices are `width` wide, and the product has `rows` x `columns` of `terms` each. */
static void multiply(const double *a, const double *b, double *restrict c, int width, int rows,
                     int columns, int terms) {
    for (int i = 0; i < rows; i++) {
        for (int j = 0; j < columns; j++) c[i * width + j] = 0;
        for (int k = 0; k < terms; k++)
            for (int j = 0; j < columns; j++)
                c[i * width + j] += a[i * width + k] * b[k * width + j];
    }
}

static double *square(int width) { return malloc(sizeof(double) * width * width); }

/* A task adds the product of one tile of `a` and one of `b` to `c`. Returns how many it did. */
static long work(int a, int b, int c, int counter) {
    double *from_a = square(block), *from_b = square(block), *product = square(block), one = 1;
    long tiles = (order + block - 1) / block, done = 0;
    int first = 0;
    for (long task; (task = NGA_Read_inc(counter, &first, 1)) < tiles * tiles * tiles; done++) {
        int i = task / tiles / tiles, j = task / tiles % tiles, k = task % tiles;
        Tile in_a = tile(i, k), in_b = tile(k, j), in_c = tile(i, j);
        ga_nbhdl_t fetching;
        NGA_NbGet(a, in_a.lo, in_a.hi, from_a, &block, &fetching);
        NGA_Get(b, in_b.lo, in_b.hi, from_b, &block);
        NGA_NbWait(&fetching);
        multiply(from_a, from_b, product, block, last_of(i) - i * block + 1,
                 last_of(j) - j * block + 1, last_of(k) - k * block + 1);
        NGA_Acc(c, in_c.lo, in_c.hi, product, &block, &one);
    }
    free(from_a), free(from_b), free(product);
    return done;
}

static void check(int c) {
    double *a = square(order), *b = square(order), *serial = square(order), *found = square(order);
    int lo[] = {0, 0}, hi[] = {order - 1, order - 1};
    for (int i = 0; i < order * order; i++)
        a[i] = left(i / order, i % order), b[i] = right(i / order, i % order);
    multiply(a, b, serial, order, order, order, order);
    NGA_Get(c, lo, hi, found, &order);
    for (int i = 0; i < order * order; i++)
        if (found[i] != serial[i]) GA_Error("the product is wrong at element", i);
    free(a), free(b), free(serial), free(found);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    GA_Initialize();
    if (argc > 1) order = atoi(argv[1]);
    if (argc > 2) block = atoi(argv[2]);
    int a = matrix("a", left), b = matrix("b", right), c = matrix("c", NULL), one = 1;
    int counter = NGA_Create(C_LONG, 1, &one, "counter", NULL);
    GA_Zero(counter);

    double start = MPI_Wtime();
    long tasks = work(a, b, c, counter);
    GA_Sync();
    double seconds = MPI_Wtime() - start;
    GA_Lgop(&tasks, 1, "+");
    if (GA_Nodeid() == 0) {
        check(c);
        printf("correct: %ld tasks on %d nodes in %.4f s\n", tasks, GA_Cluster_nnodes(), seconds);
    }
    GA_Terminate();
    return MPI_Finalize();
}
