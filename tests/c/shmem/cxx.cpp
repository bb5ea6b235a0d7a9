// OpenSHMEM's overloads in C++, and rocSHMEM's host API in both spellings.
extern "C" {
#include "common.h"
}

#include <roc_shmem/roc_shmem.hpp>
#include <rocshmem/rocshmem.hpp>

using namespace rocshmem;

template <typename T> static void overloads() {
    static T word, sum;
    shmem_p(&word, T(me + 1), next);
    shmem_quiet();
    shmem_sync(SHMEM_TEAM_WORLD);
    CHECK(shmem_g(SHMEM_CTX_DEFAULT, &word, next) == T(me + 1));
    CHECK(shmem_sum_reduce(SHMEM_TEAM_WORLD, &sum, &word, 1) == 0);
    CHECK(sum == T(npes * (npes + 1) / 2));
}

static void transfers_and_waits() {
    double *reals = static_cast<double *>(rocshmem_malloc(2 * sizeof(double)));
    int64_t *count = static_cast<int64_t *>(roc_shmem_calloc(1, sizeof(int64_t)));
    const double values[] = {1.5, 2.5};
    rocshmem_ctx_t ctx;
    CHECK(rocshmem_ctx_create(ROCSHMEM_CTX_WG_PRIVATE, &ctx) == ROCSHMEM_SUCCESS);
    rocshmem_ctx_double_put_nbi(ctx, reals, values, 2, next);
    rocshmem_ctx_fence(ctx);
    roc_shmem_ctx_int64_atomic_inc(ctx, count, next);
    roc_shmem_long_wait_until(count, ROC_SHMEM_CMP_EQ, 1);
    CHECK(rocshmem_double_test(reals + 1, ROCSHMEM_CMP_GT, 2));
    rocshmem_double_wait_until_all_vector(reals, 2, nullptr, ROCSHMEM_CMP_EQ, values);
    CHECK(rocshmem_double_wait_until_any_vector(reals, 2, nullptr, ROCSHMEM_CMP_LT, 2.0) == 0);
    rocshmem_ctx_destroy(ctx);
    rocshmem_free(reals);
    roc_shmem_free(count);
}

static void collectives() {
    static short source, dest, work[ROCSHMEM_REDUCE_MIN_WRKDATA_SIZE];
    static long sync[ROCSHMEM_BCAST_SYNC_SIZE];
    const rocshmem_ctx_t ctx = ROCSHMEM_CTX_DEFAULT;
    source = short(me + 1), dest = -1;
    rocshmem_ctx_short_broadcast(ctx, &dest, &source, 1, 0, 0, 0, npes, sync);
    CHECK(dest == (me == 0 ? -1 : 1));
    rocshmem_ctx_short_broadcast(ctx, ROCSHMEM_TEAM_WORLD, &dest, &source, 1, 1);
    CHECK(dest == (me == 1 ? 1 : 2));
    CHECK(!rocshmem_ctx_short_max_reduce(ctx, ROCSHMEM_TEAM_WORLD, &dest, &source, 1));
    CHECK(dest == npes);
    roc_shmem_ctx_short_min_to_all(ctx, &dest, &source, 1, 0, 0, npes, work, sync);
    CHECK(dest == 1);
    roc_shmem_ctx_short_sum_to_all(ctx, ROC_SHMEM_TEAM_WORLD, &dest, &source, 1);
    CHECK(dest == npes * (npes + 1) / 2);
}

int main() {
    int provided;
    rocshmem_init_thread(ROCSHMEM_THREAD_MULTIPLE, &provided);
    find_neighbours();
    CHECK(provided == ROCSHMEM_THREAD_MULTIPLE && roc_shmem_my_pe() == me);
    overloads<char>();
    overloads<size_t>();
    overloads<long double>();
    transfers_and_waits();
    collectives();
    roc_shmem_finalize();
}
