/* A random checker of remote memory against a model. Usage: PROGRAM SEED ROUNDS
 *
 * Each rank has a lane in every rank's memory that no other writes, and keeps a private model of
 * it. It runs random operations on its lanes, most of which overlap the one before, and orders them
 * by the weakest means that the API allows. Every fetch must agree with the model, and so must a
 * lane when its owner sees a signal. The file that includes this supplies the API. */
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST = 1 << 20, LANE = 3 * LONGEST / 2, POOL = 4 * LONGEST };
enum { MOST_RANKS = 16, MOST_PENDING = 64, OPERATIONS_IN_ROUND = 40 };

typedef enum { PUT, GET, ADD, FETCH_ADD, PUT_SIGNAL } Kind;

/* `count` blocks that are packed at `local`, and `stride` bytes apart in the lane. */
typedef struct {
    Kind kind;
    int target, context;
    bool is_blocking, is_fenced;
    size_t offset, block, count, stride;
    unsigned char *local, *expected;
    uint64_t signal;
} Operation;

/* What puts one operation after another. */
typedef enum { NOTHING, FENCE, COMPLETION } Order;

/* Changes an operation into one that the API has. */
static void adapt(Operation *);
static void start(const Operation *);
static Order order(const Operation *earlier, const Operation *later);
static void fence(int context);
static void complete(int context, int target);
static void barrier(void);
/* Waits for a signal, and returns what `checksum` gave for the origin's lane as soon as it came. */
static uint64_t await_signal(int origin, uint64_t *signal);

/* The API's file sets these. `lanes` has the start of each rank's lanes. */
static int me, ranks, contexts = 1;
static unsigned char *lanes[MOST_RANKS], *registered_pool;

static unsigned char *models[MOST_RANKS], *private_pool;
static Operation pending[MOST_PENDING];
static size_t pending_count, pool_used, started;
static uint64_t seed, state;

#define CHECK(condition) ((condition) ? (void)0 : fail(#condition))

static void fail(const char *condition) {
    fprintf(stderr, "rank %d, seed %lu, after %zu operations: %s does not hold\n", me,
            (unsigned long)seed, started, condition);
    abort();
}

static uint64_t random_word(void) {
    uint64_t word = state += 0x9e3779b97f4a7c15;
    word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9;
    return word ^ word >> 27;
}

static size_t below(size_t limit) { return random_word() % limit; }

/* Every order of magnitude is as likely as any other. */
static size_t length_up_to(size_t limit) {
    size_t ceiling = limit >> below(64 - __builtin_clzl(limit));
    return ceiling - below((ceiling + 1) / 2);
}

static unsigned char *lane(int target, int origin) { return lanes[target] + (size_t)origin * LANE; }
static unsigned char *remote(const Operation *op) { return lane(op->target, me) + op->offset; }
static size_t bytes(const Operation *op) { return op->block * op->count; }
static size_t extent(const Operation *op) { return (op->count - 1) * op->stride + op->block; }

/* Reads a sample from the end backwards, so that it is over before a late stripe can arrive. */
static uint64_t checksum(const unsigned char *from) {
    uint64_t sum = 0;
    for (long at = LANE - 1; at >= 0; at -= 1021) sum = sum * 31 + from[at];
    return sum % INT32_MAX + 1;
}

static Operation choose(Kind kind, int target) {
    static size_t last_end[MOST_RANKS];
    Operation op = {.kind = kind, .target = target, .count = 1};
    op.context = below(4) ? 0 : below(contexts);
    op.is_blocking = below(2);
    op.block = length_up_to(kind == ADD ? LONGEST / 16 : LONGEST);
    if (kind <= ADD && !below(4)) {
        op.block = length_up_to(LONGEST / 32);
        op.count = length_up_to(LONGEST / 8 / (op.block + 8));
    }
    bool has_words = kind == ADD || kind == FETCH_ADD;
    if (has_words) op.block = kind == ADD ? (op.block + 7) / 8 * 8 : 8;
    op.stride = op.block + 8 * below(3);
    adapt(&op);
    /* What arrives last of an operation is what the next is most likely to pass. */
    size_t back = length_up_to(extent(&op)), end = last_end[target];
    op.offset = below(4) && end >= back ? end - back : below(LANE);
    if (op.offset > LANE - extent(&op)) op.offset = LANE - extent(&op);
    if (has_words) op.offset &= ~(size_t)7;
    last_end[target] = op.offset + extent(&op);
    return op;
}

/* Checks what was fetched, and overwrites the buffer, which Weft may no longer read. */
static void release(Operation *op) {
    if (!op->local) return;
    if (op->expected) CHECK(!memcmp(op->local, op->expected, bytes(op)));
    memset(op->local, 0xEE, bytes(op));
    free(op->expected);
    op->local = op->expected = NULL;
}

