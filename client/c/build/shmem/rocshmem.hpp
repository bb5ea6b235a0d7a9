/* rocSHMEM's host API, on Weft. The device-side API is not offered. */
#ifndef WEFT_ROCSHMEM_HPP
#define WEFT_ROCSHMEM_HPP

/* Programs count on the standard headers that HIP's runtime header brings along. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../shmemx.h"
#include "../weft.h"

namespace rocshmem {

enum ROCSHMEM_STATUS { ROCSHMEM_SUCCESS, ROCSHMEM_ERROR };

enum ROCSHMEM_OP {
    ROCSHMEM_SUM,
    ROCSHMEM_MAX,
    ROCSHMEM_MIN,
    ROCSHMEM_PROD,
    ROCSHMEM_AND,
    ROCSHMEM_OR,
    ROCSHMEM_XOR,
    ROCSHMEM_REPLACE
};

enum ROCSHMEM_SIGNAL_OPS {
    ROCSHMEM_SIGNAL_SET = SHMEM_SIGNAL_SET,
    ROCSHMEM_SIGNAL_ADD = SHMEM_SIGNAL_ADD
};

enum rocshmem_cmps {
    ROCSHMEM_CMP_EQ = SHMEM_CMP_EQ,
    ROCSHMEM_CMP_NE = SHMEM_CMP_NE,
    ROCSHMEM_CMP_GT = SHMEM_CMP_GT,
    ROCSHMEM_CMP_GE = SHMEM_CMP_GE,
    ROCSHMEM_CMP_LT = SHMEM_CMP_LT,
    ROCSHMEM_CMP_LE = SHMEM_CMP_LE
};

enum rocshmem_thread_ops {
    ROCSHMEM_THREAD_SINGLE,
    ROCSHMEM_THREAD_FUNNELED,
    ROCSHMEM_THREAD_WG_FUNNELED,
    ROCSHMEM_THREAD_SERIALIZED,
    ROCSHMEM_THREAD_MULTIPLE
};

enum rocshmem_team_configs {
    ROCSHMEM_TEAM_DEFAULT_CONFIGS = 0,
    ROCSHMEM_TEAM_NUM_CONTEXTS = SHMEM_TEAM_NUM_CONTEXTS
};

typedef shmem_ctx_t rocshmem_ctx_t;
typedef shmem_team_t rocshmem_team_t;
typedef shmem_team_config_t rocshmem_team_config_t;

const rocshmem_ctx_t ROCSHMEM_CTX_DEFAULT = SHMEM_CTX_DEFAULT;
const rocshmem_team_t ROCSHMEM_TEAM_WORLD = SHMEM_TEAM_WORLD;
const rocshmem_team_t ROCSHMEM_TEAM_INVALID = SHMEM_TEAM_INVALID;

const int ROCSHMEM_CTX_ZERO = 0;
const int ROCSHMEM_CTX_SHARED = 0;
const int ROCSHMEM_CTX_NOSTORE = SHMEM_CTX_NOSTORE;
const int ROCSHMEM_CTX_SERIALIZED = SHMEM_CTX_SERIALIZED;
const int ROCSHMEM_CTX_WG_PRIVATE = SHMEM_CTX_PRIVATE;

const size_t ROCSHMEM_SYNC_VALUE = SHMEM_SYNC_VALUE;
const size_t ROCSHMEM_BARRIER_SYNC_SIZE = SHMEM_SYNC_SIZE;
const size_t ROCSHMEM_BCAST_SYNC_SIZE = SHMEM_SYNC_SIZE;
const size_t ROCSHMEM_REDUCE_SYNC_SIZE = SHMEM_SYNC_SIZE;
const size_t ROCSHMEM_ALLTOALL_SYNC_SIZE = SHMEM_SYNC_SIZE;
const size_t ROCSHMEM_FCOLLECT_SYNC_SIZE = SHMEM_SYNC_SIZE;
const size_t ROCSHMEM_REDUCE_MIN_WRKDATA_SIZE = SHMEM_REDUCE_MIN_WRKDATA_SIZE;
const size_t ROCSHMEM_ATA_MAX_WRKDATA_SIZE = 4 << 20;

inline void rocshmem_query_thread(int *provided) { *provided = ROCSHMEM_THREAD_MULTIPLE; }

inline void rocshmem_init_thread(int /* requested */, int *provided) {
    shmem_init();
    rocshmem_query_thread(provided);
}

