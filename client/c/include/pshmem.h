/* OpenSHMEM's profiling interface: every routine again, under a name that tools leave alone. */
#ifndef WEFT_PSHMEM_H
#define WEFT_PSHMEM_H

#include "shmem.h"

#ifdef __cplusplus
extern "C" {
#endif
#include "weft/pshmem_routines.h"
#ifdef __cplusplus
}
#endif

#endif
