/* Part of gasnet_tools.h: fences, and atomics between the threads of one process.
 * All of them are atomic in every threading mode, and in signal handlers. */
#ifndef WEFT_GASNET_ATOMICS_H
#define WEFT_GASNET_ATOMICS_H

#include <stdint.h>
#include "annotations.h"

#define gasnett_compiler_fence() __atomic_signal_fence(__ATOMIC_SEQ_CST)
#define gasnett_local_rmb() __atomic_thread_fence(__ATOMIC_ACQUIRE)
#define gasnett_local_mb() __atomic_thread_fence(__ATOMIC_SEQ_CST)
/* A write barrier holds back later loads too, which takes a full fence. */
#define gasnett_local_wmb() gasnett_local_mb()

#if GASNETT_THREAD_SAFE
#define gasnett_weak_rmb() gasnett_local_rmb()
#define gasnett_weak_mb() gasnett_local_mb()
#else
#define gasnett_weak_rmb() gasnett_compiler_fence()
#define gasnett_weak_mb() gasnett_compiler_fence()
#endif
#define gasnett_weak_wmb() gasnett_weak_mb()

#if defined(__x86_64__)
#define gasnett_spinloop_hint() __asm__ __volatile__("pause" ::: "memory")
#else
#define gasnett_spinloop_hint() gasnett_compiler_fence()
#endif

#define GASNETT_ATOMIC_NONE 0
#define GASNETT_ATOMIC_RMB_PRE 1
#define GASNETT_ATOMIC_WMB_PRE 2
#define GASNETT_ATOMIC_MB_PRE 3
#define GASNETT_ATOMIC_RMB_POST 4
#define GASNETT_ATOMIC_WMB_POST 8
#define GASNETT_ATOMIC_MB_POST 12
#define GASNETT_ATOMIC_RMB_POST_IF_TRUE 16
#define GASNETT_ATOMIC_RMB_POST_IF_FALSE 32
#define GASNETT_ATOMIC_REL GASNETT_ATOMIC_WMB_PRE
#define GASNETT_ATOMIC_ACQ GASNETT_ATOMIC_RMB_POST
#define GASNETT_ATOMIC_ACQ_IF_TRUE GASNETT_ATOMIC_RMB_POST_IF_TRUE
#define GASNETT_ATOMIC_ACQ_IF_FALSE GASNETT_ATOMIC_RMB_POST_IF_FALSE

#define GASNETT_HAVE_ATOMIC_ADD_SUB 1
#define GASNETT_HAVE_ATOMIC_CAS 1
#define GASNETT_HAVE_STRONGATOMIC_ADD_SUB 1
#define GASNETT_HAVE_STRONGATOMIC_CAS 1

typedef uint32_t gasnett_atomic_val_t, gasnett_strongatomic_val_t;
typedef int32_t gasnett_atomic_sval_t, gasnett_strongatomic_sval_t;
#define GASNETT_ATOMIC_MAX ((gasnett_atomic_val_t)0xffffffff)
#define GASNETT_ATOMIC_SIGNED_MAX ((gasnett_atomic_sval_t)0x7fffffff)
#define GASNETT_ATOMIC_SIGNED_MIN (-GASNETT_ATOMIC_SIGNED_MAX - 1)
#define gasnett_atomic_signed(value) ((gasnett_atomic_sval_t)(value))
#define gasnett_strongatomic_signed gasnett_atomic_signed

#define gasnett_atomic32_init(value)                                                               \
    { (uint32_t)(value) }
#define gasnett_atomic64_init(value)                                                               \
    { (uint64_t)(value) }
#define gasnett_atomic_init gasnett_atomic32_init
#define gasnett_strongatomic_init gasnett_atomic32_init
#define gasnett_strongatomic32_init gasnett_atomic32_init
#define gasnett_strongatomic64_init gasnett_atomic64_init

typedef struct __attribute__((__may_alias__)) {
    uint32_t weft_bits;
} weft_gex_atomic32_t;
typedef struct __attribute__((__may_alias__)) {
    uint64_t weft_bits;
} weft_gex_atomic64_t;

/* Updates are sequentially consistent, which satisfies any flags. */
#define WEFT_GEX_ATOMICS(NAME, BITS)                                                               \
    typedef weft_gex_atomic##BITS##_t NAME##_t;                                                    \
    WEFT_GEX_INLINE uint##BITS##_t NAME##_read(const volatile NAME##_t *word, int fences) {        \
        if (fences & GASNETT_ATOMIC_RMB_PRE) gasnett_local_rmb();                                  \
        if (fences & (GASNETT_ATOMIC_WMB_PRE | GASNETT_ATOMIC_WMB_POST)) gasnett_local_mb();       \
        return __atomic_load_n(&word->weft_bits, __ATOMIC_ACQUIRE);                                \
    }                                                                                              \
    WEFT_GEX_INLINE void NAME##_set(volatile NAME##_t *word, uint##BITS##_t value, int fences) {   \
        __atomic_store_n(&word->weft_bits, value, __ATOMIC_RELEASE);                               \
        if (fences & GASNETT_ATOMIC_MB_POST) gasnett_local_mb();                                   \
    }                                                                                              \
    WEFT_GEX_INLINE uint##BITS##_t NAME##_add(volatile NAME##_t *word, uint##BITS##_t value,       \
                                              int fences) {                                        \
        (void)fences;                                                                              \
        return __atomic_add_fetch(&word->weft_bits, value, __ATOMIC_SEQ_CST);                      \
    }                                                                                              \
    WEFT_GEX_INLINE uint##BITS##_t NAME##_swap(volatile NAME##_t *word, uint##BITS##_t value,      \
                                               int fences) {                                       \
        (void)fences;                                                                              \
        return __atomic_exchange_n(&word->weft_bits, value, __ATOMIC_SEQ_CST);                     \
    }                                                                                              \
    WEFT_GEX_INLINE int NAME##_compare_and_swap(volatile NAME##_t *word, uint##BITS##_t expected,  \
                                                uint##BITS##_t value, int fences) {                \
        (void)fences;                                                                              \
        return __atomic_compare_exchange_n(&word->weft_bits, &expected, value, 0,                  \
                                           __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);                    \
    }                                                                                              \
    WEFT_GEX_INLINE uint##BITS##_t NAME##_subtract(volatile NAME##_t *word, uint##BITS##_t value,  \
                                                   int fences) {                                   \
        return NAME##_add(word, -value, fences);                                                   \
    }                                                                                              \
    WEFT_GEX_INLINE void NAME##_increment(volatile NAME##_t *word, int fences) {                   \
        NAME##_add(word, 1, fences);                                                               \
    }                                                                                              \
    WEFT_GEX_INLINE void NAME##_decrement(volatile NAME##_t *word, int fences) {                   \
        NAME##_subtract(word, 1, fences);                                                          \
    }                                                                                              \
    WEFT_GEX_INLINE int NAME##_decrement_and_test(volatile NAME##_t *word, int fences) {           \
        return NAME##_subtract(word, 1, fences) == 0;                                              \
    }

WEFT_GEX_ATOMICS(gasnett_atomic, 32)
WEFT_GEX_ATOMICS(gasnett_atomic32, 32)
WEFT_GEX_ATOMICS(gasnett_atomic64, 64)
WEFT_GEX_ATOMICS(gasnett_strongatomic, 32)
WEFT_GEX_ATOMICS(gasnett_strongatomic32, 32)
WEFT_GEX_ATOMICS(gasnett_strongatomic64, 64)

#endif
