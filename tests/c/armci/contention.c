/* Accumulates, read-modify-writes and mutexes of all ranks at once, on rank 0's memory. */
#include "armci/check.h"
#include <complex.h>
#include <pthread.h>
#include <sched.h>

enum { ACCUMULATES = 10000, WIDTH = 5, STARTS = 4, THREADS = 2, TURNS = 40 };

/* Rank r adds r + 1 times `scale` to ranges that overlap, and cross a 64 KiB boundary. */
#define ACCUMULATE(Type, kind, scale_value)                                                        \
    {                                                                                              \
        Array array = zeroed(me == 0 ? 1 << 17 : 0);                                               \
        Type scale = scale_value, source[WIDTH];                                                   \
        Type *sums = (Type *)(((size_t)array.on[0] + 256 + 0xffff) & ~0xffffUL) - STARTS;          \
        for (int i = 0; i < WIDTH; i++) source[i] = me + 1;                                        \
        for (int i = 0; i < ACCUMULATES; i++)                                                      \
            ARMCI_Acc(kind, &scale, source, sums + i % STARTS, sizeof source, 0);                  \
        ARMCI_Barrier();                                                                           \
        for (int i = 0; i <= WIDTH + STARTS && me == 0; i++) {                                     \
            int ranges = 0;                                                                        \
            for (int first = 0; first < STARTS; first++)                                           \
                ranges += first <= i && i < first + WIDTH;                                         \
            CHECK(sums[i] == scale * (Type)(ranges * ACCUMULATES / STARTS * rank_sum()));          \
        }                                                                                          \
        release(array);                                                                            \
    }

static void accumulates(void) {
    ACCUMULATE(int, ARMCI_ACC_INT, -3)
    ACCUMULATE(long, ARMCI_ACC_LNG, 5000000000L)
    ACCUMULATE(float, ARMCI_ACC_FLT, 0.5f)
    ACCUMULATE(double, ARMCI_ACC_DBL, 0.25)
    ACCUMULATE(float complex, ARMCI_ACC_CPL, 2 - I)
    ACCUMULATE(double complex, ARMCI_ACC_DCP, 0.5 + 3 * I)
}

/* The owner keeps taking the lock, so the others' accumulates have to wait for it. Their later
 * operations must not overtake them. */
static void order_holds_behind_a_busy_lock(void) {
    enum { OWN = 2000 };
    static long zeroes[OWN];
    Array array = zeroed(me == 0 ? (OWN + MOST_RANKS) * sizeof(long) : 0);
    long *finished = (long *)array.on[0], *word = finished + me, one = 1;
    while (me == 0 && __atomic_load_n(finished, __ATOMIC_ACQUIRE) < ranks - 1)
        ARMCI_Acc(ARMCI_ACC_LNG, &one, zeroes, finished + MOST_RANKS, sizeof zeroes, 0);
    for (long turn = 1; turn <= TURNS / 4 && me != 0; turn++) {
        ARMCI_Acc(ARMCI_ACC_LNG, &one, &turn, word, sizeof turn, 0);
        ARMCI_Put(&turn, word, sizeof turn, 0);
        ARMCI_Acc(ARMCI_ACC_LNG, &one, &turn, word, sizeof turn, 0);
        CHECK(ARMCI_GetValueLong(word, 0) == 2 * turn);
    }
    if (me != 0) ARMCI_Acc(ARMCI_ACC_LNG, &one, &one, finished, sizeof one, 0);
    release(array);
}

static void complex_products(void) {
    Array array = zeroed(sizeof(double complex));
    double complex scale = 2 + 3 * I, value = 5 + 7 * I;
    ARMCI_Acc(ARMCI_ACC_DCP, &scale, &value, array.on[next], sizeof value, next);
    ARMCI_Barrier();
    CHECK(*(double complex *)array.on[me] == -11 + 29 * I);
    release(array);
}

