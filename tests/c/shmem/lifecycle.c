/* Ways to start and to end. The argument names the test. */
#include "common.h"

#include <fcntl.h>
#include <mpp/shmem.h>
#include <pthread.h>
#include <sys/wait.h>

enum { WORDS = 20000 };
static long table[WORDS], flag;
static const char *argument;

static void start(void) {
    shmem_init();
    find_neighbours();
}

static void put_without_waiting(void) {
    for (int i = 0; i < WORDS; i++) shmem_long_p(table + i, i + 1, next);
}

static void check_table(void) {
    for (int i = 0; i < WORDS; i++) CHECK(table[i] == i + 1);
}

static void returns_after_start_pes(void) {
    start_pes(0);
    start_pes(0);
    find_neighbours();
    CHECK(_my_pe() == me && _num_pes() == npes);
    shfree(shrealloc(shmalloc(8), 16));
    shfree(shmemalign(64, 8));
    /* The first PE goes at once, and its memory must outlast it. */
    flag = 7;
    shmem_barrier_all();
    if (me == 0) put_without_waiting();
    if (me == 1) shmem_long_wait_until(table + WORDS - 1, _SHMEM_CMP_EQ, WORDS);
    for (int i = 0; me != 0 && i < 200; i++) CHECK(shmem_long_g(&flag, 0) == 7);
}

static void finalizes_with_puts_pending(void) {
    atexit(check_table);
    start();
    put_without_waiting();
    shmem_finalize();
}

static void finalizes_in_an_exit_handler(void) {
    atexit(check_table);
    atexit(shmem_finalize);
    start();
    put_without_waiting();
}

static void initializes_again(void) {
    int initialized, major, minor;
    char name[SHMEM_MAX_NAME_LEN];
    for (int round = 1; round <= 3; round++) {
        shmem_query_initialized(&initialized);
        CHECK(!initialized);
        start();
        start();
        long *block = shmem_calloc(1, 8);
        shmem_ctx_t ctx;
        CHECK(shmem_ctx_create(0, &ctx) == 0);
        shmem_finalize();
        shmem_query_initialized(&initialized);
        CHECK(initialized && shmem_long_atomic_fetch_inc(block, next) == 0);
        shmem_ctx_long_atomic_inc(ctx, &flag, next);
        shmem_finalize();
        CHECK(flag == round);
    }
    shmem_info_get_version(&major, &minor);
    shmem_info_get_name(name);
    CHECK(major == SHMEM_MAJOR_VERSION && minor == SHMEM_MINOR_VERSION);
    CHECK(!strcmp(name, SHMEM_VENDOR_STRING));
}

/* The PEs need not agree on how many calls are too many. */
static void finalizes_twice(void) {
    atexit(shmem_finalize);
    shmem_finalize();
    for (int round = 0; round < 2; round++) {
        start();
        put_without_waiting();
        for (int i = 0; i < 2 + me; i++) shmem_finalize();
        check_table();
    }
}

static void finalizes_on_one_pe(void) {
    start_pes(0);
    if (shmem_my_pe() == 0) shmem_finalize();
}

static void *count_while_init_runs(void *count) {
    for (long i = 0; i < 3000000; i++) ++*(volatile long *)count;
    return NULL;
}

static void starts_a_thread_first(void) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, count_while_init_runs, &flag) == 0);
    start();
    pthread_join(thread, NULL);
    shmem_barrier_all();
    CHECK(shmem_long_g(&flag, next) == 3000000);
    shmem_finalize();
}

/* The child is the PE, as under a test framework or a wrapper that restarts it. */
static void forks_first(void) {
    int status;
    if (fork() == 0) return finalizes_with_puts_pending();
    CHECK(wait(&status) > 0 && status == 0 && table[0] == 0);
}

/* `argument` is a FIFO. */
static void serves_while_blocked_in_read(void) {
    char byte;
    start();
    int fifo = open(argument, me == 0 ? O_WRONLY : O_RDONLY);
    for (long i = 0; me == 0 && i < 1000; i++) CHECK(shmem_long_atomic_fetch_inc(&flag, 1) == i);
    CHECK(me == 0 ? write(fifo, "", 1) == 1 : read(fifo, &byte, 1) == 1 && flag == 1000);
    shmem_finalize();
}

static void say_goodbye(void) {
    shmem_finalize();
    printf("exit handler of PE %d\n", me);
}

/* PE 0 exits with status `argument`, while the others are busy in every way. */
static void exits_globally(void) {
    static long lock;
    int never[2];
    char line[8];
    atexit(say_goodbye);
    start();
    if (me == 0) shmem_set_lock(&lock);
    printf("unflushed output of PE %d\n", me);
    CHECK(pipe(never) == 0);
    shmem_barrier_all();
    shmem_long_atomic_inc(&flag, 0);
    switch (me) {
    case 0:
        shmem_long_wait_until(&flag, SHMEM_CMP_EQ, npes);
        shmem_global_exit(atoi(argument));
    case 1:
        for (;;) ++*(volatile long *)table;
    case 2:
        shmem_barrier_all();
        break;
    case 3:
        shmem_set_lock(&lock);
        break;
    case 4:
        CHECK(dup2(never[0], 0) == 0 && fgets(line, sizeof line, stdin));
        break;
    default:
        shmem_long_wait_until(&flag, SHMEM_CMP_EQ, -1);
    }
    abort();
}

static void all_exit_globally(void) {
    start();
    shmem_global_exit(10 + me);
}

static void one_pe_fails(void) {
    start();
    if (me == 1) exit(5);
    shmem_long_wait_until(&flag, SHMEM_CMP_EQ, 1);
}

int main(int argc, char **argv) {
    const char *name = argv[1];
    argument = argv[2];
    MODE(returns_after_start_pes);
    MODE(finalizes_with_puts_pending);
    MODE(finalizes_in_an_exit_handler);
    MODE(initializes_again);
    MODE(finalizes_twice);
    MODE(finalizes_on_one_pe);
    MODE(starts_a_thread_first);
    MODE(forks_first);
    MODE(serves_while_blocked_in_read);
    MODE(exits_globally);
    MODE(all_exit_globally);
    MODE(one_pe_fails);
    return 2;
}
