/* GASNet-EX's remote atomics. Each runs on the CPU of its word's node, so all domains agree. */
#ifndef WEFT_GASNET_RATOMIC_H
#define WEFT_GASNET_RATOMIC_H

#include "gasnetex.h"

GASNETT_BEGIN_EXTERNC

typedef struct weft_gex_domain *gex_AD_t;
#define GEX_AD_INVALID ((gex_AD_t)0)

void gex_AD_Create(gex_AD_t *domain, gex_TM_t tm, gex_DT_t type, gex_OP_t ops, gex_Flags_t flags);
void gex_AD_Destroy(gex_AD_t domain);
gex_TM_t gex_AD_QueryTM(gex_AD_t domain);
gex_DT_t gex_AD_QueryDT(gex_AD_t domain);
gex_OP_t gex_AD_QueryOps(gex_AD_t domain);
gex_Flags_t gex_AD_QueryFlags(gex_AD_t domain);
void *gex_AD_QueryCData(gex_AD_t domain);
void gex_AD_SetCData(gex_AD_t domain, const void *data);

#define WEFT_GEX_ATOMIC_PARAMETERS(TYPE)                                                           \
    gex_AD_t domain, TYPE *result, gex_Rank_t rank, void *word, gex_OP_t op, TYPE first,           \
        TYPE second, gex_Flags_t flags
#define WEFT_GEX_ATOMIC_CALLS(NAME, TYPE)                                                          \
    gex_Event_t gex_AD_OpNB_##NAME(WEFT_GEX_ATOMIC_PARAMETERS(TYPE));                              \
    int gex_AD_OpNBI_##NAME(WEFT_GEX_ATOMIC_PARAMETERS(TYPE))

WEFT_GEX_ATOMIC_CALLS(I32, int32_t);
WEFT_GEX_ATOMIC_CALLS(U32, uint32_t);
WEFT_GEX_ATOMIC_CALLS(I64, int64_t);
WEFT_GEX_ATOMIC_CALLS(U64, uint64_t);
WEFT_GEX_ATOMIC_CALLS(FLT, float);
WEFT_GEX_ATOMIC_CALLS(DBL, double);

GASNETT_END_EXTERNC

#endif
