/* The last rank passes a bad argument to the interface that argv[1] names. The others wait for it.
 */
#include <armci.h>
#include <gasnetex.h>

#include "shmem/common.h"

static __attribute__((noinline)) void misuse(const char *interface, gex_TM_t team) {
    long on_stack = 0;
#line 100
    if (!strcmp(interface, "shmem")) shmem_long_p(&on_stack, 1, 0);
    if (!strcmp(interface, "armci")) ARMCI_PutValueLong(1, &on_stack, 77);
    if (!strcmp(interface, "gasnet")) gex_RMA_PutBlocking(team, 77, &on_stack, &on_stack, 8, 0);
    puts("it went unnoticed");
}

int main(int argc, char **argv) {
    gex_Client_t client;
    gex_EP_t endpoint;
    gex_TM_t team;
    shmem_init();
    ARMCI_Init();
    gex_Client_Init(&client, &endpoint, &team, "ARGUMENTS", &argc, &argv, 0);
    find_neighbours();
    if (me == npes - 1) misuse(argv[1], team);
    shmem_barrier_all();
}
