/* ARMCI's link to MPI, which `weft armci` compiles with a site's mpicc. Linked before libweft, it
 * takes over the routines that start ARMCI, and passes Weft the few MPI calls that it needs. */
#define _DEFAULT_SOURCE
#include <armci.h>
#include <mpi.h>
#include <stdlib.h>

_Static_assert(sizeof(MPI_Comm) == 4 || sizeof(MPI_Comm) == 8,
               "libweft keeps its own word 16 bytes into an ARMCI_Group");

/* libarmci.so asks for this. So this file is always linked, and clashes with any other ARMCI. */
const char weft_armci_excludes_any_other = 1;

/* The standard ABI has no Fortran handles, but integers of its own. */
#ifdef MPI_ABI_VERSION
#define MPI_Comm_c2f MPI_Comm_toint
#define MPI_Comm_f2c MPI_Comm_fromint
#endif

static void place(int comm, int *rank, int *size) {
    MPI_Comm_rank(MPI_Comm_f2c(comm), rank);
    MPI_Comm_size(MPI_Comm_f2c(comm), size);
}

/* A program may have MPI return its errors instead of aborting. */
static void check(int code) {
    if (code != MPI_SUCCESS) ARMCI_Error("an MPI call on ARMCI's behalf has failed", code);
}

static void broadcast(int comm, void *buffer, int bytes) {
    check(MPI_Bcast(buffer, bytes, MPI_BYTE, 0, MPI_Comm_f2c(comm)));
}

static int duplicate(int comm) {
    MPI_Comm copy;
    check(MPI_Comm_dup(MPI_Comm_f2c(comm), &copy));
    return MPI_Comm_c2f(copy);
}

static int create(int parent, int size, const int *members) {
    MPI_Group all, chosen;
    MPI_Comm comm;
    check(MPI_Comm_group(MPI_Comm_f2c(parent), &all));
    check(MPI_Group_incl(all, size, members, &chosen));
    check(MPI_Comm_create_group(MPI_Comm_f2c(parent), chosen, 0, &comm));
    MPI_Group_free(&chosen);
    MPI_Group_free(&all);
    return MPI_Comm_c2f(comm);
}

static int is_finalized(void) {
    int finalized;
    MPI_Finalized(&finalized);
    return finalized;
}

static void release(int comm) {
    if (is_finalized()) return;
    MPI_Comm handle = MPI_Comm_f2c(comm);
    MPI_Comm_free(&handle);
}

static void describe(ARMCI_Group *group, const int *comm) {
    group->comm = comm ? MPI_Comm_f2c(*comm) : MPI_COMM_NULL;
    group->rank = -1;
    group->size = 0;
    if (comm) place(*comm, &group->rank, &group->size);
}

/* A rank that waits in ARMCI may have a send under way that its peer waits for in MPI. */
static void progress(void) {
    enum { RARE_TAG = 32767 };
    int level, is_main, found;
    if (is_finalized()) return;
    MPI_Query_thread(&level);
    MPI_Is_thread_main(&is_main);
    if (level == MPI_THREAD_MULTIPLE || (is_main && level <= MPI_THREAD_FUNNELED))
        MPI_Iprobe(MPI_ANY_SOURCE, RARE_TAG, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
}

/* `Mpi` in armci/start.rs. Communicators travel as their Fortran handles. */
static const struct weft_armci_mpi {
    void (*place)(int comm, int *rank, int *size);
    void (*broadcast)(int comm, void *buffer, int bytes);
    int (*duplicate)(int comm);
    int (*create)(int parent, int size, const int *members);
    void (*release)(int comm);
    void (*describe)(ARMCI_Group *group, const int *comm);
    void (*progress)(void);
} mpi = {place, broadcast, duplicate, create, release, describe, progress};

/* GA_Initialize_comm calls ARMCI_Init_mpi_comm and ARMCI_Init, but GA_Terminate finalizes once. */
static _Atomic int next_start_is_paid;

static void finalize_mpi(int status, void *unused) {
    (void)unused;
    if (status == 0 && !is_finalized()) MPI_Finalize();
}

static int start(int *argc, char ***argv, int level) {
    int initialized, provided;
    ARMCI_Group world = {.comm = MPI_COMM_WORLD};
    MPI_Initialized(&initialized);
    if (!initialized) {
        check(MPI_Init_thread(argc, argv, level, &provided));
        on_exit(finalize_mpi, NULL);
    }
    int is_paid = next_start_is_paid;
    next_start_is_paid = 0;
    if (PARMCI_Initialized()) {
        if (is_paid) return 0;
        ARMCI_Group_get_world(&world);
    }
    return weft_armci_start_v1(&mpi, MPI_Comm_c2f(world.comm));
}

int PARMCI_Init(void) { return start(NULL, NULL, MPI_THREAD_MULTIPLE); }
int PARMCI_Init_args(int *argc, char ***argv) { return start(argc, argv, MPI_THREAD_MULTIPLE); }
int PARMCI_Init_thread(int level) { return start(NULL, NULL, level); }
void armci_msg_init(int *argc, char ***argv) { PARMCI_Init_args(argc, argv); }

int PARMCI_Init_thread_comm(int level, MPI_Comm comm) {
    (void)level;
    if (comm == MPI_COMM_NULL) ARMCI_Error("ARMCI cannot start on MPI_COMM_NULL", 1);
    return weft_armci_start_v1(&mpi, MPI_Comm_c2f(comm));
}

void armci_msg_init_comm(MPI_Comm comm) { PARMCI_Init_thread_comm(MPI_THREAD_MULTIPLE, comm); }

int PARMCI_Init_mpi_comm(MPI_Comm comm) {
    PARMCI_Init_thread_comm(MPI_THREAD_MULTIPLE, comm);
    next_start_is_paid = 1;
    return 1;
}

MPI_Comm armci_group_comm(ARMCI_Group *group) { return group->comm; }

/* Weak, so that a profiler may define its own. */
#pragma weak ARMCI_Init = PARMCI_Init
#pragma weak ARMCI_Init_args = PARMCI_Init_args
#pragma weak ARMCI_Init_thread = PARMCI_Init_thread
#pragma weak ARMCI_Init_thread_comm = PARMCI_Init_thread_comm
#pragma weak ARMCI_Init_mpi_comm = PARMCI_Init_mpi_comm
