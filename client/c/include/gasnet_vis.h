/* GASNet-EX's vector, indexed and strided transfers. Lists and strides are free on return. */
#ifndef WEFT_GASNET_VIS_H
#define WEFT_GASNET_VIS_H

#include "gasnetex.h"

GASNETT_BEGIN_EXTERNC

#define WEFT_GEX_FORMS(NAME, ...)                                                                  \
    int NAME##Blocking(gex_TM_t tm, __VA_ARGS__, gex_Flags_t flags);                               \
    int NAME##NBI(gex_TM_t tm, __VA_ARGS__, gex_Flags_t flags);                                    \
    gex_Event_t NAME##NB(gex_TM_t tm, __VA_ARGS__, gex_Flags_t flags)

WEFT_GEX_FORMS(gex_VIS_VectorPut, gex_Rank_t rank, size_t to_count, const gex_Memvec_t to[],
               size_t from_count, const gex_Memvec_t from[]);
WEFT_GEX_FORMS(gex_VIS_VectorGet, size_t to_count, const gex_Memvec_t to[], gex_Rank_t rank,
               size_t from_count, const gex_Memvec_t from[]);
WEFT_GEX_FORMS(gex_VIS_IndexedPut, gex_Rank_t rank, size_t to_count, void *const to[],
               size_t to_len, size_t from_count, void *const from[], size_t from_len);
WEFT_GEX_FORMS(gex_VIS_IndexedGet, size_t to_count, void *const to[], size_t to_len,
               gex_Rank_t rank, size_t from_count, void *const from[], size_t from_len);
WEFT_GEX_FORMS(gex_VIS_StridedPut, gex_Rank_t rank, void *to, const ptrdiff_t to_strides[],
               const void *from, const ptrdiff_t from_strides[], size_t block,
               const size_t counts[], size_t levels);
WEFT_GEX_FORMS(gex_VIS_StridedGet, void *to, const ptrdiff_t to_strides[], gex_Rank_t rank,
               const void *from, const ptrdiff_t from_strides[], size_t block,
               const size_t counts[], size_t levels);

/* Has this thread's next put run a medium reply handler at its target, once the data is there. */
#define GEX_VIS_MAX_PEERCOMPLETION ((size_t)1024)
void gex_VIS_SetPeerCompletionHandler(gex_AM_Index_t handler, const void *payload, size_t len,
                                      gex_Flags_t flags);

/* These describe a transfer for a log. Each _bufsz is the room that its function needs. */
#define gasnett_format_memveclist_bufsz(count) (64 + 48 * (size_t)(count))
#define gasnett_format_addrlist_bufsz gasnett_format_memveclist_bufsz
#define gasnett_format_putsgets_bufsz(levels) (192 + 72 * (size_t)(levels))
void gasnett_format_memveclist(char *text, size_t count, const gex_Memvec_t *list);
void gasnett_format_addrlist(char *text, size_t count, void *const *list, size_t len);
void gasnett_format_putsgets(char *text, void *unused, gex_TM_t tm, gex_Rank_t rank, void *to,
                             const ptrdiff_t to_strides[], void *from,
                             const ptrdiff_t from_strides[], size_t block, const size_t counts[],
                             size_t levels);

/* GASNet-1's forms, whose first count is the length of a block. */
#define WEFT_GEX_LEGACY_FORMS(SUFFIX, FORM, RESULT)                                                \
    WEFT_GEX_INLINE RESULT gasnet_putv##SUFFIX(gex_Rank_t rank, size_t to_count,                   \
                                               const gasnet_memvec_t to[], size_t from_count,      \
                                               const gasnet_memvec_t from[]) {                     \
        return gex_VIS_VectorPut##FORM(weft_gex_world(), rank, to_count, (const gex_Memvec_t *)to, \
                                       from_count, (const gex_Memvec_t *)from, 0);                 \
    }                                                                                              \
    WEFT_GEX_INLINE RESULT gasnet_getv##SUFFIX(size_t to_count, const gasnet_memvec_t to[],        \
                                               gex_Rank_t rank, size_t from_count,                 \
                                               const gasnet_memvec_t from[]) {                     \
        return gex_VIS_VectorGet##FORM(weft_gex_world(), to_count, (const gex_Memvec_t *)to, rank, \
                                       from_count, (const gex_Memvec_t *)from, 0);                 \
    }                                                                                              \
    WEFT_GEX_INLINE RESULT gasnet_puti##SUFFIX(gex_Rank_t rank, size_t to_count, void *const to[], \
                                               size_t to_len, size_t from_count,                   \
                                               void *const from[], size_t from_len) {              \
        return gex_VIS_IndexedPut##FORM(weft_gex_world(), rank, to_count, to, to_len, from_count,  \
                                        from, from_len, 0);                                        \
    }                                                                                              \
    WEFT_GEX_INLINE RESULT gasnet_geti##SUFFIX(size_t to_count, void *const to[], size_t to_len,   \
                                               gex_Rank_t rank, size_t from_count,                 \
                                               void *const from[], size_t from_len) {              \
        return gex_VIS_IndexedGet##FORM(weft_gex_world(), to_count, to, to_len, rank, from_count,  \
                                        from, from_len, 0);                                        \
    }                                                                                              \
    WEFT_GEX_INLINE RESULT gasnet_puts##SUFFIX(                                                    \
        gex_Rank_t rank, void *to, const size_t to_strides[], const void *from,                    \
        const size_t from_strides[], const size_t counts[], size_t levels) {                       \
        return gex_VIS_StridedPut##FORM(weft_gex_world(), rank, to, (const ptrdiff_t *)to_strides, \
                                        from, (const ptrdiff_t *)from_strides, counts[0],          \
                                        counts + 1, levels, 0);                                    \
    }                                                                                              \
    WEFT_GEX_INLINE RESULT gasnet_gets##SUFFIX(                                                    \
        void *to, const size_t to_strides[], gex_Rank_t rank, const void *from,                    \
        const size_t from_strides[], const size_t counts[], size_t levels) {                       \
        return gex_VIS_StridedGet##FORM(weft_gex_world(), to, (const ptrdiff_t *)to_strides, rank, \
                                        from, (const ptrdiff_t *)from_strides, counts[0],          \
                                        counts + 1, levels, 0);                                    \
    }
WEFT_GEX_LEGACY_FORMS(_bulk, Blocking, int)
WEFT_GEX_LEGACY_FORMS(_nbi_bulk, NBI, int)
WEFT_GEX_LEGACY_FORMS(_nb_bulk, NB, gex_Event_t)

GASNETT_END_EXTERNC

#endif
