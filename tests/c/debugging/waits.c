/* Of four ranks, rank 0 holds the others up in three ways, each until it reads a line. */
#include <armci.h>

#include "shmem/common.h"

static long table_locks[2], flags[3];

static void hold_up(void) {
    char line[8];
    if (me == 0 && !fgets(line, sizeof line, stdin)) shmem_global_exit(3);
}

int main(void) {
    shmem_init();
    ARMCI_Init();
    find_neighbours();
    long *word = shmem_calloc(1, sizeof *word);
    CHECK(ARMCI_Create_mutexes(3) == 0);

    if (me == 0) shmem_set_lock(table_locks + 1), ARMCI_Lock(2, 1);
    shmem_barrier_all();
    hold_up();
    if (me != 0) shmem_set_lock(table_locks + 1);
    shmem_clear_lock(table_locks + 1);

    hold_up();
    if (me != 0) ARMCI_Lock(2, 1);
    ARMCI_Unlock(2, 1);

    hold_up();
    if (me == 0) shmem_long_p(flags, 5, 1), shmem_long_p(flags, 5, 2), shmem_long_p(word, 5, 3);
    if (me == 1) shmem_long_wait_until(flags, SHMEM_CMP_GE, 5);
    if (me == 2) shmem_long_wait_until_any(flags, 3, NULL, SHMEM_CMP_NE, 0);
    if (me == 3) shmem_long_wait_until(word, SHMEM_CMP_EQ, 5);
    ARMCI_Finalize();
    shmem_finalize();
}
