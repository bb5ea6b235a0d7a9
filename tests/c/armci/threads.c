/* Threads that allocate, transfer, reduce and send at once, each in a group of its own. */
#include "armci/check.h"
#include <pthread.h>

enum { THREADS = 3, ROUNDS = 3, ROWS = 40, WIDTH = 60 };

static ARMCI_Group groups[THREADS];
static Array totals;

static void patches(long *far, long value) {
    long one = 1, near[ROWS][WIDTH];
    int count[] = {sizeof near[0], ROWS}, dense = sizeof near[0], sparse = 2 * dense;
    armci_hdl_t handle;
    ARMCI_INIT_HANDLE(&handle);
    for (int i = 0; i < ROWS * WIDTH; i++) near[i / WIDTH][i % WIDTH] = value + i;
    ARMCI_NbPutS(near, &dense, far, &sparse, count, 1, next, &handle);
    ARMCI_Wait(&handle);
    ARMCI_AccS(ARMCI_ACC_LNG, &one, near, &dense, far, &sparse, count, 1, next);
    ARMCI_NbGetS(far, &sparse, near, &dense, count, 1, next, &handle);
    ARMCI_Wait(&handle);
    for (int i = 0; i < ROWS * WIDTH; i++) CHECK(near[i / WIDTH][i % WIDTH] == 2 * (value + i));
}

/* The arrays grow, so segments come and go while other threads use theirs. */
static void *work(void *own) {
    ARMCI_Group *group = own;
    int thread = group - groups, one = 1, word;
    for (int round = 1; round <= ROUNDS; round++) {
        Array array;
        CHECK(ARMCI_Malloc_group((void **)array.on, (round << 20) + thread, group) == 0);
        patches((long *)array.on[next], 1000000L * thread + round);
        ARMCI_Acc(ARMCI_ACC_INT, &one, &one, totals.on[0], sizeof one, 0);
        ARMCI_Free_local(ARMCI_Malloc_local(round << 20));
        armci_msg_snd(thread, &thread, sizeof thread, next);
        armci_msg_rcv(thread, &word, sizeof word, NULL, previous);
        armci_msg_group_igop(&word, 1, "+", group);
        CHECK(word == thread * ranks);
        CHECK(ARMCI_Free_group(array.on[me], group) == 0);
    }
    return NULL;
}

int main(void) {
    int members[MOST_RANKS];
    pthread_t threads[THREADS];
    CHECK(ARMCI_Init_thread(3) == 0);
    start();
    totals = zeroed(sizeof(int));
    for (int rank = 0; rank < ranks; rank++) members[rank] = rank;
    for (int i = 0; i < THREADS; i++) ARMCI_Group_create(ranks, members, &groups[i]);
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, work, &groups[i]);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    ARMCI_Barrier();
    CHECK(ARMCI_GetValueInt(totals.on[0], 0) == ranks * THREADS * ROUNDS);
    ARMCI_Finalize();
    return ARMCI_Finalize();
}
