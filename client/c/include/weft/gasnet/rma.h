/* Part of gasnetex.h: puts and gets. Within a node they are inlined copies. */

typedef uint64_t gex_RMA_Value_t;
#define SIZEOF_GEX_RMA_VALUE_T 8

/* A bound segment as this process has mapped it. `len` is 0 while it has not. */
struct weft_gex_mapping {
    uintptr_t len;
    uintptr_t owner_address;
    char *local_address;
};

/* What a gex_TM_t starts with: the mapping of each rank below `count`, `stride` bytes apart. */
struct weft_gex_member {
    const char *mappings;
    ptrdiff_t stride;
    gex_Rank_t count;
};

/* Whether `len` bytes at `remote` are mapped here; if so, at `*local`. */
WEFT_GEX_INLINE int weft_gex_is_mapped(gex_TM_t tm, gex_Rank_t rank, const void *remote, size_t len,
                                       void **local) {
    const struct weft_gex_mapping *mapping;
    uintptr_t mapped, offset;
    if_pf(rank >= tm->count) return 0;
    mapping = (const struct weft_gex_mapping *)(const void *)(tm->mappings +
                                                              (ptrdiff_t)rank * tm->stride);
    mapped = __atomic_load_n(&mapping->len, __ATOMIC_ACQUIRE);
    offset = (uintptr_t)remote - mapping->owner_address;
    if_pf(offset >= mapped || len > mapped - offset) return 0;
    *local = mapping->local_address + offset;
    return 1;
}

/* A word is one move. Its size is hidden from the compiler's checks of the caller's object. */
WEFT_GEX_INLINE void weft_gex_copy(void *to, const void *from, size_t len) {
    if (!__builtin_constant_p(len)) __asm__("" : "+r"(to), "+r"(from));
    if (len == 8)
        memcpy(to, from, 8);
    else if (len == 4)
        memcpy(to, from, 4);
    else if (len == 2)
        memcpy(to, from, 2);
    else if (len == 1)
        memcpy(to, from, 1);
    else if (len)
        memcpy(to, from, len);
}

/* How a call completes. The library's calls return an event only for the last. */
enum weft_gex_form { WEFT_GEX_BLOCKING, WEFT_GEX_NBI, WEFT_GEX_NB };

gex_Event_t weft_gex_put(gex_TM_t tm, gex_Rank_t rank, void *to, const void *from, size_t len,
                         gex_Event_t *lc_opt, gex_Flags_t flags, enum weft_gex_form form);
gex_Event_t weft_gex_get(gex_TM_t tm, void *to, gex_Rank_t rank, const void *from, size_t len,
                         gex_Flags_t flags, enum weft_gex_form form);

WEFT_GEX_INLINE gex_Event_t weft_gex_put_inline(gex_TM_t tm, gex_Rank_t rank, void *to,
                                                const void *from, size_t len, gex_Event_t *lc_opt,
                                                gex_Flags_t flags, enum weft_gex_form form) {
    void *local;
    if (!weft_gex_is_mapped(tm, rank, to, len, &local))
        return weft_gex_put(tm, rank, to, from, len, lc_opt, flags, form);
    weft_gex_copy(local, from, len);
    __atomic_thread_fence(__ATOMIC_RELEASE);
    if ((uintptr_t)lc_opt > (uintptr_t)GEX_EVENT_GROUP) *lc_opt = GEX_EVENT_INVALID;
    return GEX_EVENT_INVALID;
}

WEFT_GEX_INLINE gex_Event_t weft_gex_get_inline(gex_TM_t tm, void *to, gex_Rank_t rank,
                                                const void *from, size_t len, gex_Flags_t flags,
                                                enum weft_gex_form form) {
    void *local;
    if (!weft_gex_is_mapped(tm, rank, from, len, &local))
        return weft_gex_get(tm, to, rank, from, len, flags, form);
    weft_gex_copy(to, local, len);
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    return GEX_EVENT_INVALID;
}

