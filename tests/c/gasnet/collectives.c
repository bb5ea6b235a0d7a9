/* Non-blocking collectives and the split-phase barrier. */
#include "families.h"

/* The map x -> scale * x + shift. Composing these is associative and does not commute. */
typedef struct {
    uint32_t scale, shift, tag;
} map;

static void compose(const void *left, void *right, size_t count, const void *data) {
    const map *first = left;
    map *second = right;
    CHECK(data == &me);
    for (size_t i = 0; i < count; i++) {
        second[i].shift += second[i].scale * first[i].shift;
        second[i].scale *= first[i].scale;
    }
}

static void several_are_in_flight(void) {
    static unsigned char sent[40000], received[40000];
    double value = me + 0.5, largest = 0;
    int64_t bit = 1ll << me, bits = 0;
    map own = {2 + me, 1, 7}, composed, expected = {1, 0, 7};
    gex_Rank_t root = ranks - 1;
    fill(sent, sizeof sent, me);
    /* A flag need not be the same on all ranks, and this one shares a bit with one of GASNet-1. */
    gex_Flags_t hint = me == 0 ? GEX_FLAG_SELF_SEG_BOUND : 0;
    gex_Event_t events[] = {
        gex_Coll_BroadcastNB(world, root, received, sent, sizeof sent, hint),
        gex_Coll_ReduceToOneNB(world, root, &largest, &value, GEX_DT_DBL, 8, 1, GEX_OP_MAX, NULL,
                               NULL, 0),
        gex_Coll_BarrierNB(world, 0),
        gex_Coll_ReduceToAllNB(world, &bits, &bit, GEX_DT_I64, 8, 1, GEX_OP_XOR, NULL, NULL, 0),
        gex_Coll_ReduceToAllNB(world, &composed, &own, GEX_DT_USER, sizeof own, 1, GEX_OP_USER_NC,
                               compose, &me, 0),
    };
    for (size_t i = COUNT(events); i-- > 0;) gex_Event_Wait(events[i]);
    for (gex_Rank_t rank = 0; rank < ranks; rank++)
        expected = (map){expected.scale * (2 + rank), expected.shift * (2 + rank) + 1, 7};
    CHECK(is_filled(received, sizeof received, root) && largest == (me == root ? ranks - 0.5 : 0));
    CHECK(bits == (1ll << ranks) - 1 && !memcmp(&composed, &expected, sizeof expected));
}

static void older_collectives_move_blocks(void) {
    const int flags = GASNET_COLL_LOCAL | GASNET_COLL_IN_ALLSYNC | GASNET_COLL_OUT_ALLSYNC;
    gex_Rank_t all[ranks], swapped[ranks], own;
    gasnet_coll_gather(GASNET_TEAM_ALL, 0, all, &me, sizeof me, flags);
    gasnet_coll_scatter(GASNET_TEAM_ALL, &own, 0, all, sizeof me, flags);
    CHECK(own == me);
    gasnet_coll_gather_all(GASNET_TEAM_ALL, all, &next, sizeof me, flags);
    gasnet_coll_exchange(GASNET_TEAM_ALL, swapped, all, sizeof me, flags);
    for (gex_Rank_t rank = 0; rank < ranks; rank++)
        CHECK(all[rank] == (rank + 1) % ranks && swapped[rank] == next);
}

static void lists_of_addresses_name_the_callers(void) {
    const int sync = GASNET_COLL_IN_MYSYNC | GASNET_COLL_OUT_MYSYNC;
    const int single = sync | GASNET_COLL_SINGLE;
    gex_Rank_t all[ranks], swapped[ranks], own = me;
    void *alls[ranks], *swappeds[ranks], *owns[ranks], *local = &own;
    for (gex_Rank_t rank = 0; rank < ranks; rank++) alls[rank] = swappeds[rank] = owns[rank] = NULL;
    alls[me] = all, swappeds[me] = swapped, owns[me] = &own;
    gasnet_coll_init(NULL, 0, NULL, 0, 0);
    gasnet_coll_gatherM(GASNET_TEAM_ALL, 0, all, owns, sizeof me, single);
    own = ranks;
    gasnet_coll_scatterM(GASNET_TEAM_ALL, owns, 0, all, sizeof me, single);
    CHECK(own == me);
    gasnet_coll_gather_allM(GASNET_TEAM_ALL, alls, owns, sizeof me, single);
    gasnet_coll_exchangeM(GASNET_TEAM_ALL, swappeds, alls, sizeof me, single);
    for (gex_Rank_t rank = 0; rank < ranks; rank++) CHECK(all[rank] == rank && swapped[rank] == me);
    gasnet_coll_broadcastM(GASNET_TEAM_ALL, &local, ranks - 1, &me, sizeof me,
                           sync | GASNET_COLL_LOCAL);
    CHECK(own == ranks - 1);
}

static void barriers_compare_ids(void) {
    int id, result, flags = me ? GASNET_BARRIERFLAG_ANONYMOUS : 0;
    gasnet_barrier_notify(-5 + me, flags);
    while ((result = gasnet_barrier_try(-5 + me, flags)) == GASNET_ERR_NOT_READY) continue;
    CHECK(result == GASNET_OK && !gasnet_barrier_result(&id) && id == -5);
    CHECK(gasnet_barrier(me, GASNET_BARRIERFLAG_ANONYMOUS) == GASNET_OK &&
          gasnet_barrier_result(&id));
    CHECK(gasnet_barrier(0, GASNET_BARRIERFLAG_UNNAMED) == GASNET_OK);
    CHECK(gasnet_barrier(me, 0) == (ranks > 1 ? GASNET_ERR_BARRIER_MISMATCH : GASNET_OK));
    CHECK(gasnet_barrier(0, me ? 0 : GASNET_BARRIERFLAG_MISMATCH) == GASNET_ERR_BARRIER_MISMATCH);
    gasnet_barrier_notify(1, 0);
    CHECK(gasnet_barrier_wait(2, 0) == GASNET_ERR_BARRIER_MISMATCH);
}

void test_collectives(void) {
    several_are_in_flight();
    older_collectives_move_blocks();
    lists_of_addresses_name_the_callers();
    barriers_compare_ids();
}