/* For a program that has included <mpi.h>. The PEs are the communicator's ranks. */
#ifdef MPI_VERSION
inline void rocshmem_init(MPI_Comm comm) {
    if (comm != MPI_COMM_WORLD) {
        char ticket[WEFT_TICKET_SIZE];
        int rank, size;
        MPI_Comm_rank(comm, &rank);
        MPI_Comm_size(comm, &size);
        if (rank == 0 && weft_new_ticket(ticket) != 0) MPI_Abort(comm, 1);
        MPI_Bcast(ticket, WEFT_TICKET_SIZE, MPI_CHAR, 0, comm);
        if (weft_join(ticket, rank, size) != 0) MPI_Abort(comm, 1);
    }
    shmem_init();
}

inline void rocshmem_init_thread(int /* requested */, int *provided, MPI_Comm comm) {
    rocshmem_init(comm);
    rocshmem_query_thread(provided);
}
#endif

/* These belong to profiling builds of rocSHMEM. Weft's counters are in `weft top`. */
inline void rocshmem_dump_stats() {}
inline void rocshmem_reset_stats() {}

/* Unlike OpenSHMEM's, the broadcast on a team leaves the root's dest alone. */
#define WEFT_ROCSHMEM_BROADCAST(NAME, T)                                                           \
    inline void rocshmem_ctx_##NAME##_broadcast(rocshmem_ctx_t, rocshmem_team_t team, T *dest,     \
                                                const T *source, int nelems, int pe_root) {        \
        if (shmem_team_my_pe(team) == pe_root) dest = const_cast<T *>(source);                     \
        shmem_##NAME##_broadcast(team, dest, source, (size_t)nelems, pe_root);                     \
    }                                                                                              \
    inline void rocshmem_ctx_##NAME##_broadcast(rocshmem_ctx_t, T *dest, const T *source,          \
                                                int nelems, int pe_root, int pe_start,             \
                                                int log_pe_stride, int pe_size, long *p_sync) {    \
        shmemx_broadcastmem(dest, source, (size_t)nelems * sizeof(T), pe_root, pe_start,           \
                            log_pe_stride, pe_size, p_sync);                                       \
    }

#define WEFT_ROCSHMEM_REDUCE(NAME, T)                                                              \
    inline int rocshmem_ctx_##NAME##_reduce(rocshmem_ctx_t, rocshmem_team_t team, T *dest,         \
                                            const T *source, int nreduce) {                        \
        return shmem_##NAME##_reduce(team, dest, source, (size_t)nreduce);                         \
    }                                                                                              \
    inline void rocshmem_ctx_##NAME##_to_all(rocshmem_ctx_t, rocshmem_team_t team, T *dest,        \
                                             const T *source, int nreduce) {                       \
        shmem_##NAME##_reduce(team, dest, source, (size_t)nreduce);                                \
    }                                                                                              \
    inline void rocshmem_ctx_##NAME##_to_all(rocshmem_ctx_t, T *dest, const T *source,             \
                                             int nreduce, int pe_start, int log_pe_stride,         \
                                             int pe_size, T *p_wrk, long *p_sync) {                \
        shmem_##NAME##_to_all(dest, source, nreduce, pe_start, log_pe_stride, pe_size, p_wrk,      \
                              p_sync);                                                             \
    }

/* GENERATED FUNCTIONS */

#undef WEFT_ROCSHMEM_BROADCAST
#undef WEFT_ROCSHMEM_REDUCE

} // namespace rocshmem

#endif
