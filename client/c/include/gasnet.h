/* GASNet-1, in terms of GASNet-EX. */
#ifndef _INCLUDED_GASNET_H
#define _INCLUDED_GASNET_H

#include "gasnetex.h"

GASNETT_BEGIN_EXTERNC

typedef gex_Rank_t gasnet_node_t;
typedef gex_Event_t gasnet_handle_t;
typedef gex_Token_t gasnet_token_t;
typedef gex_AM_Index_t gasnet_handler_t;
typedef gex_AM_Arg_t gasnet_handlerarg_t;
typedef gex_RMA_Value_t gasnet_register_value_t;
#define GASNET_INVALID_HANDLE GEX_EVENT_INVALID
#define SIZEOF_GASNET_REGISTER_VALUE_T SIZEOF_GEX_RMA_VALUE_T

typedef struct {
    gasnet_handler_t index;
    gex_AM_Fn_t fnptr;
} gasnet_handlerentry_t;

#define gasnet_init(argc, argv)                                                                    \
    gex_Client_Init(NULL, NULL, NULL, "LEGACY", argc, argv, GEX_FLAG_USES_GASNET1)
int gasnet_attach(gasnet_handlerentry_t *table, int count, uintptr_t size, uintptr_t heap_offset);
void gasnet_QueryGexObjects(gex_Client_t *client, gex_EP_t *ep, gex_TM_t *tm,
                            gex_Segment_t *segment);
#define gasnet_mynode gex_System_QueryJobRank
#define gasnet_nodes gex_System_QueryJobSize
/* GASNet's header leaks these, and programs have come to use them. */
#define gasneti_mynode gasnet_mynode()
#define gasneti_nodes gasnet_nodes()

typedef gex_HSL_t gasnet_hsl_t;
#define GASNET_HSL_INITIALIZER GEX_HSL_INITIALIZER
#define gasnet_hsl_init gex_HSL_Init
#define gasnet_hsl_destroy gex_HSL_Destroy
#define gasnet_hsl_lock gex_HSL_Lock
#define gasnet_hsl_trylock gex_HSL_Trylock
#define gasnet_hsl_unlock gex_HSL_Unlock
/* Handlers run only inside calls that poll, never as interrupts. */
#define gasnet_hold_interrupts() ((void)0)
#define gasnet_resume_interrupts() ((void)0)

/* Active messages. */
#define gasnet_AMMaxArgs() ((size_t)gex_AM_MaxArgs())
#define gasnet_AMMaxMedium gex_AM_LUBRequestMedium
#define gasnet_AMMaxLongRequest gex_AM_LUBRequestLong
#define gasnet_AMMaxLongReply gex_AM_LUBReplyLong

WEFT_GEX_INLINE int gasnet_AMGetMsgSource(gasnet_token_t token, gasnet_node_t *source) {
    gex_Token_Info_t info;
    gex_Token_Info(token, &info, GEX_TI_SRCRANK);
    *source = info.gex_srcrank;
    return GASNET_OK;
}

#define WEFT_GEX_LEGACY_SENDS(N, WAY, PEER, ...)                                                   \
    WEFT_GEX_INLINE int gasnet_AM##WAY##Short##N(                                                  \
        PEER, gasnet_handler_t handler WEFT_GEX_PARAMETERS(N)) {                                   \
        return gex_AM_##WAY##Short##N(__VA_ARGS__, handler, 0 WEFT_GEX_ARGUMENTS(N));              \
    }                                                                                              \
    WEFT_GEX_INLINE int gasnet_AM##WAY##Medium##N(                                                 \
        PEER, gasnet_handler_t handler, const void *payload, size_t len WEFT_GEX_PARAMETERS(N)) {  \
        return gex_AM_##WAY##Medium##N(__VA_ARGS__, handler, payload, len, GEX_EVENT_NOW,          \
                                       0 WEFT_GEX_ARGUMENTS(N));                                   \
    }                                                                                              \
    WEFT_GEX_INLINE int gasnet_AM##WAY##Long##N(PEER, gasnet_handler_t handler,                    \
                                                const void *payload, size_t len,                   \
                                                void *to WEFT_GEX_PARAMETERS(N)) {                 \
        return gex_AM_##WAY##Long##N(__VA_ARGS__, handler, payload, len, to, GEX_EVENT_NOW,        \
                                     0 WEFT_GEX_ARGUMENTS(N));                                     \
    }
#define WEFT_GEX_LEGACY_REQUESTS_AND_REPLIES(N)                                                    \
    WEFT_GEX_LEGACY_SENDS(N, Request, gasnet_node_t node, weft_gex_world(), node)                  \
    WEFT_GEX_LEGACY_SENDS(N, Reply, gasnet_token_t token, token)                                   \
    WEFT_GEX_INLINE int gasnet_AMRequestLongAsync##N(gasnet_node_t node, gasnet_handler_t handler, \
                                                     const void *payload, size_t len,              \
                                                     void *to WEFT_GEX_PARAMETERS(N)) {            \
        return gasnet_AMRequestLong##N(node, handler, payload, len, to WEFT_GEX_ARGUMENTS(N));     \
    }