static void retire(int context, int target) {
    complete(context, target);
    for (size_t at = pending_count; at-- > 0;) {
        if (pending[at].context != context || pending[at].target != target) continue;
        release(&pending[at]);
        pending[at] = pending[--pending_count];
    }
}

static void retire_all(void) {
    while (pending_count) retire(pending[0].context, pending[0].target);
    pool_used = 0;
}

/* A signal vouches for the whole lane. */
static bool conflict(const Operation *earlier, const Operation *later) {
    if (earlier->target != later->target) return false;
    if (earlier->kind == GET && later->kind == GET) return false;
    if (later->kind == PUT_SIGNAL) return true;
    return earlier->offset < later->offset + extent(later) &&
           later->offset < earlier->offset + extent(earlier);
}

static void order_after_pending(const Operation *op) {
    for (size_t at = 0; at < pending_count;) {
        Operation *earlier = &pending[at++];
        Order needed = conflict(earlier, op) ? order(earlier, op) : NOTHING;
        if (needed == COMPLETION) retire(earlier->context, earlier->target), at = 0;
        if (needed != FENCE || earlier->is_fenced) continue;
        fence(op->context);
        for (size_t other = 0; other < pending_count; other++)
            pending[other].is_fenced |= pending[other].context == op->context;
    }
}

static void apply_to_model(Operation *op) {
    if (op->kind == GET || op->kind == FETCH_ADD) CHECK((op->expected = malloc(bytes(op))));
    for (size_t block = 0; block < op->count; block++) {
        unsigned char *model = models[op->target] + op->offset + block * op->stride;
        const unsigned char *source = op->local + block * op->block;
        if (op->expected) memcpy(op->expected + block * op->block, model, op->block);
        if (op->kind == PUT || op->kind == PUT_SIGNAL) memcpy(model, source, op->block);
        if (op->kind != ADD && op->kind != FETCH_ADD) continue;
        for (size_t word = 0; word < op->block / 8; word++)
            ((uint64_t *)model)[word] += ((const uint64_t *)source)[word];
    }
    if (op->kind == PUT_SIGNAL) op->signal = checksum(models[op->target]);
}

static void perform(Kind kind, int target) {
    Operation op = choose(kind, target);
    size_t words = (bytes(&op) + 7) / 8;
    if (pending_count == MOST_PENDING || pool_used + 8 * words > POOL) retire_all();
    op.local = (below(3) ? registered_pool : private_pool) + pool_used;
    pool_used += 8 * words;
    uint64_t first = random_word(), step = random_word();
    if (kind == FETCH_ADD) first %= INT32_MAX; /* ARMCI's addend is an int. */
    for (size_t word = 0; word < words; word++) ((uint64_t *)op.local)[word] = first + word * step;
    apply_to_model(&op);
    order_after_pending(&op);
    start(&op);
    started++;
    if (op.is_blocking) release(&op);
    /* A blocking fetch is over; a blocking store may still be on its way. */
    if (!op.is_blocking || (kind != GET && kind != FETCH_ADD)) pending[pending_count++] = op;
}

/* One rank signals each of the others, which do nothing but watch. */
static void signal_from(int origin) {
    for (int target = 0; me == origin && target < ranks; target++) {
        if (target == me) continue;
        for (size_t earlier = below(4); earlier > 0; earlier--)
            perform(below(4) ? PUT : ADD, target);
        perform(PUT_SIGNAL, target);
    }
    uint64_t signal;
    if (me != origin) CHECK(await_signal(origin, &signal) == signal);
}

static void check_whole_lanes(void) {
    for (int target = 0; target < ranks; target++) {
        Operation op = {.kind = GET, .target = target, .is_blocking = true, .count = 1};
        op.block = LANE, op.local = registered_pool;
        start(&op);
        CHECK(!memcmp(op.local, models[target], LANE));
    }
}

static void check_against_model(int argc, char **argv) {
    static const Kind kinds[] = {PUT, PUT, PUT, GET, GET, ADD, FETCH_ADD};
    CHECK(argc == 3 && ranks <= MOST_RANKS && (private_pool = malloc(POOL)));
    seed = strtoul(argv[1], NULL, 10), state = seed * MOST_RANKS + me;
    for (int rank = 0; rank < ranks; rank++) CHECK((models[rank] = calloc(1, LANE)));
    memset(lanes[me], 0, (size_t)ranks * LANE);
    barrier();
    for (int round = 0, target = me; round < atoi(argv[2]); round++) {
        for (int step = 0; step < OPERATIONS_IN_ROUND; step++) {
            if (!below(4)) target = below(ranks);
            perform(kinds[below(sizeof kinds / sizeof *kinds)], target);
        }
        signal_from(round % ranks);
        retire_all();
        barrier();
    }
    check_whole_lanes();
    barrier();
    if (me == 0) printf("%zu operations agree with the model\n", started);
}
