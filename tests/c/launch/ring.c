/* Passes a value round the ranks, to show that they are one job.
 *
 * Each argument is a step. With no arguments, the steps are "init ring finalize". */
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weft.h>

static void require(int holds, const char *what) {
    if (holds) return;
    fprintf(stderr, "wrong: %s\n", what);
    exit(1);
}

static void ring(void) {
    static int from_left = -1;
    int me = shmem_my_pe(), size = shmem_n_pes();
    shmem_int_p(&from_left, me, (me + 1) % size);
    shmem_barrier_all();
    require(from_left == (me + size - 1) % size, "the value from the left");
    printf("rank %d of %d\n", me, size);
    fflush(stdout);
}

/* Rank 0 of two prints a new ticket, and rank 1 finds it in the environment. */
static void join(int rank) {
    char ticket[WEFT_TICKET_SIZE];
    if (rank == 0) {
        require(weft_new_ticket(ticket) == 0, "a new ticket");
        puts(ticket);
        fflush(stdout);
    }
    require(weft_join(rank == 0 ? ticket : getenv("TICKET"), rank, 2) == 0, "joining");
}

static void take(const char *step) {
    if (!strcmp(step, "init")) return shmem_init();
    if (!strcmp(step, "ring")) return ring();
    if (!strcmp(step, "finalize")) return shmem_finalize();
    if (!strncmp(step, "join-as-", 8)) return join(atoi(step + 8));
    if (!strncmp(step, "rank-1-exits-", 13)) {
        printf("rank %d was here\n", shmem_my_pe());
        shmem_barrier_all();
        if (shmem_my_pe() == 1) shmem_global_exit(atoi(step + 13));
        return shmem_barrier_all();
    }
    require(0, step);
}

int main(int argc, char **argv) {
    static char *usual[] = {NULL, "init", "ring", "finalize", NULL};
    for (char **step = (argc > 1 ? argv : usual) + 1; *step; step++) take(*step);
    return 0;
}
