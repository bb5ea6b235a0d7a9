/* Every form of put, get and accumulate, against naive loops. Each rank works on the next. */
#include "armci/check.h"
#include <sched.h>

enum { PUT, GET, ACC, LEVELS = 4, INTS = 1 << 14 };

typedef struct {
    int levels, count[LEVELS + 1], near[LEVELS], far[LEVELS];
} Shape;

/* Adds `scale` times the source, or copies it if that is 0. */
static void naive(int *from, int *from_strides, int *to, int *to_strides, int *count, int levels,
                  int scale) {
    if (levels == 0)
        for (int i = 0; i < count[0] / 4; i++) to[i] = scale ? to[i] + scale * from[i] : from[i];
    else
        for (int i = 0; i < count[levels]; i++)
            naive(from + i * from_strides[levels - 1] / 4, from_strides,
                  to + i * to_strides[levels - 1] / 4, to_strides, count, levels - 1, scale);
}

/* Either side is contiguous at some levels, and a level of one repetition has any stride. */
static Shape random_shape(void) {
    for (;;) {
        Shape shape = {.levels = below(LEVELS + 1), .count = {4 * below(below(4) ? 20 : 3000)}};
        long near = shape.count[0], far = near;
        for (int i = 0; i < shape.levels; i++) {
            int count = shape.count[i + 1] = below(30) ? 1 + below(6) : 0;
            shape.near[i] = count == 1 ? 8 : near + 4 * below(2) * below(9);
            shape.far[i] = count == 1 ? 8 : far + 4 * below(2) * below(9);
            if (count > 1) near = (long)shape.near[i] * count, far = (long)shape.far[i] * count;
        }
        if (near <= 4 * INTS && far <= 4 * INTS) return shape;
    }
}

static void strided(int action, Shape s, int *near, int *far, int proc, armci_hdl_t *handle) {
    int three = 3;
    if (action == PUT && handle)
        ARMCI_NbPutS(near, s.near, far, s.far, s.count, s.levels, proc, handle);
    if (action == PUT && !handle) ARMCI_PutS(near, s.near, far, s.far, s.count, s.levels, proc);
    if (action == GET && handle)
        ARMCI_NbGetS(far, s.far, near, s.near, s.count, s.levels, proc, handle);
    if (action == GET && !handle) ARMCI_GetS(far, s.far, near, s.near, s.count, s.levels, proc);
    if (action == ACC && handle)
        ARMCI_NbAccS(ARMCI_ACC_INT, &three, near, s.near, far, s.far, s.count, s.levels, proc,
                     handle);
    if (action == ACC && !handle)
        ARMCI_AccS(ARMCI_ACC_INT, &three, near, s.near, far, s.far, s.count, s.levels, proc);
}

/* There is no fence here: each step relies on the order of one origin's operations. */
static void random_shapes(int *near, int *far, int proc, int steps) {
    static int near_model[INTS], far_model[INTS], seen[INTS];
    for (int i = 0; i < INTS; i++) near_model[i] = near[i] = below(1000), far_model[i] = -i;
    ARMCI_Put(far_model, far, sizeof far_model, proc);
    for (int step = 1; step <= steps; step++) {
        Shape s = random_shape();
        int action = below(3), waits = below(2);
        armci_hdl_t handle;
        ARMCI_INIT_HANDLE(&handle);
        strided(action, s, near, far, proc, waits ? &handle : NULL);
        ARMCI_Wait(&handle);
        if (action == GET)
            naive(far_model, s.far, near_model, s.near, s.count, s.levels, 0);
        else
            naive(near_model, s.near, far_model, s.far, s.count, s.levels, action == ACC ? 3 : 0);
        CHECK(memcmp(near, near_model, sizeof near_model) == 0);
        for (int i = 0; i < INTS; i += 1 + i / 4) near_model[i] = near[i] = below(1000);
        if (step % 10) continue;
        ARMCI_Get(far, seen, sizeof seen, proc);
        CHECK(memcmp(seen, far_model, sizeof seen) == 0);
    }
}

static void shapes(void) {
    static int private[INTS], also_private[INTS];
    Array array = zeroed(sizeof private);
    int *local = ARMCI_Malloc_local(sizeof private);
    random_shapes(private, (int *)array.on[next], next, 100);
    random_shapes(local, (int *)array.on[next], next, 100);
    random_shapes(private, also_private, me, 20);
    ARMCI_Free_local(local);
    release(array);
}

