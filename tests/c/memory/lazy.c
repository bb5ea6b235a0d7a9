/* A large static array and GASNet's largest segment have pages only where they are touched, unless
 * the argument is "committed". */
#include "../shmem/common.h"
#include "segments.h"

#include <gasnetex.h>
#include <sys/mman.h>
#include <sys/wait.h>

static char table[40 * MIB], early[MIB];

__attribute__((constructor(101))) static void before_main(void) { early[MIB / 2] = 3; }

static size_t resident(void *start, size_t len) {
    unsigned char *pages = malloc(len / getpagesize());
    size_t count = 0;
    CHECK(mincore(start, len, pages) == 0);
    for (size_t at = 0; at < len / getpagesize(); at++) count += pages[at] & 1;
    return count * getpagesize();
}

int main(int argc, char **argv) {
    int is_committed = argc > 1 && !strcmp(argv[1], "committed"), status;
    shmem_init();
    find_neighbours();
    shmem_char_p(&table[30 * MIB], 1, next);
    shmem_barrier_all();
    if (fork() == 0) _exit(table[30 * MIB] != 1 || table[10 * MIB] != 0);
    CHECK(wait(&status) > 0 && status == 0 && early[MIB / 2] == 3);
    CHECK(is_committed ? own_segments(NULL) > sizeof table : own_segments(NULL) < 8 * MIB);

    gex_Client_t client;
    gex_EP_t endpoint;
    gex_TM_t team;
    gex_Segment_t segment;
    gex_Client_Init(&client, &endpoint, &team, "LAZY", &argc, &argv, 0);
    size_t len = gasnet_getMaxLocalSegmentSize();
    CHECK(gex_Segment_Attach(&segment, team, len) == GASNET_OK);
    char *own = gex_Segment_QueryAddr(segment), *theirs;
    gex_Event_Wait(gex_EP_QueryBoundSegmentNB(team, next, (void **)&theirs, NULL, NULL, 0));
    gex_RMA_PutBlockingVal(team, next, theirs + len - 1, 9, 1, 0);
    shmem_barrier_all();
    CHECK(own[len - 1] == 9);
    CHECK(is_committed ? resident(own, len) == len : resident(own, len) < 8 * MIB);
    shmem_finalize();
    return 0;
}
