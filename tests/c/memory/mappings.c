/* gex_Segment_Create over each kind of mapping: it keeps its meaning, or is refused unharmed. */
#define _GNU_SOURCE 1
#include <gasnetex.h>

#include <gasnet_mk.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(c) ((c) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #c), gasnet_exit(99)))
#define RW (PROT_READ | PROT_WRITE)
#define PRIVATE (MAP_PRIVATE | MAP_ANONYMOUS)

static gex_Client_t client;
static gex_EP_t first_endpoint;
static gex_TM_t world;
static size_t page;

static void barrier(void) { gex_Event_Wait(gex_Coll_BarrierNB(world, 0)); }

static char *map(size_t len, int access, int flags, int fd) {
    char *start = mmap(NULL, len, access, flags, fd, 0);
    CHECK(start != MAP_FAILED);
    return start;
}

static int file_of(size_t len) {
    int fd = fileno(tmpfile());
    CHECK(!ftruncate(fd, len));
    return fd;
}

static void refused(void *start, size_t len) {
    gex_Segment_t segment;
    CHECK(gex_Segment_Create(&segment, client, start, len, GEX_MK_HOST, 0) == GASNET_ERR_RESOURCE);
}

/* Whether the kernel gives the mapping at `address` this word of VmFlags. */
static int has_flag(void *address, const char *flag) {
    char line[512];
    unsigned long start, end;
    int inside = 0, found = 0;
    FILE *smaps = fopen("/proc/self/smaps", "r");
    while (fgets(line, sizeof line, smaps))
        if (sscanf(line, "%lx-%lx ", &start, &end) == 2)
            inside = start <= (unsigned long)address && (unsigned long)address < end;
        else if (inside && !strncmp(line, "VmFlags:", 8))
            found = strstr(line, flag) != NULL;
    fclose(smaps);
    return found;
}

/* The child sees the memory as it was, and its writes stay its own. */
static __attribute__((always_inline)) inline void survives_fork(volatile char *memory) {
    int status;
    memory[1] = 5;
    pid_t child = fork();
    if (child == 0) _exit(memory[1]++);
    memory[1] = 7;
    CHECK(waitpid(child, &status, 0) == child && status == 5 << 8 && memory[1] == 7);
}

static gex_TM_t pair;

static gex_Segment_t publish(char *memory, size_t len) {
    gex_Segment_t segment;
    gex_EP_t endpoint;
    memory[len - 1] = 42;
    CHECK(!gex_EP_Create(&endpoint, client, GEX_EP_CAPABILITY_ALL, 0));
    CHECK(!gex_Segment_Create(&segment, client, memory, len, GEX_MK_HOST, 0));
    CHECK(!gex_EP_BindSegment(endpoint, segment, 0));
    CHECK(!gex_EP_PublishBoundSegment(world, &endpoint, 1, 0));
    pair = gex_TM_Pair(first_endpoint, gex_EP_QueryIndex(endpoint));
    return segment;
}

static void receives_a_put(volatile char *memory, size_t len) {
    void *remote;
    gex_Rank_t next = (gex_TM_QueryRank(world) + 1) % gex_TM_QuerySize(world);
    gex_Event_Wait(gex_EP_QueryBoundSegmentNB(pair, next, &remote, NULL, NULL, 0));
    gex_RMA_PutBlockingVal(pair, next, remote, 9, 1, 0);
    barrier();
    CHECK(memory[0] == 9 && memory[len - 1] == 42);
}

static void accepted(char *memory, size_t len, const char *kept_flag) {
    gex_Segment_t segment = publish(memory, len);
    survives_fork(memory);
    receives_a_put(memory, len);
    CHECK(has_flag(memory, kept_flag));
    gex_Segment_Destroy(segment, 0);
    CHECK(memory[0] == 9 && has_flag(memory, kept_flag) && !has_flag(memory, " sh"));
}

/* The frame of fork lies just below the array, and so in the segment's first page. */
static __attribute__((noinline)) void on_the_stack(size_t shift) {
    char array[2 * page + shift];
    gex_Segment_t segment = publish(array, sizeof array);
    survives_fork(array);
    receives_a_put(array, sizeof array);
    gex_Segment_Destroy(segment, 0);
}

static void shared_kinds(void) {
    int fd = file_of(page), id = shmget(IPC_PRIVATE, page, 0600);
    volatile char *one = map(page, RW, MAP_SHARED, fd), *other = map(page, RW, MAP_SHARED, fd);
    refused((char *)one, page);
    one[0] = 1;
    CHECK(other[0] == 1);
    refused(map(page, RW, MAP_SHARED | MAP_ANONYMOUS, -1), page);
    refused(shmat(id, NULL, 0), page);
    CHECK(!shmctl(id, IPC_RMID, NULL));

    gex_Segment_t attached;
    CHECK(!gex_Segment_Attach(&attached, world, page));
    for (gex_Rank_t rank = 0; rank < gex_TM_QuerySize(world); rank++) {
        void *local;
        gex_Event_Wait(gex_EP_QueryBoundSegmentNB(world, rank, NULL, &local, NULL, 0));
        if (local && rank != gex_TM_QueryRank(world)) refused(local, page);
    }
}

