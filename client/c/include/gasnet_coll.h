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
#define gasnet_coll_try_sync gex_Event_Test
#define gasnet_coll_wait_sync gex_Event_Wait

/* Weft's collectives have no tuning state and keep no profile, so there is none to write. */
#define gasnet_coll_dumpTuningState(path, tm) GASNETT_UNUSED_ARGS2(path, tm)
#define gasnet_coll_dumpProfile(path, tm) GASNETT_UNUSED_ARGS2(path, tm)

GASNETT_END_EXTERNC

#endif
