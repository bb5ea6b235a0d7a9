/* Portable ARMCI micro-benchmark on the patches that Global Arrays codes move:
 * one source for Weft and for ARMCI-MPI (build the latter with -DWITH_MPI).
 *
 * Prints "case value unit" lines on rank 0, the origin; the last rank is the target.
 */
#ifdef WITH_MPI
#include <mpi.h>
#endif
#include <armci.h>
#include <message.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define WIDTH 1024 /* doubles in a row of the remote matrix */
#define PATCH 64   /* a patch is PATCH x PATCH doubles */
#define BYTES (PATCH * WIDTH * sizeof(double))
#define BUDGET 0.25 /* seconds for each case */

static int me, target;
static void **base;
static double patch[PATCH * PATCH], scale = 2;
static int near_stride = PATCH * sizeof(double), far_stride = WIDTH * sizeof(double);
static int shape[2] = {PATCH * sizeof(double), PATCH};

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + 1e-9 * t.tv_nsec;
}

static void check(int ok, char *what) {
    if (!ok) ARMCI_Error(what, 1);
}

static double last_element(void) {
    double value;
    ARMCI_Get((double *)base[target] + (PATCH - 1) * WIDTH + PATCH - 1, &value, sizeof value,
              target);
    return value;
}

static void put_patch(long i) {
    ARMCI_PutS(patch, &near_stride, base[target], &far_stride, shape, 1, target);
    ARMCI_Fence(target);
    if (i == 3) check(last_element() == 1, "wrong data in put_patch");
}

static void get_patch(long i) {
    static double fetched[PATCH * PATCH];
    fetched[PATCH * PATCH - 1] = i + 1;
    ARMCI_GetS(base[target], &far_stride, fetched, &near_stride, shape, 1, target);
    check(fetched[PATCH * PATCH - 1] == 0, "wrong data in get_patch");
}

static void acc_patch(long i) {
    ARMCI_AccS(ARMCI_ACC_DBL, &scale, patch, &near_stride, base[target], &far_stride, shape, 1,
               target);
    ARMCI_Fence(target);
    if (i == 3) check(last_element() == 4 * scale, "wrong data in acc_patch");
}

static void next_value(long i) {
    long ticket;
    ARMCI_Rmw(ARMCI_FETCH_AND_ADD_LONG, &ticket, base[target], 1, target);
    check(ticket == i, "wrong data in next_value");
}

static void measure(const char *name, void (*step)(long)) {
    memset(base[me], 0, BYTES);
    ARMCI_Barrier();
    if (me == 0) {
        long n = 0;
        for (; n < 4; n++) step(n); /* warm-up, and the checks above */
        double start = now(), seconds;
        do {
            for (int k = 0; k < 16; k++) step(n++);
        } while ((seconds = now() - start) < BUDGET);
        printf("%s %.4g ns\n", name, seconds * 1e9 / (n - 4));
        fflush(stdout);
    }
    ARMCI_Barrier();
}

int main(int argc, char **argv) {
#ifdef WITH_MPI
    MPI_Init(&argc, &argv);
#endif
    ARMCI_Init_args(&argc, &argv);
    me = armci_msg_me();
    target = armci_msg_nproc() - 1;
    base = malloc(armci_msg_nproc() * sizeof *base);
    ARMCI_Malloc(base, BYTES);
    for (int i = 0; i < PATCH * PATCH; i++) patch[i] = 1;

    measure("put_patch", put_patch);
    measure("get_patch", get_patch);
    measure("acc_patch", acc_patch);
    measure("next_value", next_value);

    ARMCI_Free(base[me]);
    ARMCI_Finalize();
#ifdef WITH_MPI
    MPI_Finalize();
#endif
    return 0;
}
