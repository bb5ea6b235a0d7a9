/* Allocation. Usage: memory ARRAYS */
#include "armci/check.h"
#include <sys/mman.h>
#include <unistd.h>

static long size_of(int array, int rank) {
    return (array + rank) % 5 ? 8 + (array * 7919L + rank * 104729L) % 6000 : 0;
}

static int mappings(void) {
    int lines = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    for (int c; (c = getc(maps)) != EOF;) lines += c == '\n';
    fclose(maps);
    return lines;
}

static void make(Array *array, int number) {
    CHECK(ARMCI_Malloc((void **)array->on, size_of(number, me)) == 0);
    for (int rank = 0; rank < ranks; rank++) CHECK(!array->on[rank] == !size_of(number, rank));
    long size = size_of(number, next);
    if (size) ARMCI_PutValueInt(number, array->on[next], next);
    if (size) ARMCI_PutValueInt(number, array->on[next] + size - 4, next);
}

static void check_and_free(Array *array, int number) {
    long size = size_of(number, me);
    ARMCI_Barrier();
    CHECK(!size || memcmp(array->on[me], &number, 4) == 0);
    CHECK(!size || memcmp(array->on[me] + size - 4, &number, 4) == 0);
    release(*array);
}

/* Sizes are unequal and some are 0, and arrays go and come in a scattered order. */
static void many_arrays(int count) {
    Array *arrays = calloc(count, sizeof *arrays);
    int before = mappings();
    for (int i = 0; i < count; i++) make(&arrays[i], i);
    CHECK(mappings() < before + 100);
    for (int i = 0; i < count; i++) {
        int number = i * 37 % count;
        check_and_free(&arrays[number], number);
        if (number % 4 == 0) make(&arrays[number], number);
    }
    for (int i = 0; i < count; i += 4) check_and_free(&arrays[i], i);
    free(arrays);
    release(zeroed(0));
}

/* An address is the owner's own, and a neighbour can load and store there too. */
static void neighbours_share_addresses(void) {
    Array array, told;
    CHECK(ARMCI_Malloc_memdev((void **)array.on, MOST_RANKS, "any") == 0);
    told.on[me] = array.on[me];
    armci_exchange_address((void **)told.on, ranks);
    for (int rank = 0; rank < ranks; rank++) {
        CHECK(told.on[rank] == array.on[rank]);
        if (ARMCI_Same_node(rank)) array.on[rank][me] = 1 + me;
    }
    ARMCI_Barrier();
    for (int rank = 0; rank < ranks; rank++)
        CHECK(!ARMCI_Same_node(rank) || array.on[me][rank] == 1 + rank);
    CHECK(ARMCI_Free_memdev(array.on[me]) == 0);
}

enum { UNMAPPED = -1, ABSENT, RESIDENT };

static int page_at(char *address) {
    unsigned char state;
    return mincore((void *)((size_t)address & -getpagesize()), 1, &state) ? UNMAPPED : state & 1;
}

/* A large array goes back to the system, and its neighbours unmap it when the heap next grows. */
static void freed_memory_is_returned(void) {
    Array old = zeroed(me == 0 ? 48 << 20 : 0);
    release(old);
    Array larger = zeroed(me == 0 ? 50 << 20 : 0);
    CHECK(page_at(old.on[0]) == UNMAPPED);
    CHECK(page_at(larger.on[0]) == (ARMCI_Same_node(0) ? RESIDENT : UNMAPPED));
    CHECK(ARMCI_GetValueInt(larger.on[0] + (50 << 20) - 4, 0) == 0);
    release(larger);

    /* Its pages go even if the next array is a group's, of which a neighbour knows nothing. */
    ARMCI_Group alone;
    ARMCI_Group_create(1, &me, &alone);
    char *largest;
    CHECK(ARMCI_Malloc_group_memdev((void **)&largest, me == 0 ? 15 << 20 : 0, &alone, "any") == 0);
    ARMCI_Barrier();
    while (page_at(larger.on[0]) == RESIDENT) usleep(1000);
    ARMCI_Free_group(largest, &alone);
}

static void no_room_fails_everywhere(void) {
    Array array;
    memset(&array, 1, sizeof array);
    CHECK(ARMCI_Malloc((void **)array.on, me == 1 ? 1L << 44 : 8) != 0);
    for (int rank = 0; rank < ranks; rank++) CHECK(array.on[rank] == NULL);
    CHECK(ARMCI_Malloc_local(1L << 62) == NULL);
    release(zeroed(8));
}

int main(int argc, char **argv) {
    start();
    many_arrays(atoi(argv[argc - 1]));
    neighbours_share_addresses();
    freed_memory_is_returned();
    no_room_fails_everywhere();
    char *survivor = strcpy(ARMCI_Malloc_local(5), "kept");
    ARMCI_Finalize();
    return strcmp(survivor, "kept") || ARMCI_Free_local(survivor);
}
