/* A histogram that is spread over all PEs, by a program that batches its own messages.
 *
 *   weft cc -O2 histogram.c -o histogram && weft run -n 4 ./histogram [UPDATES]
 *
 * A PE gathers the updates for each owner, and puts a full batch into its mailbox there. Nobody
 * calls a routine that waits: a PE whose last batch has not been taken polls its own mailboxes.
 */
#include <shmem.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { BINS = 1 << 14, BATCH = 1024 }; /* for each PE */

/* One that is not full is its sender's last. */
typedef struct {
    uint32_t count, bins[BATCH];
} Batch;

/* All that a PE keeps for one other. */
typedef struct {
    Batch mailbox, filling;
    long arrived, acknowledged; /* written by the other */
    long taken, sent;
} Channel;

static int me, pes, finished;
static Channel *channels;
static long histogram[BINS];

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

static uint32_t update(int pe, uint64_t number) {
    uint64_t bits = (number * pes + pe + 1) * 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 31) * 0xbf58476d1ce4e5b9;
    return (bits >> 32) * pes * BINS >> 32;
}

static void poll_mailboxes(void) {
    for (int pe = 0; pe < pes; pe++) {
        Channel *channel = &channels[pe];
        if (!shmem_long_test(&channel->arrived, SHMEM_CMP_GT, channel->taken)) continue;
        for (uint32_t i = 0; i < channel->mailbox.count; i++) histogram[channel->mailbox.bins[i]]++;
        finished += channel->mailbox.count < BATCH;
        shmem_long_p(&channels[me].acknowledged, ++channel->taken, pe);
    }
}

static void send_batch(int pe) {
    Channel *channel = &channels[pe];
    while (!shmem_long_test(&channel->acknowledged, SHMEM_CMP_EQ, channel->sent)) poll_mailboxes();
    shmem_put32(&channels[me].mailbox, &channel->filling, 1 + channel->filling.count, pe);
    shmem_fence();
    shmem_long_p(&channels[me].arrived, ++channel->sent, pe);
    channel->filling.count = 0;
}

int main(int argc, char **argv) {
    long updates = argc > 1 ? atol(argv[1]) : 1 << 22;
    shmem_init();
    me = shmem_my_pe(), pes = shmem_n_pes();
    channels = shmem_calloc(pes, sizeof *channels);

    shmem_barrier_all();
    double start = now();
    for (long number = 0; number < updates; number++) {
        uint32_t bin = update(me, number);
        Batch *batch = &channels[bin / BINS].filling;
        batch->bins[batch->count++] = bin % BINS;
        if (batch->count == BATCH) send_batch(bin / BINS);
    }
    for (int pe = 0; pe < pes; pe++) send_batch(pe);
    while (finished < pes) poll_mailboxes();
    shmem_barrier_all();
    double seconds = now() - start;

    for (int pe = 0; pe < pes; pe++) {
        for (long number = 0; number < updates; number++) {
            uint32_t bin = update(pe, number);
            histogram[bin % BINS] -= (int)(bin / BINS) == me;
        }
    }
    for (int bin = 0; bin < BINS; bin++) {
        if (!histogram[bin]) continue;
        fprintf(stderr, "PE %d: bin %d is off by %ld\n", me, bin, histogram[bin]);
        shmem_global_exit(1);
    }

    shmem_barrier_all();
    if (me == 0)
        printf("histogram %.2f ms for %ld updates each, verified\n", 1e3 * seconds, updates);
    shmem_free(channels);
    shmem_finalize();
    return 0;
}
