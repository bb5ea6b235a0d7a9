/* An array of 3 GiB, and a strided put and get of over 2 GiB that reach its end. */
#include "armci/check.h"

enum { BLOCK = 1 << 20, STRIDE = 3 << 19, ROWS = 1025, PLANES = 2, WORDS = BLOCK / 8 };
static const long BYTES = (long)STRIDE * ROWS * PLANES;

int main(void) {
    static long source[WORDS + ROWS * PLANES], back[COUNT(source)];
    start();
    Array array;
    CHECK(BYTES >= 3L << 30 && ARMCI_Malloc((void **)array.on, me == 1 ? BYTES : 0) == 0);
    /* Local blocks overlap, each one word further on, so that all differ and take little room. */
    int count[] = {BLOCK, ROWS, PLANES}, near[] = {8, 8 * ROWS}, far[] = {STRIDE, STRIDE * ROWS};
    for (int i = 0; i < COUNT(source); i++) source[i] = i + 1;
    for (long row = 0; row < ROWS * PLANES && me == 1; row++) array.on[1][row * STRIDE + BLOCK] = 9;
    ARMCI_Barrier();
    if (me == 0) ARMCI_PutS(source, near, array.on[1], far, count, 2, 1);
    ARMCI_Barrier();
    if (me == 0) {
        ARMCI_GetS(array.on[1], far, back, near, count, 2, 1);
        CHECK(memcmp(back, source, sizeof source - 8) == 0);
    }
    for (long row = 0; row < ROWS * PLANES && me == 1; row++) {
        CHECK(memcmp(array.on[1] + row * STRIDE, &source[row], BLOCK) == 0);
        CHECK(array.on[1][row * STRIDE + BLOCK] == 9);
    }
    release(array);
    return ARMCI_Finalize();
}
