/* Rank 0 destroys a team between the two halves of its barrier. The barrier still ends, and its
 * result must not land in memory that malloc has handed out again. */
#define GASNET_SEQ
#include <gasnetex.h>
#include <stdlib.h>

enum { BLOCKS = 1000 };

int main(int argc, char **argv) {
    gex_Client_t client;
    gex_EP_t endpoint;
    gex_TM_t world, team;
    volatile long *blocks[BLOCKS];
    gex_Client_Init(&client, &endpoint, &world, "ABANDONED", &argc, &argv, 0);
    gex_TM_Split(&team, world, 0, 0, NULL, 0, GEX_FLAG_TM_NO_SCRATCH);
    int is_first = gex_TM_QueryRank(world) == 0, status = 0;
    if (is_first) {
        gasnet_coll_barrier_notify(team, 7, 0);
        gex_TM_Destroy(team, NULL, 0);
    }
    for (int i = 0; i < BLOCKS; i++) blocks[i] = malloc(16), blocks[i][0] = 0;
    gasnet_coll_barrier(world, 0, 0);
    if (!is_first) status = gasnet_coll_barrier(team, 7, 0);
    gasnet_coll_barrier(world, 0, 0);
    for (int i = 0; i < BLOCKS; i++) status |= blocks[i][0] != 0;
    gasnet_exit(gasnet_coll_barrier(world, status, 0) != GASNET_OK || status);
}
