/* Part of gasnetex.h: the job and its layout, exit, threads, locks and barriers. */

gex_Rank_t gex_System_QueryJobRank(void);
gex_Rank_t gex_System_QueryJobSize(void);
void gasnet_exit(int status) GASNETT_NORETURN;
#define gasnet_getenv(name) gasnett_getenv(name)

const char *gasnet_ErrorName(int error);
const char *gasnet_ErrorDesc(int error);
int gex_System_GetVerboseErrors(void);
void gex_System_SetVerboseErrors(int enable);

/* A neighbourhood and a host are both the ranks of one daemon. */
typedef const struct { gex_Rank_t gex_jobrank; } gex_RankInfo_t;
void gex_System_QueryNbrhdInfo(gex_RankInfo_t **ranks, gex_Rank_t *count, gex_Rank_t *my_index);
#define gex_System_QueryHostInfo gex_System_QueryNbrhdInfo
void gex_System_QueryMyPosition(gex_Rank_t *neighbourhoods, gex_Rank_t *my_neighbourhood,
                                gex_Rank_t *hosts, gex_Rank_t *my_host);

typedef struct {
    void *addr;
    uintptr_t size;
} gasnet_seginfo_t;
typedef struct {
    gex_Rank_t host;
    gex_Rank_t supernode;
    uintptr_t offset;
} gasnet_nodeinfo_t;
int gasnet_getSegmentInfo(gasnet_seginfo_t *table, int count);
int gasnet_getNodeInfo(gasnet_nodeinfo_t *table, int count);
uintptr_t gasnet_getMaxLocalSegmentSize(void);
uintptr_t gasnet_getMaxGlobalSegmentSize(void);

/* The daemon makes progress, so the library starts no thread. */
typedef struct {
    const char *gex_device_list;
    unsigned int gex_thread_roles;
    void *(*gex_progress_fn)(void *);
    void *gex_progress_arg;
} gex_ProgressThreadInfo_t;
#define GEX_THREAD_ROLE_RCV 1u
#define GEX_THREAD_ROLE_SND 2u
int gex_System_QueryProgressThreads(gex_Client_t client, unsigned int *count,
                                    const gex_ProgressThreadInfo_t **threads, gex_Flags_t flags);
#define gex_System_QueryHiddenAMConcurrencyLevel() GASNET_HIDDEN_AM_CONCURRENCY_LEVEL
#if GASNET_SEQ
#define gex_System_QueryMaxThreads() ((uint64_t)1)
#else
#define gex_System_QueryMaxThreads() ((uint64_t)INT32_MAX)
#endif

/* The library finds a thread's state by itself. */
typedef void *gasnet_threadinfo_t;
#define GASNET_GET_THREADINFO() ((gasnet_threadinfo_t)0)
#define GASNET_POST_THREADINFO(info) ((void)(info))
#define GASNET_BEGIN_FUNCTION() ((void)0)

typedef struct {
    gasnett_mutex_t weft_mutex;
} gex_HSL_t;
#define GEX_HSL_INITIALIZER                                                                        \
    { GASNETT_MUTEX_INITIALIZER }
WEFT_GEX_INLINE void gex_HSL_Init(gex_HSL_t *lock) { gasnett_mutex_init(&lock->weft_mutex); }
WEFT_GEX_INLINE void gex_HSL_Destroy(gex_HSL_t *lock) { gasnett_mutex_destroy(&lock->weft_mutex); }
WEFT_GEX_INLINE void gex_HSL_Lock(gex_HSL_t *lock) { gasnett_mutex_lock(&lock->weft_mutex); }
WEFT_GEX_INLINE void gex_HSL_Unlock(gex_HSL_t *lock) { gasnett_mutex_unlock(&lock->weft_mutex); }
WEFT_GEX_INLINE int gex_HSL_Trylock(gex_HSL_t *lock) {
    return gasnett_mutex_trylock(&lock->weft_mutex) ? GASNET_ERR_NOT_READY : GASNET_OK;
}

gex_Event_t gex_Coll_BarrierNB(gex_TM_t tm, gex_Flags_t flags);
#define gex_Coll_BarrierBlocking(tm, flags) gex_Event_Wait(gex_Coll_BarrierNB(tm, flags))

/* The split-phase barrier, whose callers compare an id. */
#define GASNET_BARRIERFLAG_ANONYMOUS 1
#define GASNET_BARRIERFLAG_MISMATCH 2
#define GASNET_BARRIERFLAG_UNNAMED 4
void gasnet_coll_barrier_notify(gex_TM_t tm, int id, int flags);
int gasnet_coll_barrier_try(gex_TM_t tm, int id, int flags);
int gasnet_coll_barrier_wait(gex_TM_t tm, int id, int flags);
int gasnet_coll_barrier_result(gex_TM_t tm, int *id);
WEFT_GEX_INLINE int gasnet_coll_barrier(gex_TM_t tm, int id, int flags) {
    gasnet_coll_barrier_notify(tm, id, flags);
    return gasnet_coll_barrier_wait(tm, id, flags);
}
#define gasnet_barrier_notify(id, flags) gasnet_coll_barrier_notify(weft_gex_world(), id, flags)
#define gasnet_barrier_try(id, flags) gasnet_coll_barrier_try(weft_gex_world(), id, flags)
#define gasnet_barrier_wait(id, flags) gasnet_coll_barrier_wait(weft_gex_world(), id, flags)
#define gasnet_barrier_result(id) gasnet_coll_barrier_result(weft_gex_world(), id)
#define gasnet_barrier(id, flags) gasnet_coll_barrier(weft_gex_world(), id, flags)

/* These name the bits of a mask, and return the room that takes. `text` may be NULL. */
size_t gasnett_format_dt(char *text, gex_DT_t types);
size_t gasnett_format_op(char *text, gex_OP_t ops);
