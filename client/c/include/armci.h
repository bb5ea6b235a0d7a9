/* ARMCI on Weft. Any thread may call any routine.
 *
 * `proc` is always a rank of the world group, and a remote address is one that ARMCI_Malloc gave
 * for that rank. A routine with a bad argument ends the job with a message; one that returns an
 * int returns 0 unless its comment says more. Constants and structures have the values and layout
 * that they have in Debian's ARMCI-MPI, so that code compiled for that links with Weft. */
#ifndef WEFT_ARMCI_H
#define WEFT_ARMCI_H

#include <stddef.h>

#if !defined(WEFT_ARMCI_NO_MPI) && __has_include(<mpi.h>)
#include <mpi.h>
#define WEFT_ARMCI_MPI 1
#endif

#ifdef __cplusplus
extern "C" {
#endif

#define ARMCI_MAX_STRIDE_LEVEL 32

typedef long armci_size_t;
typedef int armci_domain_t;

enum { ARMCI_ACC_INT, ARMCI_ACC_LNG, ARMCI_ACC_FLT, ARMCI_ACC_DBL, ARMCI_ACC_CPL, ARMCI_ACC_DCP };
enum { ARMCI_FETCH_AND_ADD, ARMCI_FETCH_AND_ADD_LONG, ARMCI_SWAP, ARMCI_SWAP_LONG };
enum { ARMCI_DOMAIN_SMP };

/* Names any number of non-blocking operations. It owns nothing, so it may be copied or dropped. */
typedef struct {
    int weft_private[2];
} armci_hdl_t;

/* `ptr_array_len` runs of `bytes` bytes each. */
typedef struct {
    void **src_ptr_array;
    void **dst_ptr_array;
    int bytes;
    int ptr_array_len;
} armci_giov_t;

/* A copy names the same group. The public members are filled in when -larmci is linked. */
typedef struct {
#ifdef WEFT_ARMCI_MPI
    MPI_Comm comm;
    MPI_Comm weft_unused;
    void *weft_private[2];
    int rank;
    int size;
#else
    void *weft_private[5];
#endif
} ARMCI_Group;

/* Start and end. Calls nest: the last ARMCI_Finalize frees all arrays, groups and mutexes. */

int ARMCI_Init(void);
int ARMCI_Init_args(int *argc, char ***argv);
int ARMCI_Init_thread(int level);
int ARMCI_Initialized(void);
int ARMCI_Finalize(void);
void ARMCI_Cleanup(void);
void ARMCI_Error(const char *message, int code);
void armci_die(const char *message, int code);
void armci_die2(const char *message, int code, int other_code);

#ifdef WEFT_ARMCI_MPI
/* These need -larmci. ARMCI_Init_mpi_comm returns 1, which is how Global Arrays reads success. */
int ARMCI_Init_mpi_comm(MPI_Comm comm);
int ARMCI_Init_thread_comm(int level, MPI_Comm comm);
void armci_msg_init_comm(MPI_Comm comm);
MPI_Comm armci_group_comm(ARMCI_Group *group);
#endif

/* For the MPI shim alone. */
struct weft_armci_mpi;
int weft_armci_start_v1(const struct weft_armci_mpi *mpi, int comm);

/* Memory. `bases` gets each member's address, or NULL where it asked for 0 bytes. If any member has
 * no room, all get NULLs and a result of 1. `device` is ignored. */

int ARMCI_Malloc(void **bases, armci_size_t bytes);
int ARMCI_Malloc_group(void **bases, armci_size_t bytes, ARMCI_Group *group);
int ARMCI_Malloc_memdev(void **bases, armci_size_t bytes, const char *device);
int ARMCI_Malloc_group_memdev(void **bases, armci_size_t bytes, ARMCI_Group *group,
                              const char *device);
int ARMCI_Free(void *base);
int ARMCI_Free_group(void *base, ARMCI_Group *group);
int ARMCI_Free_memdev(void *base);
void *ARMCI_Malloc_local(armci_size_t bytes);
int ARMCI_Free_local(void *buffer);
int ARMCI_Uses_shm(void);
int ARMCI_Uses_shm_grp(ARMCI_Group *group);
void ARMCI_Set_shm_limit(unsigned long bytes);
void ARMCI_Access_begin(void *base);
void ARMCI_Access_end(void *base);
void ARMCI_Copy(void *src, void *dst, int bytes);

/* Memory that one rank allocates alone. Any rank that is told its address can operate on it, and a
 * rank of the same node can load and store there after ARMCI_Memat. The owner's ARMCI_Memctl frees
 * it. `flags` must be 0, and `offset` is ignored. */

typedef struct armci_meminfo_ds {
    char *armci_addr;
    char *addr;
    size_t size;
    int cpid;
    long idlist[128];
} armci_meminfo_t;

void ARMCI_Memget(size_t bytes, armci_meminfo_t *info, int flags);
void *ARMCI_Memat(armci_meminfo_t *info, long offset);
void ARMCI_Memdt(armci_meminfo_t *info, long offset);
void ARMCI_Memctl(armci_meminfo_t *info);

/* Contiguous transfers. An accumulate adds `*scale` times the source. */

int ARMCI_Put(void *src, void *dst, int bytes, int proc);
int ARMCI_Get(void *src, void *dst, int bytes, int proc);
int ARMCI_Acc(int type, void *scale, void *src, void *dst, int bytes, int proc);
int ARMCI_NbPut(void *src, void *dst, int bytes, int proc, armci_hdl_t *handle);
int ARMCI_NbGet(void *src, void *dst, int bytes, int proc, armci_hdl_t *handle);
int ARMCI_NbAcc(int type, void *scale, void *src, void *dst, int bytes, int proc,
                armci_hdl_t *handle);

/* Strided transfers. count[0] is the bytes in a block, and level i repeats what lies below it
 * count[i + 1] times, strides[i] bytes apart. */

int ARMCI_PutS(void *src, int src_strides[], void *dst, int dst_strides[], int count[], int levels,
               int proc);
int ARMCI_GetS(void *src, int src_strides[], void *dst, int dst_strides[], int count[], int levels,
               int proc);
int ARMCI_AccS(int type, void *scale, void *src, int src_strides[], void *dst, int dst_strides[],
               int count[], int levels, int proc);
int ARMCI_NbPutS(void *src, int src_strides[], void *dst, int dst_strides[], int count[],
                 int levels, int proc, armci_hdl_t *handle);
int ARMCI_NbGetS(void *src, int src_strides[], void *dst, int dst_strides[], int count[],
                 int levels, int proc, armci_hdl_t *handle);
int ARMCI_NbAccS(int type, void *scale, void *src, int src_strides[], void *dst, int dst_strides[],
                 int count[], int levels, int proc, armci_hdl_t *handle);

/* The first packs a local patch into `packed`, and the second fills one from it. */
void armci_write_strided(void *patch, int levels, int strides[], int count[], char *packed);
void armci_read_strided(void *patch, int levels, int strides[], int count[], char *packed);

/* Vector transfers. */

int ARMCI_PutV(armci_giov_t *vectors, int count, int proc);
int ARMCI_GetV(armci_giov_t *vectors, int count, int proc);
int ARMCI_AccV(int type, void *scale, armci_giov_t *vectors, int count, int proc);
int ARMCI_NbPutV(armci_giov_t *vectors, int count, int proc, armci_hdl_t *handle);
int ARMCI_NbGetV(armci_giov_t *vectors, int count, int proc, armci_hdl_t *handle);
int ARMCI_NbAccV(int type, void *scale, armci_giov_t *vectors, int count, int proc,
                 armci_hdl_t *handle);

/* Puts that then store `value` in the remote `flag`. Whoever sees the flag sees the data. */

int ARMCI_Put_flag(void *src, void *dst, int bytes, int *flag, int value, int proc);
int ARMCI_PutS_flag(void *src, int src_strides[], void *dst, int dst_strides[], int count[],
                    int levels, int *flag, int value, int proc);
int ARMCI_PutS_flag_dir(void *src, int src_strides[], void *dst, int dst_strides[], int count[],
                        int levels, int *flag, int value, int proc);

/* Single values. */

int ARMCI_PutValueInt(int value, void *dst, int proc);
int ARMCI_PutValueLong(long value, void *dst, int proc);
int ARMCI_PutValueFloat(float value, void *dst, int proc);
int ARMCI_PutValueDouble(double value, void *dst, int proc);
int ARMCI_NbPutValueInt(int value, void *dst, int proc, armci_hdl_t *handle);
int ARMCI_NbPutValueLong(long value, void *dst, int proc, armci_hdl_t *handle);
int ARMCI_NbPutValueFloat(float value, void *dst, int proc, armci_hdl_t *handle);
int ARMCI_NbPutValueDouble(double value, void *dst, int proc, armci_hdl_t *handle);
int ARMCI_GetValueInt(void *src, int proc);
long ARMCI_GetValueLong(void *src, int proc);
float ARMCI_GetValueFloat(void *src, int proc);
double ARMCI_GetValueDouble(void *src, int proc);

/* Adds `addend` to `*remote`, or replaces it by `*local`. `*local` gets its earlier value. */
int ARMCI_Rmw(int op, void *local, void *remote, int addend, int proc);

/* Completion. A wait frees the local buffers; a fence or barrier also awaits the remote effect.
 * ARMCI_Test gives 0 once the handle's operations are complete, and 1 until then. */

void ARMCI_INIT_HANDLE(armci_hdl_t *handle);
void ARMCI_SET_AGGREGATE_HANDLE(armci_hdl_t *handle);
void ARMCI_UNSET_AGGREGATE_HANDLE(armci_hdl_t *handle);
int ARMCI_Wait(armci_hdl_t *handle);
int ARMCI_Test(armci_hdl_t *handle);
int ARMCI_WaitProc(int proc);
int ARMCI_WaitAll(void);
void ARMCI_Fence(int proc);
void ARMCI_GroupFence(ARMCI_Group *group);
void ARMCI_AllFence(void);
void ARMCI_Barrier(void);

/* Tells `proc` that this rank's earlier operations on it have taken effect, or waits for the next
 * such notice from `proc`. Both give the notice's number, from 1, which `count` gets too unless it
 * is NULL. */

int armci_notify(int proc);
int armci_notify_wait(int proc, int *count);

/* Mutexes, granted in the order of asking. Each rank makes its own number of them. */

int ARMCI_Create_mutexes(int count);
int ARMCI_Destroy_mutexes(void);
void ARMCI_Lock(int mutex, int proc);
void ARMCI_Unlock(int mutex, int proc);

/* Groups. `members` are ranks in the parent, which for ARMCI_Group_create is the default group.
 * Others need not call. To them the group has size 0, and ARMCI_Group_rank gives -1 and returns 1.
 */

void ARMCI_Group_create(int size, int *members, ARMCI_Group *group);
void ARMCI_Group_create_child(int size, int *members, ARMCI_Group *group, ARMCI_Group *parent);
void ARMCI_Group_free(ARMCI_Group *group);
int ARMCI_Group_rank(ARMCI_Group *group, int *rank);
void ARMCI_Group_size(ARMCI_Group *group, int *size);
void ARMCI_Group_set_default(ARMCI_Group *group);
void ARMCI_Group_get_default(ARMCI_Group *group);
void ARMCI_Group_get_world(ARMCI_Group *group);
int ARMCI_Absolute_id(ARMCI_Group *group, int group_rank);

/* Domains: runs of consecutive ranks on one node. A negative `id` means the caller's. */

int armci_domain_count(armci_domain_t domain);
int armci_domain_my_id(armci_domain_t domain);
int armci_domain_id(armci_domain_t domain, int proc);
int armci_domain_same_id(armci_domain_t domain, int proc);
int armci_domain_nprocs(armci_domain_t domain, int id);
int armci_domain_glob_proc_id(armci_domain_t domain, int id, int position);
int ARMCI_Same_node(int proc);
int armci_sameclusnode(int proc);

/* A profiler defines any of these routines itself, and reaches Weft's by the name with a P. */

/* clang-format off */
#define WEFT_TWIN(name) extern __typeof__(ARMCI_##name) PARMCI_##name;
#define WEFT_TWINS(name) WEFT_TWIN(name) WEFT_TWIN(Nb##name)
WEFT_TWIN(Init) WEFT_TWIN(Init_args) WEFT_TWIN(Init_thread) WEFT_TWIN(Initialized)
WEFT_TWIN(Finalize) WEFT_TWIN(Malloc) WEFT_TWIN(Malloc_group) WEFT_TWIN(Malloc_memdev)
WEFT_TWIN(Malloc_group_memdev) WEFT_TWIN(Malloc_local) WEFT_TWIN(Free) WEFT_TWIN(Free_group)
WEFT_TWIN(Free_memdev) WEFT_TWIN(Free_local) WEFT_TWIN(Access_begin) WEFT_TWIN(Access_end)
WEFT_TWINS(Put) WEFT_TWINS(PutS) WEFT_TWINS(PutV) WEFT_TWINS(Get) WEFT_TWINS(GetS) WEFT_TWINS(GetV)
WEFT_TWINS(Acc) WEFT_TWINS(AccS) WEFT_TWINS(AccV) WEFT_TWINS(PutValueInt) WEFT_TWINS(PutValueLong)
WEFT_TWINS(PutValueFloat) WEFT_TWINS(PutValueDouble) WEFT_TWIN(GetValueInt) WEFT_TWIN(GetValueLong)
WEFT_TWIN(GetValueFloat) WEFT_TWIN(GetValueDouble) WEFT_TWIN(Put_flag) WEFT_TWIN(PutS_flag)
WEFT_TWIN(PutS_flag_dir) WEFT_TWIN(Rmw) WEFT_TWIN(Wait) WEFT_TWIN(Test) WEFT_TWIN(WaitProc)
WEFT_TWIN(WaitAll) WEFT_TWIN(Fence) WEFT_TWIN(GroupFence) WEFT_TWIN(AllFence) WEFT_TWIN(Barrier)
WEFT_TWIN(Create_mutexes) WEFT_TWIN(Destroy_mutexes) WEFT_TWIN(Lock) WEFT_TWIN(Unlock)
WEFT_TWIN(Memget) WEFT_TWIN(Memat) WEFT_TWIN(Memdt) WEFT_TWIN(Memctl)
#ifdef WEFT_ARMCI_MPI
WEFT_TWIN(Init_mpi_comm) WEFT_TWIN(Init_thread_comm)
#endif
#undef WEFT_TWINS
#undef WEFT_TWIN
/* clang-format on */

#ifdef __cplusplus
}
#endif

#include "message.h"

#endif
