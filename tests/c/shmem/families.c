/* Every family of OpenSHMEM routines, in one job. It works at any number of PEs. */
#include "common.h"

#include "atomics.h"
#include "collectives.h"
#include "heap.h"
#include "teams.h"
#include "transfers.h"
#include "waits.h"

int main(void) {
    int provided;
    CHECK(shmem_init_thread(SHMEM_THREAD_MULTIPLE, &provided) == 0);
    CHECK(provided == SHMEM_THREAD_MULTIPLE);
    find_neighbours();
    test_transfers();
    test_atomics();
    test_waits();
    test_collectives();
    test_teams();
    test_heap();
    shmem_finalize();
    return 0;
}
