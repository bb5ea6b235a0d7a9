/* Random updates to a table that is spread over all PEs, as in the HPC Challenge's RandomAccess.
 *
 *   weft cc -O2 random_access.c -o random_access && weft run -n 4 ./random_access
 *
 * An update is one atomic that fetches nothing, so a PE never waits for one. The program does no
 * batching of its own: between nodes, the daemon packs the updates.
 */
#include <shmem.h>
#include <stdint.h>
#include <stdio.h>
#include <time.h>

enum { WORDS = 1 << 16, UPDATES = 1 << 19 }; /* for each PE */

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

/* The value of a PE's update, which also chooses its place. */
static uint64_t update(int pe, uint64_t number) {
    uint64_t bits = ((uint64_t)pe * UPDATES + number + 1) * 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 31) * 0xbf58476d1ce4e5b9;
    return bits ^ bits >> 29;
}

static int owner(uint64_t value, int pes) { return (value >> 32) * pes >> 32; }

int main(void) {
    shmem_init();
    int me = shmem_my_pe(), pes = shmem_n_pes();
    uint64_t *table = shmem_calloc(WORDS, sizeof *table);

    shmem_barrier_all(); /* so that all start together */
    double start = now();
    for (uint64_t number = 0; number < UPDATES; number++) {
        uint64_t value = update(me, number);
        shmem_uint64_atomic_xor(&table[value % WORDS], value, owner(value, pes));
    }
    shmem_barrier_all();
    double seconds = now() - start;

    /* Undo every update that was meant for this PE. Nothing may remain. */
    for (int pe = 0; pe < pes; pe++) {
        for (uint64_t number = 0; number < UPDATES; number++) {
            uint64_t value = update(pe, number);
            if (owner(value, pes) == me) table[value % WORDS] ^= value;
        }
    }
    for (int word = 0; word < WORDS; word++) {
        if (table[word] == 0) continue;
        fprintf(stderr, "PE %d: word %d is wrong\n", me, word);
        shmem_global_exit(1);
    }

    shmem_barrier_all();
    if (me == 0)
        printf("random_access %.2f ms for %ld updates, verified\n", 1e3 * seconds,
               (long)pes * UPDATES);
    shmem_free(table);
    shmem_finalize();
    return 0;
}
