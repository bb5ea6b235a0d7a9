/* ARMCI against the model. Its blocking operations on one target need no fence. */
#include <armci.h>
#include <sched.h>

#include "model.h"

static int *flags[MOST_RANKS];

static void adapt(Operation *op) {
    if (op->kind == FETCH_ADD || op->kind == PUT_SIGNAL) op->is_blocking = true;
}

static void start(const Operation *op) {
    void *far = remote(op), *near = op->local;
    int packed[] = {op->block}, apart[] = {op->stride}, count[] = {op->block, op->count};
    int levels = op->count > 1, to = op->target;
    long one = 1;
    if (op->kind == PUT && op->is_blocking)
        ARMCI_PutS(near, packed, far, apart, count, levels, to);
    else if (op->kind == PUT)
        ARMCI_NbPutS(near, packed, far, apart, count, levels, to, NULL);
    else if (op->kind == GET && op->is_blocking)
        ARMCI_GetS(far, apart, near, packed, count, levels, to);
    else if (op->kind == GET)
        ARMCI_NbGetS(far, apart, near, packed, count, levels, to, NULL);
    else if (op->kind == ADD && op->is_blocking)
        ARMCI_AccS(ARMCI_ACC_LNG, &one, near, packed, far, apart, count, levels, to);
    else if (op->kind == ADD)
        ARMCI_NbAccS(ARMCI_ACC_LNG, &one, near, packed, far, apart, count, levels, to, NULL);
    else if (op->kind == FETCH_ADD)
        ARMCI_Rmw(ARMCI_FETCH_AND_ADD_LONG, near, far, *(long *)near, to);
    else
        ARMCI_Put_flag(near, far, op->block, flags[to], op->signal, to);
}

static Order order(const Operation *earlier, const Operation *later) {
    return earlier->is_blocking && later->is_blocking ? NOTHING : COMPLETION;
}

static void fence(int context) { ARMCI_AllFence(); }
static void complete(int context, int target) { ARMCI_Fence(target); }
static void barrier(void) { ARMCI_Barrier(); }

static uint64_t await_signal(int origin, uint64_t *signal) {
    while (!(*signal = __atomic_exchange_n(flags[me], 0, __ATOMIC_ACQUIRE))) sched_yield();
    return checksum(lane(me, origin));
}

int main(int argc, char **argv) {
    CHECK(!ARMCI_Init());
    me = armci_msg_me(), ranks = armci_msg_nproc();
    CHECK(ranks <= MOST_RANKS && !ARMCI_Malloc((void **)lanes, (long)ranks * LANE));
    CHECK(!ARMCI_Malloc((void **)flags, sizeof(int)));
    *flags[me] = 0;
    CHECK((registered_pool = ARMCI_Malloc_local(POOL)));
    check_against_model(argc, argv);
    return ARMCI_Finalize();
}
