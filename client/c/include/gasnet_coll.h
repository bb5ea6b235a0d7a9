/* GASNet-EX's collectives, and the older ones that it has not replaced. */
#ifndef WEFT_GASNET_COLL_H
#define WEFT_GASNET_COLL_H

#include "gasnetex.h"

GASNETT_BEGIN_EXTERNC

typedef void (*gex_Coll_ReduceFn_t)(const void *left, void *right_and_result, size_t count,
                                    const void *data);

gex_Event_t gex_Coll_BroadcastNB(gex_TM_t tm, gex_Rank_t root, void *to, const void *from,
                                 size_t len, gex_Flags_t flags);
gex_Event_t gex_Coll_ReduceToOneNB(gex_TM_t tm, gex_Rank_t root, void *to, const void *from,
                                   gex_DT_t type, size_t size, size_t count, gex_OP_t op,
                                   gex_Coll_ReduceFn_t function, void *data, gex_Flags_t flags);
gex_Event_t gex_Coll_ReduceToAllNB(gex_TM_t tm, void *to, const void *from, gex_DT_t type,
                                   size_t size, size_t count, gex_OP_t op,
                                   gex_Coll_ReduceFn_t function, void *data, gex_Flags_t flags);

typedef gex_TM_t gasnet_team_handle_t;
typedef gex_Event_t gasnet_coll_handle_t;
typedef gex_Rank_t gasnet_image_t;
#define GASNET_TEAM_ALL weft_gex_world()
#define GASNET_COLL_INVALID_HANDLE GEX_EVENT_INVALID

#define GASNET_COLL_IN_NOSYNC (1 << 0)
#define GASNET_COLL_IN_MYSYNC (1 << 1)
#define GASNET_COLL_IN_ALLSYNC (1 << 2)
#define GASNET_COLL_OUT_NOSYNC (1 << 3)
#define GASNET_COLL_OUT_MYSYNC (1 << 4)
#define GASNET_COLL_OUT_ALLSYNC (1 << 5)
#define GASNET_COLL_SINGLE (1 << 6)
#define GASNET_COLL_LOCAL (1 << 7)
#define GASNET_COLL_DST_IN_SEGMENT (1 << 8)
#define GASNET_COLL_SRC_IN_SEGMENT (1 << 9)

gex_Event_t gasnet_coll_broadcast_nb(gex_TM_t tm, void *to, gex_Rank_t root, const void *from,
                                     size_t len, int flags);
gex_Event_t gasnet_coll_scatter_nb(gex_TM_t tm, void *to, gex_Rank_t root, const void *from,
                                   size_t len, int flags);
gex_Event_t gasnet_coll_gather_nb(gex_TM_t tm, gex_Rank_t root, void *to, const void *from,
                                  size_t len, int flags);
gex_Event_t gasnet_coll_gather_all_nb(gex_TM_t tm, void *to, const void *from, size_t len,
                                      int flags);
gex_Event_t gasnet_coll_exchange_nb(gex_TM_t tm, void *to, const void *from, size_t len, int flags);
#define gasnet_coll_broadcast(...) gex_Event_Wait(gasnet_coll_broadcast_nb(__VA_ARGS__))
#define gasnet_coll_scatter(...) gex_Event_Wait(gasnet_coll_scatter_nb(__VA_ARGS__))
#define gasnet_coll_gather(...) gex_Event_Wait(gasnet_coll_gather_nb(__VA_ARGS__))
#define gasnet_coll_gather_all(...) gex_Event_Wait(gasnet_coll_gather_all_nb(__VA_ARGS__))
#define gasnet_coll_exchange(...) gex_Event_Wait(gasnet_coll_exchange_nb(__VA_ARGS__))

/* GASNet-1's forms for several images, where each rank is one image. A list has the address of
 * every image with GASNET_COLL_SINGLE, and else only the caller's. */
typedef struct weft_gex_coll_function gasnet_coll_fn_entry_t;
WEFT_GEX_INLINE void gasnet_coll_init(const gasnet_image_t images[], gasnet_image_t own,
                                      gasnet_coll_fn_entry_t *functions, size_t count, int flags) {
    gex_Rank_t rank;
    GASNETT_UNUSED_ARGS4(own, functions, count, flags);
    for (rank = 0; images && rank < gex_System_QueryJobSize(); rank++)
        if (images[rank] != 1)
            gasnett_fatalerror("gasnet_coll_init: rank %u has %u images, and Weft allows one", rank,
                               images[rank]);
}
WEFT_GEX_INLINE void *weft_gex_coll_own(gex_TM_t tm, void *const list[], int flags) {
    return list[flags & GASNET_COLL_SINGLE ? gex_TM_QueryRank(tm) : 0];
}
WEFT_GEX_INLINE gex_Event_t gasnet_coll_broadcastM_nb(gex_TM_t tm, void *const to[],
                                                      gex_Rank_t root, const void *from, size_t len,
                                                      int flags) {
    return gasnet_coll_broadcast_nb(tm, weft_gex_coll_own(tm, to, flags), root, from, len, flags);
}
WEFT_GEX_INLINE gex_Event_t gasnet_coll_scatterM_nb(gex_TM_t tm, void *const to[], gex_Rank_t root,
                                                    const void *from, size_t len, int flags) {
    return gasnet_coll_scatter_nb(tm, weft_gex_coll_own(tm, to, flags), root, from, len, flags);
}
WEFT_GEX_INLINE gex_Event_t gasnet_coll_gatherM_nb(gex_TM_t tm, gex_Rank_t root, void *to,
                                                   void *const from[], size_t len, int flags) {
    return gasnet_coll_gather_nb(tm, root, to, weft_gex_coll_own(tm, from, flags), len, flags);
}
WEFT_GEX_INLINE gex_Event_t gasnet_coll_gather_allM_nb(gex_TM_t tm, void *const to[],
                                                       void *const from[], size_t len, int flags) {
    return gasnet_coll_gather_all_nb(tm, weft_gex_coll_own(tm, to, flags),
                                     weft_gex_coll_own(tm, from, flags), len, flags);
}
WEFT_GEX_INLINE gex_Event_t gasnet_coll_exchangeM_nb(gex_TM_t tm, void *const to[],
                                                     void *const from[], size_t len, int flags) {
    return gasnet_coll_exchange_nb(tm, weft_gex_coll_own(tm, to, flags),
                                   weft_gex_coll_own(tm, from, flags), len, flags);
}
#define gasnet_coll_broadcastM(...) gex_Event_Wait(gasnet_coll_broadcastM_nb(__VA_ARGS__))
#define gasnet_coll_scatterM(...) gex_Event_Wait(gasnet_coll_scatterM_nb(__VA_ARGS__))
#define gasnet_coll_gatherM(...) gex_Event_Wait(gasnet_coll_gatherM_nb(__VA_ARGS__))
#define gasnet_coll_gather_allM(...) gex_Event_Wait(gasnet_coll_gather_allM_nb(__VA_ARGS__))
#define gasnet_coll_exchangeM(...) gex_Event_Wait(gasnet_coll_exchangeM_nb(__VA_ARGS__))

#define gasnet_coll_try_sync gex_Event_Test
#define gasnet_coll_wait_sync gex_Event_Wait

/* Weft's collectives have no tuning state and keep no profile, so there is none to write. */
#define gasnet_coll_dumpTuningState(path, tm) GASNETT_UNUSED_ARGS2(path, tm)
#define gasnet_coll_dumpProfile(path, tm) GASNETT_UNUSED_ARGS2(path, tm)

GASNETT_END_EXTERNC

#endif
