/* Rank 2 is late for every barrier, and rank 1 is everybody's target. The argument names the API.
 * The suite finds the line of a call by the comment after it. */
#include <armci.h>
#include <gasnet.h>
#include <gasnet_coll.h>
#include <gasnet_ratomic.h>
#include <shmem.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { LATE = 2, HOT = 1, ROUNDS = 2, WORDS = 50, BLOCKS = 10, BLOCK = 4096, MOST_RANKS = 64 };

static char block[BLOCK];

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

/* Takes longer than all before it, so that it stands out on a machine of any speed. */
static void compute(int me, double start) {
    if (me == LATE) usleep(1e6 * (0.05 + now() - start));
}

static void openshmem(void) {
    shmem_init();
    double start = now();
    int me = shmem_my_pe(), next = (me + 1) % shmem_n_pes();
    long *heap = shmem_calloc(2, BLOCK);
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < WORDS; i++) shmem_long_p(heap, i, next); /* shmem word */
        for (int i = 0; i < BLOCKS; i++)
            shmem_putmem(heap + 2, block, BLOCK, HOT); /* shmem block */
        shmem_long_atomic_fetch_inc(heap + 1, me);     /* shmem atomic */
        compute(me, start);
        shmem_barrier_all(); /* shmem barrier */
    }
    shmem_finalize();
}

static void gasnet(void) {
    gex_Client_t client;
    gex_EP_t endpoint;
    gex_TM_t tm;
    gex_Segment_t segment;
    gex_AD_t domain;
    void *nexts, *hots, *own;
    uint64_t earlier;
    gex_Client_Init(&client, &endpoint, &tm, "PLANTED", NULL, NULL, 0);
    double start = now();
    int me = gex_TM_QueryRank(tm), next = (me + 1) % gex_TM_QuerySize(tm);
    gex_Segment_Attach(&segment, tm, 1 << 16);
    gex_AD_Create(&domain, tm, GEX_DT_U64, GEX_OP_FINC, 0);
    gex_Event_Wait(gex_EP_QueryBoundSegmentNB(tm, next, &nexts, NULL, NULL, 0));
    gex_Event_Wait(gex_EP_QueryBoundSegmentNB(tm, HOT, &hots, NULL, NULL, 0));
    own = (char *)gex_Segment_QueryAddr(segment) + BLOCK;
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < WORDS; i++)
            gex_RMA_PutNBIVal(tm, next, nexts, i, 8, 0); /* gasnet word */
        for (int i = 0; i < BLOCKS; i++)
            gex_RMA_GetBlocking(tm, block, HOT, hots, BLOCK, 0);           /* gasnet block */
        gex_AD_OpNBI_U64(domain, &earlier, me, own, GEX_OP_FINC, 0, 0, 0); /* gasnet atomic */
        gex_NBI_Wait(GEX_EC_ALL, 0);
        compute(me, start);
        gex_Event_Wait(gex_Coll_BarrierNB(tm, 0)); /* gasnet barrier */
    }
    gasnet_exit(0);
}

static void armci(void) {
    long *at[MOST_RANKS], one = 1, earlier;
    ARMCI_Init();
    double start = now();
    int me = armci_msg_me(), next = (me + 1) % armci_msg_nproc();
    ARMCI_Malloc((void **)at, 2 * BLOCK);
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < WORDS; i++) ARMCI_PutValueLong(i, at[next], next); /* armci word */
        for (int i = 0; i < BLOCKS; i++)
            ARMCI_Acc(ARMCI_ACC_LNG, &one, block, at[HOT] + 2, BLOCK, HOT); /* armci block */
        ARMCI_Rmw(ARMCI_FETCH_AND_ADD_LONG, &earlier, at[me] + 1, 1, me);   /* armci atomic */
        compute(me, start);
        ARMCI_Barrier(); /* armci barrier */
    }
    ARMCI_Finalize();
}

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "shmem")) openshmem();
    if (!strcmp(argv[1], "gasnet")) gasnet();
    if (!strcmp(argv[1], "armci")) armci();
    return 0;
}
