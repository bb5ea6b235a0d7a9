/* Puts and gets in every form, with every option for local completion. */
#include "families.h"

enum { HALF = SEGMENT / 2 };
enum { BLOCKING, NB_NOW, NB_DEFER, NB_LEAF, NBI_NOW, NBI_DEFER, NBI_GROUP, REGION, FORMS };

/* Wipes the source as soon as the form allows it. */
static void put(int form, void *from, size_t len) {
    gex_Event_t root = GEX_EVENT_INVALID, leaf;
    switch (form) {
    case BLOCKING:
        gex_RMA_PutBlocking(world, next, nexts, from, len, 0);
        break;
    case NB_NOW:
        root = gex_RMA_PutNB(world, next, nexts, from, len, GEX_EVENT_NOW, 0);
        break;
    case NB_DEFER:
        gex_Event_Wait(gex_RMA_PutNB(world, next, nexts, from, len, GEX_EVENT_DEFER, 0));
        break;
    case NB_LEAF:
        root = gex_RMA_PutNB(world, next, nexts, from, len, &leaf, 0);
        gex_Event_Wait(leaf);
        CHECK(gex_Event_Test(gex_Event_QueryLeaf(root, GEX_EC_LC)) == GASNET_OK);
        break;
    case NBI_NOW:
        gex_RMA_PutNBI(world, next, nexts, from, len, GEX_EVENT_NOW, 0);
        break;
    case NBI_DEFER:
        gex_RMA_PutNBI(world, next, nexts, from, len, GEX_EVENT_DEFER, 0);
        while (gex_NBI_Test(GEX_EC_PUT, 0)) continue;
        break;
    case NBI_GROUP:
        gex_RMA_PutNBI(world, next, nexts, from, len, GEX_EVENT_GROUP, 0);
        gex_NBI_Wait(GEX_EC_LC, 0);
        break;
    case REGION:
        gex_NBI_BeginAccessRegion(0);
        gex_RMA_PutNBI(world, next, nexts, from, len, GEX_EVENT_GROUP, 0);
        root = gex_NBI_EndAccessRegion(0);
        gex_Event_Wait(gex_Event_QueryLeaf(root, GEX_EC_LC));
    }
    memset(from, 0, len);
    gex_Event_Wait(root);
    gex_NBI_Wait(GEX_EC_PUT, 0);
}

static void get(int form, void *to, size_t len) {
    if (form == BLOCKING) {
        gex_RMA_GetBlocking(world, to, next, nexts, len, 0);
    } else if (form < NBI_NOW) {
        gex_Event_t event = gex_RMA_GetNB(world, to, next, nexts, len, 0);
        while (gex_Event_Test(event)) continue;
    } else {
        if (form == REGION) gex_NBI_BeginAccessRegion(0);
        gex_RMA_GetNBI(world, to, next, nexts, len, 0);
        if (form == REGION) gex_Event_Wait(gex_NBI_EndAccessRegion(0));
        if (form != REGION) gex_NBI_Wait(GEX_EC_GET, 0);
    }
}

static void every_form_moves_its_bytes(void *buffer) {
    const size_t lens[] = {0, 1, 8, 1001, 70001};
    for (unsigned round = 0; round < FORMS * COUNT(lens); round++) {
        size_t len = lens[round / FORMS];
        fill(buffer, len, me + round);
        put(round % FORMS, buffer, len);
        barrier();
        CHECK(is_filled(mine, len, previous + round));
        get(round % FORMS, buffer, len);
        CHECK(is_filled(buffer, len, me + round));
        barrier();
    }
}

static void values_keep_their_low_bytes(void) {
    const gex_RMA_Value_t value = 0x8877665544332211;
    for (size_t len = 1; len <= 8; len++) {
        gex_RMA_PutBlockingVal(world, next, nexts, value, len, 0);
        gex_Event_Wait(gex_RMA_PutNBVal(world, next, nexts + 8, value, len, 0));
        gex_RMA_PutNBIVal(world, next, nexts + 16, value, len, 0);
        gex_NBI_Wait(GEX_EC_ALL, 0);
        for (size_t at = 0; at <= 16; at += 8)
            CHECK(gex_RMA_GetBlockingVal(world, next, nexts + at, len, 0) ==
                  (value & ~0ull >> (64 - 8 * len)));
    }
}

static void arrays_of_events_complete(void) {
    gex_Event_t events[64];
    uint32_t words[32], back[32];
    for (int i = 0; i < 32; i++) {
        words[i] = me + i;
        events[i] = gex_RMA_PutNB(world, next, nexts + 4 * i, &words[i], 4, &events[32 + i], 0);
    }
    gex_Event_WaitSome(events, 64, 0);
    gex_Event_WaitAll(events, 64, 0);
    for (int i = 0; i < 64; i++) CHECK(events[i] == GEX_EVENT_INVALID);
    /* An idle queue has room, so none of these may fail. */
    for (int i = 0; i < 32; i++) {
        events[i] = gex_RMA_GetNB(world, &back[i], next, nexts + 4 * i, 4, GEX_FLAG_IMMEDIATE);
        CHECK(events[i] != GEX_EVENT_NO_OP);
    }
    while (gex_Event_TestAll(events, 32, 0)) continue;
    CHECK(!memcmp(words, back, sizeof words) && gex_Event_TestSome(events, 64, 0) == GASNET_OK);
}

/* A refused call moves nothing, and succeeds once the rest are over. */
static void immediate_transfers_happen_or_are_refused(unsigned char *buffer) {
    enum { LEN = 4096 };
    fill(buffer, HALF, me);
    for (size_t at = 0; at < HALF; at += LEN) {
        if (!gex_RMA_PutNBI(world, next, nexts + at, buffer + at, LEN, GEX_EVENT_NOW,
                            GEX_FLAG_IMMEDIATE))
            continue;
        gex_NBI_Wait(GEX_EC_PUT, 0);
        CHECK(at > 0 && !gex_RMA_PutNBI(world, next, nexts + at, buffer + at, LEN, GEX_EVENT_NOW,
                                        GEX_FLAG_IMMEDIATE));
    }
    gex_NBI_Wait(GEX_EC_PUT, 0);
    memset(buffer, 0, HALF);
    for (size_t at = 0; at < HALF; at += LEN) {
        if (!gex_RMA_GetNBI(world, buffer + at, next, nexts + at, LEN, GEX_FLAG_IMMEDIATE))
            continue;
        gex_NBI_Wait(GEX_EC_GET, 0);
        CHECK(at > 0 && !buffer[at] && !buffer[at + 1]);
        CHECK(!gex_RMA_GetNBI(world, buffer + at, next, nexts + at, LEN, GEX_FLAG_IMMEDIATE));
    }
    gex_NBI_Wait(GEX_EC_GET, 0);
    CHECK(is_filled(buffer, HALF, me));
}

void test_rma(void) {
    void *private_buffer = malloc(HALF);
    every_form_moves_its_bytes(private_buffer);
    every_form_moves_its_bytes(mine + HALF);
    values_keep_their_low_bytes();
    arrays_of_events_complete();
    immediate_transfers_happen_or_are_refused(private_buffer);
    free(private_buffer);
}
