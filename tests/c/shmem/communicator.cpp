// rocSHMEM on a part of an MPI program: the even ranks are one job, and the odd ones another.
#include "common.h"

#include <mpi.h>

#include <rocshmem/rocshmem.hpp>

using namespace rocshmem;

int main() {
    static int from_next;
    int rank, size, provided;
    MPI_Comm half;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
    rocshmem_init_thread(ROCSHMEM_THREAD_MULTIPLE, &provided, half);
    find_neighbours();
    CHECK(provided == ROCSHMEM_THREAD_MULTIPLE && me == rank / 2 && npes == size / 2);
    rocshmem_int_p(&from_next, rank, previous);
    rocshmem_barrier_all();
    CHECK(from_next == (rank + 2) % size);
    rocshmem_finalize();
    MPI_Finalize();
}
