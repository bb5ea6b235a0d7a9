/* Collectives on teams and on active sets. */
#include <complex.h>

enum { MOST_PES = 8 };
static long sync_array[SHMEM_SYNC_SIZE];

/* PE 0 gives -1 to some, which is the greatest of an unsigned type and the least of a signed one.
 */
#define REDUCTIONS(NAME, T)                                                                        \
    static void reduce_##NAME(void) {                                                              \
        static T source[2], dest[2], work[SHMEM_REDUCE_MIN_WRKDATA_SIZE];                          \
        T sum = 0, product = 1, least = (T)-1, greatest = (T)-1;                                   \
        for (int pe = 0; pe < npes; pe++) sum += pe + 1, product *= (T)(1 + pe % 2);               \
        if (npes > 1 && least > 1)                                                                 \
            least = 1;                                                                             \
        else if (npes > 1)                                                                         \
            greatest = (T)(npes - 1);                                                              \
        source[0] = (T)(me + 1), source[1] = me ? (T)me : (T)-1;                                   \
        CHECK(shmem_sum_reduce(SHMEM_TEAM_WORLD, dest, source, 1) == 0 && dest[0] == sum);         \
        CHECK(shmem_min_reduce(SHMEM_TEAM_WORLD, dest, source, 2) == 0 && dest[1] == least);       \
        shmem_##NAME##_max_to_all(dest, source, 2, 0, 0, npes, work, sync_array);                  \
        CHECK(dest[0] == (T)npes && dest[1] == greatest);                                          \
        CHECK(!shmem_sum_inscan(SHMEM_TEAM_WORLD, dest, source, 1));                               \
        CHECK(dest[0] == (T)((me + 1) * (me + 2) / 2));                                            \
        CHECK(!shmem_sum_exscan(SHMEM_TEAM_WORLD, source, source, 1));                             \
        CHECK(source[0] == (T)(me * (me + 1) / 2));                                                \
        dest[0] = (T)(1 + me % 2);                                                                 \
        CHECK(!shmem_##NAME##_prod_reduce(SHMEM_TEAM_WORLD, dest, dest, 1) && dest[0] == product); \
    }
INTEGERS(REDUCTIONS)
REALS(REDUCTIONS)

static void reduce_bits_and_complex_numbers(void) {
    static unsigned bits, result;
    static double complex twice;
    static float complex single;
    unsigned all = (1u << npes) - 1;
    bits = 1u << me | 1u << 20;
    shmem_or_reduce(SHMEM_TEAM_WORLD, &result, &bits, 1);
    CHECK(result == (all | 1u << 20));
    shmem_xor_reduce(SHMEM_TEAM_WORLD, &result, &bits, 1);
    CHECK(result == (all | npes % 2 << 20));
    shmem_and_reduce(SHMEM_TEAM_WORLD, &result, &bits, 1);
    CHECK(result == (npes == 1 ? bits : 1u << 20));
    twice = I, single = 1 + 2 * I;
    shmem_prod_reduce(SHMEM_TEAM_WORLD, &twice, &twice, 1);
    shmem_complexf_sum_reduce(SHMEM_TEAM_WORLD, &single, &single, 1);
    const double complex powers[] = {1, I, -1, -I};
    CHECK(twice == powers[npes % 4] && single == npes * (1 + 2 * I));
}

