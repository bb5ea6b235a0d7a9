/* Built as several executables, of which the odd PEs run one and the even PEs another. */
#include "common.h"

static long global[WORDS] = {VALUE};
static const long constant = VALUE;

int main(void) {
    shmem_init();
    find_neighbours();
    long *block = shmem_calloc(1, sizeof *block);
    for (int pe = 0; pe < npes; pe++) {
        int is_same = pe % 2 == me % 2;
        int is_local = shmem_team_translate_pe(SHMEM_TEAM_WORLD, pe, SHMEM_TEAM_SHARED) >= 0;
        CHECK(shmem_pe_accessible(pe) == is_same);
        CHECK(shmem_addr_accessible(global, pe) == is_same);
        CHECK(shmem_addr_accessible(&constant, pe) == is_same);
        CHECK(!!shmem_ptr(global, pe) == (is_same && is_local));
        CHECK(!!shmem_team_ptr(SHMEM_TEAM_WORLD, global, pe) == (is_same && is_local));
        CHECK(is_same ? shmem_long_g(global, pe) == VALUE : !shmem_ptr(&constant, pe));
        CHECK(shmem_addr_accessible(block, pe) && !!shmem_ptr(block, pe) == is_local);
        shmem_long_atomic_inc(block, pe);
    }
    shmem_barrier_all();
    CHECK(*block == npes);
    shmem_finalize();
    return 0;
}
