/* Further endpoints, their segments, and the teams that they form. */
#include "families.h"

#include <sys/wait.h>

enum { ENDPOINTS = 32, SHARED_INDEX = GEX_AM_INDEX_BASE };
static gex_EP_t endpoints[ENDPOINTS];
static gex_EP_t first_saw, second_saw;

static gex_EP_t receiver(gex_Token_t token) {
    gex_Token_Info_t info;
    gex_Token_Info(token, &info, GEX_TI_EP);
    return info.gex_ep;
}
static void first(gex_Token_t token) { first_saw = receiver(token); }
static void second(gex_Token_t token) { second_saw = receiver(token); }

static void handlers_fall_back_to_endpoint_zero(void) {
    gex_AM_Entry_t entry = {
        SHARED_INDEX, (gex_AM_Fn_t)first, GEX_FLAG_AM_SHORT | GEX_FLAG_AM_REQUEST, 0, NULL, NULL};
    CHECK(gex_EP_RegisterHandlers(endpoint, &entry, 1) == GASNET_OK);
    CHECK(gex_EP_RegisterHandlers(endpoint, &entry, 1) == GASNET_ERR_BAD_ARG);
    entry.gex_fnptr = (gex_AM_Fn_t)second;
    CHECK(gex_EP_RegisterHandlers(endpoints[2], &entry, 1) == GASNET_OK);
    barrier();
    gex_AM_RequestShort0(gex_TM_Pair(endpoints[1], 31), next, SHARED_INDEX, 0);
    gex_AM_RequestShort0(gex_TM_Pair(endpoints[1], 2), next, SHARED_INDEX, 0);
    GASNET_BLOCKUNTIL(first_saw && second_saw);
    CHECK(first_saw == endpoints[31] && second_saw == endpoints[2]);
}

/* Binds a segment at `address` to endpoint `index`, writes to the next rank's, and destroys it. */
static void segment_is_reachable(gex_EP_Index_t index, unsigned char *address) {
    enum { LEN = 5000 };
    gex_MK_Create_args_t host = {.gex_class = GEX_MK_CLASS_HOST};
    gex_MK_t kind;
    gex_Segment_t segment;
    gex_TM_t pair = gex_TM_Pair(endpoint, index);
    uintptr_t size = 1;
    unsigned char bytes[LEN];
    CHECK(pair == gex_TM_Pair(endpoint, index) && pair != gex_TM_Pair(endpoints[1], index));
    gex_Event_Wait(gex_EP_QueryBoundSegmentNB(pair, next, NULL, NULL, &size, 0));
    CHECK(size == 0);

    if (address) fill(address - 8, LEN + 16, 1);
    CHECK(!gex_MK_Create(&kind, client, &host, 0));
    CHECK(!gex_Segment_Create(&segment, client, address, LEN, kind, 0));
    CHECK(!address ||
          (gex_Segment_QueryAddr(segment) == address && is_filled(address - 8, LEN + 16, 1)));
    CHECK(!gex_EP_BindSegment(endpoints[index], segment, 0));
    CHECK(gex_EP_BindSegment(endpoints[index], segment, 0) == GASNET_ERR_BAD_ARG);
    CHECK(!gex_EP_PublishBoundSegment(world, &endpoints[index], 1, 0));

    fill(bytes, LEN, me);
    gex_RMA_PutBlocking(pair, next, segment_of(pair, next), bytes, LEN, 0);
    barrier();
    CHECK(is_filled(gex_Segment_QueryAddr(segment), LEN, previous));
    gex_Segment_Destroy(segment, 0);
    CHECK(!address || (is_filled(address, LEN, previous) && is_filled(address - 8, 8, 1)));
    gex_MK_Destroy(kind, 0);
}