WEFT_GEX_INLINE int gex_RMA_PutBlocking(gex_TM_t tm, gex_Rank_t rank, void *to, const void *from,
                                        size_t len, gex_Flags_t flags) {
    return !!weft_gex_put_inline(tm, rank, to, from, len, GEX_EVENT_DEFER, flags,
                                 WEFT_GEX_BLOCKING);
}
WEFT_GEX_INLINE int gex_RMA_PutNBI(gex_TM_t tm, gex_Rank_t rank, void *to, const void *from,
                                   size_t len, gex_Event_t *lc_opt, gex_Flags_t flags) {
    return !!weft_gex_put_inline(tm, rank, to, from, len, lc_opt, flags, WEFT_GEX_NBI);
}
WEFT_GEX_INLINE gex_Event_t gex_RMA_PutNB(gex_TM_t tm, gex_Rank_t rank, void *to, const void *from,
                                          size_t len, gex_Event_t *lc_opt, gex_Flags_t flags) {
    return weft_gex_put_inline(tm, rank, to, from, len, lc_opt, flags, WEFT_GEX_NB);
}

WEFT_GEX_INLINE int gex_RMA_GetBlocking(gex_TM_t tm, void *to, gex_Rank_t rank, const void *from,
                                        size_t len, gex_Flags_t flags) {
    return !!weft_gex_get_inline(tm, to, rank, from, len, flags, WEFT_GEX_BLOCKING);
}
WEFT_GEX_INLINE int gex_RMA_GetNBI(gex_TM_t tm, void *to, gex_Rank_t rank, const void *from,
                                   size_t len, gex_Flags_t flags) {
    return !!weft_gex_get_inline(tm, to, rank, from, len, flags, WEFT_GEX_NBI);
}
WEFT_GEX_INLINE gex_Event_t gex_RMA_GetNB(gex_TM_t tm, void *to, gex_Rank_t rank, const void *from,
                                          size_t len, gex_Flags_t flags) {
    return weft_gex_get_inline(tm, to, rank, from, len, flags, WEFT_GEX_NB);
}

/* A value's low bytes come first on every machine that Weft runs on. */
WEFT_GEX_INLINE size_t weft_gex_value_len(size_t len) {
    if_pf(len > sizeof(gex_RMA_Value_t))
        gasnett_fatalerror_nopos("a gex_RMA_Value_t does not hold %zu bytes", len);
    return len;
}
WEFT_GEX_INLINE int gex_RMA_PutBlockingVal(gex_TM_t tm, gex_Rank_t rank, void *to,
                                           gex_RMA_Value_t value, size_t len, gex_Flags_t flags) {
    return gex_RMA_PutBlocking(tm, rank, to, &value, weft_gex_value_len(len), flags);
}
WEFT_GEX_INLINE int gex_RMA_PutNBIVal(gex_TM_t tm, gex_Rank_t rank, void *to, gex_RMA_Value_t value,
                                      size_t len, gex_Flags_t flags) {
    return gex_RMA_PutNBI(tm, rank, to, &value, weft_gex_value_len(len), GEX_EVENT_NOW, flags);
}
WEFT_GEX_INLINE gex_Event_t gex_RMA_PutNBVal(gex_TM_t tm, gex_Rank_t rank, void *to,
                                             gex_RMA_Value_t value, size_t len, gex_Flags_t flags) {
    return gex_RMA_PutNB(tm, rank, to, &value, weft_gex_value_len(len), GEX_EVENT_NOW, flags);
}
WEFT_GEX_INLINE gex_RMA_Value_t gex_RMA_GetBlockingVal(gex_TM_t tm, gex_Rank_t rank,
                                                       const void *from, size_t len,
                                                       gex_Flags_t flags) {
    gex_RMA_Value_t value = 0;
    gex_RMA_GetBlocking(tm, &value, rank, from, weft_gex_value_len(len),
                        flags & ~GEX_FLAG_IMMEDIATE);
    return value;
}