static void one_block_longer_than_its_stride(void) {
    enum { BYTES = 2095808 };
    static char source[BYTES + 1], back[BYTES + 1];
    int count[] = {BYTES, 1}, stride[] = {8};
    Array array = zeroed(BYTES + 1);
    for (int i = 0; i <= BYTES; i++) source[i] = i % 251 + 1;
    ARMCI_PutS(source, stride, array.on[next], stride, count, 1, next);
    ARMCI_GetS(array.on[next], stride, back, stride, count, 1, next);
    ARMCI_Barrier();
    CHECK(memcmp(array.on[me], source, BYTES) == 0 && array.on[me][BYTES] == 0);
    CHECK(memcmp(back, source, BYTES) == 0 && back[BYTES] == 0);
    release(array);
}

static void packing(void) {
    short patch[4][5][6], copy[4][5][6] = {0}, packed[2][3][4];
    int strides[] = {sizeof patch[0][0], sizeof patch[0]}, count[] = {sizeof packed[0][0], 3, 2};
    for (int i = 0; i < 120; i++) patch[i / 30][i / 6 % 5][i % 6] = i + 1;
    armci_write_strided(&patch[1][1][1], 2, strides, count, (char *)packed);
    armci_read_strided(&copy[1][1][1], 2, strides, count, (char *)packed);
    for (int i = 0; i < 120; i++) {
        unsigned x = i / 30, y = i / 6 % 5, z = i % 6, inside = x - 1 < 2 && y - 1 < 3 && z - 1 < 4;
        CHECK(copy[x][y][z] == (inside ? i + 1 : 0));
        CHECK(!inside || packed[x - 1][y - 1][z - 1] == i + 1);
    }
    ARMCI_Copy(patch, copy, sizeof patch);
    CHECK(memcmp(patch, copy, sizeof patch) == 0);
}

/* The runs lie in two arrays, of which the second is too large for the first one's segment. */
static void vectors(void) {
    enum { RUNS = 700, LONG_RUN = 1500 };
    static long values[RUNS + LONG_RUN], back[RUNS + LONG_RUN];
    static void *near[RUNS + 1], *far[RUNS + 1], *landing[RUNS + 1];
    Array arrays[] = {zeroed(8 * 4 * RUNS), zeroed(5 << 20)};
    for (int i = 0; i < COUNT(values); i++) values[i] = i + 1;
    for (int i = 0; i <= RUNS; i++) {
        near[i] = &values[i], landing[i] = &back[i];
        far[i] = i == RUNS ? arrays[1].on[next] + (1 << 20)
                           : arrays[i / 300 % 2].on[next] + 24 * (RUNS - i);
    }
    armci_giov_t out[] = {
        {near, far, 8, RUNS}, {NULL, NULL, 8, 0}, {near + RUNS, far + RUNS, 8 * LONG_RUN, 1}};
    armci_giov_t in[] = {{far + RUNS, landing + RUNS, 8 * LONG_RUN, 1}, {far, landing, 8, RUNS}};
    long two = 2;
    ARMCI_PutV(out, 3, next);
    ARMCI_AccV(ARMCI_ACC_LNG, &two, out, 3, next);
    ARMCI_GetV(in, 2, next);
    for (int i = 0; i < COUNT(values); i++) CHECK(back[i] == 3 * values[i]);

    armci_hdl_t handle;
    ARMCI_INIT_HANDLE(&handle);
    ARMCI_NbPutV(out, 3, next, &handle);
    ARMCI_Wait(&handle);
    ARMCI_NbAccV(ARMCI_ACC_LNG, &two, out, 3, next, NULL);
    ARMCI_NbAccV(ARMCI_ACC_LNG, &two, out, 3, next, NULL);
    ARMCI_WaitProc(next);
    ARMCI_NbGetV(in, 2, next, &handle);
    while (ARMCI_Test(&handle)) {
    }
    for (int i = 0; i < COUNT(values); i++) CHECK(back[i] == 5 * values[i]);
    CHECK(ARMCI_GetValueLong((char *)far[0] + 8, next) == 0);
    release(arrays[0]);
    release(arrays[1]);
}