static void segments_share_a_page(unsigned char *memory) {
    gex_Segment_t segments[2];
    for (int i = 0; i < 2; i++) {
        CHECK(!gex_Segment_Create(&segments[i], client, memory + 3000 * i, 3000, GEX_MK_HOST, 0));
        CHECK(!gex_EP_BindSegment(endpoints[8 + i], segments[i], 0));
    }
    CHECK(!gex_EP_PublishBoundSegment(world, &endpoints[8], 2, 0));
    for (int i = 0; i < 2; i++) {
        gex_TM_t pair = gex_TM_Pair(endpoint, 8 + i);
        gex_RMA_PutBlockingVal(pair, next, (char *)segment_of(pair, next) + 2999, 40 + i, 1, 0);
    }
    barrier();
    CHECK(memory[2999] == 40 && memory[5999] == 41);
    for (int i = 0; i < 2; i++) gex_Segment_Destroy(segments[i], 0);

    /* The memory is private again, so a child's write stays in the child. */
    pid_t child = fork();
    if (child == 0) _exit(memory[2999] = 0);
    CHECK(waitpid(child, NULL, 0) == child && ((volatile unsigned char *)memory)[2999] == 40);
}

static void split_orders_by_key(void) {
    gex_TM_t half;
    gex_Memvec_t scratch;
    gex_TM_Split(&half, world, me % 2, -(int)me, mine, 64, 0);
    gex_Rank_t size = gex_TM_QuerySize(half), index = gex_TM_QueryRank(half);
    CHECK(size == (ranks + 1 - me % 2) / 2 && index == size - 1 - me / 2);
    CHECK(gex_TM_TranslateRankToJobrank(half, size - 1) == me % 2);
    CHECK(ranks == 1 || gex_TM_TranslateJobrankToRank(half, !(me % 2)) == GEX_RANK_INVALID);

    *(gex_Rank_t *)(mine + 64) = me;
    gex_Event_Wait(gex_Coll_BarrierNB(half, 0));
    for (gex_Rank_t peer = 0; peer < size; peer++)
        CHECK(gex_RMA_GetBlockingVal(half, peer, (char *)segment_of(half, peer) + 64, 4, 0) ==
              gex_TM_TranslateRankToJobrank(half, peer));
    CHECK(gex_TM_Destroy(half, &scratch, 0) && scratch.gex_addr == mine && scratch.gex_len == 64);
}

/* Each rank is a member twice, as endpoints 5 and 6. */
static void team_of_further_endpoints_reduces(void) {
    gex_EP_Location_t members[2 * ranks];
    gex_TM_t tms[2];
    gex_Event_t events[2];
    uint32_t indices[2], sums[2];
    for (gex_Rank_t at = 0; at < 2 * ranks; at++)
        members[at] = (gex_EP_Location_t){at / 2, 5 + at % 2};
    gex_TM_Create(tms, 2, world, members, 2 * ranks, NULL, 0, GEX_FLAG_TM_NO_SCRATCH);
    for (int i = 0; i < 2; i++) {
        indices[i] = gex_TM_QueryRank(tms[i]);
        CHECK(indices[i] == 2 * me + i && gex_TM_QueryEP(tms[i]) == endpoints[5 + i]);
        CHECK(gex_TM_TranslateRankToEP(tms[i], 1, 0).gex_ep_index == 6);
        events[i] = gex_Coll_ReduceToAllNB(tms[i], &sums[i], &indices[i], GEX_DT_U32, 4, 1,
                                           GEX_OP_ADD, NULL, NULL, 0);
    }
    gex_Event_WaitAll(events, 2, 0);
    for (int i = 0; i < 2; i++)
        CHECK(sums[i] == ranks * (2 * ranks - 1) && !gex_TM_Destroy(tms[i], NULL, 0));
}

void test_endpoints(void) {
    static unsigned char static_memory[6000];
    unsigned char stack_memory[6000], *heap_memory = malloc(6000);
    gex_System_SetVerboseErrors(0);
    for (int index = 1; index < ENDPOINTS; index++) {
        CHECK(!gex_EP_Create(&endpoints[index], client, GEX_EP_CAPABILITY_ALL, 0));
        CHECK(gex_EP_QueryIndex(endpoints[index]) == index &&
              !gex_EP_QuerySegment(endpoints[index]));
    }
    handlers_fall_back_to_endpoint_zero();
    segment_is_reachable(1, NULL);
    segment_is_reachable(2, heap_memory + 13);
    segment_is_reachable(3, static_memory + 13);
    segment_is_reachable(4, mine + 13);
    segment_is_reachable(7, stack_memory + 13);
    segments_share_a_page(heap_memory);
    split_orders_by_key();
    team_of_further_endpoints_reduces();
    gex_System_SetVerboseErrors(1);
    free(heap_memory);
}
