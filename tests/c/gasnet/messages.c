/* Active messages of every kind, with fixed and negotiated payloads. */
#include "families.h"

enum { REPLIES_AT = SEGMENT / 2, LONG_LEN = 100003 };
static gex_AM_Index_t on_ping, on_pong, on_count, on_sixteen;
static size_t pongs, counted;

static void sixteen(gex_Token_t token, int a, int b, int c, int d, int e, int f, int g, int h,
                    int i, int j, int k, int l, int m, int n, int o, int p) {
    const int arguments[] = {a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p};
    gex_Token_Info_t info;
    CHECK(gex_Token_Info(token, &info, GEX_TI_ALL) == GEX_TI_ALL);
    for (int at = 0; at < 16; at++) CHECK(arguments[at] == (info.gex_is_req ? at : -at));
    CHECK(info.gex_ep == endpoint && info.gex_entry->gex_index == on_sixteen && !info.gex_is_long);
    CHECK(info.gex_srcrank == (info.gex_is_req ? previous : next));
    if (info.gex_is_req)
        gex_AM_ReplyShort16(token, on_sixteen, 0, -a, -b, -c, -d, -e, -f, -g, -h, -i, -j, -k, -l,
                            -m, -n, -o, -p);
    pongs += !info.gex_is_req;
}

/* Argument `i` is `i + 1`. A request is answered with its own arguments. */
#define CHECK_ARGUMENT(name) CHECK(name == ++seen);
#define DEFINE_ARGUMENT(name) int name = ++sent;
#define ECHO(N)                                                                                    \
    static void echo_##N(gex_Token_t token, void *payload, size_t len WEFT_GEX_PARAMETERS(N)) {    \
        gex_Token_Info_t info;                                                                     \
        int seen = 0;                                                                              \
        WEFT_GEX_EACH_##N(CHECK_ARGUMENT) gex_Token_Info(token, &info, GEX_TI_ALL);                \
        CHECK(seen == N && len == 3 && !memcmp(payload, "abc", 3));                                \
        if (info.gex_is_req)                                                                       \
            gex_AM_ReplyMedium##N(token, info.gex_entry->gex_index, payload, len, GEX_EVENT_NOW,   \
                                  0 WEFT_GEX_ARGUMENTS(N));                                        \
        pongs += !info.gex_is_req;                                                                 \
    }                                                                                              \
    static void request_echo_##N(void) {                                                           \
        gex_AM_Index_t index =                                                                     \
            add_handler((gex_AM_Fn_t)echo_##N, GEX_FLAG_AM_MEDIUM | GEX_FLAG_AM_REQREP, N);        \
        int sent = 0;                                                                              \
        WEFT_GEX_EACH_##N(DEFINE_ARGUMENT) CHECK(sent == N);                                       \
        gex_AM_RequestMedium##N(world, next, index, "abc", 3, GEX_EVENT_NOW,                       \
                                0 WEFT_GEX_ARGUMENTS(N));                                          \
    }
WEFT_GEX_FOR_EACH_COUNT(ECHO)

/* Echoes the payload in a message of the same kind. */
static void ping(gex_Token_t token, void *payload, size_t len, int seed, int negotiate,
                 int unused) {
    gex_Token_Info_t info;
    gex_Token_Info(token, &info, GEX_TI_IS_LONG);
    CHECK(is_filled(payload, len, seed) && unused == 3);
    CHECK(info.gex_is_long ? payload == mine : (uintptr_t)payload % 8 == 0);
    void *to = previouses + REPLIES_AT;
    if (info.gex_is_long && negotiate) {
        gex_AM_SrcDesc_t draft =
            gex_AM_PrepareReplyLong(token, payload, len, len, to, GEX_EVENT_NOW, 0, 2);
        gex_AM_CommitReplyLong(draft, on_pong, len, to, seed, len);
    } else if (info.gex_is_long) {
        gex_AM_ReplyLong(token, on_pong, payload, len, to, GEX_EVENT_NOW, 0, seed, len);
    } else if (negotiate) {
        gex_AM_CancelReplyMedium(gex_AM_PrepareReplyMedium(token, NULL, len, len, NULL, 0, 2), 0);
        gex_AM_SrcDesc_t draft = gex_AM_PrepareReplyMedium(token, NULL, len, len, NULL, 0, 2);
        memcpy(gex_AM_SrcDescAddr(draft), payload, len);
        CHECK(!gex_AM_CommitReplyMedium_v2(draft, on_pong, len, GEX_FLAG_IMMEDIATE, seed, len));
    } else {
        gex_AM_ReplyMedium2(token, on_pong, payload, len, GEX_EVENT_NOW, 0, seed, len);
    }
}

static void pong(gex_Token_t token, void *payload, size_t len, int seed, int sent) {
    (void)token;
    CHECK(len == (size_t)sent && is_filled(payload, len, seed));
    pongs++;
}

static void count(gex_Token_t token, void *payload, size_t len) {
    (void)token;
    CHECK(is_filled(payload, len, 0));
    counted++;
}

static void await_pong(void) {
    GASNET_BLOCKUNTIL(pongs);
    CHECK(pongs-- == 1);
}

static void every_count_of_arguments_comes_back(void) {
#define REQUEST_ECHO(N) request_echo_##N(), await_pong();
    WEFT_GEX_FOR_EACH_COUNT(REQUEST_ECHO)
}

