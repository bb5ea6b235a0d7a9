/* GASNet-1's names, beside GASNet-EX in one program. */
#include "families.h"

void test_legacy(void) {
    gasnet_seginfo_t segments[ranks];
    gasnet_nodeinfo_t nodes[ranks];
    gex_TM_t tm;
    gasnet_QueryGexObjects(NULL, NULL, &tm, NULL);
    CHECK(tm == world && gasnet_mynode() == me);
    CHECK(!gasnet_getSegmentInfo(segments, ranks) && !gasnet_getNodeInfo(nodes, ranks));
    CHECK(segments[next].addr == nexts && segments[next].size == SEGMENT);

    gasnet_memset(next, nexts, 0x5a, 70000);
    gasnet_put_nbi_val(next, nexts, me, 4);
    gasnet_wait_syncnbi_puts();
    CHECK(gasnet_get_val(next, nexts + 69998, 2) == 0x5a5a);
    CHECK(gasnet_wait_syncnb_valget(gasnet_get_nb_val(next, nexts, 4)) == me);
    if (nodes[next].supernode == nodes[me].supernode)
        CHECK(*(gex_Rank_t *)((uintptr_t)nexts + nodes[next].offset) == me);
}
