/* OpenSHMEM in a process with closed streams, a profiler's timer, or tight limits. */
#define _GNU_SOURCE
#include "../shmem/common.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/time.h>

static void start(void) {
    shmem_init();
    find_neighbours();
}

/* Allocates, and passes a word through the block to the next PE. */
static long *usable_block(size_t bytes) {
    long *block = shmem_malloc(bytes);
    CHECK(block);
    for (int i = 0; i < 64; i++) CHECK(block[i] == 0);
    shmem_barrier_all();
    shmem_long_p(&block[64], me + 1, next);
    shmem_barrier_all();
    CHECK(block[0] == 0 && block[64] == previous + 1);
    return block;
}

static atomic_int stop_printing, printed;

static void *print_for_ever(void *unused) {
    while (!stop_printing)
        for (int fd = 0; fd < 3; fd++) printed |= write(fd, "12345678", 8) >= 0;
    return unused;
}

/* The streams are closed `early` or after initialization, and a thread prints to them throughout.
 */
static void with_closed_streams(int early) {
    pthread_t printer;
    int errors = dup(2);
    if (!early) start();
    for (int fd = 0; fd < 3; fd++) close(fd);
    pthread_create(&printer, NULL, print_for_ever, NULL);
    if (early) start();
    for (size_t bytes = 2 * MIB; bytes <= 8 * MIB; bytes *= 2) usable_block(bytes);
    stop_printing = 1;
    pthread_join(printer, NULL);
    int lowest_free[3] = {dup(errors), dup(errors), dup(errors)};
    CHECK(!printed && lowest_free[0] == 0 && lowest_free[1] == 1 && lowest_free[2] == 2);
}
static void closes_streams_first(void) { with_closed_streams(1); }
static void closes_streams_later(void) { with_closed_streams(0); }

static volatile sig_atomic_t ticks;
static void tick(int signal) { ticks += signal == SIGALRM; }

static void under_a_timer(void) {
    struct itimerval hundred_hertz = {{0, 10000}, {0, 10000}};
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = tick}, NULL);
    setitimer(ITIMER_REAL, &hundred_hertz, NULL);
    start();
    usable_block(64 * MIB);
    for (int before = ticks; ticks == before;) pause();
}

/* The last PE alone has the limit. */
static void limit(int resource, rlim_t soft, int also_hard) {
    struct rlimit limit;
    CHECK(!getrlimit(resource, &limit));
    limit = (struct rlimit){soft, also_hard ? soft : limit.rlim_max};
    CHECK(me != npes - 1 || !setrlimit(resource, &limit));
}

static void soft_file_size_limit(void) {
    struct rlimit after;
    start();
    limit(RLIMIT_FSIZE, MIB, 0);
    usable_block(8 * MIB);
    CHECK(!getrlimit(RLIMIT_FSIZE, &after) && (me != npes - 1 || after.rlim_cur == MIB));
}

static void refused_twice(void) {
    CHECK(!shmem_malloc(40 * MIB) && !shmem_calloc(40, MIB));
    usable_block(2 * MIB);
}

static void hard_file_size_limit(void) {
    start();
    limit(RLIMIT_FSIZE, 16 * MIB, 1);
    refused_twice();
}

static void over_the_quota(void) {
    start();
    refused_twice();
}

static void out_of_descriptors(void) {
    int last = -1;
    start();
    long *unvisited = shmem_calloc(1, 2 * MIB);
    limit(RLIMIT_NOFILE, 64, 0);
    for (int fd; me == npes - 1 && (fd = dup(2)) >= 0;) last = fd;
    CHECK(!shmem_malloc(4 * MIB) && !shmem_malloc(4 * MIB));
    /* Memory that was granted stays usable, though its first use takes a descriptor. */
    for (int pe = 0; pe < npes; pe++) shmem_long_atomic_inc(unvisited, pe);
    shmem_barrier_all();
    CHECK(*unvisited == npes && (me != npes - 1 || (dup(2) < 0 && errno == EMFILE)));
    for (int fd = last; fd > last - 4 && fd > 2; fd--) close(fd);
    usable_block(4 * MIB);
}

/* The manual says that the advice keeps the contents. */
static void advises_on_globals(void) {
    static _Alignas(65536) volatile char array[65536];
    start();
    array[0] = 1;
    CHECK(!madvise((void *)array, sizeof array, MADV_DONTNEED) && array[0] == 1);
}

static int run(const char *name) {
    MODE(closes_streams_first);
    MODE(closes_streams_later);
    MODE(under_a_timer);
    MODE(soft_file_size_limit);
    MODE(hard_file_size_limit);
    MODE(over_the_quota);
    MODE(out_of_descriptors);
    MODE(advises_on_globals);
    return 2;
}

int main(int argc, char **argv) {
    int status = argc == 2 ? run(argv[1]) : 2;
    if (!status) shmem_finalize();
    return status;
}
