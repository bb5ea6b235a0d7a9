/* With no argument, tests every family. With one, ends the job in that way. */
#include "families.h"

#include "atomics.c"
#include "collectives.c"
#include "endings.c"
#include "endpoints.c"
#include "legacy.c"
#include "messages.c"
#include "rma.c"
#include "system.c"
#include "threads.c"
#include "vis.c"

gex_Client_t client;
gex_EP_t endpoint;
gex_TM_t world;
gex_Rank_t me, ranks, next, previous;
unsigned char *mine, *nexts, *previouses;

void barrier(void) { gex_Event_Wait(gex_Coll_BarrierNB(world, 0)); }

void *segment_of(gex_TM_t tm, gex_Rank_t rank) {
    void *address = NULL;
    gex_Event_Wait(gex_EP_QueryBoundSegmentNB(tm, rank, &address, NULL, NULL, 0));
    CHECK(address);
    return address;
}

gex_AM_Index_t add_handler(gex_AM_Fn_t function, gex_Flags_t flags, unsigned arguments) {
    gex_AM_Entry_t entry = {0, function, flags, arguments, NULL, "added"};
    CHECK(gex_EP_RegisterHandlers(endpoint, &entry, 1) == GASNET_OK);
    barrier();
    return entry.gex_index;
}

static unsigned char pattern(size_t at, unsigned seed) { return at + at / 251 + 37 * seed; }

void fill(void *bytes, size_t len, unsigned seed) {
    for (size_t at = 0; at < len; at++) ((unsigned char *)bytes)[at] = pattern(at, seed);
}

int is_filled(const void *bytes, size_t len, unsigned seed) {
    for (size_t at = 0; at < len; at++)
        if (((const unsigned char *)bytes)[at] != pattern(at, seed)) return 0;
    return 1;
}

int main(int argc, char **argv) {
    gex_Segment_t segment;
    CHECK(!gex_Client_Init(&client, &endpoint, &world, "FAMILIES", &argc, &argv,
                           GEX_FLAG_USES_GASNET1));
    me = gex_TM_QueryRank(world), ranks = gex_TM_QuerySize(world);
    next = (me + 1) % ranks, previous = (me + ranks - 1) % ranks;
    CHECK(!gex_Segment_Attach(&segment, world, SEGMENT));
    mine = gex_Segment_QueryAddr(segment);
    nexts = segment_of(world, next), previouses = segment_of(world, previous);
    if (argc > 1) test_ending(argv[1]);

    void (*const families[])(void) = {test_system,      test_rma,     test_messages,
                                      test_endpoints,   test_vis,     test_atomics,
                                      test_collectives, test_threads, test_legacy};
    for (size_t family = 0; family < COUNT(families); family++) {
        families[family]();
        barrier();
    }
    if (me == 0) puts("every family passed");
    barrier();
    gasnet_exit(0);
}
