/* What the OpenSHMEM test programs share. */
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)

static int me, npes, next, previous;

#define CHECK(condition) ((condition) ? (void)0 : failed(__FILE__, __LINE__, __func__, #condition))

static inline void failed(const char *file, int line, const char *function, const char *what) {
    fprintf(stderr, "PE %d: %s:%d: %s: %s does not hold\n", me, file, line, function, what);
    shmem_global_exit(99);
}

static inline void find_neighbours(void) {
    me = shmem_my_pe();
    npes = shmem_n_pes();
    next = (me + 1) % npes;
    previous = (me + npes - 1) % npes;
}

/* Calls `routines` with NULL for both buffers, and then with buffers that must not change. */
static inline void check_moves_nothing(void (*routines)(long *dest, const long *source)) {
    static long dest = 1, source = 2;
    routines(NULL, NULL);
    routines(&dest, &source);
    CHECK(dest == 1 && source == 2);
}

/* Runs the function that `name` selects. */
#define MODE(function)                                                                             \
    if (!strcmp(name, #function)) return function(), 0

/* One type for each way in which the library treats elements. */
#define INTEGER_WORDS(X) X(int, int) X(uint, unsigned) X(long, long) X(uint64, uint64_t)
#define INTEGERS(X)                                                                                \
    X(char, char) X(uchar, unsigned char) X(short, short) X(uint16, uint16_t) INTEGER_WORDS(X)
#define REALS(X) X(float, float) X(double, double) X(longdouble, long double)
