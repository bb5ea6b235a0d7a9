/* Atomic operations, from one thread and from several, and locks. */
#include <pthread.h>

/* The neighbours of the word show that an operation has the right width. */
#define ATOMICS(NAME, T)                                                                           \
    static void atomics_##NAME(void) {                                                             \
        static T words[3];                                                                         \
        T *word = words + 1, got[8];                                                               \
        shmem_atomic_set(word, (T)-3, next);                                                       \
        shmem_fence();                                                                             \
        shmem_atomic_inc(word, next);                                                              \
        shmem_atomic_add(SHMEM_CTX_DEFAULT, word, 5, next);                                        \
        shmem_quiet();                                                                             \
        CHECK(shmem_##NAME##_atomic_fetch_inc(word, next) == 3);                                   \
        CHECK(shmem_atomic_fetch_add(word, 6, next) == 4);                                         \
        CHECK(shmem_atomic_compare_swap(word, 9, 1, next) == 10);                                  \
        CHECK(shmem_atomic_compare_swap(word, 10, 12, next) == 10);                                \
        CHECK(shmem_atomic_swap(word, 0xf0, next) == 12);                                          \
        CHECK(shmem_atomic_fetch_and(word, 0x3c, next) == 0xf0);                                   \
        CHECK(shmem_atomic_fetch_or(word, 0x11, next) == 0x30);                                    \
        CHECK(shmem_atomic_fetch_xor(word, 0x03, next) == 0x31);                                   \
        shmem_atomic_and(word, 0x1f, next), shmem_fence();                                         \
        shmem_atomic_or(word, 0x06, next), shmem_fence();                                          \
        shmem_atomic_xor(word, 0x05, next), shmem_quiet();                                         \
        CHECK(shmem_atomic_fetch(word, next) == 0x13);                                             \
        shmem_atomic_swap_nbi(got, word, 1, next), shmem_quiet();                                  \
        shmem_atomic_fetch_inc_nbi(got + 1, word, next), shmem_quiet();                            \
        shmem_atomic_fetch_add_nbi(got + 2, word, 3, next), shmem_quiet();                         \
        shmem_atomic_compare_swap_nbi(got + 3, word, 5, 7, next), shmem_quiet();                   \
        shmem_atomic_fetch_and_nbi(got + 4, word, 6, next), shmem_quiet();                         \
        shmem_atomic_fetch_or_nbi(got + 5, word, 10, next), shmem_quiet();                         \
        shmem_atomic_fetch_xor_nbi(got + 6, word, 3, next), shmem_quiet();                         \
        shmem_atomic_fetch_nbi(SHMEM_CTX_DEFAULT, got + 7, word, next), shmem_barrier_all();       \
        const T expected[8] = {0x13, 1, 2, 5, 7, 6, 14, 13};                                       \
        CHECK(!memcmp(got, expected, sizeof got) && words[0] == 0 && words[2] == 0);               \
    }
INTEGER_WORDS(ATOMICS)

static void atomics_on_floats_and_by_old_names(void) {
    static float single;
    static double twice;
    static long word;
    shmem_atomic_set(&single, 1.5f, next);
    shmem_double_set(&twice, -2.25, next);
    shmem_set(&word, 1, next);
    shmem_quiet();
    CHECK(shmem_float_swap(&single, 3, next) == 1.5f && shmem_fetch(&single, next) == 3);
    CHECK(shmem_atomic_swap(&twice, 4, next) == -2.25 && shmem_atomic_fetch(&twice, next) == 4);
    shmem_inc(&word, next);
    shmem_long_add(&word, 2, next);
    shmem_quiet();
    CHECK(shmem_finc(&word, next) == 4 && shmem_long_fadd(&word, 2, next) == 5);
    CHECK(shmem_cswap(&word, 7, 8, next) == 7 && (shmem_swap)(&word, 0, next) == 8);
}

enum { THREADS = 3, INCREMENTS = 50 };
static long counter;

static void *increment(void *uses_own_context) {
    shmem_ctx_t ctx = SHMEM_CTX_DEFAULT;
    if (uses_own_context) CHECK(shmem_ctx_create(SHMEM_CTX_PRIVATE, &ctx) == 0);
    for (int i = 0; i < INCREMENTS; i++)
        for (int pe = 0; pe < npes; pe++) shmem_atomic_inc(ctx, &counter, pe);
    if (uses_own_context) shmem_ctx_destroy(ctx);
    return NULL;
}

static void atomics_from_threads(void) {
    pthread_t threads[THREADS];
    for (long i = 0; i < THREADS; i++) CHECK(!pthread_create(threads + i, 0, increment, (void *)i));
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    shmem_barrier_all();
    CHECK(counter == (long)THREADS * INCREMENTS * npes);
}

static void locks_exclude(void) {
    enum { ROUNDS = 12 };
    static long locks[2], total[2];
    for (int i = 0; i < 2 * ROUNDS; i++) {
        if (i % 3)
            shmem_set_lock(locks + i % 2);
        else
            while (shmem_test_lock(locks + i % 2)) {
            }
        shmem_long_p(total + i % 2, shmem_long_g(total + i % 2, 0) + 1, 0);
        shmem_clear_lock(locks + i % 2);
    }
    shmem_barrier_all();
    CHECK(me != 0 || (total[0] == ROUNDS * npes && total[1] == ROUNDS * npes));
}

/* The PEs queue from the last to the first. Each sees in the lock of the one before it that that
 * one is in line, which only a test of this implementation may do. */
static void locks_are_fair(void) {
    static long lock, turn;
    int holder = npes - 1;
    if (me == holder) shmem_set_lock(&lock);
    shmem_barrier_all();
    const unsigned *link = (const unsigned *)&lock + 1;
    if (me == holder) {
        while (npes > 1 && shmem_atomic_fetch(link, 1) <= 1) usleep(100);
    } else {
        CHECK(shmem_test_lock(&lock) == 1);
        while (me + 2 < npes && shmem_atomic_fetch(link, me + 2) <= 1) usleep(100);
        shmem_set_lock(&lock);
    }
    CHECK(shmem_atomic_fetch_inc(&turn, 0) == holder - me);
    shmem_clear_lock(&lock);
    if (me == holder) {
        shmem_set_lock(&lock);
        CHECK(shmem_atomic_fetch(&turn, 0) == npes);
        shmem_clear_lock(&lock);
    }
    shmem_barrier_all();
}

/* No quiet waits for a hand-over, yet none may be under way once a barrier has followed it. */
static void locks_are_at_rest_after_a_barrier(void) {
    enum { ROUNDS = 8 };
    long *lock = shmem_calloc(1, sizeof *lock);
    for (int i = 0; i < ROUNDS; i++) {
        if (me == i % npes) shmem_set_lock(lock);
        shmem_barrier_all();
        if (me != i % npes) shmem_set_lock(lock);
        shmem_clear_lock(lock);
        shmem_barrier_all();
        CHECK(*lock == 0);
        shmem_barrier_all();
    }
    shmem_free(lock);
}

static void test_atomics(void) {
#define RUN(NAME, T) atomics_##NAME();
    INTEGER_WORDS(RUN)
#undef RUN
    atomics_on_floats_and_by_old_names();
    atomics_from_threads();
    locks_exclude();
    locks_are_fair();
    locks_are_at_rest_after_a_barrier();
}
