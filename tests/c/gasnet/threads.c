/* Threads that send, poll and wait at once, with a handler-safe lock between them. */
#include "families.h"

enum { THREADS = 3, ROUNDS = 100 };
static gex_HSL_t lock = GEX_HSL_INITIALIZER;
static gex_AM_Index_t on_request, on_reply;
static gasnett_atomic_t replies[THREADS];
static int guarded;

static void count_under_lock(void) {
    gex_HSL_Lock(&lock);
    guarded++;
    gex_HSL_Unlock(&lock);
}

static void request(gex_Token_t token, int thread) {
    count_under_lock();
    gex_AM_ReplyShort1(token, on_reply, 0, thread);
}

static void reply(gex_Token_t token, int thread) {
    (void)token;
    gasnett_atomic_increment(&replies[thread], GASNETT_ATOMIC_REL);
}

static void *work(void *argument) {
    size_t thread = (size_t)argument;
    for (uint32_t round = 1; round <= ROUNDS; round++) {
        uint32_t back;
        gex_AM_RequestShort1(world, next, on_request, 0, thread);
        gex_RMA_PutNBIVal(world, next, nexts + 4 * thread, round, 4, 0);
        count_under_lock();
        gex_NBI_Wait(GEX_EC_PUT, 0);
        gex_RMA_GetNBI(world, &back, next, nexts + 4 * thread, 4, 0);
        gex_NBI_Wait(GEX_EC_GET, 0);
        CHECK(back == round);
        if (round % 10 == 0) GASNET_BLOCKUNTIL(gasnett_atomic_read(&replies[thread], 0) == round);
    }
    return NULL;
}

void test_threads(void) {
    pthread_t threads[THREADS];
    on_reply = add_handler((gex_AM_Fn_t)reply, GEX_FLAG_AM_SHORT | GEX_FLAG_AM_REPLY, 1);
    on_request = add_handler((gex_AM_Fn_t)request, GEX_FLAG_AM_SHORT | GEX_FLAG_AM_REQUEST, 1);
    for (size_t i = 0; i < THREADS; i++) CHECK(!pthread_create(&threads[i], NULL, work, (void *)i));
    for (size_t i = 1; i < THREADS; i++) pthread_join(threads[i], NULL);
    barrier();
    pthread_join(threads[0], NULL);
    barrier();
    CHECK(guarded == 2 * THREADS * ROUNDS);
    CHECK(gex_HSL_Trylock(&lock) == GASNET_OK && gex_HSL_Trylock(&lock) == GASNET_ERR_NOT_READY);
    gex_HSL_Unlock(&lock);
}
