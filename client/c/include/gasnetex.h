/* GASNet-EX on Weft. Names that start with weft_gex_ serve these headers and are no interface. */
#ifndef WEFT_GASNETEX_H
#define WEFT_GASNETEX_H

/* One thread-safe library serves all three modes. */
#if defined(GASNET_SEQ) + defined(GASNET_PARSYNC) + defined(GASNET_PAR) > 1
#error "define only one of GASNET_SEQ, GASNET_PARSYNC and GASNET_PAR"
#elif defined(GASNET_SEQ)
#undef GASNET_SEQ
#define GASNET_SEQ 1
#define WEFT_GEX_MODE "SEQ"
#elif defined(GASNET_PARSYNC)
#undef GASNET_PARSYNC
#define GASNET_PARSYNC 1
#define WEFT_GEX_MODE "PARSYNC"
#else
#undef GASNET_PAR
#define GASNET_PAR 1
#define WEFT_GEX_MODE "PAR"
#endif

#include "gasnet_config.h"
#include "gasnet_fwd.h"
#include "gasnet_tools.h"

#define GEX_SPEC_VERSION_MAJOR 0
#define GEX_SPEC_VERSION_MINOR 19
#define GASNET_SPEC_VERSION_MAJOR 1
#define GASNET_SPEC_VERSION_MINOR 8
#define GASNET_VERSION GASNET_SPEC_VERSION_MAJOR

#define GASNET_CONDUIT_WEFT 1
#define GASNET_WEFT_CONDUIT 1
#define GASNET_CORE_NAME WEFT
#define GASNET_CORE_NAME_STR "WEFT"
#define GASNET_CORE_VERSION 1.0
#define GASNET_CONFIG_STRING                                                                       \
    "RELEASE=" WEFT_GEX_RELEASE ",CONDUIT=" GASNET_CONDUIT_NAME_STR ",THREADMODEL=" WEFT_GEX_MODE  \
    ",SEGMENT=FAST,PTR=64bit,pshm,nodebug"

/* Clients' launchers search an executable for these. They are weak, so that it has each once. */
#define WEFT_GEX_IDENT(key, value)                                                                 \
    GASNETT_EXTERNC const char weft_gex_ident_##key[]                                              \
        __attribute__((__weak__, __visibility__("default"))) = "$" #key ": " value " $"
WEFT_GEX_IDENT(GASNetConduitName, GASNET_CONDUIT_NAME_STR);
WEFT_GEX_IDENT(GASNetCoreLibraryName, GASNET_CORE_NAME_STR);
/* upcc counts these in each object that it compiles, so there its runtime library supplies it. */
#ifndef __BERKELEY_UPC_RUNTIME__
WEFT_GEX_IDENT(GASNetConfig, "(libgasnet.a) " GASNET_CONFIG_STRING);
#endif

#define GASNET_NDEBUG 1
#define GASNET_PSHM 1
#define GASNET_SEGMENT_FAST 1
#define GASNET_ALIGNED_SEGMENTS 0
#define GASNET_HIDDEN_AM_CONCURRENCY_LEVEL 0
#define GASNET_PAGESIZE GASNETT_PAGESIZE
#define GASNET_MAXNODES (1 << 20)
#define GASNET_MAXEPS 256

#define GASNET_OK 0
#define GASNET_ERR_NOT_INIT 10001
#define GASNET_ERR_RESOURCE 10002
#define GASNET_ERR_BAD_ARG 10003
#define GASNET_ERR_NOT_READY 10004
#define GASNET_ERR_BARRIER_MISMATCH 10005

GASNETT_BEGIN_EXTERNC

#include "weft/gasnet/objects.h"
#include "weft/gasnet/system.h"
#include "weft/gasnet/events.h"
#include "weft/gasnet/rma.h"
#include "weft/gasnet/messages.h"
#include "weft/gasnet/message_calls.h"

GASNETT_END_EXTERNC

#endif
