/* A bucket sort of integers that are spread over all PEs, as in the NAS benchmark IS.
 *
 *   weft cc -O2 bucket_sort.c -o bucket_sort && weft run -n 4 ./bucket_sort
 *
 * Each PE owns a range of values. It groups its keys by owner, reserves room at each owner with a
 * fetch-add, and puts the group there. The owner then counts its keys, which sorts them.
 */
#include <shmem.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { KEYS = 1 << 18, VALUES = 1 << 12, SORTS = 50 }; /* for each PE */

static long received;
static long counts[VALUES];

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

static uint32_t key(int pe, uint64_t number, int pes) {
    uint64_t bits = ((uint64_t)pe * KEYS + number + 1) * 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 31) * 0xbf58476d1ce4e5b9;
    return (bits >> 32) * pes * VALUES >> 32;
}

/* Afterwards the keys for a PE lie between ends[pe - 1] and ends[pe]. */
static void group(const uint32_t *keys, uint32_t *grouped, long *ends, int pes) {
    memset(ends, 0, (pes + 1) * sizeof *ends);
    for (long i = 0; i < KEYS; i++) ends[keys[i] / VALUES + 1]++;
    for (int pe = 0; pe < pes; pe++) ends[pe + 1] += ends[pe];
    for (long i = 0; i < KEYS; i++) grouped[ends[keys[i] / VALUES]++] = keys[i];
}

static void exchange(const uint32_t *grouped, const long *ends, uint32_t *bucket, int me, int pes) {
    for (int step = 1; step <= pes; step++) {
        int pe = (me + step) % pes;
        long start = pe ? ends[pe - 1] : 0, count = ends[pe] - start;
        long place = shmem_long_atomic_fetch_add(&received, count, pe);
        shmem_put32(bucket + place, grouped + start, count, pe);
    }
    shmem_barrier_all();
}

int main(void) {
    shmem_init();
    int me = shmem_my_pe(), pes = shmem_n_pes();
    uint32_t *keys = malloc(KEYS * sizeof *keys), *grouped = malloc(KEYS * sizeof *keys);
    uint32_t *bucket = shmem_calloc(2 * KEYS, sizeof *bucket); /* the keys are spread evenly */
    long *ends = malloc((pes + 1) * sizeof *ends);
    for (long i = 0; i < KEYS; i++) keys[i] = key(me, i, pes);

    shmem_barrier_all();
    double start = now();
    for (int sort = 0; sort < SORTS; sort++) {
        group(keys, grouped, ends, pes);
        exchange(grouped, ends, bucket, me, pes);
        memset(counts, 0, sizeof counts);
        for (long i = 0; i < received; i++) counts[bucket[i] % VALUES]++;
        received = 0;
        shmem_barrier_all();
    }
    double seconds = now() - start;

    for (int pe = 0; pe < pes; pe++) {
        for (long i = 0; i < KEYS; i++) {
            uint32_t value = key(pe, i, pes);
            if ((int)(value / VALUES) == me) counts[value % VALUES]--;
        }
    }
    for (int value = 0; value < VALUES; value++) {
        if (!counts[value]) continue;
        fprintf(stderr, "PE %d: the count of %d is off by %ld\n", me, value, counts[value]);
        shmem_global_exit(1);
    }

    shmem_barrier_all();
    if (me == 0) printf("bucket_sort %.2f ms for %d sorts, verified\n", 1e3 * seconds, SORTS);
    free(keys), free(grouped), free(ends);
    shmem_free(bucket);
    shmem_finalize();
    return 0;
}