#define VALUE(Type, value)                                                                         \
    ARMCI_PutValue##Type(value, word, next);                                                       \
    CHECK(ARMCI_GetValue##Type(word, next) == value);                                              \
    ARMCI_NbPutValue##Type(-value, word, next, &handle);                                           \
    ARMCI_Wait(&handle);                                                                           \
    CHECK(ARMCI_GetValue##Type(word, next) == -value)

static void values(void) {
    Array array = zeroed(8);
    char *word = array.on[next];
    armci_hdl_t handle;
    ARMCI_INIT_HANDLE(&handle);
    VALUE(Int, 7);
    VALUE(Long, 7000000000L);
    VALUE(Float, 1.5f);
    VALUE(Double, 1e300);
    release(array);
}

/* The receiver only watches its memory, and makes no call that could help. */
static void flags(void) {
    static int data[INTS];
    Array array = zeroed(3 * sizeof data), flags = zeroed(sizeof(int));
    int *flag = (int *)flags.on[next], stride[] = {64}, count[] = {64, sizeof data / 64};
    for (int i = 0; i < INTS; i++) data[i] = i + 1;
    for (int round = 0; round < 3; round++) {
        char *to = array.on[next] + round * sizeof data;
        if (round == 0) ARMCI_Put_flag(data, to, sizeof data, flag, 1, next);
        if (round == 1) ARMCI_PutS_flag(data, stride, to, stride, count, 1, flag, 2, next);
        if (round == 2) ARMCI_PutS_flag_dir(data, stride, to, stride, count, 1, flag, 3, next);
        while (__atomic_load_n((int *)flags.on[me], __ATOMIC_ACQUIRE) <= round) sched_yield();
        CHECK(memcmp(array.on[me] + round * sizeof data, data, sizeof data) == 0);
    }
    release(flags);
    release(array);
}

static void put_accumulate_get_in_order(void) {
    enum { MOST = 20000 };
    static double source[MOST], back[MOST];
    int sizes[] = {1, 500, 600, MOST};
    Array array = zeroed(sizeof source);
    for (int round = 1; round <= 24; round++) {
        int n = sizes[round % 4], bytes = 8 * n;
        double half = 0.5;
        for (int i = 0; i < n; i++) source[i] = round + i;
        ARMCI_Acc(ARMCI_ACC_DBL, &half, source, array.on[next], bytes, next);
        ARMCI_Put(source, array.on[next], bytes, next);
        ARMCI_Acc(ARMCI_ACC_DBL, &half, source, array.on[next], bytes, next);
        ARMCI_Get(array.on[next], back, bytes, next);
        for (int i = 0; i < n; i++) CHECK(back[i] == 1.5 * source[i]);
    }
    release(array);
}

/* Each third has a handle for each operation, one handle for all, or none. */
static void many_before_any_wait(void) {
    enum { MANY = 100002 };
    static armci_hdl_t handles[MANY];
    static int numbers[MANY], back[MANY];
    Array array = zeroed(me == ranks - 1 ? sizeof numbers : 0);
    int target = ranks - 1, *far = (int *)array.on[target], one = 1;
    for (int i = 0; i < MANY && me == target; i++) far[i] = i % 2 ? i : 0;
    ARMCI_Barrier();
    if (me == 0) {
        armci_hdl_t all;
        ARMCI_INIT_HANDLE(&all);
        ARMCI_SET_AGGREGATE_HANDLE(&all);
        for (int i = 0; i < MANY; i++) {
            armci_hdl_t *handle = i % 3 == 0 ? &handles[i] : i % 3 == 1 ? &all : NULL;
            numbers[i] = i;
            if (i % 2) ARMCI_NbGet(&far[i], &back[i], 4, target, handle);
            if (i % 4 == 0) ARMCI_NbPut(&numbers[i], &far[i], 4, target, handle);
            if (i % 4 == 2)
                ARMCI_NbAcc(ARMCI_ACC_INT, &one, &numbers[i], &far[i], 4, target, handle);
        }
        ARMCI_Wait(&all);
        ARMCI_UNSET_AGGREGATE_HANDLE(&all);
        for (int i = 1; i < MANY; i += 6) CHECK(back[i] == i);
        for (int i = MANY - 3; i > 0; i -= 6) CHECK(ARMCI_Wait(&handles[i]) == 0 && back[i] == i);
        ARMCI_WaitAll();
        for (int i = 1; i < MANY; i += 2) CHECK(back[i] == i);
    }
    ARMCI_Barrier();
    for (int i = 0; i < MANY && me == target; i++) CHECK(far[i] == i);
    release(array);
}

int main(void) {
    start();
    shapes();
    one_block_longer_than_its_stride();
    packing();
    vectors();
    values();
    flags();
    put_accumulate_get_in_order();
    many_before_any_wait();
    return ARMCI_Finalize();
}
