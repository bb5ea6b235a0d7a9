/* Usage: threads HOW. What Weft's own threads must not do to a process. */
#define _GNU_SOURCE
#include "work.h"

#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

static pthread_t main_thread;

static void last(void) { printf("rank %d ran its exit handler\n", me); }

static void *outlive_main(void *unused) {
    pthread_join(main_thread, NULL);
    for (int round = 0; round < 20; round++) put(), barrier(), usleep(2000);
    printf("rank %d outlived main\n", me);
    return unused;
}

static void *only_start(void *unused) {
    start();
    return unused;
}

/* Only a thread of Weft's could take a signal that the program's one thread blocks. */
static void keeps_blocked_signals(void) {
    sigset_t set;
    int taken;
    sigemptyset(&set), sigaddset(&set, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &set, NULL);
    kill(getpid(), SIGUSR1);
    barrier();
    if (sigwait(&set, &taken) || taken != SIGUSR1) exit(4);
}

static void child_leaves_the_job_alone(void) {
    int status;
    pid_t child = fork();
    if (!child) pthread_exit(NULL);
    if (waitpid(child, &status, 0) != child || status) exit(5);
    barrier();
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    pthread_t thread;
    main_thread = pthread_self();
    if (IS(argv[1], "started_by_a_thread")) {
        pthread_create(&thread, NULL, only_start, NULL), pthread_join(thread, NULL);
        usleep(50 * 1000);
    } else {
        start();
    }
    keeps_blocked_signals();
    child_leaves_the_job_alone();
    atexit(last);
    if (IS(argv[1], "finalized"))
        finalize();
    else
        pthread_create(&thread, NULL, outlive_main, NULL);
    pthread_exit(NULL);
}