/* The active set holds every second PE. With no team, its forms of the calls are used. */
static void exchange(int on_team) {
    static long source[2 * MOST_PES], dest[MOST_PES * MOST_PES];
    shmem_team_t team = SHMEM_TEAM_WORLD;
    int size = on_team ? npes : (npes + 1) / 2, index = on_team ? me : me / 2, root = size - 1;
    if (!on_team && me % 2) return;
#define EXCHANGE(name, ...)                                                                        \
    memset(dest, 0xff, sizeof dest);                                                               \
    if (on_team)                                                                                   \
        CHECK(shmem_##name(team, dest, source, __VA_ARGS__) == 0);                                 \
    else                                                                                           \
        shmem_##name##64(dest, source, __VA_ARGS__, 0, 1, size, sync_array)
    for (int i = 0; i < 2 * MOST_PES; i++) source[i] = 100 * index + i;

    EXCHANGE(broadcast, 2, root);
    CHECK(dest[1] == (on_team || index != root ? 100 * root + 1 : -1) && dest[2] == -1);
    EXCHANGE(fcollect, 2);
    for (int i = 0; i < 2 * size; i++) CHECK(dest[i] == 100 * (i / 2) + i % 2);
    EXCHANGE(collect, index);
    long *at = dest;
    for (int pe = 0; pe < size; pe++)
        for (int i = 0; i < pe; i++) CHECK(*at++ == 100 * pe + i);
    CHECK(*at == -1);
    EXCHANGE(alltoall, 2);
    for (int i = 0; i < 2 * size; i++) CHECK(dest[i] == 100 * (i / 2) + 2 * index + i % 2);
    EXCHANGE(alltoalls, 3, 2, 1);
    for (int i = 0; i < 3 * size; i++) CHECK(dest[i] == (i % 3 ? -1 : 100 * (i / 3) + 2 * index));
#undef EXCHANGE

    /* A barrier completes puts, and a sync does after a quiet. */
    int after = on_team ? next : (index + 1) % size * 2;
    on_team ? (void)shmem_sync(team) : shmem_sync(0, 1, size, sync_array);
    shmem_long_p(dest, 77, after);
    on_team ? shmem_barrier_all() : shmem_barrier(0, 1, size, sync_array);
    CHECK(dest[0] == 77);
}

static void exchange_nothing(long *dest, const long *source) {
    shmem_team_t team = SHMEM_TEAM_WORLD;
    CHECK(shmem_broadcastmem(team, dest, source, 0, 0) == 0);
    CHECK(shmem_collectmem(team, dest, source, 0) == 0);
    CHECK(shmem_fcollectmem(team, dest, source, 0) == 0);
    CHECK(shmem_alltoallmem(team, dest, source, 0) == 0);
    CHECK(shmem_alltoallsmem(team, dest, source, 1, 1, 0) == 0);
    CHECK(shmem_long_sum_reduce(team, dest, source, 0) == 0);
    CHECK(shmem_long_sum_exscan(team, dest, source, 0) == 0);
    CHECK(shmem_longdouble_sum_exscan(team, NULL, NULL, 0) == 0);
    shmem_broadcast32(dest, source, 0, 0, 0, 0, npes, sync_array);
    shmem_collect64(dest, source, 0, 0, 0, npes, sync_array);
    shmem_alltoall64(dest, source, 0, 0, 0, npes, sync_array);
    shmem_long_sum_to_all(dest, source, 0, 0, 0, npes, NULL, sync_array);
}

/* A PE that has its result may change another's source at once, as in a count of finished work. */
static void reduce_a_source_that_others_change(void) {
    static long source, dest;
    for (int round = 0; round < 50; round++) {
        shmem_barrier_all();
        source = 1;
        shmem_long_sum_reduce(SHMEM_TEAM_WORLD, &dest, &source, 1);
        shmem_long_atomic_add(&source, 100, next);
        CHECK(dest == npes);
    }
}

static void test_collectives(void) {
    CHECK(npes <= MOST_PES);
#define RUN(NAME, T) reduce_##NAME();
    INTEGERS(RUN)
    REALS(RUN)
#undef RUN
    reduce_bits_and_complex_numbers();
    reduce_a_source_that_others_change();
    exchange(1);
    shmem_sync_all();
    exchange(0);
    check_moves_nothing(exchange_nothing);
    for (int i = 0; i < SHMEM_SYNC_SIZE; i++) CHECK(sync_array[i] == SHMEM_SYNC_VALUE);
}
