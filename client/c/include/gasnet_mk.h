/* GASNet-EX's memory kinds. Weft has host memory alone: use GEX_MK_HOST. */
#ifndef WEFT_GASNET_MK_H
#define WEFT_GASNET_MK_H

#include "gasnetex.h"

GASNETT_BEGIN_EXTERNC

typedef enum {
    GEX_MK_CLASS_HOST,
    GEX_MK_CLASS_CUDA_UVA,
    GEX_MK_CLASS_HIP,
    GEX_MK_CLASS_ZE
} gex_MK_Class_t;

typedef struct {
    uint64_t gex_flags;
    gex_MK_Class_t gex_class;
    union {
        struct {
            int gex_CUdevice;
        } gex_class_cuda_uva;
        struct {
            int gex_hipDevice;
        } gex_class_hip;
        struct {
            void *gex_zeDevice;
            void *gex_zeContext;
            uint32_t gex_zeMemoryOrdinal;
        } gex_class_ze;
    } gex_args;
} gex_MK_Create_args_t;

/* Gives GEX_MK_HOST for GEX_MK_CLASS_HOST, and GASNET_ERR_BAD_ARG for the classes of devices. */
int gex_MK_Create(gex_MK_t *kind, gex_Client_t client, const gex_MK_Create_args_t *arguments,
                  gex_Flags_t flags);
#define gex_MK_Destroy(kind, flags) GASNETT_UNUSED_ARGS2(kind, flags)

GASNETT_END_EXTERNC

#endif
