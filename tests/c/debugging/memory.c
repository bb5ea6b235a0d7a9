/* Right and wrong uses of memory, for a checker to tell apart. Rank 0 alone does wrong. */
#include <armci.h>
#include <pthread.h>

#include "shmem/common.h"

enum { COUNT = 8 };
static const long source[COUNT + 1];

static void store(long *word) {
    if (me == 0) *(volatile long *)word = 1;
}

static void past_block(void) {
    long *first = shmem_malloc(COUNT * sizeof *first), *second = shmem_malloc(64);
    store(first + COUNT);
    shmem_free(second);
}

static void after_free(void) {
    long *first = shmem_malloc(64);
    shmem_free(first);
    long *second = shmem_malloc(64);
    store(first);
    shmem_free(second);
}

static void after_shrinking(void) { store((long *)shmem_realloc(shmem_malloc(64), 8) + 1); }

static void put_past_block(void) {
    long *block = shmem_malloc(COUNT * sizeof *block);
    shmem_long_put(block, source, COUNT, next);
    if (me == 0) shmem_long_put(block, source, COUNT + 1, next);
}

static long *new_array(void **all) {
    CHECK(ARMCI_Malloc(all, COUNT * sizeof(long)) == 0);
    return all[me];
}

static void past_array(void) {
    void *first[npes], *second[npes];
    new_array(first), new_array(second);
    store((long *)first[me] + COUNT);
}

static void after_array(void) {
    void *first[npes], *second[npes];
    ARMCI_Free(new_array(first));
    new_array(second);
    store(first[me]);
}

static void past_buffer(void) { store((long *)ARMCI_Malloc_local(8) + 1); }

static void freed_twice(void) {
    long *block = shmem_malloc(8);
    shmem_free(block);
    shmem_free(block);
}

static long guarded, counter;

static void *work(void *unused) {
    for (int round = 0; round < 5; round++) {
        shmem_ctx_t ctx;
        CHECK(shmem_ctx_create(SHMEM_CTX_PRIVATE, &ctx) == 0);
        shmem_ctx_long_atomic_fetch_inc(ctx, &counter, next);
        shmem_ctx_destroy(ctx);
        ARMCI_Lock(0, 0);
        guarded++;
        ARMCI_Unlock(0, 0);
        ARMCI_Free_local(memset(ARMCI_Malloc_local(100), 1, 100));
    }
    return unused;
}

static void in_threads(void *(*function)(void *)) {
    pthread_t threads[3];
    for (int i = 0; i < 3; i++) CHECK(pthread_create(threads + i, NULL, function, NULL) == 0);
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
}

static void *fill(void *unused) {
    static char shared[100];
    static volatile size_t len = sizeof shared;
    return memset(shared, 1, len), unused;
}

static void race(void) { in_threads(fill); }

static void correct(void) {
    char *grown = shmem_calloc(1, 13), *after = shmem_malloc(1);
    memset(grown, 7, 13);
    grown = shmem_realloc(grown, 3 * MIB);
    CHECK(grown[12] == 7);
    shmem_char_p(grown + 3 * MIB - 1, me, next);
    shmem_barrier_all();
    CHECK(grown[3 * MIB - 1] == previous);
    shmem_free(after);
    /* More than is held back, so that blocks are used again, and alike on every PE. */
    for (long round = 0; round < 8; round++) {
        long *block = shmem_malloc(3 * MIB);
        shmem_long_p(block, round, next);
        shmem_barrier_all();
        CHECK(*block == round);
        shmem_free(block);
    }

    void *all[npes];
    long *array = new_array(all);
    ARMCI_PutValueLong(me, (long *)all[next] + COUNT - 1, next);
    ARMCI_Barrier();
    CHECK(array[COUNT - 1] == previous);
    CHECK(ARMCI_Create_mutexes(1) == 0);
    in_threads(work);
    shmem_barrier_all();
    CHECK(guarded == 15 && counter == 15);
}

/* Weft's threads are still there at the exit. */
static void ends_early(void) {
    shmem_barrier_all();
    shmem_global_exit(0);
}

static int run(const char *name) {
    MODE(past_block);
    MODE(after_free);
    MODE(after_shrinking);
    MODE(put_past_block);
    MODE(past_array);
    MODE(after_array);
    MODE(past_buffer);
    MODE(freed_twice);
    MODE(race);
    MODE(correct);
    MODE(ends_early);
    return 2;
}

int main(int argc, char **argv) {
    int level;
    shmem_init_thread(SHMEM_THREAD_MULTIPLE, &level);
    ARMCI_Init();
    find_neighbours();
    for (int i = 1; i < argc; i++) CHECK(run(argv[i]) == 0);
    ARMCI_Finalize();
    shmem_finalize();
}
