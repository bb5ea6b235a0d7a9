/* ARMCI beside MPI, on four ranks. */
#include "armci/check.h"

/* ARMCI's ranks are those of `comm`, and its world group has a copy of it. */
static void runs_on(MPI_Comm comm) {
    ARMCI_Group world;
    int rank, comparison;
    MPI_Comm_rank(comm, &rank);
    ARMCI_Group_get_world(&world);
    MPI_Comm_compare(world.comm, comm, &comparison);
    CHECK(comparison == MPI_CONGRUENT && rank == me && world.rank == me && world.size == ranks);
    Array array = zeroed(sizeof me);
    ARMCI_Put(&me, array.on[next], sizeof me, next);
    ARMCI_Barrier();
    CHECK(*(int *)array.on[me] == previous);
    release(array);
}

static void groups_have_communicators(void) {
    ARMCI_Group group;
    int members[] = {3, 0, 2}, sum;
    ARMCI_Group_create(3, members, &group);
    if (me == 1) {
        CHECK(group.comm == MPI_COMM_NULL && group.rank == -1 && group.size == 0);
    } else {
        MPI_Allreduce(&me, &sum, 1, MPI_INT, MPI_SUM, armci_group_comm(&group));
        CHECK(sum == 5 && members[group.rank] == me && group.size == 3);
    }
    ARMCI_Group_free(&group);
    CHECK(group.comm == MPI_COMM_NULL);
}

/* The receiver enters the barrier only once the sender, which is in it, has pushed all the data. */
static void mpi_goes_on_in_a_barrier(void) {
    enum { BLOCKS = 50000 };
    static char data[16 * BLOCKS];
    MPI_Datatype gapped;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Type_vector(BLOCKS, 8, 16, MPI_BYTE, &gapped);
    MPI_Type_commit(&gapped);
    if (me == 0) MPI_Isend(data, 1, gapped, 1, 0, MPI_COMM_WORLD, &request);
    if (me == 1) MPI_Recv(data, 1, gapped, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    ARMCI_Barrier();
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Type_free(&gapped);
}

/* Starts and ends as GA_Initialize_comm and GA_Terminate do. */
static void on_part(int colour, int key) {
    MPI_Comm part;
    MPI_Comm_split(MPI_COMM_WORLD, colour, key, &part);
    if (part == MPI_COMM_NULL) return;
    CHECK(ARMCI_Init_mpi_comm(part) == 1);
    start();
    runs_on(part);
    /* Even where a node's ranks are not consecutive, those of a domain are. */
    int first = armci_domain_glob_proc_id(ARMCI_DOMAIN_SMP, -1, 0);
    CHECK(armci_domain_glob_proc_id(ARMCI_DOMAIN_SMP, -1, me - first) == me);
    ARMCI_Finalize();
    CHECK(!ARMCI_Initialized());
    MPI_Comm_free(&part);
}

int main(int argc, char **argv) {
    _Static_assert(sizeof(armci_hdl_t) == 8 && sizeof(armci_giov_t) == 24, "ARMCI-MPI's layout");
    _Static_assert(sizeof(ARMCI_Group) == 2 * sizeof(MPI_Comm) + 24, "ARMCI-MPI's layout");
    ARMCI_Init_args(&argc, &argv); /* It starts MPI, which then ends at exit. */
    start();
    runs_on(MPI_COMM_WORLD);
    groups_have_communicators();
    mpi_goes_on_in_a_barrier();
    ARMCI_Finalize();
    ARMCI_Finalize();

    int rank = me;
    on_part(rank % 2, -rank);
    on_part(rank == 2 ? MPI_UNDEFINED : 0, rank);
    on_part(0, rank % 2);
    return 0;
}
