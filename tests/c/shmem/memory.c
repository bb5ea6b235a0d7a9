/* The heap at its limits, and child processes. The argument names the test. */
#include "../memory/segments.h"
#include "common.h"

#include <sys/resource.h>
#include <sys/wait.h>

static size_t argument;

static void grows_and_shrinks(void) {
    enum { BLOCKS = 100 };
    char *blocks[BLOCKS];
    for (int i = 0; i < BLOCKS; i++) {
        CHECK((blocks[i] = shmem_malloc(MIB)) != NULL);
        shmem_char_p(blocks[i] + MIB - 1, (char)i, next);
    }
    for (int i = 0; i < BLOCKS; i++) {
        shmem_barrier_all();
        CHECK(blocks[i][MIB - 1] == i);
        shmem_free(blocks[i]);
    }
    CHECK(shmem_malloc(128 * MIB) != NULL);
    CHECK(own_segments(NULL) < (128 + 64) * MIB);
}

static void holds_its_set_size(void) {
    void *all = shmem_malloc(argument);
    CHECK(all != NULL && shmem_malloc(2 * MIB) == NULL);
    shmem_free(all);
    CHECK(shmem_malloc(argument) != NULL);
}

static void one_pe_runs_out(void) {
    struct rlimit before, low;
    getrlimit(RLIMIT_AS, &before);
    low = before, low.rlim_cur = MIB;
    CHECK(shmem_malloc(1) != NULL);
    if (me == npes - 1) CHECK(setrlimit(RLIMIT_AS, &low) == 0);
    void *block = shmem_malloc(64 * MIB);
    CHECK(setrlimit(RLIMIT_AS, &before) == 0 && block == NULL);
    CHECK(shmem_malloc(64 * MIB) != NULL);
}

/* For a job that is confined to `argument` bytes. In the end there is room for some PEs only. */
static void fills_its_cgroup(void) {
    size_t total = 0;
    for (char *block; (block = shmem_malloc(8 * MIB)); total += 8 * MIB * npes)
        for (size_t at = 0; at < 8 * MIB; at += 4096) block[at] = 1;
    CHECK(total > argument / 4 && total < argument);
}

static void moves_over_4_gib(void) {
    size_t words = ((4096 * MIB) + 4096) / 8;
    uint64_t *block = shmem_malloc(8 * words);
    CHECK(block != NULL);
    if (me == 0) {
        for (size_t i = 0; i < words; i++) block[i] = i + 1;
        shmem_putmem(block, block, 8 * words, 1);
        shmem_quiet();
        memset(block, 0, 8 * words);
        shmem_getmem(block, block, 8 * words, 1);
        for (size_t i = 0; i < words; i++) CHECK(block[i] == i + 1);
    }
    shmem_barrier_all();
    CHECK(block[words - 1] == words);
}

static volatile long global = 1, zero_at_first;

static void check_exit(pid_t child, int expected) {
    int status;
    CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status));
    CHECK(WEXITSTATUS(status) == expected);
}

static void survives_children(void) {
    volatile long *block = shmem_calloc(1, sizeof *block);
    int go[2];
    char byte;
    *block = zero_at_first = 2;
    CHECK(pipe(go) == 0);
    pid_t child = fork();
    if (child == 0) {
        int sees_the_past = read(go[0], &byte, 1) == 1 && global == 1 && zero_at_first == 2;
        int sees_the_heap = *block == 2;
        *block = global = zero_at_first = -1;
        shmem_free((void *)block);
        shmem_finalize();
        exit(sees_the_past && sees_the_heap ? 0 : 3);
    }
    global = 5;
    CHECK(write(go[1], "", 1) == 1);
    check_exit(child, 0);
    if ((child = fork()) == 0) shmem_long_p((long *)&global, -1, next), _exit(0);
    check_exit(child, 1);
    CHECK(system("exit 0") == 0);
    shmem_barrier_all();
    CHECK(shmem_long_g((long *)&global, next) == 5 && shmem_long_g((long *)block, next) == 2);
    CHECK(zero_at_first == 2);
}

static int run(const char *name) {
    MODE(grows_and_shrinks);
    MODE(holds_its_set_size);
    MODE(one_pe_runs_out);
    MODE(fills_its_cgroup);
    MODE(moves_over_4_gib);
    MODE(survives_children);
    return 2;
}

int main(int argc, char **argv) {
    argument = argc > 2 ? strtoul(argv[2], NULL, 10) : 0;
    shmem_init();
    find_neighbours();
    int status = run(argv[1]);
    shmem_finalize();
    return status;
}
