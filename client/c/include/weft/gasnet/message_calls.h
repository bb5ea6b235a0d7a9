/* Part of gasnetex.h: the calls that send active messages, for 0 to 16 arguments. */

/* A message on its way into the library. `kind` is GEX_FLAG_AM_SHORT, _MEDIUM or _LONG. */
struct weft_gex_message {
    const gex_AM_Arg_t *arguments;
    const void *payload;
    size_t len;
    void *to;
    gex_Event_t *lc_opt;
    gex_Flags_t flags;
    uint8_t kind;
    uint8_t count;
    gex_AM_Index_t handler;
};
int weft_gex_request(gex_TM_t tm, gex_Rank_t rank, const struct weft_gex_message *message);
int weft_gex_reply(gex_Token_t token, const struct weft_gex_message *message);
int weft_gex_commit(gex_AM_SrcDesc_t draft, const struct weft_gex_message *message);

/* WEFT_GEX_EACH_3(F) is F(a0) F(a1) F(a2). */
#define WEFT_GEX_EACH_0(F)
#define WEFT_GEX_EACH_1(F) WEFT_GEX_EACH_0(F) F(a0)
#define WEFT_GEX_EACH_2(F) WEFT_GEX_EACH_1(F) F(a1)
#define WEFT_GEX_EACH_3(F) WEFT_GEX_EACH_2(F) F(a2)
#define WEFT_GEX_EACH_4(F) WEFT_GEX_EACH_3(F) F(a3)
#define WEFT_GEX_EACH_5(F) WEFT_GEX_EACH_4(F) F(a4)
#define WEFT_GEX_EACH_6(F) WEFT_GEX_EACH_5(F) F(a5)
#define WEFT_GEX_EACH_7(F) WEFT_GEX_EACH_6(F) F(a6)
#define WEFT_GEX_EACH_8(F) WEFT_GEX_EACH_7(F) F(a7)
#define WEFT_GEX_EACH_9(F) WEFT_GEX_EACH_8(F) F(a8)
#define WEFT_GEX_EACH_10(F) WEFT_GEX_EACH_9(F) F(a9)
#define WEFT_GEX_EACH_11(F) WEFT_GEX_EACH_10(F) F(a10)
#define WEFT_GEX_EACH_12(F) WEFT_GEX_EACH_11(F) F(a11)
#define WEFT_GEX_EACH_13(F) WEFT_GEX_EACH_12(F) F(a12)
#define WEFT_GEX_EACH_14(F) WEFT_GEX_EACH_13(F) F(a13)
#define WEFT_GEX_EACH_15(F) WEFT_GEX_EACH_14(F) F(a14)
#define WEFT_GEX_EACH_16(F) WEFT_GEX_EACH_15(F) F(a15)
#define WEFT_GEX_PARAMETER(name) , gex_AM_Arg_t name
#define WEFT_GEX_ARGUMENT(name) , name
#define WEFT_GEX_PARAMETERS(N) WEFT_GEX_EACH_##N(WEFT_GEX_PARAMETER)
#define WEFT_GEX_ARGUMENTS(N) WEFT_GEX_EACH_##N(WEFT_GEX_ARGUMENT)

/* clang-format off */
#define WEFT_GEX_FOR_EACH_COUNT(F)                                                                 \
    F(0) F(1) F(2) F(3) F(4) F(5) F(6) F(7) F(8) F(9) F(10) F(11) F(12) F(13) F(14) F(15) F(16)
/* clang-format on */

