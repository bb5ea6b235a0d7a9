/* What the symmetric heap takes from the machine, and gives back. The argument names the test. */
#define _GNU_SOURCE
#include "../shmem/common.h"
#include "segments.h"

#include <malloc.h>
#include <sys/mman.h>

/* Reaches the last word of each PE's block through the route under test. */
static void exchange(long *block, size_t len) {
    long *last = block + len / sizeof *block - 1;
    static long round;
    CHECK(block != NULL);
    shmem_long_p(last, ++round + me, next);
    shmem_barrier_all();
    CHECK(*last == round + previous && shmem_long_g(last, next) == round + me);
    shmem_barrier_all();
}

static void holds_little_surplus(void) {
    static const size_t sizes[] = {200 * MIB, 4 * MIB, 1000, 17 * MIB, 3 * MIB};
    size_t before = own_segments(NULL), total = 0;
    for (size_t at = 0; at < sizeof sizes / sizeof *sizes; at++) {
        exchange(shmem_malloc(sizes[at]), sizes[at]);
        size_t held = own_segments(NULL) - before;
        total += sizes[at];
        CHECK(held >= total && held <= total + total / 20 + 64 * MIB);
    }
}

static void returns_large_blocks(void) {
    const size_t len = 50 * MIB;
    int memfd;
    long *block = shmem_malloc(len);
    own_segments(&memfd);
    shmem_long_sum_reduce(SHMEM_TEAM_WORLD, block, block, 4096);
    CHECK(allocated(memfd) == len);
    shmem_free(block);
    CHECK(allocated(memfd) == 0);

    /* In a loop the block's pages stay, on every PE. */
    static int has_gone, on_any;
    do {
        close(memfd);
        exchange(block = shmem_malloc(len), len);
        own_segments(&memfd);
        shmem_free(block);
        has_gone = allocated(memfd) == 0;
        shmem_int_max_reduce(SHMEM_TEAM_WORLD, &on_any, &has_gone, 1);
    } while (on_any);

    /* They go once the loop is over, and the PEs still agree on their heaps. */
    while (me == 0 && allocated(memfd) > 0) usleep(1000);
    exchange(block = shmem_malloc(len), len);
    CHECK(allocated(memfd) == 0);
    block[7] = 42;
    exchange(block = shmem_realloc(block, MIB), MIB);
    CHECK(block[7] == 42);
}

static void has_transparent_huge_pages(void) {
    long *block = shmem_malloc(16 * MIB), *theirs = shmem_ptr(block, me ^ 1);
    exchange(block, 16 * MIB);
    for (size_t at = 0; at < 16 * MIB / 8; at += 512) *(volatile long *)&theirs[at];
    int is_off = getenv("WEFT_HUGE_PAGES") != NULL;
    CHECK((mapping_field(block, "ShmemPmdMapped") == 0) == is_off);
    CHECK((mapping_field(theirs, "ShmemPmdMapped") == 0) == is_off);
}

/* The pool has room for one block of each PE. */
static void has_reserved_huge_pages(void) {
    for (int at = 0; at < 2; at++) {
        long *block = shmem_malloc(8 * MIB);
        exchange(block, 8 * MIB);
        CHECK(mapping_field(block, "KernelPageSize") == (at == 0 ? 2 * MIB : 4096));
    }
}

/* PE 1 takes its pages away, and leaves none in the pool for its daemon to fault in. */
static void punches_a_hole(void) {
    long *block = shmem_malloc(8 * MIB);
    if (me == 1) {
        CHECK(madvise(block, 8 * MIB, MADV_REMOVE) == 0);
        int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB | MAP_POPULATE;
        while (mmap(NULL, 2 * MIB, PROT_READ | PROT_WRITE, flags, -1, 0) != MAP_FAILED) continue;
    }
    shmem_barrier_all();
    if (me == 0) shmem_long_p(block, 5, 1), shmem_quiet(), CHECK(shmem_long_g(block, 1) == 5);
    shmem_barrier_all();
}

static void reaches_every_neighbour(void) {
    long *count = shmem_calloc(1, sizeof *count);
    for (int pe = 0; pe < npes; pe++) shmem_long_atomic_inc(count, pe);
    shmem_barrier_all();
    CHECK(*count == npes);
    /* More teams than the first extent of sync slots holds. */
    for (int teams = 0; teams < 20; teams++) {
        shmem_team_t team;
        CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, npes, NULL, 0, &team) == 0);
        CHECK(shmem_team_sync(team) == 0);
    }
}

static void initializes_without_a_leak(void) {
    enum { FIRST = 20, ROUNDS = 200 };
    size_t before = 0;
    for (int round = 0; round < FIRST + ROUNDS; round++) {
        if (round == FIRST) before = mallinfo2().uordblks;
        exchange(shmem_malloc(8), 8);
        shmem_finalize();
        shmem_init();
    }
    CHECK(mallinfo2().uordblks < before + 16 * ROUNDS);
}

static int run(const char *name) {
    MODE(holds_little_surplus);
    MODE(returns_large_blocks);
    MODE(has_transparent_huge_pages);
    MODE(has_reserved_huge_pages);
    MODE(punches_a_hole);
    MODE(reaches_every_neighbour);
    MODE(initializes_without_a_leak);
    return 2;
}

int main(int argc, char **argv) {
    shmem_init();
    find_neighbours();
    int status = run(argv[1]);
    shmem_finalize();
    return status;
}
