/* An array beyond the quota is refused on every rank, and the job goes on. */
#include "../armci/check.h"

int main(void) {
    Array array;
    start();
    for (int attempt = 0; attempt < 2; attempt++)
        CHECK(ARMCI_Malloc((void **)array.on, 40 << 20) == 1 && !array.on[me]);
    array = zeroed(64);
    CHECK(!ARMCI_PutValueInt(me + 1, array.on[next], next));
    ARMCI_Barrier();
    CHECK(*(int *)array.on[me] == previous + 1);
    return ARMCI_Finalize();
}