/* Declares `message`. The leading 0 keeps the array from being empty. */
#define WEFT_GEX_MESSAGE(N, KIND, payload, len, to, lc_opt)                                        \
    const gex_AM_Arg_t arguments[] = {0 WEFT_GEX_ARGUMENTS(N)};                                    \
    const struct weft_gex_message message = {                                                      \
        arguments + 1, payload, len, to, lc_opt, flags, GEX_FLAG_AM_##KIND, N, handler}

#define WEFT_GEX_REQUEST_PEER gex_TM_t tm, gex_Rank_t rank
#define WEFT_GEX_REQUEST weft_gex_request(tm, rank, &message)
#define WEFT_GEX_REPLY_PEER gex_Token_t token
#define WEFT_GEX_REPLY weft_gex_reply(token, &message)

#define WEFT_GEX_SENDS(N, WAY, SEND)                                                               \
    WEFT_GEX_INLINE int gex_AM_##WAY##Short##N(SEND##_PEER, gex_AM_Index_t handler,                \
                                               gex_Flags_t flags WEFT_GEX_PARAMETERS(N)) {         \
        WEFT_GEX_MESSAGE(N, SHORT, NULL, 0, NULL, NULL);                                           \
        return SEND;                                                                               \
    }                                                                                              \
    WEFT_GEX_INLINE int gex_AM_##WAY##Medium##N(                                                   \
        SEND##_PEER, gex_AM_Index_t handler, const void *payload, size_t len, gex_Event_t *lc_opt, \
        gex_Flags_t flags WEFT_GEX_PARAMETERS(N)) {                                                \
        WEFT_GEX_MESSAGE(N, MEDIUM, payload, len, NULL, lc_opt);                                   \
        return SEND;                                                                               \
    }                                                                                              \
    WEFT_GEX_INLINE int gex_AM_##WAY##Long##N(                                                     \
        SEND##_PEER, gex_AM_Index_t handler, const void *payload, size_t len, void *to,            \
        gex_Event_t *lc_opt, gex_Flags_t flags WEFT_GEX_PARAMETERS(N)) {                           \
        WEFT_GEX_MESSAGE(N, LONG, payload, len, to, lc_opt);                                       \
        return SEND;                                                                               \
    }                                                                                              \
    WEFT_GEX_INLINE int gex_AM_Commit##WAY##Medium##N##_v2(                                        \
        gex_AM_SrcDesc_t draft, gex_AM_Index_t handler, size_t len,                                \
        gex_Flags_t flags WEFT_GEX_PARAMETERS(N)) {                                                \
        WEFT_GEX_MESSAGE(N, MEDIUM, NULL, len, NULL, NULL);                                        \
        return weft_gex_commit(draft, &message);                                                   \
    }                                                                                              \
    WEFT_GEX_INLINE int gex_AM_Commit##WAY##Long##N##_v2(                                          \
        gex_AM_SrcDesc_t draft, gex_AM_Index_t handler, size_t len, void *to,                      \
        gex_Flags_t flags WEFT_GEX_PARAMETERS(N)) {                                                \
        WEFT_GEX_MESSAGE(N, LONG, NULL, len, to, NULL);                                            \
        return weft_gex_commit(draft, &message);                                                   \
    }                                                                                              \
    WEFT_GEX_INLINE void gex_AM_Commit##WAY##Medium##N(                                            \
        gex_AM_SrcDesc_t draft, gex_AM_Index_t handler, size_t len WEFT_GEX_PARAMETERS(N)) {       \
        gex_AM_Commit##WAY##Medium##N##_v2(draft, handler, len, 0 WEFT_GEX_ARGUMENTS(N));          \
    }                                                                                              \
    WEFT_GEX_INLINE void gex_AM_Commit##WAY##Long##N(gex_AM_SrcDesc_t draft,                       \
                                                     gex_AM_Index_t handler, size_t len,           \
                                                     void *to WEFT_GEX_PARAMETERS(N)) {            \
        gex_AM_Commit##WAY##Long##N##_v2(draft, handler, len, to, 0 WEFT_GEX_ARGUMENTS(N));        \
    }
#define WEFT_GEX_REQUESTS_AND_REPLIES(N)                                                           \
    WEFT_GEX_SENDS(N, Request, WEFT_GEX_REQUEST) WEFT_GEX_SENDS(N, Reply, WEFT_GEX_REPLY)
WEFT_GEX_FOR_EACH_COUNT(WEFT_GEX_REQUESTS_AND_REPLIES)

