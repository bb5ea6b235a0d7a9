/* Usage: beside_mpi MPI_STEPS.so shmem|gasnet|armci STEP...
 *
 * Starts and stops one of Weft's interfaces and MPI, in the order of the steps. Unless it is
 * linked, MPI is loaded at its first step, without making its symbols global. */
#define GASNET_PAR
#include <armci.h>
#include <dlfcn.h>
#include <gasnetex.h>
#include <message.h>
#include <sched.h>
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static const char *library;
static int rank, size;
static gex_TM_t world;

static void require(int holds, const char *what) {
    if (holds) return;
    fprintf(stderr, "wrong: %s\n", what);
    exit(1);
}

static int is_parent_running(void) {
    char path[64], state = 0;
    snprintf(path, sizeof path, "/proc/%d/stat", getppid());
    FILE *stat = fopen(path, "r");
    require(stat && fscanf(stat, "%*d (%*[^)]) %c", &state) == 1, path);
    fclose(stat);
    return state == 'R';
}

/* A PMIx server answers PMIx_Finalize before it notes that call, and loses count of a client that
 * hangs up in between: see docs/launchers.md. This hangs up only once the launcher has come to
 * rest. */
int shutdown(int socket, int how) {
    while (getenv("PMIX_RANK") && is_parent_running()) sched_yield();
    return syscall(SYS_shutdown, socket, how);
}

static int mpi(const char *name) {
    void *steps = dlopen(library, RTLD_NOW | RTLD_LOCAL);
    require(steps != NULL, dlerror());
    return ((int (*)(void))dlsym(steps, name))();
}

static void start_shmem(void) { shmem_init(), rank = shmem_my_pe(), size = shmem_n_pes(); }

static void start_gasnet(void) {
    gex_Client_t client;
    gex_EP_t endpoint;
    require(!gex_Client_Init(&client, &endpoint, &world, "BESIDE", NULL, NULL, 0), "GASNet");
    rank = gex_TM_QueryRank(world), size = gex_TM_QuerySize(world);
}

static void meet_in_gasnet(void) { gex_Event_Wait(gex_Coll_BarrierNB(world, 0)); }

static void start_armci(void) { ARMCI_Init(), rank = armci_msg_me(), size = armci_msg_nproc(); }

static void stop_armci(void) { ARMCI_Finalize(); }

static const struct interface {
    const char *name;
    void (*start)(void), (*barrier)(void), (*stop)(void);
} interfaces[] = {
    {"shmem", start_shmem, shmem_barrier_all, shmem_finalize},
    /* GASNet has no finalizer but the exit. */
    {"gasnet", start_gasnet, meet_in_gasnet, meet_in_gasnet},
    {"armci", start_armci, ARMCI_Barrier, stop_armci},
};

static void take(const struct interface *weft, const char *step) {
    if (!strcmp(step, "init")) {
        weft->start();
        weft->barrier();
        printf("rank %d of %d\n", rank, size);
        fflush(stdout);
    } else if (!strcmp(step, "finalize")) {
        weft->barrier();
        weft->stop();
    } else if (!strcmp(step, "nodes")) {
        printf("on %d nodes\n", armci_domain_count(ARMCI_DOMAIN_SMP));
    } else if (!strcmp(step, "misuse")) {
        ARMCI_Fence(size);
    } else if (!strcmp(step, "mpi-init")) {
        require(!mpi("start_mpi"), step);
    } else if (!strcmp(step, "mpi-finalize")) {
        require(!mpi("stop_mpi"), step);
    } else {
        require(!strcmp(step, "compare"), step);
        require(mpi("rank_in_mpi") == rank && mpi("count_with_mpi") == size, "MPI's rank and size");
    }
}

int main(int argc, char **argv) {
    const struct interface *weft = interfaces;
    library = argv[1];
    while (strcmp(weft->name, argv[2])) weft++;
    for (int step = 3; step < argc; step++) take(weft, argv[step]);
    return 0;
}