/* Each ticket is drawn once, and each token that is swapped in comes out once. */
#define MODIFY(Type, add, swap, gop, unit)                                                         \
    {                                                                                              \
        Array array = zeroed(2 * sizeof(Type));                                                    \
        Type *words = (Type *)array.on[0], sums[2] = {0}, n = ranks * TURNS;                       \
        for (int i = 0; i < TURNS; i++) {                                                          \
            Type ticket, token = unit * (me + 1);                                                  \
            ARMCI_Rmw(add, &ticket, &words[0], -2, 0);                                             \
            ARMCI_Rmw(swap, &token, &words[1], 0, 0);                                              \
            sums[0] += ticket, sums[1] += token;                                                   \
        }                                                                                          \
        gop(sums, 2, "+");                                                                         \
        CHECK(sums[0] == -n * (n - 1));                                                            \
        CHECK(me != 0 || sums[1] + words[1] == unit * TURNS * rank_sum());                         \
        release(array);                                                                            \
    }

static void read_modify_write(void) {
    MODIFY(int, ARMCI_FETCH_AND_ADD, ARMCI_SWAP, armci_msg_igop, 1)
    MODIFY(long, ARMCI_FETCH_AND_ADD_LONG, ARMCI_SWAP_LONG, armci_msg_lgop, (1L << 40))
}

static void *count_under_mutexes(void *counter) {
    for (int i = 0; i < TURNS; i++) {
        ARMCI_Lock(1, 0);
        ARMCI_Lock(next, next);
        ARMCI_PutValueInt(ARMCI_GetValueInt(counter, 0) + 1, counter, 0);
        ARMCI_Unlock(1, 0);
        ARMCI_Unlock(next, next);
    }
    return NULL;
}

/* The owner only watches its memory until the others have had their turns. */
static void mutexes_exclude_with_no_help(void) {
    Array array = zeroed(sizeof(int));
    int *counter = (int *)array.on[0];
    CHECK(ARMCI_Create_mutexes(me + 2) == 0);
    while (me == 0 && __atomic_load_n(counter, __ATOMIC_ACQUIRE) < (ranks - 1) * THREADS * TURNS)
        sched_yield();
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, count_under_mutexes, counter);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    CHECK(ARMCI_Destroy_mutexes() == 0);
    CHECK(ARMCI_GetValueInt(counter, 0) == ranks * THREADS * TURNS);
    release(array);
}

/* Rank 0 gives the mutex up and asks again at once, until every other rank has had it. */
static void nobody_starves(void) {
    Array array = zeroed(sizeof(int));
    int *served = (int *)array.on[0];
    ARMCI_Create_mutexes(me == 0);
    if (me == 0) ARMCI_Lock(0, 0);
    ARMCI_Barrier();
    if (me == 0) {
        while (ARMCI_GetValueInt(served, 0) < ranks - 1) ARMCI_Unlock(0, 0), ARMCI_Lock(0, 0);
    } else {
        ARMCI_Lock(0, 0);
        ARMCI_PutValueInt(ARMCI_GetValueInt(served, 0) + 1, served, 0);
    }
    ARMCI_Unlock(0, 0);
    ARMCI_Destroy_mutexes();
    release(array);
}

static void destroy_right_after_unlock(void) {
    for (int round = 0; round < 10; round++) {
        CHECK(ARMCI_Create_mutexes(1) == 0);
        ARMCI_Lock(0, round % ranks);
        ARMCI_Unlock(0, round % ranks);
        CHECK(ARMCI_Destroy_mutexes() == 0);
    }
}

int main(void) {
    start();
    CHECK(me != 1 || ARMCI_Same_node(0));
    accumulates();
    order_holds_behind_a_busy_lock();
    complex_products();
    read_modify_write();
    mutexes_exclude_with_no_help();
    nobody_starves();
    destroy_right_after_unlock();
    return ARMCI_Finalize();
}