/* The names without a number count what follows their last fixed parameter. */
#define WEFT_GEX_18TH(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, count, ...) count
#define WEFT_GEX_COUNTED(name, ...)                                                                \
    WEFT_GEX_JOIN(name, WEFT_GEX_18TH(__VA_ARGS__, 16, 15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4,   \
                                      3, 2, 1, 0, ~))
#define WEFT_GEX_COUNTED_V2(name, ...) WEFT_GEX_JOIN(WEFT_GEX_COUNTED(name, __VA_ARGS__), _v2)

#define gex_AM_RequestShort(tm, rank, handler, ...)                                                \
    WEFT_GEX_COUNTED(gex_AM_RequestShort, __VA_ARGS__)(tm, rank, handler, __VA_ARGS__)
#define gex_AM_RequestMedium(tm, rank, handler, payload, len, lc_opt, ...)                         \
    WEFT_GEX_COUNTED(gex_AM_RequestMedium, __VA_ARGS__)                                            \
    (tm, rank, handler, payload, len, lc_opt, __VA_ARGS__)
#define gex_AM_RequestLong(tm, rank, handler, payload, len, to, lc_opt, ...)                       \
    WEFT_GEX_COUNTED(gex_AM_RequestLong, __VA_ARGS__)                                              \
    (tm, rank, handler, payload, len, to, lc_opt, __VA_ARGS__)
#define gex_AM_ReplyShort(token, handler, ...)                                                     \
    WEFT_GEX_COUNTED(gex_AM_ReplyShort, __VA_ARGS__)(token, handler, __VA_ARGS__)
#define gex_AM_ReplyMedium(token, handler, payload, len, lc_opt, ...)                              \
    WEFT_GEX_COUNTED(gex_AM_ReplyMedium, __VA_ARGS__)                                              \
    (token, handler, payload, len, lc_opt, __VA_ARGS__)
#define gex_AM_ReplyLong(token, handler, payload, len, to, lc_opt, ...)                            \
    WEFT_GEX_COUNTED(gex_AM_ReplyLong, __VA_ARGS__)                                                \
    (token, handler, payload, len, to, lc_opt, __VA_ARGS__)
#define gex_AM_CommitRequestMedium(draft, handler, ...)                                            \
    WEFT_GEX_COUNTED(gex_AM_CommitRequestMedium, __VA_ARGS__)(draft, handler, __VA_ARGS__)
#define gex_AM_CommitRequestLong(draft, handler, len, ...)                                         \
    WEFT_GEX_COUNTED(gex_AM_CommitRequestLong, __VA_ARGS__)(draft, handler, len, __VA_ARGS__)
#define gex_AM_CommitRequestMedium_v2(draft, handler, len, ...)                                    \
    WEFT_GEX_COUNTED_V2(gex_AM_CommitRequestMedium, __VA_ARGS__)(draft, handler, len, __VA_ARGS__)
#define gex_AM_CommitRequestLong_v2(draft, handler, len, to, ...)                                  \
    WEFT_GEX_COUNTED_V2(gex_AM_CommitRequestLong, __VA_ARGS__)(draft, handler, len, to, __VA_ARGS__)
#define gex_AM_CommitReplyMedium(draft, handler, ...)                                              \
    WEFT_GEX_COUNTED(gex_AM_CommitReplyMedium, __VA_ARGS__)(draft, handler, __VA_ARGS__)
#define gex_AM_CommitReplyLong(draft, handler, len, ...)                                           \
    WEFT_GEX_COUNTED(gex_AM_CommitReplyLong, __VA_ARGS__)(draft, handler, len, __VA_ARGS__)
#define gex_AM_CommitReplyMedium_v2(draft, handler, len, ...)                                      \
    WEFT_GEX_COUNTED_V2(gex_AM_CommitReplyMedium, __VA_ARGS__)(draft, handler, len, __VA_ARGS__)
#define gex_AM_CommitReplyLong_v2(draft, handler, len, to, ...)                                    \
    WEFT_GEX_COUNTED_V2(gex_AM_CommitReplyLong, __VA_ARGS__)(draft, handler, len, to, __VA_ARGS__)
