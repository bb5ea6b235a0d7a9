// What Open MPI's <shmem.h> accepts beyond the specification.
#include "common.h"

#include <complex>
#include <shmem-compat.h>

static long sync_array[_SHMEM_ALLTOALL_SYNC_SIZE];

static void volatile_variables() {
    static volatile long flag, lock;
    static volatile int flags[2];
    static volatile uint64_t signal;
    shmem_long_p(const_cast<long *>(&flag), 1, next);
    shmem_int_p(const_cast<int *>(flags + 1), 2, next);
    shmem_signal_set(const_cast<uint64_t *>(&signal), 3, next);
    shmem_wait(&flag, 0);
    shmem_long_wait(&flag, 0);
    shmem_long_wait_until(&flag, SHMEM_CMP_EQ, 1);
    shmem_wait_until(&flag, SHMEM_CMP_EQ, 1);
    shmem_wait_until(flags + 1, SHMEM_CMP_EQ, 2L);
    CHECK(shmem_int_wait_until_any(flags, 2, NULL, SHMEM_CMP_EQ, 2) == 1);
    CHECK(shmem_test(flags, SHMEM_CMP_EQ, 0) && !shmem_long_test(&flag, SHMEM_CMP_EQ, 0));
    CHECK(shmem_int_test_all(NULL, 0, NULL, SHMEM_CMP_EQ, 0));
    CHECK(shmem_signal_wait_until(&signal, SHMEM_CMP_NE, 0) == 3);
    shmem_set_lock(&lock);
    shmem_clear_lock(&lock);
    shmem_barrier_all();
    if (me == 0) CHECK(shmem_test_lock(&lock) == 0);
    shmem_barrier_all();
    if (me != 0) CHECK(shmem_test_lock(&lock) == 1);
}

static void complex_classes() {
    static std::complex<double> source(1, 2), dest, work[SHMEM_REDUCE_MIN_WRKDATA_SIZE];
    static std::complex<float> unit(0, 1), product;
    shmem_complexd_sum_to_all(&dest, &source, 1, 0, 0, npes, work, sync_array);
    CHECK(dest == source * double(npes));
    shmem_complexf_prod_to_all(&product, &unit, 1, 0, 0, npes, NULL, sync_array);
    CHECK(npes == 2 && product == -1.f);
    CHECK(shmem_sum_inscan(SHMEM_TEAM_WORLD, &dest, &source, 1) == 0);
    CHECK(dest == source * double(me + 1));
    CHECK(shmem_complexd_sum_reduce(SHMEM_TEAM_WORLD, NULL, NULL, 0) == 0);
}

static void signed_bitwise_atomics() {
    static int bits;
    static long wide = -1;
    static long long wider;
    CHECK(shmem_int_atomic_fetch_or(&bits, -2, next) == 0);
    shmem_ctx_long_atomic_and(SHMEM_CTX_DEFAULT, &wide, -4, next);
    shmem_atomic_xor(&wider, -8, next);
    shmem_barrier_all();
    CHECK(bits == -2 && wide == -4 && wider == -8);
}

int main() {
    start_pes(0);
    find_neighbours();
    CHECK(my_pe() == me && num_pes() == npes);
    volatile_variables();
    complex_classes();
    signed_bitwise_atomics();
    shmem_barrier_all();
    globalexit(0);
    return 1;
}
