/* For each line of PE 0's input, every PE allocates, and says whether that worked. */
#include <shmem.h>
#include <stdio.h>

int main(void) {
    static int more;
    shmem_init();
    shmem_barrier_all();
    puts("in place");
    for (int round = 1;; round++) {
        fflush(stdout);
        if (shmem_my_pe() == 0) more = getchar() == '\n';
        shmem_barrier_all();
        if (!shmem_int_g(&more, 0)) break;
        printf("%d: %s\n", round, shmem_malloc(32 << 20) ? "allocated" : "NULL");
        shmem_barrier_all();
    }
    shmem_finalize();
    return 0;
}
