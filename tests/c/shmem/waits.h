/* The wait and test families. */

#define WAITS(NAME, T)                                                                             \
    static void waits_##NAME(void) {                                                               \
        static T flags[4];                                                                         \
        const int odd[4] = {1, 0, 1, 0}, none[4] = {1, 1, 1, 2};                                   \
        const T values[4] = {9, 5, 9, 7};                                                          \
        size_t found[4];                                                                           \
        CHECK(shmem_test_any(flags, 4, NULL, SHMEM_CMP_NE, 0) == SIZE_MAX);                        \
        CHECK(shmem_test_some(flags, 4, found, NULL, SHMEM_CMP_NE, 0) == 0);                       \
        shmem_barrier_all();                                                                       \
        shmem_atomic_set(flags + 1, 5, next);                                                      \
        CHECK(shmem_wait_until_any(flags, 3, NULL, SHMEM_CMP_GT, 0) == 1);                         \
        shmem_atomic_set(flags + 3, 7, next);                                                      \
        shmem_##NAME##_wait_until_all(flags, 4, odd, SHMEM_CMP_GE, 5);                             \
        shmem_wait_until_all_vector(flags, 4, odd, SHMEM_CMP_EQ, values);                          \
        CHECK(shmem_wait_until_some(flags, 4, found, NULL, SHMEM_CMP_NE, 0) == 2);                 \
        CHECK(found[0] == 1 && found[1] == 3);                                                     \
        CHECK(shmem_wait_until_some_vector(flags, 4, found, NULL, SHMEM_CMP_LT, values) == 2);     \
        CHECK(found[0] == 0 && found[1] == 2);                                                     \
        CHECK(shmem_wait_until_any_vector(flags, 3, NULL, SHMEM_CMP_EQ, values) == 1);             \
        CHECK(shmem_test_all_vector(flags, 4, NULL, SHMEM_CMP_LE, values));                        \
        CHECK(!shmem_test_all(flags, 4, NULL, SHMEM_CMP_GT, 0));                                   \
        CHECK(shmem_test_any_vector(flags, 4, odd, SHMEM_CMP_NE, values) == SIZE_MAX);             \
        CHECK(shmem_test_some_vector(flags, 4, found, odd, SHMEM_CMP_EQ, values) == 2);            \
        CHECK(shmem_test(flags + 1, SHMEM_CMP_GT, (T)-1) == ((T)-1 < 5));                          \
        /* Empty sets. */                                                                          \
        shmem_wait_until_all(flags, 4, none, SHMEM_CMP_EQ, 1);                                     \
        CHECK(shmem_wait_until_any(flags, 4, none, SHMEM_CMP_EQ, 1) == SIZE_MAX);                  \
        CHECK(shmem_wait_until_some((T *)NULL, 0, NULL, NULL, SHMEM_CMP_EQ, 1) == 0);              \
        CHECK(shmem_test_all(flags, 4, none, SHMEM_CMP_EQ, 1));                                    \
    }
INTEGER_WORDS(WAITS)

static void comparisons(void) {
    static short three = 3;
    const int operators[] = {SHMEM_CMP_EQ, SHMEM_CMP_NE, SHMEM_CMP_GT,
                             SHMEM_CMP_GE, SHMEM_CMP_LT, SHMEM_CMP_LE};
    for (short value = 2; value <= 4; value++) {
        const int holds[] = {3 == value, 3 != value, 3 > value, 3 >= value, 3 < value, 3 <= value};
        for (int i = 0; i < 6; i++) CHECK(shmem_test(&three, operators[i], value) == holds[i]);
    }
}

static void any_starves_nobody(void) {
    static int flags[8];
    for (int seen = 0; seen != 0xff;) seen |= 1 << shmem_test_any(flags, 8, NULL, SHMEM_CMP_EQ, 0);
}

static void token_goes_round(void) {
    static long token;
    if (me == 0) shmem_long_p(&token, 1, next);
    if (me % 2)
        shmem_wait(&token, 0);
    else
        shmem_wait_until(&token, SHMEM_CMP_NE, 0);
    CHECK(token == (me ? me : npes));
    if (me != 0) shmem_long_p(&token, token + 1, next);
}

static void test_waits(void) {
#define RUN(NAME, T) waits_##NAME();
    INTEGER_WORDS(RUN)
#undef RUN
    comparisons();
    any_starves_nobody();
    token_goes_round();
}