WEFT_GEX_FOR_EACH_COUNT(WEFT_GEX_LEGACY_REQUESTS_AND_REPLIES)

/* Puts and gets. The source of a bulk put stays in use until the put completes. */
#define gasnet_put(...) ((void)gex_RMA_PutBlocking(weft_gex_world(), __VA_ARGS__, 0))
#define gasnet_put_nb(...) gex_RMA_PutNB(weft_gex_world(), __VA_ARGS__, GEX_EVENT_NOW, 0)
#define gasnet_put_nbi(...) ((void)gex_RMA_PutNBI(weft_gex_world(), __VA_ARGS__, GEX_EVENT_NOW, 0))
#define gasnet_put_bulk gasnet_put
#define gasnet_put_nb_bulk(...) gex_RMA_PutNB(weft_gex_world(), __VA_ARGS__, GEX_EVENT_DEFER, 0)
#define gasnet_put_nbi_bulk(...)                                                                   \
    ((void)gex_RMA_PutNBI(weft_gex_world(), __VA_ARGS__, GEX_EVENT_DEFER, 0))
#define gasnet_get(...) ((void)gex_RMA_GetBlocking(weft_gex_world(), __VA_ARGS__, 0))
#define gasnet_get_nb(...) gex_RMA_GetNB(weft_gex_world(), __VA_ARGS__, 0)
#define gasnet_get_nbi(...) ((void)gex_RMA_GetNBI(weft_gex_world(), __VA_ARGS__, 0))
#define gasnet_get_bulk gasnet_get
#define gasnet_get_nb_bulk gasnet_get_nb
#define gasnet_get_nbi_bulk gasnet_get_nbi

#define gasnet_put_val(...) ((void)gex_RMA_PutBlockingVal(weft_gex_world(), __VA_ARGS__, 0))
#define gasnet_put_nb_val(...) gex_RMA_PutNBVal(weft_gex_world(), __VA_ARGS__, 0)
#define gasnet_put_nbi_val(...) ((void)gex_RMA_PutNBIVal(weft_gex_world(), __VA_ARGS__, 0))
#define gasnet_get_val(...) gex_RMA_GetBlockingVal(weft_gex_world(), __VA_ARGS__, 0)

/* These two families complete before they return. */
typedef gasnet_register_value_t gasnet_valget_handle_t;
#define gasnet_get_nb_val gasnet_get_val
#define gasnet_wait_syncnb_valget(handle) ((gasnet_register_value_t)(handle))
void gasnet_memset(gasnet_node_t node, void *to, int byte, size_t len);
#define gasnet_memset_nb(...) (gasnet_memset(__VA_ARGS__), GASNET_INVALID_HANDLE)
#define gasnet_memset_nbi gasnet_memset

/* Completion. Unlike GASNet-EX's tests, the tries poll. */
#define gasnet_wait_syncnb gex_Event_Wait
#define gasnet_wait_syncnb_some(handles, count) gex_Event_WaitSome(handles, count, 0)
#define gasnet_wait_syncnb_all(handles, count) gex_Event_WaitAll(handles, count, 0)
#define gasnet_wait_syncnbi_gets() gex_NBI_Wait(GEX_EC_GET, 0)
#define gasnet_wait_syncnbi_puts() gex_NBI_Wait(GEX_EC_PUT, 0)
#define gasnet_wait_syncnbi_all() gex_NBI_Wait(GEX_EC_ALL, 0)
#define gasnet_try_syncnb_nopoll gex_Event_Test
#define gasnet_try_syncnb(handle) (gasnet_AMPoll(), gex_Event_Test(handle))
#define gasnet_try_syncnb_some(handles, count)                                                     \
    (gasnet_AMPoll(), gex_Event_TestSome(handles, count, 0))
#define gasnet_try_syncnb_all(handles, count)                                                      \
    (gasnet_AMPoll(), gex_Event_TestAll(handles, count, 0))
#define gasnet_try_syncnbi_gets() (gasnet_AMPoll(), gex_NBI_Test(GEX_EC_GET, 0))
#define gasnet_try_syncnbi_puts() (gasnet_AMPoll(), gex_NBI_Test(GEX_EC_PUT, 0))
#define gasnet_try_syncnbi_all() (gasnet_AMPoll(), gex_NBI_Test(GEX_EC_ALL, 0))
#define gasnet_begin_nbi_accessregion() gex_NBI_BeginAccessRegion(0)
#define gasnet_end_nbi_accessregion() gex_NBI_EndAccessRegion(0)

GASNETT_END_EXTERNC

#endif
