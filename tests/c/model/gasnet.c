/* GASNet-EX against the model. Only completion orders anything, and a signal is a long message. */
#include <gasnet_coll.h>
#include <gasnet_ratomic.h>
#include <gasnet_vis.h>
#include <gasnetex.h>

#include "model.h"

enum { ON_SIGNAL = 200 };
static gex_TM_t world;
static gex_AD_t domain;
static uint64_t signal_seen, checksum_seen;

static void adapt(Operation *op) {
    if (op->kind == ADD) op->block = 8, op->count = 1;
    if (op->kind == FETCH_ADD || op->kind == PUT_SIGNAL) op->is_blocking = true;
}

static void on_signal(gex_Token_t token, void *payload, size_t len, gex_AM_Arg_t origin,
                      gex_AM_Arg_t signal) {
    checksum_seen = checksum(lane(me, origin));
    signal_seen = signal;
}

static gex_Event_t transfer(const Operation *op) {
    void *far = remote(op), *near = op->local;
    uint64_t *word = near;
    const ptrdiff_t packed[] = {op->block}, apart[] = {op->stride};
    int to = op->target;
    if (op->kind == PUT && op->count > 1)
        return gex_VIS_StridedPutNB(world, to, far, apart, near, packed, op->block, &op->count, 1,
                                    0);
    if (op->kind == GET && op->count > 1)
        return gex_VIS_StridedGetNB(world, near, packed, to, far, apart, op->block, &op->count, 1,
                                    0);
    if (op->kind == PUT) return gex_RMA_PutNB(world, to, far, near, op->block, GEX_EVENT_DEFER, 0);
    if (op->kind == GET) return gex_RMA_GetNB(world, near, to, far, op->block, 0);
    gex_OP_t add = op->kind == ADD ? GEX_OP_ADD : GEX_OP_FADD;
    return gex_AD_OpNB_U64(domain, word, to, far, add, *word, 0, 0);
}

/* Each target's events are waited for apart from the others'. */
static gex_Event_t events[MOST_RANKS][MOST_PENDING];
static size_t event_count[MOST_RANKS];

static void start(const Operation *op) {
    int to = op->target;
    if (op->kind == PUT_SIGNAL)
        gex_AM_RequestLong2(world, to, ON_SIGNAL, op->local, op->block, remote(op), GEX_EVENT_NOW,
                            0, me, op->signal);
    else if (op->is_blocking)
        gex_Event_Wait(transfer(op));
    else
        events[to][event_count[to]++] = transfer(op);
}

static Order order(const Operation *earlier, const Operation *later) {
    return earlier->is_blocking ? NOTHING : COMPLETION;
}

static void fence(int context) { fail("GASNet has no fence"); }
static void barrier(void) { gex_Event_Wait(gex_Coll_BarrierNB(world, 0)); }

static void complete(int context, int target) {
    gex_Event_WaitAll(events[target], event_count[target], 0);
    event_count[target] = 0;
}

static uint64_t await_signal(int origin, uint64_t *signal) {
    GASNET_BLOCKUNTIL(signal_seen);
    *signal = signal_seen, signal_seen = 0;
    return checksum_seen;
}

int main(int argc, char **argv) {
    gex_Client_t client;
    gex_EP_t endpoint;
    gex_Segment_t segment;
    gex_AM_Entry_t handler = {ON_SIGNAL, (gex_AM_Fn_t)on_signal,
                              GEX_FLAG_AM_LONG | GEX_FLAG_AM_REQUEST, 2};
    CHECK(!gex_Client_Init(&client, &endpoint, &world, "MODEL", &argc, &argv, 0));
    me = gex_TM_QueryRank(world), ranks = gex_TM_QuerySize(world);
    CHECK(ranks <= MOST_RANKS && !gex_EP_RegisterHandlers(endpoint, &handler, 1));
    CHECK(!gex_Segment_Attach(&segment, world, (size_t)ranks * LANE + POOL));
    for (int rank = 0; rank < ranks; rank++)
        gex_Event_Wait(
            gex_EP_QueryBoundSegmentNB(world, rank, (void **)&lanes[rank], NULL, NULL, 0));
    registered_pool = lane(me, ranks);
    gex_AD_Create(&domain, world, GEX_DT_U64, GEX_OP_ADD | GEX_OP_FADD, 0);
    check_against_model(argc, argv);
    barrier();
    gasnet_exit(0);
}
