/* Puts and gets, signals, and what is symmetric. */

#define TRANSFERS(NAME, T)                                                                         \
    static void transfer_##NAME(shmem_ctx_t ctx) {                                                 \
        static T far[24];                                                                          \
        static uint64_t signal;                                                                    \
        T mine[6], got[24] = {0};                                                                  \
        for (int i = 0; i < 6; i++) mine[i] = (T)(10 * me + i + 1);                                \
        shmem_##NAME##_p(far, mine[0], next);                                                      \
        shmem_put(far + 1, mine + 1, 2, next);                                                     \
        shmem_put_nbi(ctx, far + 3, mine + 3, 1, next);                                            \
        shmem_p(ctx, far + 4, mine[4], next);                                                      \
        shmem_iput(far + 8, mine, 3, 2, 3, next);                                                  \
        shmem_ibput(ctx, far + 16, mine, 4, 3, 2, 2, next);                                        \
        shmem_ctx_quiet(ctx);                                                                      \
        shmem_fence();                                                                             \
        shmem_put_signal(far + 5, mine + 5, 1, &signal, 7, SHMEM_SIGNAL_SET, next);                \
        CHECK(shmem_signal_wait_until(&signal, SHMEM_CMP_NE, 0) == 7);                             \
        const int layout[24] = {1, 2, 3, 4, 5, 6, 0, 0, 1, 0, 0, 3, 0, 0, 5, 0, 1, 2, 0, 0, 4, 5}; \
        for (int i = 0; i < 24; i++)                                                               \
            CHECK(far[i] == (T)(layout[i] ? 10 * previous + layout[i] : 0));                       \
        shmem_quiet();                                                                             \
        got[0] = shmem_g(far, next);                                                               \
        shmem_##NAME##_get(got + 1, far + 1, 2, next);                                             \
        shmem_get_nbi(ctx, got + 3, far + 3, 2, next);                                             \
        got[5] = shmem_g(ctx, (const T *)far + 5, next);                                           \
        shmem_iget(got + 8, far, 3, 2, 3, next);                                                   \
        shmem_ibget(got + 16, far, 4, 3, 2, 2, next);                                              \
        shmem_ctx_pe_quiet(ctx, &next, 1);                                                         \
        for (int i = 0; i < 24; i++) CHECK(got[i] == (T)(layout[i] ? 10 * me + layout[i] : 0));    \
    }
INTEGERS(TRANSFERS)
REALS(TRANSFERS)

static void transfer_by_size(void) {
    unsigned char *far = shmem_calloc(5, 64), mine[64], got[64];
    memset(mine, 0xff, sizeof mine);
    shmem_put8(far, mine, 3, next);
    shmem_put16(far + 64, mine, 3, next);
    shmem_put32_nbi(far + 128, mine, 3, next);
    shmem_ctx_put64(SHMEM_CTX_DEFAULT, far + 192, mine, 3, next);
    shmem_iput128(far + 256, mine, 1, 1, 3, next);
    shmem_quiet();
    for (int size = 0; size < 5; size++) {
        shmem_get128(got, far + 64 * size, 4, next);
        for (int i = 0; i < 64; i++) CHECK(got[i] == (i < 3 << size ? 0xff : 0));
    }
    shmem_free(far);
}

/* A signal must not overtake its data, whichever way that travels. */
static void signal_after_large_puts(void) {
    enum { LEN = 100000 };
    static uint64_t signal;
    static char global[LEN];
    char *far = shmem_malloc(LEN), *sources[] = {shmem_malloc(LEN), malloc(LEN), global};
    for (int round = 0; round < 6; round++) {
        char *source = sources[round % 3];
        memset(source, round + 1, LEN);
        (round < 3 ? shmem_putmem_signal : shmem_putmem_signal_nbi)(far, source, LEN, &signal, 1,
                                                                    SHMEM_SIGNAL_ADD, next);
        if (round < 3) memset(source, 0, LEN);
        shmem_signal_wait_until(&signal, SHMEM_CMP_EQ, round + 1);
        for (int i = LEN - 1; i >= 0; i--) CHECK(far[i] == round + 1);
        shmem_barrier_all();
    }
    shmem_signal_set(&signal, 40, next);
    shmem_fence();
    shmem_signal_add(SHMEM_CTX_DEFAULT, &signal, 2, next);
    shmem_barrier_all();
    CHECK(shmem_signal_fetch(&signal) == 42);
    shmem_free(far);
    shmem_free(sources[0]);
    free(sources[1]);
}

static void transfer_nothing(long *dest, const long *source) {
    uint64_t *signal = shmem_calloc(1, sizeof *signal);
    shmem_putmem(dest, source, 0, next);
    shmem_getmem(dest, source, 0, next);
    shmem_long_put_nbi(dest, source, 0, next);
    shmem_long_get_nbi(dest, source, 0, next);
    shmem_long_iput(dest, source, 1, 1, 0, next);
    shmem_long_ibget(dest, source, 1, 1, 0, 5, next);
    shmem_pe_quiet(NULL, 0);
    shmem_putmem_signal(dest, source, 0, signal, 1, SHMEM_SIGNAL_ADD, next);
    shmem_putmem_signal_nbi(dest, source, 0, signal, 2, SHMEM_SIGNAL_ADD, next);
    shmem_signal_wait_until(signal, SHMEM_CMP_EQ, 3);
    shmem_free(signal);
}

long initialized[2] = {11, 12};
static const long constants[4] = {5, 6, 7, 8};

static void what_is_symmetric(void) {
    long private, got[2], *block = shmem_malloc(sizeof *block);
    *block = initialized[0] = 100 + me;
    shmem_barrier_all();
    CHECK(shmem_long_g(initialized + 1, next) == 12);
    CHECK(shmem_long_g(constants + 2, next) == 7 && shmem_atomic_fetch(constants, next) == 5);
    shmem_long_iget(got, constants + 1, 1, 2, 2, next);
    CHECK(got[0] == 6 && got[1] == 8);
    for (int pe = 0; pe < npes; pe++) {
        int near = shmem_team_translate_pe(SHMEM_TEAM_WORLD, pe, SHMEM_TEAM_SHARED);
        long *in_heap = shmem_ptr(block, pe), *global = shmem_ptr(initialized, pe);
        CHECK(near < 0 ? !in_heap && !global : *in_heap == 100 + pe && *global == 100 + pe);
        CHECK(shmem_team_ptr(SHMEM_TEAM_SHARED, block, near) == in_heap);
        CHECK(shmem_pe_accessible(pe) && shmem_addr_accessible(block, pe));
        CHECK(shmem_addr_accessible(constants, pe) && !shmem_addr_accessible(&private, pe));
    }
    CHECK(shmem_ptr(block, me) == block && shmem_ptr(initialized, me) == initialized);
    CHECK(!shmem_pe_accessible(npes) && !shmem_addr_accessible(block, -1));
    CHECK(!shmem_ptr(&private, me) && !shmem_team_ptr(SHMEM_TEAM_INVALID, block, 0));
    shmem_free(block);
}

static void test_transfers(void) {
    shmem_ctx_t ctx;
    CHECK(shmem_ctx_create(SHMEM_CTX_PRIVATE, &ctx) == 0);
#define RUN(NAME, T) transfer_##NAME(ctx);
    INTEGERS(RUN)
    REALS(RUN)
#undef RUN
    shmem_ctx_destroy(ctx);
    transfer_by_size();
    signal_after_large_puts();
    check_moves_nothing(transfer_nothing);
    what_is_symmetric();
}
