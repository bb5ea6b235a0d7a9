/* Usage: scenes SCENE [RANK]. Every rank makes 100 puts, and then plays the scene. */
#include <pthread.h>
#include <shmem.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static long word;
static int next;

/* A symbol that would be markup in a page, were it not escaped. */
__attribute__((noinline)) static void puts_words(int count) __asm__("\"<script>alert&puts\"");
static void puts_words(int count) {
    for (int i = 0; i < count; i++) shmem_long_p(&word, i, next);
}

static void *thread(void *unused) {
    puts_words(100);
    return NULL;
}

/* Four threads at a time, five times over. */
static void threads(void) {
    for (int round = 0; round < 5; round++) {
        pthread_t all[4];
        for (int i = 0; i < 4; i++) pthread_create(&all[i], NULL, thread, NULL);
        for (int i = 0; i < 4; i++) pthread_join(all[i], NULL);
    }
}

#define TEN(call) call call call call call call call call call call

int main(int argc, char **argv) {
    int provided;
    shmem_init_thread(SHMEM_THREAD_MULTIPLE, &provided);
    next = (shmem_my_pe() + 1) % shmem_n_pes();
    puts_words(100);
    shmem_barrier_all();
    shmem_barrier_all();
    if (argc < 3 || atoi(argv[2]) == shmem_my_pe()) {
        if (!strcmp(argv[1], "kill")) raise(SIGKILL);
        if (!strcmp(argv[1], "crash")) raise(SIGSEGV);
        if (!strcmp(argv[1], "exit")) shmem_global_exit(3);
        if (!strcmp(argv[1], "hang")) fputs("hanging\n", stderr), pause();
        if (!strcmp(argv[1], "threads")) threads();
        if (!strcmp(argv[1], "many-calls")) puts_words(200000);
        if (!strcmp(argv[1], "many-sites")) {
            TEN(TEN(TEN(shmem_fence(); shmem_quiet();)))
        }
    }
    shmem_barrier_all();
    shmem_finalize();
    return 0;
}
