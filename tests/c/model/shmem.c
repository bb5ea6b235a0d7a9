/* OpenSHMEM against the model, on several contexts. */
#include <shmem.h>

#include "model.h"

enum { CONTEXTS = 3 };
static shmem_ctx_t context_of[CONTEXTS];
static uint64_t signal_word;

static void adapt(Operation *op) {
    if (op->kind == ADD) op->block = 8, op->count = 1;
    if (op->count > 1 || op->kind == ADD || op->kind == FETCH_ADD) op->is_blocking = true;
}

/* Every PE's lanes have the same symmetric address. */
static void start(const Operation *op) {
    shmem_ctx_t ctx = context_of[op->context];
    void *far = remote(op), *near = op->local;
    uint64_t *word = near;
    size_t len = op->block;
    int pe = op->target;
    if (op->kind == PUT && op->count > 1)
        shmem_ctx_ibput8(ctx, far, near, op->stride, len, len, op->count, pe);
    else if (op->kind == GET && op->count > 1)
        shmem_ctx_ibget8(ctx, near, far, len, op->stride, len, op->count, pe);
    else if (op->kind == PUT)
        (op->is_blocking ? shmem_ctx_putmem : shmem_ctx_putmem_nbi)(ctx, far, near, len, pe);
    else if (op->kind == GET)
        (op->is_blocking ? shmem_ctx_getmem : shmem_ctx_getmem_nbi)(ctx, near, far, len, pe);
    else if (op->kind == ADD)
        shmem_ctx_uint64_atomic_add(ctx, far, *word, pe);
    else if (op->kind == FETCH_ADD)
        *word = shmem_ctx_uint64_atomic_fetch_add(ctx, far, *word, pe);
    else
        (op->is_blocking ? shmem_ctx_putmem_signal : shmem_ctx_putmem_signal_nbi)(
            ctx, far, near, len, &signal_word, op->signal, SHMEM_SIGNAL_SET, pe);
}

/* A fence orders the stores of one context, and no get. */
static Order order(const Operation *earlier, const Operation *later) {
    bool are_stores = earlier->kind != GET && later->kind != GET;
    return are_stores && earlier->context == later->context ? FENCE : COMPLETION;
}

static void fence(int context) { shmem_ctx_fence(context_of[context]); }
static void barrier(void) { shmem_sync_all(); }

static void complete(int context, int target) {
    if (below(2))
        shmem_ctx_quiet(context_of[context]);
    else
        shmem_ctx_pe_quiet(context_of[context], &target, 1);
}

static uint64_t await_signal(int origin, uint64_t *signal) {
    *signal = shmem_signal_wait_until(&signal_word, SHMEM_CMP_NE, 0);
    signal_word = 0;
    return checksum(lane(me, origin));
}

int main(int argc, char **argv) {
    shmem_init();
    me = shmem_my_pe(), ranks = shmem_n_pes(), contexts = CONTEXTS;
    context_of[0] = SHMEM_CTX_DEFAULT;
    for (int at = 1; at < CONTEXTS; at++) CHECK(!shmem_ctx_create(0, &context_of[at]));
    CHECK(ranks <= MOST_RANKS && (lanes[0] = shmem_malloc((size_t)ranks * LANE)));
    for (int pe = 1; pe < ranks; pe++) lanes[pe] = lanes[0];
    CHECK((registered_pool = shmem_malloc(POOL)));
    check_against_model(argc, argv);
    shmem_finalize();
}
