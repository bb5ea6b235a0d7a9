/* OpenSHMEM, GASNet and ARMCI in one short job: transfers, atomics, collectives, active messages
 * and locks. It is compiled with each release's headers, so it uses only what the first one has. */
#include <armci.h>
#include <gasnet.h>
#include <gasnet_coll.h>
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                                           \
    ((condition) ? (void)0                                                                         \
                 : (fprintf(stderr, "rank %d, line %d: %s\n", me, __LINE__, #condition), abort()))

/* BULK longs exceed a record, so they move between segments directly. */
enum { BULK = 5000, ROUNDS = 3, MOST_RANKS = 8 };

static int me, ranks, next, previous;
static long rank_sum, outgoing[BULK], incoming[BULK];

static void fill(long *words, int rank) {
    for (int i = 0; i < BULK; i++) words[i] = (rank + 1L) * i;
}

static int holds_multiples(const long *words, int count, long factor) {
    for (int i = 0; i < count; i++)
        if (words[i] != factor * i) return 0;
    return 1;
}

static void openshmem(void) {
    static long counter, locked, lock;
    static uint64_t arrived;
    long *heap = shmem_calloc(BULK, sizeof(long));
    shmem_long_put_signal(heap, outgoing, BULK, &arrived, 1, SHMEM_SIGNAL_SET, next);
    shmem_signal_wait_until(&arrived, SHMEM_CMP_EQ, 1);
    CHECK(holds_multiples(heap, BULK, previous + 1));
    shmem_long_get(incoming, heap, BULK, next);
    CHECK(holds_multiples(incoming, BULK, me + 1));

    for (int round = 0; round < ROUNDS; round++) {
        shmem_long_atomic_fetch_add(&counter, me + 1, ranks - 1);
        shmem_set_lock(&lock);
        shmem_long_p(&locked, shmem_long_g(&locked, 0) + 1, 0);
        shmem_clear_lock(&lock);
    }
    shmem_barrier_all();
    CHECK(shmem_long_g(&counter, ranks - 1) == ROUNDS * rank_sum);
    CHECK(shmem_long_g(&locked, 0) == ROUNDS * ranks);

    for (int count = 2; count <= BULK; count *= 50) {
        shmem_long_sum_reduce(SHMEM_TEAM_WORLD, heap, outgoing, count);
        CHECK(holds_multiples(heap, count, rank_sum));
        shmem_barrier_all();
        shmem_long_broadcast(SHMEM_TEAM_WORLD, heap, outgoing, count, ranks - 1);
        CHECK(holds_multiples(heap, count, ranks));
        shmem_barrier_all();
    }
    shmem_team_t others;
    CHECK(!shmem_team_split_strided(SHMEM_TEAM_WORLD, 1, 1, ranks - 1, NULL, 0, &others));
    if (me != 0) {
        shmem_long_fcollect(others, heap, outgoing + 1, 1);
        for (int i = 0; i < ranks - 1; i++) CHECK(heap[i] == i + 2);
        shmem_team_destroy(others);
    }
    shmem_free(heap);
}

enum { ON_REQUEST = 200, ON_REPLY };
static int replies;

static void on_request(gex_Token_t token, void *payload, size_t len, int source) {
    CHECK(holds_multiples(payload, len / sizeof(long), source + 1));
    gex_AM_ReplyShort1(token, ON_REPLY, 0, source);
}

static void on_reply(gex_Token_t token, int source) {
    CHECK(source == me);
    replies++;
}

static void gasnet(gex_EP_t endpoint, gex_TM_t world) {
    gex_AM_Entry_t handlers[] = {
        {ON_REQUEST, (gex_AM_Fn_t)on_request, GEX_FLAG_AM_MEDLONG | GEX_FLAG_AM_REQUEST, 1},
        {ON_REPLY, (gex_AM_Fn_t)on_reply, GEX_FLAG_AM_SHORT | GEX_FLAG_AM_REPLY, 1},
    };
    gex_Segment_t segment;
    void *remote;
    CHECK(!gex_EP_RegisterHandlers(endpoint, handlers, 2));
    CHECK(!gex_Segment_Attach(&segment, world, 1 << 20));
    gex_Event_Wait(gex_EP_QueryBoundSegmentNB(world, next, &remote, NULL, NULL, 0));
    gex_Event_Wait(gex_Coll_BarrierNB(world, 0));

    /* Enough to fill each target's window, so that credit has to come back. */
    int requests = 1;
    gex_AM_RequestLong1(world, next, ON_REQUEST, outgoing, sizeof outgoing, remote, GEX_EVENT_NOW,
                        0, me);
    for (int round = 0; round < 24; round++)
        for (int target = 0; target < ranks; target++, requests++)
            gex_AM_RequestMedium1(world, target, ON_REQUEST, outgoing, round % 2 ? 8 : 15000,
                                  GEX_EVENT_NOW, 0, me);
    GASNET_BLOCKUNTIL(replies == requests);
    gex_RMA_GetBlocking(world, incoming, next, remote, sizeof incoming, 0);
    CHECK(holds_multiples(incoming, BULK, me + 1));

    gex_Event_Wait(gex_Coll_ReduceToAllNB(world, incoming, outgoing, GEX_DT_I64, sizeof(long), 9,
                                          GEX_OP_ADD, NULL, NULL, 0));
    CHECK(holds_multiples(incoming, 9, rank_sum));
    gex_Event_Wait(gex_Coll_BarrierNB(world, 0));
}

static void armci(void) {
    long *arrays[MOST_RANKS], one = 1, sum = me + 1;
    CHECK(!ARMCI_Malloc((void **)arrays, sizeof outgoing + sizeof(long)));
    memset(arrays[me], 0, sizeof outgoing + sizeof(long));
    CHECK(!ARMCI_Create_mutexes(1));
    ARMCI_Barrier();
    for (int round = 0; round < ROUNDS; round++) {
        ARMCI_Acc(ARMCI_ACC_LNG, &one, outgoing, arrays[0], sizeof outgoing, 0);
        ARMCI_Lock(0, ranks - 1);
        ARMCI_PutValueLong(ARMCI_GetValueLong(arrays[0] + BULK, 0) + 1, arrays[0] + BULK, 0);
        ARMCI_Fence(0);
        ARMCI_Unlock(0, ranks - 1);
    }
    ARMCI_Barrier();
    ARMCI_Get(arrays[0], incoming, sizeof incoming, 0);
    CHECK(holds_multiples(incoming, BULK, ROUNDS * rank_sum));
    CHECK(ARMCI_GetValueLong(arrays[0] + BULK, 0) == ROUNDS * ranks);
    armci_msg_lgop(&sum, 1, "+");
    CHECK(sum == rank_sum);
    CHECK(!ARMCI_Destroy_mutexes() && !ARMCI_Free(arrays[me]));
}

int main(int argc, char **argv) {
    gex_Client_t client;
    gex_EP_t endpoint;
    gex_TM_t world;
    shmem_init();
    me = shmem_my_pe(), ranks = shmem_n_pes();
    next = (me + 1) % ranks, previous = (me + ranks - 1) % ranks;
    rank_sum = ranks * (ranks + 1) / 2;
    fill(outgoing, me);
    CHECK(ranks <= MOST_RANKS && !ARMCI_Init());
    CHECK(!gex_Client_Init(&client, &endpoint, &world, "THREE_APIS", &argc, &argv, 0));
    openshmem();
    armci();
    gasnet(endpoint, world);
    CHECK(!ARMCI_Finalize());
    shmem_finalize();
    printf("rank %d passed\n", me);
    return 0;
}
