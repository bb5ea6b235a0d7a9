/* Weft's extensions of OpenSHMEM. */
#ifndef WEFT_SHMEMX_H
#define WEFT_SHMEMX_H

#include "shmem.h"

#ifdef __cplusplus
extern "C" {
#endif
#include "weft/shmemx_routines.h"
#ifdef __cplusplus
}
#endif

#endif
