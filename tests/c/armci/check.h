/* What the ARMCI tests share. */
#include <armci.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MOST_RANKS 16
#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define CHECK(condition)                                                                           \
    ((condition) ? (void)0 : ARMCI_Error(__FILE__ ": not so: " #condition, __LINE__))

/* `next` is on another node for some ranks and on their own for others. */
static int me, ranks, next, previous;

static inline void start(void) {
    CHECK(ARMCI_Init() == 0);
    me = armci_msg_me();
    ranks = armci_msg_nproc();
    next = (me + 1) % ranks;
    previous = (me + ranks - 1) % ranks;
}

typedef struct {
    char *on[MOST_RANKS];
} Array;

/* An array of zeroes that every rank may use at once. */
static inline Array zeroed(long bytes) {
    Array array;
    CHECK(ARMCI_Malloc((void **)array.on, bytes) == 0);
    if (bytes) memset(array.on[me], 0, bytes);
    ARMCI_Barrier();
    return array;
}

static inline void release(Array array) { CHECK(ARMCI_Free(array.on[me]) == 0); }

static inline int below(int limit) {
    static unsigned long state = 88172645463325252UL;
    state ^= state << 13, state ^= state >> 7, state ^= state << 17;
    return (int)((state + me) % limit);
}

static inline int rank_sum(void) { return ranks * (ranks + 1) / 2; }
