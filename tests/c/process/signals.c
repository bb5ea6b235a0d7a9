/* Usage: signals WHO WORK ENDING. A timer interrupts WORK on rank 0 or on all ranks, and its
 * handler ends the process as ENDING says. */
#define _GNU_SOURCE
#include "work.h"

#include <pthread.h>
#include <signal.h>
#include <sys/time.h>
#include <unistd.h>

static const char *work, *ending;

static void say(const char *text) {
    if (write(STDOUT_FILENO, text, strlen(text)) < 0) _exit(99);
}

static void stop(int signal) {
    (void)signal;
    if (IS(ending, "checkpoint") && me == 1) {
        /* Longer than the launcher waits for any other rank of an ended job. */
        sleep(3);
        say("the slow checkpoint is whole\n");
    }
    if (IS(ending, "end_job")) end_job(7);
    if (IS(ending, "abort")) abort();
    if (IS(ending, "finalize")) finalize();
    exit(IS(ending, "exit_3") ? 3 : 0);
}

static void clean_up(void) {
    say("the exit handler runs\n");
    if (IS(ending, "communicate_at_exit")) put(), everything(), barrier();
    finalize();
}

static void *loop(void *unused) {
    for (;;) {
        if (IS(work, "put")) put();
        if (IS(work, "barrier")) barrier();
        if (IS(work, "everything")) everything();
        if (IS(work, "malloc")) {
            void *volatile block = malloc(5000);
            free(block);
        }
    }
    return unused;
}

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    work = argv[2], ending = argv[3];
    start();
    atexit(clean_up);
    printf("unflushed output of rank %d\n", me);
    /* With SA_NODEFER, the signal mask does not show that a handler runs. */
    int flags = IS(ending, "exit_3") ? SA_NODEFER : 0;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = stop, .sa_flags = flags}, NULL);
    pthread_t thread;
    int has_thread = IS(argv[1], "thread");
    barrier();
    if (has_thread) pthread_create(&thread, NULL, loop, NULL);
    if (has_thread) usleep(20 * 1000), pthread_kill(thread, SIGALRM), pthread_join(thread, NULL);
    if (me == 0 || IS(argv[1], "all"))
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 20 * 1000}}, NULL);
    loop(NULL);
}