static void fixed_payloads_come_back(void *buffer) {
    const size_t lens[] = {0, 1, 513, gex_AM_LUBRequestMedium(), LONG_LEN};
    for (unsigned seed = 0; seed < COUNT(lens); seed++) {
        gex_Event_t sent;
        size_t len = lens[seed];
        fill(buffer, len, seed);
        if (len <= gex_AM_MaxRequestMedium(world, next, GEX_EVENT_GROUP, 0, 3)) {
            gex_AM_RequestMedium(world, next, on_ping, buffer, len, GEX_EVENT_GROUP, 0, seed, 0, 3);
            gex_NBI_Wait(GEX_EC_AM, 0);
            await_pong();
        }
        gex_AM_RequestLong3(world, next, on_ping, buffer, len, nexts, &sent, 0, seed, 0, 3);
        gex_Event_Wait(sent);
        memset(buffer, 0, len);
        await_pong();
    }
}

static void negotiated_payloads_come_back(void *buffer) {
    for (int seed = 0; seed < 4; seed++) {
        void *own = seed & 1 ? buffer : NULL;
        gex_Event_t *lc_opt = own ? GEX_EVENT_NOW : NULL;
        gex_AM_SrcDesc_t draft =
            seed & 2
                ? gex_AM_PrepareRequestLong(world, next, own, 100, LONG_LEN, NULL, lc_opt, 0, 3)
                : gex_AM_PrepareRequestMedium(world, next, own, 100, LONG_LEN, lc_opt, 0, 3);
        size_t len = gex_AM_SrcDescSize(draft) - 1;
        CHECK(len >= 99 && len < LONG_LEN && (!own || gex_AM_SrcDescAddr(draft) == own));
        fill(gex_AM_SrcDescAddr(draft), len, seed);
        if (seed & 2) gex_AM_CommitRequestLong(draft, on_ping, len, nexts, seed, 1, 3);
        if (!(seed & 2)) gex_AM_CommitRequestMedium3(draft, on_ping, len, seed, 1, 3);
        await_pong();
    }
}

/* Every rank sends far more than a window holds, before it waits for anything. */
static void floods_make_progress(void *buffer) {
    fill(buffer, 2000, 0);
    for (int i = 0; i < 400; i++)
        gex_AM_RequestMedium(world, next, on_count, buffer, 2000, GEX_EVENT_NOW, 0);
    GASNET_BLOCKUNTIL(counted >= 400);
    CHECK(counted == 400);
}

/* Rank 1 does not poll until rank 0 has been refused, and then gets exactly what was accepted. */
static void immediate_fails_once_the_window_is_full(void *buffer) {
    volatile uint64_t *accepted = (uint64_t *)mine;
    counted = *accepted = 0;
    barrier();
    if (me == 0) {
        uint64_t sent = 0;
        while (!gex_AM_RequestMedium0(world, 1, on_count, buffer, 2000, GEX_EVENT_NOW,
                                      GEX_FLAG_IMMEDIATE))
            sent++;
        CHECK(sent > 0);
        gex_RMA_PutBlockingVal(world, 1, nexts, sent, 8, 0);
    } else if (me == 1) {
        while (!*accepted) gasnett_nsleep(100000);
        GASNET_BLOCKUNTIL(counted >= *accepted);
    }
    barrier();
    CHECK(counted == *accepted);
}

/* Rank 0 tests a barrier that rank 1 enters only after it has sent a request. */
static void tests_run_no_handler(void *buffer) {
    counted = *(uint64_t *)(mine + 8) = 0;
    barrier();
    if (me == 0) {
        gex_Event_t entered = gex_Coll_BarrierNB(world, 0);
        gex_RMA_PutNBIVal(world, 1, nexts + 8, 1, 8, 0);
        while (gex_Event_Test(entered)) continue;
        CHECK(counted == 0);
        GASNET_BLOCKUNTIL(counted);
    } else {
        if (me == 1) GASNET_BLOCKUNTIL(*(volatile uint64_t *)(mine + 8));
        if (me == 1) gex_AM_RequestMedium0(world, 0, on_count, buffer, 8, GEX_EVENT_NOW, 0);
        barrier();
    }
}

void test_messages(void) {
    void *buffer = malloc(LONG_LEN);
    on_sixteen = add_handler((gex_AM_Fn_t)sixteen, GEX_FLAG_AM_SHORT | GEX_FLAG_AM_REQREP, 16);
    on_ping = add_handler((gex_AM_Fn_t)ping, GEX_FLAG_AM_MEDLONG | GEX_FLAG_AM_REQUEST, 3);
    on_pong = add_handler((gex_AM_Fn_t)pong, GEX_FLAG_AM_MEDLONG | GEX_FLAG_AM_REPLY, 2);
    on_count = add_handler((gex_AM_Fn_t)count, GEX_FLAG_AM_MEDIUM | GEX_FLAG_AM_REQUEST, 0);
    CHECK(on_sixteen == 255 && on_count == 252);
    barrier();

    gex_AM_RequestShort(world, next, on_sixteen, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13,
                        14, 15);
    await_pong();
    every_count_of_arguments_comes_back();
    fixed_payloads_come_back(buffer);
    fixed_payloads_come_back(mine + SEGMENT / 4);
    negotiated_payloads_come_back(buffer);
    floods_make_progress(buffer);
    if (ranks > 1) immediate_fails_once_the_window_is_full(buffer);
    if (ranks > 1) tests_run_no_handler(buffer);
    free(buffer);
}
