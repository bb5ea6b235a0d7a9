/* SGI SHMEM's names with no prefix. <shmem.h> leaves them out, since many programs have variables
 * called my_pe and num_pes. To use them unchanged, compile with -include shmem-compat.h. */
#ifndef WEFT_SHMEM_COMPAT_H
#define WEFT_SHMEM_COMPAT_H

#include "shmem.h"

static __inline__ int my_pe(void) { return shmem_my_pe(); }
static __inline__ int num_pes(void) { return shmem_n_pes(); }
static __inline__ void globalexit(int status) { shmem_global_exit(status); }

#endif