static void unusable_kinds(void) {
    char *three = map(3 * page, RW, PRIVATE, -1);
    CHECK(!mprotect(three + page, page, PROT_READ));
    refused(three, 3 * page);
    CHECK(!has_flag(three + page, " wr") && !mprotect(three + page, page, PROT_NONE));
    refused(three, 3 * page);
    CHECK(!munmap(three + page, page));
    refused(three, 3 * page);
    refused(three, 2 * page);
    CHECK(!madvise(three, page, MADV_WIPEONFORK));
    refused(three, page);
    refused(map(2 * page, RW, MAP_PRIVATE, file_of(page)), 2 * page);
}

static void private_kinds(void) {
    char on_disk = 1, *marked = map(2 * page, RW, PRIVATE, -1);
    int fd = file_of(2 * page);
    accepted(map(2 * page, RW, MAP_PRIVATE, fd), 2 * page, " wr");
    CHECK(pread(fd, &on_disk, 1, 0) == 1 && on_disk == 0);
    accepted(map(page, RW | PROT_EXEC, PRIVATE, -1), page, " ex");
    accepted(map(page, RW, PRIVATE | MAP_LOCKED, -1), page, " lo");
    CHECK(!madvise(marked, page, MADV_DONTDUMP));
    accepted(marked, 2 * page, " dd");
    accepted(malloc(100), 100, " wr");
    for (size_t shift = 0; shift < page; shift += page / 4) on_the_stack(shift);
}

/* Three ranges that share pages become one segment. The middle one goes first, and other memory
 * takes its place. */
static void neighbours_outlive_a_range(void) {
    const size_t inner = 16 * page, len = inner + 2 * page;
    char *first = map(len + 2 * page, RW, PRIVATE, -1), *middle = first + 2 * page;
    char *last = middle + inner + page / 2;
    gex_Segment_t before, between, after;
    CHECK(!gex_Segment_Create(&before, client, first, page + page / 2, GEX_MK_HOST, 0));
    CHECK(!gex_Segment_Create(&between, client, middle - page / 2, inner + page, GEX_MK_HOST, 0));
    first[0] = 3, middle[0] = 4;
    after = publish(last, page);
    gex_Segment_Destroy(between, 0);
    CHECK(middle[0] == 4 && !has_flag(middle, " sh") && has_flag(first, " sh"));

    /* The same range again, as when malloc returns the same block. */
    gex_TM_t pair_of_after = pair;
    middle[0] = 0, middle[page] = 5;
    between = publish(middle - page / 2, inner + page);
    CHECK(middle[0] == 0 && middle[page] == 5 && has_flag(middle, " sh"));
    receives_a_put(middle - page / 2, inner + page);
    survives_fork(middle);
    gex_Segment_Destroy(between, 0);
    pair = pair_of_after;

    CHECK(!munmap(middle, inner));
    survives_fork(last);
    receives_a_put(last, page);

    CHECK(mmap(middle, inner, RW, PRIVATE | MAP_FIXED, -1, 0) == middle);
    memset(middle, 6, inner);
    char *landing = map(inner, RW, PRIVATE, -1);
    gex_Segment_t target = publish(landing, inner);
    void *remote;
    gex_Rank_t next = (gex_TM_QueryRank(world) + 1) % gex_TM_QuerySize(world);
    gex_Event_Wait(gex_EP_QueryBoundSegmentNB(pair, next, &remote, NULL, NULL, 0));
    gex_RMA_PutBlocking(pair, next, remote, middle, inner, 0);
    barrier();
    CHECK(!memcmp(landing, middle, inner));
    gex_Segment_Destroy(target, 0), gex_Segment_Destroy(after, 0), gex_Segment_Destroy(before, 0);
    CHECK(first[0] == 3 && middle[0] == 6 && last[0] == 9 && !has_flag(last, " sh"));
}

static void huge_pages(void) {
    const size_t huge = 2 << 20;
    char *memory = map(huge, RW, PRIVATE | MAP_HUGETLB, -1);
    refused(memory, page);
    accepted(memory, huge, " wr");
}

static void over_the_quota(void) {
    refused(NULL, 40 << 20);
    refused(NULL, 40 << 20);
    accepted(map(page, RW, PRIVATE, -1), page, " wr");
}

int main(int argc, char **argv) {
    page = sysconf(_SC_PAGESIZE);
    gex_Client_Init(&client, &first_endpoint, &world, "MAPPINGS", &argc, &argv, 0);
    if (argc == 1)
        shared_kinds(), unusable_kinds(), private_kinds(), neighbours_outlive_a_range();
    else
        strcmp(argv[1], "huge_pages") ? over_the_quota() : huge_pages();
    barrier();
    return 0;
}
