/* The pause that a rank sees while its daemon is reloaded: pause MEBIBYTES
 *
 * For each pair of input lines: every PE touches each page of the opposite PE's array, so that the
 * daemons map them all. PE 0 prints its daemon's socket and fetches until the second line, then
 * prints its longest wait.
 */
#include <poll.h>
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define PAGE_WORDS 512

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return 1e3 * time.tv_sec + 1e-6 * time.tv_nsec;
}

static int take_line(void) {
    char newline;
    return read(0, &newline, 1) == 1;
}

static double longest_wait(long *counter, int pe) {
    double longest = 0, last = now();
    for (long count = shmem_long_atomic_fetch(counter, pe);
         !poll(&(struct pollfd){0, POLLIN}, 1, 0); count++) {
        if (shmem_long_atomic_fetch_inc(counter, pe) != count) shmem_global_exit(1);
        double time = now();
        longest = time - last > longest ? time - last : longest;
        last = time;
    }
    take_line();
    return longest;
}

int main(int argc, char **argv) {
    static long counter, goes_on, total;
    shmem_init();
    int me = shmem_my_pe(), size = shmem_n_pes(), opposite = (me + size / 2) % size;
    size_t pages = (argc > 1 ? atol(argv[1]) : 1) * 256;
    long *array = shmem_malloc(pages * PAGE_WORDS * sizeof *array);
    if (!array) shmem_global_exit(1);
    for (;;) {
        goes_on = me == 0 && take_line();
        shmem_long_sum_reduce(SHMEM_TEAM_WORLD, &total, &goes_on, 1);
        if (!total) break;
        shmem_long_iput(array, array + 1, PAGE_WORDS, PAGE_WORDS, pages, opposite);
        shmem_barrier_all();
        if (me != 0) continue;
        printf("%s\n", getenv("WEFT_SOCKET"));
        fflush(stdout);
        printf("pause %g ms\n", longest_wait(&counter, opposite));
        fflush(stdout);
    }
    shmem_finalize();
    return 0;
}
