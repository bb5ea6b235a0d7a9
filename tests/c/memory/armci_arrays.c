/* Large arrays go back to the machine, and the neighbours' mappings of them do not pile up. */
#include "../armci/check.h"
#include "segments.h"

static int mapped_segments(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    int count = 0;
    for (char line[512]; fgets(line, sizeof line, maps);) count += !!strstr(line, "weft-segment");
    fclose(maps);
    return count;
}

int main(void) {
    Array array;
    int memfd, first = 0;
    start();
    for (int round = 0; round < 2; round++) {
        CHECK(!ARMCI_Malloc((void **)array.on, 50 << 20));
        own_segments(&memfd);
        if (round == 0) first = mapped_segments();
        CHECK(mapped_segments() == first);
        CHECK(!ARMCI_PutValueInt(me + round, array.on[next], next));
        ARMCI_Barrier();
        CHECK(*(int *)array.on[me] == previous + round && allocated(memfd) == 50 << 20);
        CHECK(!ARMCI_Free(array.on[me]));
        while (allocated(memfd) > 0) usleep(1000);
        close(memfd);
    }
    return ARMCI_Finalize();
}
