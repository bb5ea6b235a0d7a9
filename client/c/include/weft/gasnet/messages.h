/* Part of gasnetex.h: the handlers, tokens, limits and negotiated payloads of active messages. */

typedef struct weft_gex_token *gex_Token_t;
typedef uint8_t gex_AM_Index_t;
typedef int32_t gex_AM_Arg_t;
typedef void (*gex_AM_Fn_t)();
#define GEX_AM_INDEX_BASE 128

typedef struct {
    gex_AM_Index_t gex_index;
    gex_AM_Fn_t gex_fnptr;
    gex_Flags_t gex_flags;
    unsigned int gex_nargs;
    const void *gex_cdata;
    const char *gex_name;
} gex_AM_Entry_t;

/* An index with no handler on an endpoint runs the handler of endpoint 0. */
int gex_EP_RegisterHandlers(gex_EP_t ep, gex_AM_Entry_t *table, size_t count);

typedef struct {
    gex_Rank_t gex_srcrank;
    gex_EP_t gex_ep;
    const gex_AM_Entry_t *gex_entry;
    int gex_is_req;
    int gex_is_long;
} gex_Token_Info_t;

typedef uint32_t gex_TI_t;
#define GEX_TI_SRCRANK (1u << 0)
#define GEX_TI_EP (1u << 1)
#define GEX_TI_ENTRY (1u << 2)
#define GEX_TI_IS_REQ (1u << 3)
#define GEX_TI_IS_LONG (1u << 4)
#define GEX_TI_ALL ((1u << 5) - 1)
#define GASNET_SUPPORTS_TI_SRCRANK 1
#define GASNET_SUPPORTS_TI_EP 1
#define GASNET_SUPPORTS_TI_ENTRY 1
#define GASNET_SUPPORTS_TI_IS_REQ 1
#define GASNET_SUPPORTS_TI_IS_LONG 1
gex_TI_t gex_Token_Info(gex_Token_t token, gex_Token_Info_t *info, gex_TI_t wanted);
size_t gasnett_format_ti(char *text, gex_TI_t fields);

/* The limits are the same for every peer, every route and any number of arguments. */
#define gex_AM_MaxArgs() 16u
#define gex_AM_LUBRequestMedium() ((size_t)15360)
#define gex_AM_LUBReplyMedium() gex_AM_LUBRequestMedium()
#define gex_AM_LUBRequestLong() ((size_t)1 << 30)
#define gex_AM_LUBReplyLong() gex_AM_LUBRequestLong()

WEFT_GEX_INLINE size_t gex_Token_MaxReplyMedium(gex_Token_t token, const gex_Event_t *lc_opt,
                                                gex_Flags_t flags, unsigned int count) {
    (void)token, (void)lc_opt, (void)flags, (void)count;
    return gex_AM_LUBReplyMedium();
}
WEFT_GEX_INLINE size_t gex_Token_MaxReplyLong(gex_Token_t token, const gex_Event_t *lc_opt,
                                              gex_Flags_t flags, unsigned int count) {
    return flags & GEX_FLAG_AM_PREPARE_LEAST_ALLOC
               ? gex_Token_MaxReplyMedium(token, lc_opt, flags, count)
               : gex_AM_LUBReplyLong();
}
#define WEFT_GEX_LIMIT(KIND)                                                                       \
    WEFT_GEX_INLINE size_t gex_AM_MaxRequest##KIND(gex_TM_t tm, gex_Rank_t rank,                   \
                                                   const gex_Event_t *lc_opt, gex_Flags_t flags,   \
                                                   unsigned int count) {                           \
        (void)tm, (void)rank;                                                                      \
        return gex_Token_MaxReply##KIND(NULL, lc_opt, flags, count);                               \
    }
WEFT_GEX_LIMIT(Medium)
WEFT_GEX_LIMIT(Long)
#define gex_AM_MaxReplyMedium gex_AM_MaxRequestMedium
#define gex_AM_MaxReplyLong gex_AM_MaxRequestLong

#define GASNET_SUPPORTS_AM_COMMIT_V2 20240906L
#define GASNET_SUPPORTS_AM_CANCEL 20240418L
typedef struct weft_gex_draft *gex_AM_SrcDesc_t;
#define GEX_AM_SRCDESC_NO_OP ((gex_AM_SrcDesc_t)0)

gex_AM_SrcDesc_t gex_AM_PrepareRequestMedium(gex_TM_t tm, gex_Rank_t rank, const void *buffer,
                                             size_t least, size_t most, gex_Event_t *lc_opt,
                                             gex_Flags_t flags, unsigned int count);
gex_AM_SrcDesc_t gex_AM_PrepareRequestLong(gex_TM_t tm, gex_Rank_t rank, const void *buffer,
                                           size_t least, size_t most, void *to, gex_Event_t *lc_opt,
                                           gex_Flags_t flags, unsigned int count);
gex_AM_SrcDesc_t gex_AM_PrepareReplyMedium(gex_Token_t token, const void *buffer, size_t least,
                                           size_t most, gex_Event_t *lc_opt, gex_Flags_t flags,
                                           unsigned int count);
gex_AM_SrcDesc_t gex_AM_PrepareReplyLong(gex_Token_t token, const void *buffer, size_t least,
                                         size_t most, void *to, gex_Event_t *lc_opt,
                                         gex_Flags_t flags, unsigned int count);
void *gex_AM_SrcDescAddr(gex_AM_SrcDesc_t draft);
size_t gex_AM_SrcDescSize(gex_AM_SrcDesc_t draft);
int weft_gex_cancel(gex_AM_SrcDesc_t draft, gex_Flags_t flags);
#define gex_AM_CancelRequestMedium weft_gex_cancel
#define gex_AM_CancelRequestLong weft_gex_cancel
#define gex_AM_CancelReplyMedium weft_gex_cancel
#define gex_AM_CancelReplyLong weft_gex_cancel
