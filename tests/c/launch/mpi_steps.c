/* The MPI half of beside_mpi.c: a library that it links, or loads as an interpreter would. */
#include <mpi.h>

int start_mpi(void) { return MPI_Init(0, 0); }

int stop_mpi(void) { return MPI_Finalize(); }

int rank_in_mpi(void) {
    int rank;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    return rank;
}

int count_with_mpi(void) {
    int one = 1, size;
    MPI_Allreduce(&one, &size, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    return size;
}
