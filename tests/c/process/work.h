/* Endless loops over the calls of one API, which the macro SHMEM, GASNET or ARMCI chooses. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define IS(word, text) (!strcmp(word, text))
enum { LARGE = 1 << 16 };

static int me, next;
static char buffer[LARGE];

#if defined(SHMEM)
#include <shmem.h>
static char *heap;
static long word, lock;

static inline void start(void) {
    shmem_init();
    me = shmem_my_pe(), next = (me + 1) % shmem_n_pes();
    heap = shmem_malloc(LARGE);
}
static inline void barrier(void) { shmem_barrier_all(); }
static inline void put(void) { shmem_long_p(&word, 1, next); }
static inline void finalize(void) { shmem_finalize(); }
static inline void end_job(int status) { shmem_global_exit(status); }
static inline void everything(void) {
    shmem_ctx_t context;
    shmem_getmem(buffer, heap, LARGE, next);
    shmem_set_lock(&lock);
    shmem_long_atomic_fetch_inc(&word, next);
    shmem_clear_lock(&lock);
    shmem_ctx_create(0, &context);
    shmem_ctx_putmem(context, heap, buffer, LARGE, next);
    shmem_ctx_destroy(context);
    shmem_free(shmem_malloc(LARGE));
}

#elif defined(GASNET)
#include <gasnet.h>
#include <gasnet_coll.h>
static gex_TM_t world;
static void *remote;

static void nothing(gex_Token_t token) { (void)token; }
static gex_AM_Entry_t handler = {.gex_fnptr = (gex_AM_Fn_t)nothing,
                                 .gex_flags = GEX_FLAG_AM_SHORT | GEX_FLAG_AM_REQUEST};

static inline void barrier(void) { gex_Event_Wait(gex_Coll_BarrierNB(world, 0)); }
static inline void start(void) {
    gex_Client_t client;
    gex_EP_t endpoint;
    gex_Segment_t segment;
    gex_Client_Init(&client, &endpoint, &world, "PROCESS", NULL, NULL, 0);
    me = gex_TM_QueryRank(world), next = (me + 1) % gex_TM_QuerySize(world);
    gex_EP_RegisterHandlers(endpoint, &handler, 1);
    gex_Segment_Attach(&segment, world, LARGE);
    gex_Event_Wait(gex_EP_QueryBoundSegmentNB(world, next, &remote, NULL, NULL, 0));
}
static inline void put(void) { gex_RMA_PutNBI(world, next, remote, buffer, 8, GEX_EVENT_NOW, 0); }
static inline void finalize(void) {}
static inline void end_job(int status) { gasnet_exit(status); }
static inline void everything(void) {
    gex_RMA_GetBlocking(world, buffer, next, remote, LARGE, 0);
    for (int i = 0; i < 100; i++) gex_AM_RequestShort0(world, next, handler.gex_index, 0);
    barrier();
}

#else
#include <armci.h>
static void *arrays[16];

static inline void start(void) {
    ARMCI_Init();
    me = armci_msg_me(), next = (me + 1) % armci_msg_nproc();
    ARMCI_Malloc(arrays, LARGE);
    ARMCI_Create_mutexes(1);
}
static inline void barrier(void) { ARMCI_Barrier(); }
static inline void put(void) { ARMCI_Put(buffer, arrays[next], 8, next); }
static inline void finalize(void) { ARMCI_Finalize(); }
static inline void end_job(int status) { ARMCI_Error("out of time", status); }
static inline void everything(void) {
    void *more[16];
    double one = 1;
    ARMCI_Lock(0, 0);
    ARMCI_Acc(ARMCI_ACC_DBL, &one, buffer, arrays[next], LARGE, next);
    ARMCI_Unlock(0, 0);
    ARMCI_Malloc(more, LARGE);
    ARMCI_Free(more[me]);
}
#endif
