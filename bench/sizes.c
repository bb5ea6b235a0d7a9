/* Latency and bandwidth of puts against size, from PE 0's heap to the last PE's.
 *
 * Prints "latency_BYTES value ns" (a put and a quiet) and "bandwidth_BYTES value GB/s" (windows of
 * puts, each with a quiet) on PE 0.
 */
#include <shmem.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#define LARGEST (4L << 20)
#define WINDOW 64
#define BUDGET 0.04 /* seconds for each figure */
#define WARM_UP 0.5

static char *source, *dest;
static int target;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

/* Returns the nanoseconds for each put. */
static double measure(long size, int window) {
    static char mark;
    memset(source, ++mark, size);
    for (long rounds = 1;; rounds *= 2) {
        double start = now();
        for (long round = 0; round < rounds; round++) {
            for (int put = 0; put < window; put++) shmem_putmem_nbi(dest, source, size, target);
            shmem_quiet();
        }
        double seconds = now() - start;
        if (shmem_char_g(dest + size - 1, target) != mark) {
            fprintf(stderr, "wrong data in a put of %ld bytes\n", size);
            shmem_global_exit(1);
        }
        if (rounds > 1 && seconds > BUDGET / 2) return 1e9 * seconds / (rounds * window);
    }
}

int main(void) {
    shmem_init();
    target = shmem_n_pes() - 1;
    source = shmem_align(4096, LARGEST);
    dest = shmem_align(4096, LARGEST);
    /* The first size must not pay for connections, or for cores that were idle. */
    for (double end = now() + WARM_UP; shmem_my_pe() == 0 && now() < end;) measure(8, 1);
    for (long size = 8; shmem_my_pe() == 0 && size <= LARGEST; size *= 2) {
        printf("latency_%ld %.4g ns\n", size, measure(size, 1));
        printf("bandwidth_%ld %.4g GB/s\n", size, size / measure(size, WINDOW));
    }
    shmem_barrier_all();
    shmem_finalize();
    return 0;
}
