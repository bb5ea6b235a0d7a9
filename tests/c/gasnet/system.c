/* Queries about the client, the job and its nodes. */
#include "families.h"

static void neighbours_and_only_they_share_memory(void) {
    gex_RankInfo_t *neighbours;
    gex_Rank_t count, index, found = 0, nodes, node;
    gex_System_QueryNbrhdInfo(&neighbours, &count, &index);
    CHECK(neighbours[index].gex_jobrank == me);
    gex_System_QueryMyPosition(&nodes, &node, NULL, NULL);
    CHECK(node < nodes && (nodes == 1) == (count == ranks));

    fill(mine, 64, me);
    barrier();
    for (gex_Rank_t rank = 0; rank < ranks; rank++) {
        void *local;
        uintptr_t size;
        CHECK(!gex_EP_QueryBoundSegmentNB(world, rank, NULL, &local, &size, GEX_FLAG_IMMEDIATE));
        int is_neighbour = found < count && neighbours[found].gex_jobrank == rank;
        CHECK(size == SEGMENT && (is_neighbour ? is_filled(local, 64, rank) : !local));
        found += is_neighbour;
    }
    CHECK(found == count);
}

void test_system(void) {
    CHECK(gex_System_QueryJobRank() == me && gex_System_QueryJobSize() == ranks);
    CHECK(!strcmp(gex_Client_QueryName(client), "FAMILIES"));
    CHECK(gex_Client_QueryFlags(client) == GEX_FLAG_USES_GASNET1);
    CHECK(gex_TM_QueryEP(world) == endpoint && gex_EP_QueryClient(endpoint) == client);
    CHECK(!gex_TM_QueryCData(world));
    gex_TM_SetCData(world, &me);
    CHECK(gex_TM_QueryCData(world) == &me && !gex_Client_QueryCData(client));
    CHECK(gasnet_getMaxLocalSegmentSize() >= gasnet_getMaxGlobalSegmentSize());
    CHECK(gasnet_getMaxGlobalSegmentSize() >= SEGMENT);
    CHECK(!strcmp(gasnet_ErrorName(GASNET_ERR_BAD_ARG), "GASNET_ERR_BAD_ARG"));
    CHECK(gasnet_getenv("PATH") == getenv("PATH"));
    neighbours_and_only_they_share_memory();
}
