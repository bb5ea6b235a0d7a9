/* Whole jobs, for the measurements of start-up, growth and sharing.
 *
 *   job         starts, passes a barrier and ends
 *   job idle    every PE first writes to every PE; prints "ready", and sleeps until input ends
 *   job small   prints "ready", and PE 0 floods the last PE with 8-byte puts until input ends
 *   job bulk    the same with puts of 1 MiB
 */
#include <poll.h>
#include <shmem.h>
#include <stdio.h>
#include <string.h>

#define MIB (1L << 20)

static int input_has_ended(int milliseconds) {
    return poll(&(struct pollfd){.fd = 0, .events = POLLIN}, 1, milliseconds) > 0;
}

static void stay(const char *load) {
    int me = shmem_my_pe(), last = shmem_n_pes() - 1;
    int idle = !strcmp(load, "idle"), bulk = !strcmp(load, "bulk");
    long *words = shmem_malloc(idle ? sizeof *words : MIB);
    for (int pe = 0; pe <= last; pe++) shmem_long_p(words, me, pe);
    shmem_barrier_all();
    if (me != 0) return;
    puts("ready");
    fflush(stdout);
    while (!input_has_ended(idle ? -1 : 0)) {
        for (long put = 0; put < (bulk ? 16 : 1 << 16); put++) {
            if (bulk)
                shmem_putmem_nbi(words, words, MIB, last);
            else
                shmem_long_p(words + put, put, last);
        }
    }
}

int main(int argc, char **argv) {
    shmem_init();
    if (argc > 1) stay(argv[1]);
    shmem_barrier_all();
    shmem_finalize();
    return 0;
}
