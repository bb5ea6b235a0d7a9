/* Wrong calls by PE 0, each of which must end the job with a message. The argument names one. */
#include "common.h"

static long word, lock, dirty = 77, sync_array[SHMEM_SYNC_SIZE];
static const long constant = 1;

int main(int argc, char **argv) {
#define MISUSE(name, call)                                                                         \
    if (!strcmp(argv[1], name)) call
    MISUSE("before_init", shmem_long_p(&word, 1, 0));
    shmem_init();
    find_neighbours();
    if (me == 1) shmem_set_lock(&lock);
    long *block = shmem_malloc(64), *other = shmem_malloc(64), private;
    shmem_ctx_t stale, fresh;
    shmem_team_t team;
    shmem_ctx_create(0, &stale);
    shmem_ctx_destroy(stale);
    shmem_ctx_create(0, &fresh);
    shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, npes, NULL, 0, &team);
    shmem_team_destroy(team);
    MISUSE("different_blocks", shmem_free(me ? block : other));
    MISUSE("double_free", (shmem_free(block), shmem_free(block)));
    MISUSE("different_counts", shmem_long_sum_reduce(SHMEM_TEAM_WORLD, block, other, 1 + me));
    if (me == 0) {
        MISUSE("not_symmetric", shmem_long_put((long *)0x1230, &private, 1, 1));
        MISUSE("stack", shmem_long_atomic_inc(&private, 1));
        MISUSE("pe_too_high", shmem_putmem(block, &private, 8, npes));
        MISUSE("pe_negative", shmem_long_g(&word, -1));
        MISUSE("too_long", shmem_long_get(&private, block, SIZE_MAX / 4, 1));
        MISUSE("stride_too_long", shmem_long_iput(block, other, 1 << 30, 1, 2, 1));
        MISUSE("null_source", shmem_long_put(block, NULL, 1, 1));
        MISUSE("constant", shmem_long_p((long *)&constant, 2, 1));
        MISUSE("misaligned", shmem_long_atomic_inc((long *)((char *)block + 4), 1));
        MISUSE("stale_context", shmem_ctx_long_p(stale, &word, 1, 1));
        MISUSE("invalid_context", shmem_ctx_long_p(SHMEM_CTX_INVALID, &word, 1, 1));
        MISUSE("stale_team", shmem_team_sync(team));
        MISUSE("comparison", shmem_long_wait_until(&word, 77, 0));
        MISUSE("signal", shmem_putmem_signal(block, other, 8, (uint64_t *)&word, 1, 77, 1));
        MISUSE("outside_set", shmem_barrier(1, 0, 1, sync_array));
        MISUSE("set_too_large", shmem_barrier(0, 1, npes, sync_array));
        MISUSE("deserted", shmem_barrier(0, 0, npes, sync_array));
        MISUSE("lock_of_another", shmem_clear_lock(&lock));
        MISUSE("lock_twice", (shmem_set_lock(&word), shmem_set_lock(&word)));
        MISUSE("lock_not_zero", shmem_set_lock(&dirty));
    }
    shmem_finalize();
    MISUSE("after_finalize", shmem_long_p(&word, 1, 0));
    return 0;
}
